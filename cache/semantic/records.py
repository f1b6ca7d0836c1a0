"""The fields that the semantic tier keeps in an entry, and reading entries back as neighbours."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from cache.link import BACKGROUND_DEADLINE_S
from cache.semantic.learning import EVIDENCE_VERSION, Case, Neighbour, Question
from cache.store import Labels, Store
from cache.store.lua import script

NOTES_FORMAT = 1
DONE = b""  # In place of the notes once reviewed; in place of the vector when the question is too long.
_MAX_REFUSED_CHARS = 17 * 256

REFUSE = script(
    """
local key, digest = P .. 'entry:' .. ARGV[2], ARGV[3] .. ' '
if redis.call('EXISTS', key) == 0 then return 0 end
local refused = redis.call('HGET', key, 'refused') or ''
if string.find(refused, digest, 1, true) then return 0 end
redis.call('HSET', key, 'refused', string.sub(refused .. digest, -tonumber(ARGV[4])))
return 1
""",
    when_full=True,
)


class Notes(msgspec.Struct, frozen=True, array_like=True):
    """What was decided about a question, kept with its fresh answer until that has been reviewed."""

    reason: str
    candidate_id: str | None = None
    case: Case | None = None
    audit: bool = False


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
    notes: bytes | None


@dataclass(frozen=True, slots=True)
class Nearby:
    """The neighbours that Redis confirmed, nearest first."""

    neighbours: list[Neighbour]
    born: Mapping[str, int]


def encode_vector(question: Question) -> bytes:
    return question.vector.astype(np.float16).tobytes()


def decode_vector(data: bytes) -> np.ndarray:
    return np.frombuffer(data, np.float16).astype(np.float32)


class Records:
    def __init__(self, store: Store, embedder_version: str) -> None:
        self.store = store
        self.vector_field = f"vector:{embedder_version}"
        self.notes_field = f"notes:{embedder_version}:{NOTES_FORMAT}.{EVIDENCE_VERSION}"

    def fields_for(self, question: Question, notes: Notes | None) -> dict[str, bytes]:
        fields = {self.vector_field: encode_vector(question)}
        return fields if notes is None else fields | {self.notes_field: msgspec.msgpack.encode(notes)}

    async def read(self, ids: Sequence[str]) -> dict[str, Record]:
        """Entries that are gone, purged or not semantic are left out."""
        names = ("born", "expires_at", "partition", "question", "tenant", "model", "answer")
        rows = await self.store.fields(ids, (*names, self.vector_field, self.notes_field)) if ids else []
        records = {}
        for id, row in zip(ids, rows, strict=True):
            born, expires_ms, partition, question, tenant, model, answer, vector, notes = row or [None] * 9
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
                    notes=notes,
                )
        return records

    async def nearby(
        self,
        ids: Sequence[str],
        requester: Labels | None = None,
        max_age_s: float | None = None,
        deadline_s: float = BACKGROUND_DEADLINE_S,
    ) -> Nearby:
        names = ("born", "question", self.vector_field, "group", "generic", "refused")
        rows = await self.store.fields(ids, names, requester, max_age_s, deadline_s) if ids else []
        neighbours, births = [], {}
        for id, row in zip(ids, rows, strict=True):
            born, question, vector, group, generic, refused = row or [None] * 6
            if born and question is not None and vector:
                births[id] = int(born)
                neighbours.append(
                    Neighbour(
                        id=id,
                        text=question.decode(),
                        vector=decode_vector(vector),
                        group=group.decode() if group else id,
                        generic=bool(generic),
                        refused_for=frozenset((refused or b"").decode().split()),
                    )
                )
        return Nearby(neighbours, births)

    async def refuse(self, id: str, digest: str) -> bool:
        """Stop serving the entry for a question. False if that was known, or the entry is gone."""
        return bool(await self.store.link.run(REFUSE, id, digest, _MAX_REFUSED_CHARS))
