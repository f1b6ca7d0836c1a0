"""What a prompt is, and how its variables are filled in."""

import hashlib
import json
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import regex
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
    field_validator,
    model_validator,
)

MAX_PROMPT_BYTES = 1024 * 1024
MAX_RENDERED_CHARS = 8 * 1024 * 1024
# With combining marks, which `re` takes for no part of a word, and without which Hindi or Thai has no words.
_FIRST, _LATER = r"\p{L}\p{N}_", r"\p{L}\p{N}\p{M}_"
VARIABLE = regex.compile(rf"\{{\{{ *((?!\d)[{_FIRST}][{_LATER}]*) *\}}\}}")
NAME = regex.compile(rf"[{_FIRST}]([{_LATER} .-]{{0,126}}[{_LATER}])?")


class PromptError(Exception):
    """The caller's mistake. The message is fit to show to them."""


class UnknownPrompt(PromptError):
    """No such prompt or version, or none that this tenant may use."""


class PromptConflict(PromptError):
    """An import would give a version number a second meaning."""


class Turn(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    role: Literal["user", "assistant"]
    content: str = Field(min_length=1)


@dataclass(frozen=True, slots=True)
class Rendered:
    """Ready for a chat request. The tool objects are the registry's own: do not change them."""

    name: str
    version: int
    text: str
    turns: list[dict[str, str]]
    tools: list[dict[str, Any]]


class PromptDraft(BaseModel):
    """A prompt's content: at most 1 MiB as JSON."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    text: str = Field(min_length=1, description="The system message. `{{name}}` marks a variable.")
    turns: list[Turn] = Field([], max_length=256, description="Few-shot turns that follow it.")
    tools: list[dict[str, JsonValue]] = Field([], max_length=256, description="Tools, in OpenAI chat form.")
    tenants: list[str] = Field([], max_length=1024, description="Who may use it. Empty: every tenant.")

    @field_validator("tools")
    @classmethod
    def _are_named_functions(cls, tools: list[dict[str, Any]]) -> list[dict[str, Any]]:
        names = set()
        for tool in tools:
            function = tool.get("function")
            name = function.get("name") if isinstance(function, dict) else None
            if tool.get("type") != "function" or not name or not isinstance(name, str):
                raise ValueError('a tool must look like {"type": "function", "function": {"name": ...}}')
            if name in names:
                raise ValueError(f"two tools are named {name!r}")
            names.add(name)
        return tools

    @field_validator("tenants")
    @classmethod
    def _as_a_set(cls, tenants: list[str]) -> list[str]:
        return sorted(set(tenants))

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if (num_bytes := len(self._content())) > MAX_PROMPT_BYTES:
            raise ValueError(f"the prompt takes {num_bytes:,} bytes; the limit is {MAX_PROMPT_BYTES:,}")
        return self

    def digest(self) -> str:
        """Equal for equal content. Unlike `==` it sees key order in tools, which changes the tokens."""
        return hashlib.sha256(self._content()).hexdigest()[:32]

    def _content(self) -> bytes:
        content = [self.text, [[turn.role, turn.content] for turn in self.turns], self.tools, self.tenants]
        return json.dumps(content, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()


class Prompt(PromptDraft):
    name: str
    version: int = Field(ge=1)
    created_at: float = Field(allow_inf_nan=False, description="Seconds since the Unix epoch.")

    @cached_property
    def templates(self) -> list[list[str]]:
        """The text, then each turn, split so that literals and variable names alternate."""
        return [VARIABLE.split(text) for text in (self.text, *(turn.content for turn in self.turns))]

    @cached_property
    def variables(self) -> list[str]:
        """Each variable once, in order of appearance."""
        return list(dict.fromkeys(name for pieces in self.templates for name in pieces[1::2]))

    @property
    def static_prefix(self) -> str:
        """The text before its first variable."""
        return self.templates[0][0]

    def allows(self, tenant: str) -> bool:
        return not self.tenants or tenant in self.tenants

    def render(self, variables: Mapping[str, Any]) -> Rendered:
        given = {name: _value_of(name, variables) for name in self.variables}
        if missing := [name for name, value in given.items() if value is None]:
            raise PromptError(f"prompt {self.name!r} needs prompt_variables: {', '.join(missing)}")
        values = {name: _as_text(value) for name, value in given.items()}
        filled = [pieces.copy() for pieces in self.templates]
        for pieces in filled:
            pieces[1::2] = [values[name] for name in pieces[1::2]]
        # A variable used many times multiplies a small request, so measure before joining.
        if sum(sum(map(len, pieces)) for pieces in filled) > MAX_RENDERED_CHARS:
            raise PromptError(f"prompt {self.name!r} would exceed {MAX_RENDERED_CHARS:,} characters")
        text, *contents = map("".join, filled)
        turns = [
            {"role": turn.role, "content": content}
            for turn, content in zip(self.turns, contents, strict=True)
        ]
        return Rendered(self.name, self.version, text, turns, list(self.tools))


def _value_of(name: str, variables: Mapping[str, Any]) -> Any:
    """The prompt and the request may spell the name in different Unicode forms."""
    spellings = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
    return next((variables[spelling] for spelling in spellings if spelling in variables), None)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def normal_name(name: str) -> str:
    """macOS spells Korean file names in NFD; both spellings name one prompt."""
    return unicodedata.normalize("NFC", name)


def checked_name(name: str) -> str:
    name = normal_name(name)
    if not NAME.fullmatch(name):
        raise PromptError(
            f"{name[:140]!r} cannot name a prompt: use up to 128 letters, digits and '_', "
            "with '-', '.' or spaces between them"
        )
    return name


def explain(error: ValidationError) -> str:
    """One line, naming each wrong field."""
    return "; ".join(
        f"{'.'.join(map(str, problem['loc'])) or 'content'}: {problem['msg']}"
        for problem in error.errors()[:5]
    )
