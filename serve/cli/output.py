"""Results go to standard output, and remarks and progress to standard error. No text is taken as markup."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import typer

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def harmless(text: str) -> str:
    """With what would steer a terminal spelled out, as JSON spells it."""
    return _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def say(text: str = "") -> None:
    typer.echo(harmless(text))


def note(text: str) -> None:
    typer.echo(harmless(text), err=True)


def json_text(value: Any) -> str:
    return harmless(json.dumps(value, indent=2, ensure_ascii=False))


def show(result: Any, as_json: bool, for_people: str | Callable[[Any], None]) -> None:
    if as_json:
        say(json_text(result))
    elif isinstance(for_people, str):
        say(for_people)
    else:
        for_people(result)


def fields(values: Mapping[str, Any]) -> None:
    """One to a line, leaving out those that are empty."""
    width = max(map(len, values)) + 2
    for name, value in values.items():
        if text := _cell(value):
            say(name.ljust(width) + text.replace("\n", "\n" + " " * width))


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]], if_empty: str = "") -> None:
    """A row is never wrapped or cut, so that ids can be copied and lines searched."""
    from rich.cells import cell_len

    body = [[harmless(" ".join(_cell(value).split())) for value in row] for row in rows]
    if not body:
        return say(if_empty)
    widths = [max(map(cell_len, column)) for column in zip(headings, *body, strict=True)]
    for row in (headings, *body):
        cells = (text + " " * (width - cell_len(text)) for text, width in zip(row, widths, strict=True))
        say("  ".join(cells).rstrip())
    return None


@contextmanager
def progress(label: str, total: int | None, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yields the function that advances the bar. Without a total, the bar only shows that work goes on."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

    console = Console(stderr=True)
    count = MofNCompleteColumn() if total else TimeElapsedColumn()
    columns = (*Progress.get_default_columns(), count)
    with Progress(*columns, console=console, disable=not console.is_terminal, transient=True) as bar:
        task = bar.add_task(label, total=total, completed=done)
        yield lambda steps: bar.advance(task, steps)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(num_bytes: float) -> str:
    return f"{num_bytes / 2**30:,.1f} GiB" if num_bytes >= 2**30 else f"{num_bytes / 2**20:,.1f} MiB"


def moment(at_s: float) -> str:
    return datetime.fromtimestamp(at_s, UTC).isoformat(timespec="seconds")


def shortened(text: str, max_chars: int = 60) -> str:
    return text if len(text) <= max_chars else text[: max_chars - 1] + "…"


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return "" if value is None else f"{value:,}" if type(value) is int else str(value)
