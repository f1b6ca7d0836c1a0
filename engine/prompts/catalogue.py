"""The registry's stored form: a row for each version, and a head row for each name."""

from collections.abc import Mapping
from functools import cached_property

from pydantic import BaseModel, ConfigDict

from engine.prompts.prompt import Prompt, UnknownPrompt, normal_name
from engine.prompts.spelling import Spellings

# The format is in the row's name, so that an older gateway passes over rows that it cannot read.
HEAD_ROW = "v1:head:"
VERSION_ROW = "v1:version:"
LOADS_ROW = "v1:loads:"
MAX_EARLIER_DEFAULTS = 100


class Head(BaseModel):
    """Outlives its prompt, so that no version number is ever given to other content."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    digests: dict[int, str] = {}
    default: int | None = None
    earlier_defaults: list[int] = []
    loaded_digest: str | None = None

    def with_default(self, version: int) -> "Head":
        if self.default in (None, version):
            return self.model_copy(update={"default": version})
        earlier = [*self.earlier_defaults, self.default][-MAX_EARLIER_DEFAULTS:]
        return self.model_copy(update={"default": version, "earlier_defaults": earlier})


class Loads(BaseModel):
    """What keeps a gateway that starts from repeating, or undoing, what has happened to a folder's prompt."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    outdated_before: float = 0  # A folder read earlier than this has been overtaken.
    put_digest: str | None = None  # The file's content, if it was put while the server ran.


def loads_row(name: str, loads: Loads) -> dict[str, bytes | None]:
    return {LOADS_ROW + name: loads.model_dump_json().encode()}


def head_row(name: str, head: Head) -> dict[str, bytes | None]:
    return {HEAD_ROW + name: head.model_dump_json().encode()}


def version_key(prompt: Prompt) -> str:
    return f"{VERSION_ROW}{prompt.name}:{prompt.version}"


def version_row(prompt: Prompt) -> dict[str, bytes | None]:
    return {version_key(prompt): prompt.model_dump_json().encode()}


class Catalogue:
    """The rows at one moment, parsed."""

    def __init__(self, rows: Mapping[str, bytes], previous: "Catalogue | None" = None) -> None:
        self.rows = rows
        self.heads: dict[str, Head] = {}
        self.prompts: dict[str, dict[int, Prompt]] = {}
        self._parsed: dict[bytes, Prompt] = {}
        known = previous._parsed if previous else {}
        for key, row in rows.items():
            if key.startswith(HEAD_ROW):
                self.heads[key.removeprefix(HEAD_ROW)] = Head.model_validate_json(row)
            elif key.startswith(VERSION_ROW):
                prompt = self._parsed[row] = known.get(row) or Prompt.model_validate_json(row)
                self.prompts.setdefault(prompt.name, {})[prompt.version] = prompt

    def head(self, name: str) -> Head:
        return self.heads.get(name) or Head()

    def loads(self, name: str) -> Loads:
        return Loads.model_validate_json(self.rows.get(LOADS_ROW + name, b"{}"))

    def get(self, name: str, version: int | None = None, tenant: str | None = None) -> Prompt:
        """With a tenant, a prompt that is not theirs looks exactly like one that does not exist."""
        name = normal_name(name)
        versions = self.prompts.get(name)
        default = versions and versions.get(self.heads[name].default or 0)
        if not versions or not default or (tenant is not None and not default.allows(tenant)):
            raise UnknownPrompt(f"there is no prompt {name[:140]!r}")
        prompt = default if version is None else versions.get(version)
        if prompt is None or (tenant is not None and not prompt.allows(tenant)):
            raise UnknownPrompt(f"prompt {name!r} has no version {version}")
        return prompt

    def versions(self, name: str) -> list[Prompt]:
        return [prompt for _, prompt in sorted(self.prompts.get(name, {}).items())]

    def defaults(self) -> list[Prompt]:
        return [self.get(name) for name in sorted(self.prompts)]

    @cached_property
    def spellings(self) -> Spellings:
        defaults = self.defaults()
        others = (p for default in defaults for p in self.versions(default.name)[::-1] if p is not default)
        return Spellings([*defaults, *others])
