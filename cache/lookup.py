"""The one order of the tiers: approved, exact, semantic. Each step has a deadline, and one that fails is a miss."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal

from cache.approved import ApprovedRows
from cache.approved.row import APPROVED_ID_START
from cache.background import Background
from cache.deadline import Deadline
from cache.folding import is_respelling
from cache.keys import digest_of
from cache.outcomes import AnyHit, ApprovedHit, CacheHit, CacheMiss, Outcome
from cache.request import CacheRequest
from cache.second_look import SecondLook, objection_to
from cache.semantic import echoes
from cache.semantic.messages import CHECKED, Asker, Finding, Query, SemanticCalls
from cache.semantic_line import SemanticLine
from cache.shared_calls import SharedCalls
from cache.store import Hit, NewEntry, Store
from cache.store.entries import Written
from cache.streaks import LONG, TIER_DID_NOT_LOOK

# The hit, if there is one, and the miss that it would be otherwise.
Match = tuple[AnyHit | None, CacheMiss]
# Begins the note of an answer that was made after the latest approval, but not compared with the approved
# questions. No approval has replaced it, so it is served while the tier cannot tell.
_UNCOMPARED = b"uncompared:"


class Cache:
    def __init__(
        self,
        store: Store,
        approved: ApprovedRows,
        semantic: SemanticCalls,
        background: Background,
        *,
        dry_run: bool = False,
    ) -> None:
        """In a `dry_run`, lookups leave no trace."""
        self._store, self._approved, self._background, self._dry_run = store, approved, background, dry_run
        self._semantic, self._line = semantic, SemanticLine(semantic, background)
        self._second_look = SecondLook(semantic, background)
        self._comparing = SharedCalls[Finding](background)

    def dry(self) -> "Cache":
        """For lookups that leave no trace. It knows what this one has learnt of prompts."""
        dry = Cache(self._store, self._approved, self._semantic, self._background, dry_run=True)
        dry._second_look = self._second_look
        return dry

    async def lookup(
        self, request: CacheRequest, deadline: Deadline, starts_early: Callable[[], bool] = lambda: False
    ) -> Outcome:
        """`starts_early` is asked before the slow step. If it says yes, the miss comes at once, to be `settled`."""
        labels, plan = request.labels, request.plan
        row = request.opening and self._approved.matching(labels.tenant, labels.namespace, request.opening)
        if (
            row
            and request.fits(row.answer)
            and not await self._bar_to(request, ApprovedHit(row), None, deadline)
        ):
            return ApprovedHit(row)
        if request.bypass:
            return CacheMiss(request.bypass, "bypass")
        exact = await self._exact(request, deadline)
        # A generation that started early may yet be cancelled by a hit, which this request should get too.
        if (
            isinstance(exact, CacheHit)
            or not (plan.read and request.question)
            or exact.born is None
            or (exact.in_flight and not plan.policy.start_early)
        ):
            outcome = await self._unless_approved(request, exact, deadline)
            return self._noted(await self._if_reusable(request, outcome, None, deadline))
        if self._second_look.is_known_task(request):
            return replace(exact, reason="task", indexable=False)
        search = self._counted_search(request, exact, deadline)
        if not exact.in_flight and starts_early():
            return replace(exact, search=self._background.run(search))
        return await search

    def expects_a_miss(self, request: CacheRequest) -> bool:
        return self._line.streaks.of(request.partition) >= LONG

    async def stand_in(
        self, request: CacheRequest, miss: CacheMiss, max_age_s: float | None, deadline: Deadline
    ) -> AnyHit | None:
        """For when the engine cannot answer: the hit that an audit held back, or a recently expired answer."""
        plan, outcome = request.plan, await miss.settled()
        if not isinstance(outcome, CacheMiss):
            return outcome
        if held := await self._hit(request, Finding(outcome.withheld_id, "learned"), deadline):
            return held
        stale_s = plan.policy.stale_if_error_s if plan.policy.exact == "on" and plan.read else 0
        for id in (request.id, request.literal_id) if stale_s else ():
            if entry := await self._read(request, id, max_age_s, deadline, stale_s):
                stale = CacheHit(entry, "stale")
                if not isinstance(latest := await self._unless_approved(request, stale, deadline), CacheHit):
                    return latest if isinstance(latest, ApprovedHit) else None
                return None if objection_to(stale, entry.nature.decode(), request) else stale
        return None

    async def assume_miss(self, born: int | None, deadline: Deadline) -> CacheMiss:
        """For storing without a lookup, or after one that an earlier request made."""
        now = await deadline.ask_redis(self._store.fence)
        # A birth in the future would outlive purges.
        return CacheMiss("new", born=now if now is None or born is None else min(now, born))

    async def keep(
        self,
        request: CacheRequest,
        miss: CacheMiss,
        body: bytes,
        deadline: Deadline,
        *,
        exact_only: bool = False,
        text: str | None = None,
    ) -> Written | Literal["redis-fault"]:
        """Store a fresh answer. `text` is what the model wrote, for the judge."""
        plan, labels = request.plan, request.labels
        if miss.born is None:
            return "redis-fault"
        fields: dict[str, bytes | str] = {**miss.fields}
        if miss.late and (miss.late.done() or not fields):  # Only the vector is worth a wait.
            with deadline:  # It ends by a deadline of its own.
                late = await asyncio.shield(miss.late)
            fields |= {**late.fields, **_note_of(request, "" if late.answer_id else late.approved_revision)}
        if CHECKED not in fields and (note := _note_of(request, miss.approved_revision)):
            fields[CHECKED] = _UNCOMPARED + note[CHECKED]
        entry = NewEntry(request.id, miss.born, labels, body, plan.ttl_s, plan.policy.stale_if_error_s)
        if request.question and miss.indexable and not exact_only:
            fields |= {"partition": request.partition, "question": request.question}
            fields |= {"tenant": labels.tenant, "model": labels.model}
            if text:
                fields |= {"answer": text, echoes.FIELD: echoes.echoes_of(request.question, text)}
            entry = replace(entry, alias=request.alias, fields=fields)
        elif CHECKED in fields:
            entry = replace(entry, fields={CHECKED: fields[CHECKED]})
        written = await deadline.ask_redis(partial(self._store.write, entry))
        if written == "stored" and miss.to_compare and text and entry.alias:
            self._line.compare(replace(miss.to_compare, stored_id=request.id), text)
        return written or "redis-fault"

    async def _exact(self, request: CacheRequest, deadline: Deadline) -> CacheHit | CacheMiss:
        plan, mode = request.plan, request.plan.policy.exact
        max_age_s = plan.max_age_s if plan.read and mode != "off" else 0
        found = await deadline.ask_redis(
            lambda left_s: self._store.lookup(request.id, request.requester, max_age_s, deadline_s=left_s)
        )
        if found and not isinstance(found, Hit) and max_age_s:
            found = await self._read(request, request.literal_id, max_age_s, deadline) or found
        if isinstance(found, Hit):
            return CacheHit(found) if mode == "on" else CacheMiss("exact_shadow", is_stored=True)
        revision = self._approved.revision(request.labels.tenant, request.labels.namespace)
        revision = revision if request.question else ""
        if not plan.read:
            return CacheMiss("no_cache", "request", found.born if found else None, approved_revision=revision)
        if found is None:
            return CacheMiss("redis_fault")
        reason = (
            plan.why_not_compared if plan.why_not_compared in ("task", "draw", "query_not_allowed") else "new"
        )
        in_flight = found.in_flight and mode == "on"
        return CacheMiss(reason, born=found.born, in_flight=in_flight, approved_revision=revision)

    async def _counted_search(self, request: CacheRequest, miss: CacheMiss, deadline: Deadline) -> Outcome:
        hit, miss = await self._allowed_match(request, miss, deadline)
        outcome: Outcome = hit or miss
        outcome = self._noted(await self._if_reusable(request, outcome, miss, deadline))
        self._line.streaks.note(request.partition, outcome)
        return (
            replace(miss, reason="shadow")
            if outcome is hit and request.plan.policy.semantic == "shadow"
            else outcome
        )

    async def _allowed_match(self, request: CacheRequest, miss: CacheMiss, deadline: Deadline) -> Match:
        """A later message that stands alone is first looked up as a first question, and then within its own chat."""
        first = request.as_first
        hit, miss = await self._match(first or request, miss, deadline, is_stored_there=not first)
        if hit and (bar := await self._bar_to(request, hit, miss.born, deadline)):
            hit, miss = None, replace(miss, reason=bar)
        if hit or not first or miss.reason in ("task", "too_long", "indexing", *TIER_DID_NOT_LOOK):
            return hit, miss
        hit, own = await self._match(request, miss, deadline, with_approved=False)
        if hit and await self._is_task(request, miss.born, deadline):
            return None, replace(miss, reason="task")
        reason = miss.reason if own.reason == "empty" else own.reason
        return hit, replace(own, reason=reason, nearest=miss.nearest or own.nearest)

    async def _match(
        self,
        request: CacheRequest,
        miss: CacheMiss,
        deadline: Deadline,
        *,
        is_stored_there: bool = True,
        with_approved: bool = True,
    ) -> Match:
        plan = request.plan
        if plan.policy.semantic != "shadow":
            by_alias = partial(self._store.lookup_alias, request.alias, request.requester, plan.max_age_s)
            entry = await deadline.ask_redis(by_alias)
            if entry and is_respelling(request.question or "", entry.question.decode()):
                respelt = CacheHit(entry, "semantic", "same_text")
                outcome = await self._unless_approved(request, respelt, deadline)
                if isinstance(outcome, CacheMiss):
                    return None, replace(miss, reason=outcome.reason)
                return outcome, miss
        query = replace(self._query(request, miss.born), known=miss.fields)
        query = query if with_approved else replace(query, approved="no")
        finding, late = await self._settled(request, query, deadline)
        hit, revision = await self._hit(request, finding, deadline), finding.approved_revision
        if (finding.answer_id or "").startswith(APPROVED_ID_START):
            if hit:
                revision = ""
            else:  # It does not fit this request, which may still have a cached answer.
                query = replace(query, approved="no", known=finding.fields, may_generate=False)
                finding, late = await self._settled(request, query, deadline)
                hit = await self._hit(request, finding, deadline)
                finding = replace(finding, reason="unfit")
        elif finding.answer_id and not hit:
            finding = replace(finding, reason="redis_fault" if "redis" in deadline.faults else "gone")
        elif hit and query.approved != "no" and revision != self._approved_revision(request):
            hit, finding = None, replace(finding, reason="indexing")  # An approval may have replaced it.
        if not is_stored_there:  # Its fresh answer is no answer to a first question.
            finding, late = replace(finding, then=None, withheld_id=None), None
        elif finding.then == "find" and plan.write and not miss.fields:
            # A hit would come too late to be served.
            again = replace(query, may_generate=False, dry_run=True)
            late = self._background.run(self._line.find(again, deadline.beside()))
        return hit, replace(
            miss,
            reason=finding.reason,
            nearest=finding.nearest,
            similarity=finding.similarity,
            withheld_id=finding.withheld_id,
            indexable=finding.reason != "too_long",
            fields={**miss.fields, **finding.fields, **_note_of(request, revision)},
            late=late,
            to_compare=replace(query, known=finding.fields) if finding.then == "compare" else None,
        )

    async def _settled(
        self, request: CacheRequest, query: Query, deadline: Deadline
    ) -> tuple[Finding, asyncio.Task[Finding] | None]:
        """Also a check that is late."""
        finding = await self._line.find(query, deadline)
        if finding.then == "check" and await self._is_task(request, query.asker.born, deadline):
            return Finding(None, "task", fields=finding.fields), None
        return await self._line.check(query, finding, deadline)

    def _noted(self, outcome: Outcome) -> Outcome:
        if not isinstance(outcome, CacheMiss) and outcome.receipt and not self._dry_run:
            self._line.note_hit(outcome.receipt)
        return outcome

    async def _hit(self, request: CacheRequest, finding: Finding, deadline: Deadline) -> AnyHit | None:
        if (id := finding.answer_id) and id.startswith(APPROVED_ID_START):
            row = self._approved.served(id)
            return (
                ApprovedHit(row, finding.reason, finding.similarity, finding.receipt)
                if row and request.fits(row.answer)
                else None
            )
        entry = await self._read(request, id, request.plan.max_age_s, deadline)
        return (
            CacheHit(entry, "semantic", finding.reason, finding.similarity, finding.receipt)
            if entry
            else None
        )

    async def _bar_to(
        self, request: CacheRequest, hit: AnyHit, born: int | None, deadline: Deadline
    ) -> str | None:
        """Why the system prompt or the earlier turns rule out an answer that was not written for them."""
        # Only once there is a hit, since a prompt that no two requests share is never worth asking about.
        if await self._is_task(request, born, deadline):
            return "task"
        asker = self._asker(request, born)
        return (
            await self._second_look.objection_of_chat(request, hit, asker, deadline)
            if request.as_first
            else None
        )

    async def _is_task(self, request: CacheRequest, born: int | None, deadline: Deadline) -> bool:
        return await self._second_look.is_task(request, self._asker(request, born), deadline)

    async def _if_reusable(
        self, request: CacheRequest, outcome: Outcome, miss: CacheMiss | None, deadline: Deadline
    ) -> Outcome:
        """`miss` is that of the exact tier, if it missed."""
        if not isinstance(outcome, CacheHit) or outcome.entry.nature == b"question":
            return outcome
        asker = partial(self._asker, request, outcome.entry.born)
        if not (objection := await self._second_look.objection(request, outcome, asker, deadline)):
            return outcome
        # The entry stays as it is, so that the next identical request finds the objection too.
        return replace(miss, reason=objection) if miss else CacheMiss(objection, "bypass", is_stored=True)

    async def _unless_approved(
        self, request: CacheRequest, outcome: CacheHit | CacheMiss, deadline: Deadline
    ) -> Outcome:
        """An approved answer beats whatever is cached or in flight for a rewording of its question."""
        revision = "" if request.plan.policy.semantic == "shadow" else self._approved_revision(request)
        if not (cleared := _note_of(request, revision).get(CHECKED)):
            return outcome
        entry = outcome.entry if isinstance(outcome, CacheHit) else None
        if (entry and entry.checked_against == cleared) or self._second_look.is_known_task(request):
            return outcome
        born = outcome.entry.born if isinstance(outcome, CacheHit) else outcome.born
        # Shared, or a much-asked question would flood the tier after each approval.
        compare = partial(self._find_approved, request, entry, born, deadline.beside())
        with deadline:
            finding = await self._comparing.result((cleared, request.partition), compare)
        doubt = _doubt_left_by(finding, revision)
        if hit := await self._hit(request, finding, deadline):
            if not (bar := await self._bar_to(request, hit, born, deadline)):
                return hit
            doubt = bar if bar == "late" else None
        if not (entry and doubt) or entry.checked_against == _UNCOMPARED + cleared:
            return outcome
        fresh = await self.assume_miss(None, deadline)
        return replace(fresh, reason=doubt, passed_over_age_s=entry.age_ms / 1000, approved_revision=revision)

    async def _find_approved(
        self, request: CacheRequest, entry: Hit | None, born: int | None, deadline: Deadline
    ) -> Finding:
        query = replace(
            self._query(request, born),
            approved="only",
            may_generate=False,
            stored_id=entry.id if entry else None,
        )
        finding, _ = await self._settled(request, query, deadline)
        note = _note_of(request, finding.approved_revision)
        if await self._hit(request, finding, deadline):
            is_excused = entry and entry.checked_against.startswith(_UNCOMPARED)
            note = {CHECKED: b""} if is_excused else {}
        if entry and note and not self._dry_run:
            self._background.run(self._store.annotate(entry.id, entry.born, note))
        return finding

    def _approved_revision(self, request: CacheRequest) -> str:
        """Empty if no rewording of an approved question could answer this request."""
        revision = self._approved.revision(request.labels.tenant, request.labels.namespace)
        return revision if revision and request.opening and request.plan.read and request.question else ""

    def _asker(self, request: CacheRequest, born: int | None) -> Asker:
        keeps = request.plan.write and not self._dry_run
        return Asker(
            request.labels, request.priority, born if keeps else None, not self._dry_run, request.trace()
        )

    def _query(self, request: CacheRequest, born: int | None) -> Query:
        plan, mode = request.plan, request.plan.policy.semantic
        assert mode not in ("on", "off")
        return Query(
            request.partition,
            request.question or "",
            self._asker(request, born),
            # The judge cannot tell whether the model would have called a tool.
            "rules" if mode == "learned" and request.may_call_tool else mode,
            plan.max_age_s,
            plan.policy.threshold,
            approved="first" if self._approved_revision(request) else "no",
            dry_run=self._dry_run,
            may_generate=not (request.only_if_cached or self._dry_run),
            is_shared=plan.shared_by_meaning,
        )

    async def _read(
        self,
        request: CacheRequest,
        id: str | None,
        max_age_s: float | None,
        deadline: Deadline,
        stale_s: float = 0,
    ) -> Hit | None:
        if id is None:
            return None
        found = await deadline.ask_redis(
            lambda left_s: self._store.lookup(
                id, request.requester, max_age_s, stale_s=stale_s, deadline_s=left_s
            )
        )
        return found if isinstance(found, Hit) else None


def _doubt_left_by(finding: Finding, revision: str) -> str | None:
    """Why the tier could not tell whether one of these approved answers applies, as a miss's reason."""
    if finding.approved_revision == revision or finding.reason in ("too_long", "task"):
        return None
    return finding.reason if finding.reason in ("late", "check_failed", *TIER_DID_NOT_LOOK) else "indexing"


def _note_of(request: CacheRequest, approved_revision: str) -> dict[str, bytes]:
    """It covers the question, the mode and the threshold too, since they can change outside the key."""
    if not approved_revision:
        return {}
    policy = request.plan.policy
    return {
        CHECKED: digest_of(approved_revision, request.folded, policy.semantic, str(policy.threshold)).encode()
    }
