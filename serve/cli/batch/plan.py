"""From a batch file to the distinct requests in it, in the order that reuses most prefill."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson

from cache.keys import Audience, digest_of, key_of
from engine.wire import LOWEST_CALLER_PRIORITY, ROUTES
from serve.api.cache_headers import read_controls
from serve.api.dialects import DIALECTS, Json
from serve.api.errors import ApiError
from serve.cli.reading import Row, read_objects

ID_PREFIX = "batch_req_"
# Outside the cache key, yet they decide who shares an answer, how it is labelled and what is echoed.
_ALSO_COMPARED = ("user", "cache", "metadata", "request_id")


@dataclass(frozen=True, slots=True)
class Line:
    custom_id: str
    path: str
    body: Json
    key: str  # equal for lines that one answer serves

    @property
    def id(self) -> str:
        """Changes with the request, so that a resumed run does not keep the answer to an edited line."""
        return ID_PREFIX + digest_of(self.custom_id, self.key)


@dataclass(slots=True)
class Task:
    path: str
    body: Json
    lines: list[Line] = field(default_factory=list)


def read_batch(path: Path) -> list[Line]:
    lines: list[Line] = []
    places: dict[str, str] = {}
    for row in read_objects(path):
        lines.append(line := _line_of(row))
        if line.custom_id in places:
            raise row.failure(f"the custom_id {line.custom_id!r} is also on {places[line.custom_id]}")
        places[line.custom_id] = row.place
    return lines


def tasks_for(lines: Iterable[Line]) -> list[Task]:
    tasks: dict[str, Task] = {}
    for line in lines:
        body = line.body | {"priority": LOWEST_CALLER_PRIORITY}
        tasks.setdefault(line.key, Task(line.path, body)).lines.append(line)
    return sorted(tasks.values(), key=_prefix_order)


def _line_of(row: Row) -> Line:
    row.text("custom_id")
    given_id, path, given = row.values["custom_id"], row.text("url"), row.values.get("body")
    custom_id = given_id if isinstance(given_id, str) else row.text("custom_id")
    if row.optional("method").upper() not in ("", "POST"):
        raise row.failure("`method` must be POST")
    if path not in ROUTES:
        raise row.failure(f"`url` must be one of {', '.join(sorted(ROUTES))}")
    if not isinstance(given, dict):
        raise row.failure("`body` must be an object")
    body = {name: value for name, value in given.items() if name not in ("stream", "stream_options")}
    try:
        controls = read_controls(body.get("cache"), None)
    except ApiError as error:
        raise row.failure(error.message) from None
    wants_its_own = controls.no_cache or not controls.use_cache or controls.s_maxage == 0
    others = [body.get(name) for name in _ALSO_COMPARED]
    shared = key_of(Audience("", "", path, ""), body)
    return Line(
        custom_id, path, body, digest_of(shared, _sorted_json(others), custom_id if wants_its_own else None)
    )


def _prefix_order(task: Task) -> tuple[str, str, str]:
    """Sorted text puts the prompts that start alike side by side."""
    body, text = task.body, ""
    if dialect := DIALECTS.get(task.path):
        with suppress(ApiError):  # The server's refusal goes into the output.
            dialect.view(body)
            text = dialect.prefix_text(body)
    head = [body.get(name) for name in ("model", "cache_salt", "prompt_id", "prompt_version")]
    return _sorted_json(head), _sorted_json(body.get("prompt_variables")), text


def _sorted_json(value: Any) -> str:
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS).decode()
