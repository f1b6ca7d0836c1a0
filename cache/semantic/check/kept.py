"""The judge's replies, kept so that none is paid for twice.

Each is an entry with no text, under the labels of its asker and of the answer that it is about. So whatever
purges either of them erases it.
"""

from collections.abc import Sequence
from contextlib import suppress

import orjson
from msgspec import structs

from cache.keys import digest_of
from cache.semantic.check.prompt import Probe
from cache.semantic.groups import Answer
from cache.semantic.messages import Asker
from cache.semantic.store import REDIS_DEADLINE_S
from cache.store import NewEntry, Store
from cache.store.link import RedisUnavailable

_FIELD = "scores:1"
_KEPT_S = 7 * 86400  # If it is about no answer.

Scores = tuple[float, ...]


class KeptScores:
    """While Redis is away, it knows none and keeps none."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def read(self, judge: str, probes: Sequence[Probe], asker: Asker) -> list[Scores | None]:
        """`judge` is a model's identity."""
        ids = [id_of(judge, probe, asker) for probe in probes]
        with suppress(RedisUnavailable):
            rows = await self._store.fields(ids, [_FIELD], deadline_s=REDIS_DEADLINE_S) if ids else []
            return [tuple(orjson.loads(row[0])) if row and row[0] else None for row in rows]
        return [None] * len(ids)

    async def keep(
        self, judge: str, probe: Probe, scores: Scores, asker: Asker, about: Answer | None
    ) -> None:
        if asker.born is None:
            return
        labels = structs.replace(asker.labels, more_scopes=about.scopes) if about else asker.labels
        ttl_s, fields = about.ttl_s if about else _KEPT_S, {_FIELD: orjson.dumps(scores)}
        with suppress(RedisUnavailable):
            entry = NewEntry(id_of(judge, probe, asker), asker.born, labels, b"", ttl_s, fields=fields)
            await self._store.put(entry, REDIS_DEADLINE_S)


def id_of(judge: str, probe: Probe, asker: Asker) -> str:
    return "verdict-" + digest_of(asker.labels.tenant, judge, probe.instructions, probe.text)
