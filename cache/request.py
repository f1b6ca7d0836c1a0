"""A request as the cache sees it, whatever its API."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct, structs

# Before Python 3.12, functools' own holds one lock for all instances, which a thread would keep from the loop.
from propcache.api import cached_property

from cache.folding import MAX_COMPARED_CHARS, fold
from cache.keys import Audience, digest_of, key_of
from cache.policy import instructions, languages, tools
from cache.policy.classifier import classify
from cache.policy.controls import Controls
from cache.policy.decision import Bypass, BypassReason, Plan
from cache.policy.settings import Policy
from cache.policy.standing_alone import stands_alone
from cache.policy.tokens import most_tokens
from cache.store import Labels

NO_CACHING = Plan(Policy(), False, False, 0, 0, None, None, None)

WhyNoApproved = Literal[
    "exact_not_on", "no_cache", "request", "tag", "not_plain_text", "later_turn", "task", "tool"
]


class Instructions(Struct, frozen=True):
    text: str  # All system and developer text, then a registered prompt's few-shot turns.
    digest: str
    looks_like_a_task: bool


class Asking(Struct, frozen=True):
    """What a generation request says of the answer that it wants. The defaults suit values and pooling."""

    message: str = ""  # The user's last turn, or the `cache.query` that stands for it.
    system: str = ""
    few_shot: instructions.Turns = ()
    template: str | None = None  # `system` with a registered prompt's variables left open, as in `few_shot`.
    # The role and text of the turns that the caller sent before, oldest first, if all are plain text.
    earlier: Sequence[tuple[str, str]] = ()
    semantic: str = "off"  # The tier's mode.
    prompts_are: str = "auto"  # Here too, as a bypass has no policy and may still get an approved answer.
    tools: Sequence[Mapping[str, Any]] = ()  # Those that the model may call.
    max_tokens: int | None = None
    stops: Sequence[str] = ()
    is_sampled: bool = False
    priority: int = 0
    why_no_approved: WhyNoApproved | None = "not_plain_text"  # What rules one out, before any text is read.


NOT_A_GENERATION = Asking()


class CacheRequest(Struct, frozen=True, dict=True):  # Far quicker to make than a frozen dataclass.
    id: str
    audience: Audience
    labels: Labels
    plan: Plan
    bypass: BypassReason | None
    only_if_cached: bool
    # What a semantic match must share. A function, because an exact hit never needs it.
    context: Callable[[Audience], Mapping[str, Any]]
    asking: Asking
    # The request with what `id` leaves out, if that is anything.
    literal: tuple[Audience, Mapping[str, Any]] | None = None
    # What `context` would be with no earlier turns. None for a first question, and for more than plain text.
    first_context: Callable[[Audience], Mapping[str, Any]] | None = None
    # What ties a model's work for this request to the caller's trace. The cache only passes it on.
    trace: Callable[[], Mapping[str, str]] = dict

    def trace_with(self, trace: Callable[[], Mapping[str, str]]) -> None:
        """In place, as a copy would work out its keys again."""
        structs.force_setattr(self, "trace", trace)

    @cached_property
    def literal_id(self) -> str | None:
        """The key of an answer that holds an id or an incidental value, and of older entries. None if it is `id`."""
        literal_id = key_of(*self.literal) if self.literal and self.id else None
        return None if literal_id == self.id else literal_id

    def as_literal(self) -> "CacheRequest":
        """For storing an answer that is right only for this very request."""
        return structs.replace(self, id=self.literal_id or self.id)

    @property
    def requester(self) -> Labels:
        return structs.replace(self.labels, users=()) if self.labels.users else self.labels

    @property
    def is_sampled(self) -> bool:
        return self.asking.is_sampled

    @property
    def priority(self) -> int:
        return self.asking.priority

    @property
    def opening(self) -> str | None:
        """The text that an approved answer may answer."""
        return None if self.why_no_approved else self.asking.message

    @cached_property
    def why_no_approved(self) -> WhyNoApproved | None:
        asking = self.asking
        if asking.why_no_approved:
            return asking.why_no_approved
        if asking.earlier and not self._stands_alone:
            return "later_turn"
        # What is compared is no task, which spares most hits a second look.
        if not self.plan.compared_text and (asking.prompts_are == "tasks" or classify(asking.message).task):
            return "task"
        return "tool" if self.may_call_tool else None

    @cached_property
    def as_first(self) -> "CacheRequest | None":
        """A later message that stands alone, in the partition that it would have as a first question. Only to read."""
        if self.first_context is None or not self._stands_alone:
            return None
        return structs.replace(self, context=self.first_context, first_context=None)

    @cached_property
    def _stands_alone(self) -> bool:
        return stands_alone(self.asking.message)

    @cached_property
    def may_call_tool(self) -> bool:
        return bool(self.asking.tools) and tools.may_call_tool(self.asking.message, self.asking.tools)

    @cached_property
    def instructions(self) -> Instructions | None:
        """None if there are none, or the operator has said that they set no task."""
        asking = self.asking
        if asking.prompts_are == "questions" or not asking.system.strip():
            return None
        system = asking.template or asking.system
        text = instructions.text_of(system, asking.few_shot)
        is_task = asking.prompts_are == "tasks" or instructions.looks_like_a_task(system, asking.few_shot)
        return Instructions(text, digest_of(text), is_task)

    def fits(self, answer: str) -> bool:
        """Whether a ready-made text keeps to the caller's length, stop strings and language."""
        asking = self.asking
        if asking.max_tokens is not None and most_tokens(answer) > asking.max_tokens:
            return False
        if any(stop in answer for stop in asking.stops):
            return False
        return not asking.system or languages.suits_prompt(answer, asking.system)

    @property
    def question(self) -> str | None:
        """What the semantic tier compares."""
        return None if self.plan.why_not_compared else self.plan.compared_text

    @cached_property
    def folded(self) -> str:
        return fold(self.question or "")

    @cached_property
    def partition(self) -> str:
        audience = self.audience._replace(user=None) if self.plan.shared_by_meaning else self.audience
        return key_of(audience, self.context(audience))

    @cached_property
    def alias(self) -> str:
        """The same for questions that differ only in case, spacing and final punctuation."""
        return digest_of(self.partition, self.folded)


def cache_request(
    decision: Plan | Bypass,
    controls: Controls,
    keyed: Mapping[str, Any],
    *,
    tenant: str,
    user: str | None,
    api: str,
    model: str = "",
    model_identity: str = "",
    prompt: str | None = None,
    context: Callable[[Audience], Mapping[str, Any]] = lambda _: {},
    asking: Asking = NOT_A_GENERATION,
    literal: Mapping[str, Any] | None = None,
    literal_names_user: bool = False,
    own: Mapping[str, Any] | None = None,
    other_user: str | None = None,
    first_context: Callable[[Audience], Mapping[str, Any]] | None = None,
) -> CacheRequest:
    """`keyed` is everything that the model reads, and `literal` is the same as it was sent.

    Where `keyed` leaves a prompt's incidental values out, `own` has them. `other_user` is the body's, where a
    header names another: a purge of either erases the entry.
    """
    plan, bypass = (decision, None) if isinstance(decision, Plan) else (NO_CACHING, decision.reason)
    if (text := plan.compared_text) and (len(text) > MAX_COMPARED_CHARS or text.isspace()):
        plan = structs.replace(plan, why_not_compared="not_comparable" if text.isspace() else "too_long")
    audience = Audience(tenant, controls.namespace, api, model_identity, plan.user, plan.date)
    users = tuple(dict.fromkeys(filter(None, (user, other_user)))) if user or other_user else ()
    labels = Labels(tenant, model, controls.namespace, prompt, controls.all_tags, users)
    sharers = audience if plan.exact_user == plan.user else audience._replace(user=plan.exact_user)
    id = "" if bypass else key_of(sharers, keyed)
    as_sent = None
    if own is not None:
        as_sent = (sharers, own)
    elif literal is not None and (literal is not keyed or sharers is not audience):
        as_sent = (audience._replace(user=None) if literal_names_user else audience, literal)
    return CacheRequest(
        id, audience, labels, plan, bypass, controls.only_if_cached, context, asking, as_sent, first_context
    )
