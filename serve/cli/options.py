"""The options that commands share."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_URL = "http://127.0.0.1:8000"

Url = Annotated[str, typer.Option("--url", envvar="WARMFRONT_URL", help="The server.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Tenant = Annotated[str | None, typer.Option("--tenant", help="Needed if the server has several tenants.")]
Config = Annotated[
    Path | None, typer.Option("--config", help="A Ray Serve file. Default: the development config.")
]
Plot = Annotated[Path, typer.Option("--plot", dir_okay=False, help="Where to draw: .png, .svg or .pdf.")]
