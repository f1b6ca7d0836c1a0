"""`check`: whether a config would start on this machine."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from serve.cli.failure import Failure
from serve.cli.options import AsJson
from serve.cli.output import counted, json_text, say


def check(
    config: Annotated[
        Path | None, typer.Argument(help="A Ray Serve file. Default: the development config.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check a config, its keys, Redis, engines and memory."""
    from serve.cli.checks.application import check_all
    from serve.cli.config_file import default_config

    verdicts = []
    for verdict in check_all(config or default_config()):
        verdicts.append(verdict)
        if not as_json:
            say(f"{verdict.level:9}{verdict.subject}: {' '.join(verdict.detail.split())}")
            if verdict.remedy:
                say(f"{'':9}{verdict.remedy}")
    num_failed = sum(verdict.level == "failed" for verdict in verdicts)
    if as_json:
        say(json_text({"ok": not num_failed, "checks": [asdict(verdict) for verdict in verdicts]}))
    if num_failed:
        raise Failure(f"{counted(num_failed, 'check')} failed")
