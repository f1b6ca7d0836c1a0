"""What word lists can only guess, put to the judge once: of each system prompt, and of each answer that is reused.

Where no judge can tell in time, the guess stands.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from cachetools import LRUCache, TTLCache

from cache.background import Background
from cache.deadline import Deadline
from cache.outcomes import AnyHit, ApprovedHit, CacheHit
from cache.request import CacheRequest
from cache.semantic.messages import Asker, Chat, SemanticCalls, SemanticUnavailable
from cache.shared_calls import SharedCalls

_MAX_PROMPTS = 20_000
_ASK_AGAIN_AFTER_S = 10  # When no judge could tell.
_MAX_CHAT_CHARS, _MAX_TURNS = 1000, 40  # The first is for all that the user wrote.
_MAX_ASKING = 64  # For each tenant.
# The chance of a task that the judge must give, by whether the words suggest one. Where it is unsure, they decide.
_TASK_FROM = {True: 0.15, False: 0.8}


class SecondLook:
    def __init__(self, semantic: SemanticCalls, background: Background) -> None:
        self._semantic = semantic
        self._tasks = LRUCache[tuple[str, str, str], bool](_MAX_PROMPTS)
        self._silent = TTLCache[tuple[str, str], bool](_MAX_PROMPTS, _ASK_AGAIN_AFTER_S)
        self._asking = defaultdict[str, SharedCalls[Any]](lambda: SharedCalls(background, _MAX_ASKING))

    def is_known_task(self, request: CacheRequest) -> bool:
        if (instructions := request.instructions) is None:
            return False
        return self._tasks.get(
            _prompt_key(request), instructions.looks_like_a_task and not self._may_ask(request)
        )

    async def is_task(self, request: CacheRequest, asker: Asker, deadline: Deadline) -> bool:
        """Whether the system prompt makes the user's text data."""
        if (instructions := request.instructions) is None:
            return False

        async def ask() -> float | None:
            if (chance := await self._semantic.chance_of_task(instructions.text, asker)) is not None:
                self._tasks[key] = chance >= _TASK_FROM[instructions.looks_like_a_task]
            return chance

        if (key := _prompt_key(request)) not in self._tasks and self._may_ask(request):
            await self._opinion(key, ask, request, deadline)
        return self._tasks.get(key, instructions.looks_like_a_task)

    async def objection(
        self, request: CacheRequest, hit: CacheHit, asker: Callable[[], Asker], deadline: Deadline
    ) -> str | None:
        """Why this request must not have the answer, as a miss's reason."""
        entry, question = hit.entry, request.question
        nature: str | None = entry.nature.decode()
        if not nature and question and self._may_ask(request):
            nature = await self._opinion(
                entry.id,
                lambda: self._semantic.nature_of_entry(entry.id, question, asker()),
                request,
                deadline,
            )
        return objection_to(hit, nature, request)

    async def objection_of_chat(
        self, request: CacheRequest, hit: AnyHit, asker: Asker, deadline: Deadline
    ) -> str | None:
        """For an answer that was written without this request's earlier turns."""
        earlier, is_approved = request.asking.earlier, isinstance(hit, ApprovedHit)
        id = hit.approved.id if isinstance(hit, ApprovedHit) else hit.entry.id
        # The judge cannot vouch for what it has not read. Of an assistant's turn, the start tells enough.
        turns = [(role, text[:_MAX_CHAT_CHARS]) for role, text in earlier]
        if (
            sum(len(text) for role, text in earlier if role == "user") > _MAX_CHAT_CHARS
            or len(turns) > _MAX_TURNS
        ):
            return "later_turn"
        chat = Chat(turns, request.asking.message, self._has_a_judge(request))

        async def ask() -> bool | None:
            with suppress(SemanticUnavailable):
                return await self._semantic.is_changed_by_chat(chat, id, asker)
            return chat.may_ask_judge or None  # A judge that is out of reach has ruled nothing out.

        try:
            is_changed = await self._in_time((id, chat.question, *turns), ask, request, deadline)
        except TimeoutError:
            return "late"
        # With no judge, an operator's own complete wording is trusted, and nothing else.
        is_trusted = is_approved and hit.reason == "same_text"
        return "later_turn" if is_changed or (is_changed is None and not is_trusted) else None

    def _has_a_judge(self, request: CacheRequest) -> bool:
        return bool(request.labels.model) and request.asking.semantic in ("learned", "shadow")

    def _may_ask(self, request: CacheRequest) -> bool:
        return (
            self._has_a_judge(request) and (request.labels.tenant, request.labels.model) not in self._silent
        )

    async def _opinion(
        self, key: object, ask: Callable[[], Awaitable[Any]], request: CacheRequest, deadline: Deadline
    ) -> Any:
        async def unless_silent() -> Any:
            if (opinion := await _or_none(ask)) is None:
                self._silent[request.labels.tenant, request.labels.model] = True
            return opinion

        with suppress(TimeoutError):
            return await self._in_time(key, unless_silent, request, deadline)
        return None

    async def _in_time(
        self,
        key: object,
        ask: Callable[[], Coroutine[Any, Any, Any]],
        request: CacheRequest,
        deadline: Deadline,
    ) -> Any:
        """Requests that need the same opinion share the call, and wait no longer than the first of them could."""
        with deadline as left_s:
            return await self._asking[request.labels.tenant].result(key, ask, left_s)


async def _or_none(ask: Callable[[], Awaitable[Any]]) -> Any:
    with suppress(SemanticUnavailable):
        return await ask()
    return None


def objection_to(hit: CacheHit, nature: str | None, request: CacheRequest) -> str | None:
    plan = request.plan
    objections = {
        "draw": request.is_sampled or hit.tier == "semantic",
        "realtime": plan.policy.classify,
        "private": plan.policy.classify
        and plan.shared_by_meaning
        and hit.reason not in ("identical", "same_text"),
    }
    return nature if objections.get(nature or "") else None


def _prompt_key(request: CacheRequest) -> tuple[str, str, str]:
    return (
        request.labels.tenant,
        request.labels.model,
        request.instructions.digest if request.instructions else "",
    )
