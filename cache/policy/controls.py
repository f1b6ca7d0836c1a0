"""What one caller asks of the cache: the body's `cache` object."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, field_validator

from cache.policy.classifier import ContentType

MAX_TAGS = 32
MAX_DOCUMENTS = 64
MAX_NAMESPACE_CHARS = 128
Label = Annotated[str, StringConstraints(min_length=1, max_length=256)]
Duration = Annotated[float, Field(ge=0, le=2**31, strict=True)]


class Document(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    id: Label
    version: Label | None = None


class Controls(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    no_cache: bool = Field(False, alias="no-cache")
    no_store: bool = Field(False, alias="no-store")
    only_if_cached: bool = Field(False, alias="only-if-cached")
    use_cache: bool = Field(True, alias="use-cache")
    ttl: Duration | None = None
    s_maxage: Duration | None = Field(None, alias="s-maxage")
    namespace: str = Field("", max_length=MAX_NAMESPACE_CHARS)
    tags: tuple[Label, ...] = Field((), max_length=MAX_TAGS)
    content_type: ContentType | None = None
    scope: Literal["tenant", "user"] = "tenant"
    query: str | None = Field(None, min_length=1)
    context: tuple[Document, ...] | None = Field(None, max_length=MAX_DOCUMENTS)
    semantic: bool = True

    @field_validator("context", mode="before")
    @classmethod
    def _as_documents(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return [{"id": id, "version": version} for id, version in given.items()]
        if isinstance(given, str | list):
            items = [given] if isinstance(given, str) else given
            return [item if isinstance(item, dict) else {"id": item} for item in items]
        return given

    @field_validator("content_type", mode="before")
    @classmethod
    def _without_hyphen(cls, given: Any) -> Any:
        return "realtime" if given in ("real-time", "real_time") else given

    @property
    def all_tags(self) -> tuple[str, ...]:
        """The caller's tags, and the tag of each document that the answer is based on."""
        if not self.context:
            return self.tags
        return (*self.tags, *(document_tag(document.id) for document in self.context))


def document_tag(document_id: str) -> str:
    return f"doc:{document_id}"
