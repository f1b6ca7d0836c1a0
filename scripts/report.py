"""What every benchmark leaves behind: a table on the screen, and NAME.txt, NAME.json and NAME.png."""

import json
import os
import platform
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from rich.console import Console
from rich.table import Table
from rich.text import Text

Row = Mapping[str, Any]
Plot = Callable[[Figure, Sequence[Row]], None]


def report(
    name: str,
    title: str,
    rows: Sequence[Row],
    plot: Plot,
    *,
    folder: Path = Path("results"),
    details: Row | None = None,
) -> None:
    """A row's keys are the column headings. `details` records how the benchmark was run."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    table = Table(title=Text(title))
    for column in columns:
        is_text = any(isinstance(row.get(column), str) for row in rows)
        table.add_column(Text(column), justify="left" if is_text else "right")
    for row in rows:
        table.add_row(*(Text(_cell(row.get(column))) for column in columns))
    console = Console(record=True)
    if not console.is_terminal:
        console.width = 160
    console.print(table)

    folder.mkdir(parents=True, exist_ok=True)
    console.save_text(str(folder / f"{name}.txt"))
    result = {
        "format": 1,
        "title": title,
        "measured_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "machine": {
            "system": platform.platform(),
            "cpus": os.cpu_count(),
            "python": platform.python_version(),
        },
        "details": dict(details or {}),
        "rows": [dict(row) for row in rows],
    }
    (folder / f"{name}.json").write_text(json.dumps(result, indent=2, ensure_ascii=False), encoding="utf-8")
    figure = Figure(figsize=(11, 4.5), layout="constrained")
    figure.suptitle(title)
    plot(figure, rows)
    figure.savefig(folder / f"{name}.png", dpi=120)
    console.print(Text(f"Wrote {folder / name}.txt, .json and .png"))


def bars(label: str, *columns: str) -> Plot:
    """A panel for each column, with a bar for each row."""

    def plot(figure: Figure, rows: Sequence[Row]) -> None:
        panels = figure.subplots(1, len(columns), sharey=True, squeeze=False)[0]
        for panel, column in zip(panels, columns, strict=True):
            values = [row.get(column) for row in rows]
            drawn = panel.barh(range(len(rows)), [value or 0 for value in values])
            panel.bar_label(drawn, [_cell(value) for value in values], padding=3)
            panel.set_xlabel(column)
            panel.margins(x=0.15)
        panels[0].set_yticks(range(len(rows)), [str(row[label]) for row in rows])
        panels[0].invert_yaxis()

    return plot


def lines(x: str, *columns: str) -> Plot:
    """A line for each column, against the column `x`."""

    def plot(figure: Figure, rows: Sequence[Row]) -> None:
        panel = figure.subplots()
        for column in columns:
            points = [row for row in rows if row.get(column) is not None]
            panel.plot([row[x] for row in points], [row[column] for row in points], marker="o", label=column)
        panel.set_xlabel(x)
        panel.legend()

    return plot


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:,.{1 if abs(value) >= 10 else 2}f}"
    return "–" if value is None else f"{value:,}" if type(value) is int else str(value)
