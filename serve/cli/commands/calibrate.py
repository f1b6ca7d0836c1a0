"""`calibrate`: a threshold, or a starting calibration, from labelled questions."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from serve.cli.client import NoServer, admin
from serve.cli.failure import Failure
from serve.cli.options import DEFAULT_URL, AsJson, Config, Plot, Tenant, Url
from serve.cli.output import note, progress, show

if TYPE_CHECKING:
    from serve.cli.calibration.scoring import Scorer

SERVER_TIMEOUT_S = 1830  # A little over the server's own limit.


def calibrate(
    file: Annotated[Path, typer.Argument(help="CSV or JSONL: pairs (a, b, same) or a log (text, label).")],
    store: Annotated[
        bool, typer.Option("--store", help="Keep it as the tenant's starting calibration.")
    ] = False,
    tenant: Tenant = None,
    offline: Annotated[
        bool, typer.Option("--offline", help="Work here even if a server is running.")
    ] = False,
    config: Config = None,
    plot: Plot = Path("calibration.png"),
    url: Url = DEFAULT_URL,
    as_json: AsJson = False,
) -> None:
    """Recommend a similarity threshold from labelled questions."""
    from serve.cli.calibration.labels import Log, read_labels
    from serve.cli.calibration.report import draw, print_report
    from serve.cli.config_file import settings_from
    from serve.cli.plots import check_plot_path

    if store and offline:
        raise Failure("--store needs the server; leave out --offline")
    labels, settings = read_labels(file), settings_from(config).semantic
    check_plot_path(plot)

    @cache
    def scorer() -> "Scorer":
        from serve.cli.calibration.scoring import Scorer

        return Scorer(settings)

    pairs = scorer().pairs_of(labels) if isinstance(labels, Log) else labels
    if len({pair.same for pair in pairs}) < 2:
        raise Failure(
            f"{file}: calibrating needs both questions that share an answer and close ones that do not"
        )
    report: dict[str, Any] | None = None
    if not offline:
        body = {"tenant": tenant, "pairs": [pair._asdict() for pair in pairs], "store": store}
        try:
            with progress("Scoring on the server", None):
                report = admin(url, "POST", "/admin/semantic/calibrate", body, timeout_s=SERVER_TIMEOUT_S)
        except NoServer:
            if store:
                raise
            note(f"No server answers at {url}, so scoring here with {settings.embedder}.")
    report = report or scorer().report(pairs)
    draw(report, plot)
    scored = [pair._asdict() | score for pair, score in zip(pairs, report["pairs"], strict=True)]
    show(report | {"pairs": scored, "plot": str(plot)}, as_json, print_report)
