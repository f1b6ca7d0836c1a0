"""The one reader of users' files: text, JSON, and rows from CSV or JSONL. A failure names the line."""

import csv
import io
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import orjson

from engine.unique_json import without_repeats
from serve.cli.failure import Failure
from serve.cli.output import note

DELIMITERS = ",;\t|"
MAX_ROWS_ABOVE_HEADER = 30
# Joining files that Windows saved leaves byte-order marks between the records.
_BETWEEN_RECORDS = re.compile(r"[\s\ufeff]*")

# Each column's name, and the other headings that mean it.
Columns = Mapping[str, Sequence[str]]


@dataclass(frozen=True, slots=True)
class Row:
    path: Path
    place: str  # "line 3", or "item 3" of a JSON array
    values: dict[str, Any]

    def failure(self, cause: str) -> Failure:
        return Failure(f"{self.path}, {self.place}: {cause}")

    def optional(self, name: str) -> str:
        value = self.values.get(name)
        if isinstance(value, dict | list):
            raise self.failure(f"`{name}` must be text")
        if isinstance(value, str):
            return unicodedata.normalize("NFC", value.strip())
        return "" if value is None else json.dumps(value)

    def text(self, name: str) -> str:
        if not (text := self.optional(name)):
            raise self.failure(f"`{name}` is empty or missing")
        return text


def read_text(path: Path) -> str:
    try:
        data = path.expanduser().read_bytes()
        text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except OSError as error:
        raise Failure(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Failure(
            f'{path}, line {line}: not UTF-8; save the file as UTF-8 ("CSV UTF-8" in Excel)'
        ) from None
    if not text.strip():
        raise Failure(f"{path}: the file is empty")
    return text


def read_objects(path: Path) -> list[Row]:
    """JSON objects: one to a line, spread over lines, or in an array."""
    return list(_objects(path, read_text(path)))


def read_rows(path: Path, columns: Columns, *forms: set[str]) -> list[Row]:
    """CSV or JSON rows, under the names of `columns`. A CSV header must have the columns of one form."""
    text = read_text(path)
    names = {_plain(heading): name for name, others in columns.items() for heading in (name, *others)}
    if re.match(r"\s*(\[\s*)?\{", text) or path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        rows = [_renamed(row, names) for row in _objects(path, text)]
    else:
        rows = list(_table(path, text, names, forms))
    if not rows:
        raise Failure(f"{path}: the file has no rows")
    return rows


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", heading)).casefold()


def _renamed(row: Row, names: Mapping[str, str]) -> Row:
    """A key that is a column's own name wins over one that only means it."""
    values = dict(row.values)
    for key, value in row.values.items():
        if (name := names.get(_plain(key))) and name not in row.values:
            if name in values:
                raise row.failure(f"two keys mean `{name}`; keep one")
            values[name] = values.pop(key, value)
    return Row(row.path, row.place, values)


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def _objects(path: Path, text: str) -> Iterator[Row]:
    decoder = json.JSONDecoder(object_pairs_hook=without_repeats, parse_constant=_refuse_constant)
    start, end, line = 0, 0, 1
    while (gap := _BETWEEN_RECORDS.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        try:
            value, end = decoder.raw_decode(text, start)
            orjson.dumps(value)  # It refuses what the server would: half a character, a vast number.
        except json.JSONDecodeError as error:
            place = f"line {error.lineno}, column {error.colno}"
            begun = f" (in the record that starts on line {line})" if error.lineno != line else ""
            raise Failure(
                f"{path}, {place}: not valid JSON: {error.msg.removesuffix(' at')}{begun}"
            ) from None
        except (ValueError, RecursionError, orjson.JSONEncodeError) as error:
            raise Failure(f"{path}, line {line}: {error}") from None
        is_array = isinstance(value, list)
        for number, item in enumerate(value if is_array else [value], 1):
            row = Row(path, f"item {number}" if is_array else f"line {line}", item)
            if not isinstance(item, dict):
                raise row.failure("each record must be a JSON object")
            yield row


def _records(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold anything, each with its first line."""
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise Failure(
            f'{path}, line {line}: a quote is not closed, or one inside a cell is not doubled as "" ({error})'
        ) from None


def _find_header(
    path: Path, text: str, names: Mapping[str, str], forms: Sequence[set[str]]
) -> tuple[str, int, list[str]]:
    """The header tells the delimiter: it is the one under which the wanted headings appear."""
    found = []
    for delimiter in DELIMITERS:
        with suppress(Failure):
            for line, cells in islice(_records(path, text, delimiter), MAX_ROWS_ABOVE_HEADER):
                if any(form <= {names.get(_plain(cell)) for cell in cells} for form in forms):
                    found.append((delimiter, line, cells))
    if not found:
        wanted = ", or ".join(" and ".join(f"`{name}`" for name in sorted(form)) for form in forms)
        raise Failure(f"{path}: no header row names {wanted}; line 1 is {text.partition(chr(10))[0][:80]!r}")
    # A title such as "Question" above the real header has fewer cells than it.
    return max(found, key=lambda header: (len(header[2]), -header[1]))


def _table(path: Path, text: str, names: Mapping[str, str], forms: Sequence[set[str]]) -> Iterator[Row]:
    delimiter, header_line, headings = _find_header(path, text, names, forms)
    plain = [_plain(heading) for heading in headings]
    columns = {place: names[heading] for place, heading in enumerate(plain) if heading in names}
    if repeated := [name for name, count in Counter(columns.values()).items() if count > 1]:
        raise Failure(f"{path}, line {header_line}: two columns mean `{repeated[0]}`; rename one")
    if others := [
        cell.strip() for place, cell in enumerate(headings) if plain[place] and place not in columns
    ]:
        note(f"{path}: ignoring the columns {', '.join(others)}")
    # Spreadsheets pad the header with empty cells, which must not hide a cell that was split.
    width = max(place for place, heading in enumerate(plain) if heading) + 1
    if len(headings) == 1:
        delimiter = "\0"  # With one column, a comma can only be text.
    for line, cells in _records(path, text, delimiter):
        if line <= header_line or [_plain(cell) for cell in cells] == plain:
            continue
        row = Row(
            path,
            f"line {line}",
            {name: cells[place] for place, name in columns.items() if place < len(cells)},
        )
        if any(cell.strip() for cell in cells[width:]):
            raise row.failure(f"more cells than headings; put quotes around text that holds {delimiter!r}")
        yield row
