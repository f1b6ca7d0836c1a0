"""What the semantic tier keeps in Redis beside an answer: its vector, its learned wordings and its refusals."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import orjson
from msgspec import structs

from cache.folding import fold
from cache.keys import digest_of
from cache.semantic import echoes
from cache.semantic.embedding.vectors import Question, decode_vector, encode_vector
from cache.semantic.groups import Answer, Wording
from cache.semantic.messages import NATURE, Asker
from cache.store import Labels, NewEntry, Store
from cache.store.lua import script
from cache.store.removals import run_removal

REDIS_DEADLINE_S = 1.0  # Callers have shorter deadlines of their own, and cancel.
TOO_LONG = b""  # In place of a vector.
_ANSWER_ID = "answer-id:1"  # Of a learned wording.
_MAX_REFUSED_CHARS = 17 * 256
_REFUSED_KEPT_S = 90 * 86400  # After the last refusal.

# Refusals lie outside the entry, under its id and its group's. So they hold for an answer that is
# generated again, and for the rest of the group once the entry is gone.
REFUSE = script(
    """
local id, digest, max_chars, kept_s = ARGV[2], ARGV[3] .. ' ', tonumber(ARGV[4]), ARGV[5]
local function refuse(name)
  local key = P .. 'semantic:refused:' .. name
  local refused = redis.call('GET', key) or ''
  local is_new = not string.find(refused, digest, 1, true)
  redis.call('SET', key, is_new and string.sub(refused .. digest, -max_chars) or refused, 'EX', kept_s)
  return is_new
end
local is_new, group = refuse(id), redis.call('HGET', P .. 'entry:' .. id, 'group')
if group then refuse(group) end
return is_new and 1 or 0
""",
    when_full=True,
)

ALLOW = script(
    """
for _, name in ipairs({ARGV[2], redis.call('HGET', P .. 'entry:' .. ARGV[2], 'group') or nil}) do
  local key = P .. 'semantic:refused:' .. name
  local refused = redis.call('GET', key)
  if refused then redis.call('SET', key, (string.gsub(refused, ARGV[3] .. ' ', '')), 'KEEPTTL') end
end
""",
    when_full=True,
)

REFUSALS = script("""
local function refused(name) return name and redis.call('GET', P .. 'semantic:refused:' .. name) or '' end
local rows = {}
for i = 2, #ARGV do
  rows[i - 1] = refused(ARGV[i]) .. refused(redis.call('HGET', P .. 'entry:' .. ARGV[i], 'group'))
end
return rows
""")

REMOVE = script(
    "if redis.call('HGET', P .. 'entry:' .. ARGV[2], 'born') == ARGV[3] then remove(ARGV[2]) end",
    when_full=True,
)


@dataclass(frozen=True, slots=True)
class Record:
    """An entry as Redis holds it."""

    id: str
    born: int
    expires_ms: int
    partition: str
    tenant: str
    model: str
    question: str
    answer: str | None  # None for an answer that a client or an operator stored.
    vector: bytes | None
    group: str | None = None  # None until it joins another entry.


def learned_in(shelf: str) -> str:
    """The partition of a shelf's learned wordings. They hold no answer, so they lie apart from the entries."""
    return f"wordings:{shelf}"


def wording_id(shelf: str, text: str) -> str:
    return "wording-" + digest_of(shelf, fold(text))


class Records:
    def __init__(self, store: Store, embedder_version: str, clock: Callable[[], float] = time.time) -> None:
        self.store, self._clock = store, clock
        self.vector_field = f"vector:{embedder_version}"

    async def read(self, ids: Sequence[str]) -> dict[str, Record]:
        """Entries that are gone, purged or not semantic are left out."""
        names = ("born", "expires_at", "partition", "question", "tenant", "model", "answer", "group")
        rows = await self.store.fields(ids, (*names, self.vector_field)) if ids else []
        records = {}
        for id, row in zip(ids, rows, strict=True):
            born, expires_ms, partition, question, tenant, model, answer, group, vector = row or [None] * 9
            if born and expires_ms and partition is not None and question is not None:
                records[id] = Record(
                    id=id,
                    born=int(born),
                    expires_ms=int(expires_ms),
                    partition=partition.decode(),
                    tenant=(tenant or b"").decode(),
                    model=(model or b"").decode(),
                    question=question.decode(),
                    answer=None if answer is None else answer.decode(),
                    vector=vector,
                    group=group.decode() if group else None,
                )
        return records

    async def wordings(
        self, ids: Sequence[str], requester: Labels | None = None, max_age_s: float | None = None
    ) -> list[Wording]:
        """Those that Redis confirms, in the same order."""
        names = ("question", self.vector_field, "group", _ANSWER_ID)
        rows = await self.store.fields(ids, names, requester, max_age_s, REDIS_DEADLINE_S) if ids else []
        wordings = []
        for id, row in zip(ids, rows, strict=True):
            text, vector, group, answer_id = row or [None] * 4
            if text is not None and vector:
                owner, name = (answer_id or b"").decode() or id, (group or b"").decode() or id
                wordings.append(
                    Wording(id, text.decode(), decode_vector(vector), owner, name, bool(answer_id))
                )
        return wordings

    async def answers(
        self, ids: Sequence[str], requester: Labels, max_age_s: float | None
    ) -> dict[str, Answer]:
        names = (
            "question",
            self.vector_field,
            "born",
            "expires_at",
            "labels",
            "answer",
            echoes.FIELD,
            NATURE,
        )
        rows = await self.store.fields(ids, names, requester, max_age_s, REDIS_DEADLINE_S) if ids else []
        answers = {}
        for id, row in zip(ids, rows, strict=True):
            question, vector, born, expires_ms, labels, text, echoed, nature = row or [None] * 8
            if question is not None and vector and born and expires_ms and labels:
                answers[id] = Answer(
                    id,
                    Wording(id, question.decode(), decode_vector(vector), id, id),
                    None if text is None else text.decode(),
                    ttl_s=int(expires_ms) / 1000 - self._clock(),
                    born=int(born),
                    scopes=(f"id:{id}", *orjson.loads(labels)[2:]),
                    echoes=tuple((echoed or b"").decode().split()),
                    nature=(nature or b"").decode(),
                )
        return answers

    async def add_wording(
        self, shelf: str, message: Question, answer: Answer, group: str, asker: Asker
    ) -> None:
        """An entry under the labels of its asker and of its answer, so that a purge of either erases it."""
        if asker.born is None:
            return
        fields: Mapping[str, bytes | str] = {
            "partition": learned_in(shelf),
            "question": message.text,
            self.vector_field: encode_vector(message.vector),
            "group": group,
            _ANSWER_ID: answer.id,
        }
        id, labels = wording_id(shelf, message.text), structs.replace(asker.labels, more_scopes=answer.scopes)
        await self.store.put(NewEntry(id, asker.born, labels, b"", answer.ttl_s, fields=fields))

    async def refusals(self, ids: Sequence[str]) -> dict[str, frozenset[str]]:
        """For each id, the digests of the questions that it must not answer."""
        rows = await self.store.link.run(REFUSALS, *ids, deadline_s=REDIS_DEADLINE_S) if ids else []
        return {id: frozenset(refused.decode().split()) for id, refused in zip(ids, rows, strict=True)}

    async def refuse(self, id: str, digest: str) -> bool:
        """Stop serving the entry and its group for a question. False if that was known."""
        return bool(
            await run_removal(self.store.link, REFUSE, id, digest, _MAX_REFUSED_CHARS, _REFUSED_KEPT_S)
        )

    async def allow(self, id: str, digest: str) -> None:
        """Undo `refuse`."""
        await self.store.link.run(ALLOW, id, digest)

    async def remove(self, record: Record) -> None:
        """Unless a fresh answer has taken its place."""
        await run_removal(self.store.link, REMOVE, record.id, record.born)
