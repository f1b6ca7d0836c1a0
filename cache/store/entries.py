"""Reading and writing entries. Every call is one round trip, fenced against purges inside Redis."""

from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from types import MappingProxyType
from typing import Any, Literal

from msgspec import Struct

from cache.store.labels import Labels
from cache.store.link import BACKGROUND_DEADLINE_S, RedisLink
from cache.store.lua import LEDGER, SUMMARISING, script

SCAN_BATCH = 200
Written = Literal["purged", "stored", "over-quota"]
WRITTEN: tuple[Written, ...] = ("purged", "stored", "over-quota")  # by the reply of `PUT`

LOOKUP = script("""
local id, labels = ARGV[2], ARGV[3]
return read(id, labels, tonumber(ARGV[4]), tonumber(ARGV[5]))
  or {tick(), joinable_flight(id, labels) and 1 or 0}
""")

LOOKUP_ALIAS = script("""
local id = redis.call('GET', P .. 'alias:' .. ARGV[2])
local hit = id and read(id, ARGV[3], tonumber(ARGV[4]), 0)
if hit then hit[#hit + 1] = redis.call('HGET', P .. 'entry:' .. id, 'question') or '' end
return hit
""")

FENCE = script("return tick()")

PUT = script(
    SUMMARISING
    + LEDGER
    + """
local id, born, labels, body, ttl_ms, stale_ms, alias, quota = unpack(ARGV, 2, 9)
if not is_valid(born, id, labels, '') then return 0 end
-- A script that has written is no longer stopped by the memory limit, so this write comes first.
tick()
local key, now, kept_ms = P .. 'entry:' .. id, math.floor(now_us() / 1000), digits(ttl_ms + stale_ms)
remove(id)
redis.call('HSET', key, 'format', 1, 'born', born, 'labels', labels, 'body', body,
  'stored_at', digits(now), 'expires_at', digits(now + ttl_ms), unpack(ARGV, 10))
redis.call('PEXPIRE', key, kept_ms)
redis.call('EXPIRE', MARKS, LONGEST_S)
for _, index in ipairs(tag_indexes(labels)) do
  redis.call('SADD', index, id)
  if redis.call('PTTL', index) < tonumber(kept_ms) then redis.call('PEXPIRE', index, kept_ms) end
end
if alias ~= '' then
  redis.call('HSET', key, 'alias', alias)
  redis.call('SET', P .. 'alias:' .. alias, id, 'PX', ttl_ms)
end
if quota ~= '' then
  local tenant = cjson.decode(labels)[1]
  local size = enter(tenant, id, labels, now_us())
  if size > tonumber(quota) or not trim(tenant, tonumber(quota)) then remove(id) end
  if redis.call('EXISTS', key) == 0 then return 2 end
end
if redis.call('HEXISTS', key, 'partition') == 1 then log_change('added', id) end
summarise(id)
-- Eviction leaves summaries behind. Those must not crowd out entries before the next tidying.
prune_summaries(redis.call('HRANDFIELD', SUMMARIES, 3))
return 1
"""
)

FIELDS = script("""
local labels, max_age_ms, num_names, rows = ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4]), {}
local now = now_us() / 1000
-- Once for all rows. The marks of an entry's own id come with its own labels.
local requester_marked_at = labels == '' and 0 or marked_at('', labels)
for i = 5 + num_names, #ARGV do
  local row = redis.call('HMGET', P .. 'entry:' .. ARGV[i],
    'format', 'born', 'labels', 'stored_at', 'expires_at', unpack(ARGV, 5, 4 + num_names))
  local usable = row[1] == '1' and tonumber(row[5]) > now and (max_age_ms < 0 or now - row[4] < max_age_ms)
  usable = usable and is_valid(row[2], ARGV[i], row[3], '') and tonumber(row[2]) > requester_marked_at
  rows[#rows + 1] = usable and {unpack(row, 6)} or false
end
return rows
""")

MISSING = script("""
local ids = {}
for i = 2, #ARGV do
  if redis.call('EXISTS', P .. 'entry:' .. ARGV[i]) == 0 then ids[#ids + 1] = ARGV[i] end
end
return ids
""")

SEMANTIC_AMONG = script(
    SUMMARISING
    + """
local now, times = now_us() / 1000, {}
for i = 2, #ARGV do
  local entry = peek(ARGV[i])
  times[i - 1] = entry and entry.is_semantic and entry.expires_at > now
    and is_valid(entry.born, ARGV[i], entry.labels, '') and entry.stored_at or false
end
return times
""",
    when_full=True,
)

# A position always names a row of the log, so that its absence proves a gap. An empty log is given a row.
NEWEST_POSITION = script(
    """
if redis.call('XLEN', P .. 'changes') == 0 then log_change('removed', '') end
return redis.call('XREVRANGE', P .. 'changes', '+', '-', 'COUNT', 1)[1][1]
""",
    when_full=True,
)

ANNOTATE = script("""
local key = P .. 'entry:' .. ARGV[2]
if redis.call('HGET', key, 'born') ~= ARGV[3] then return 0 end
redis.call('HSET', key, unpack(ARGV, 4))
return 1
""")


class Hit(Struct, frozen=True):
    id: str
    body: bytes
    age_ms: int
    ttl_ms: int  # negative once expired
    born: int = 0
    checked_against: bytes = b""  # the approved questions that this entry's was found to match none of
    nature: bytes = b""  # what a model took its question for, once one was asked
    question: bytes = b""  # only of an entry found by its alias


@dataclass(frozen=True, slots=True)
class Miss:
    born: int  # the fence: an answer made from now on is dropped if a purge covers it later
    in_flight: bool


@dataclass(frozen=True, slots=True)
class NewEntry:
    id: str
    born: int
    labels: Labels
    body: bytes
    ttl_s: float
    stale_s: float = 0
    alias: str | None = None
    # With a `partition` among them, the entry is announced to the semantic tier.
    fields: Mapping[str, bytes | str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Change:
    position: str
    id: str


def as_hit(reply: Sequence[Any]) -> Hit:
    return Hit(reply[0].decode(), reply[1], reply[2], reply[3], int(reply[4]), *reply[5:])


def as_ms(limit_s: float | None) -> int:
    return -1 if limit_s is None else int(limit_s * 1000)


class Store:
    """Every method raises `RedisUnavailable` when Redis is slow or away."""

    def __init__(self, link: RedisLink, quotas: Mapping[str, int] = MappingProxyType({})) -> None:
        """`quotas` has the bytes that each limited tenant may keep, and may change."""
        self.link, self.quotas = link, quotas

    async def lookup(
        self,
        id: str,
        requester: Labels,
        max_age_s: float | None = None,
        *,
        stale_s: float = 0,
        deadline_s: float = BACKGROUND_DEADLINE_S,
    ) -> Hit | Miss:
        reply = await self.link.run(
            LOOKUP, id, requester.encode(), as_ms(max_age_s), as_ms(stale_s), deadline_s=deadline_s
        )
        return Miss(reply[0], bool(reply[1])) if len(reply) == 2 else as_hit(reply)

    async def lookup_alias(
        self, alias: str, requester: Labels, max_age_s: float | None, deadline_s: float
    ) -> Hit | None:
        reply = await self.link.run(
            LOOKUP_ALIAS, alias, requester.encode(), as_ms(max_age_s), deadline_s=deadline_s
        )
        return as_hit(reply) if reply else None

    async def fence(self, deadline_s: float = BACKGROUND_DEADLINE_S) -> int:
        """A birth time for an entry that is written without a lookup."""
        return int(await self.link.run(FENCE, deadline_s=deadline_s))

    async def put(self, entry: NewEntry, deadline_s: float = BACKGROUND_DEADLINE_S) -> bool:
        """False if a purge since the entry's birth covers it, or its tenant's quota has no room for it."""
        return await self.write(entry, deadline_s) == "stored"

    async def write(self, entry: NewEntry, deadline_s: float = BACKGROUND_DEADLINE_S) -> Written:
        head = (entry.id, entry.born, entry.labels.encode(), entry.body)
        lifetime = (max(1, as_ms(entry.ttl_s)), as_ms(entry.stale_s))
        fields = chain.from_iterable(entry.fields.items())
        options = (entry.alias or "", self.quotas.get(entry.labels.tenant, ""))
        return WRITTEN[
            int(await self.link.run(PUT, *head, *lifetime, *options, *fields, deadline_s=deadline_s))
        ]

    async def fields(
        self,
        ids: Sequence[str],
        names: Sequence[str],
        requester: Labels | None = None,
        max_age_s: float | None = None,
        deadline_s: float = BACKGROUND_DEADLINE_S,
    ) -> list[list[bytes | None] | None]:
        """The named fields of each entry; None for one that is gone, purged or not for this requester."""
        labels = requester.encode() if requester else b""
        rows: list[list[bytes | None] | None] = await self.link.run(
            FIELDS, labels, as_ms(max_age_s), len(names), *names, *ids, deadline_s=deadline_s
        )
        return rows

    async def absent(self, ids: Sequence[str]) -> list[str]:
        """Those whose entries are gone, expired or purged."""
        rows = await self.fields(ids, ["born"])
        return [id for id, row in zip(ids, rows, strict=True) if row is None]

    async def missing(self, ids: Sequence[str]) -> list[str]:
        """Those that Redis no longer holds. Unlike a read, this does not count as a use of the others."""
        return [id.decode() for id in await self.link.run(MISSING, *ids)]

    async def semantic_among(self, ids: Sequence[str]) -> dict[str, int]:
        """When each valid semantic entry was stored, in ms. Nor does this count as a use."""
        times = await self.link.run(SEMANTIC_AMONG, *ids)
        return {id: stored_ms for id, stored_ms in zip(ids, times, strict=True) if stored_ms}

    async def annotate(self, id: str, born: int, fields: Mapping[str, bytes | str]) -> bool:
        """Add fields to an entry, unless it is gone or has been replaced."""
        return bool(await self.link.run(ANNOTATE, id, born, *chain.from_iterable(fields.items())))

    async def scan(self, kind: str = "entry:", start: str = "") -> AsyncIterator[list[str]]:
        """Batches of the names of all keys of a kind that begin with `start`, which holds no wildcard."""
        prefix = self.link.prefix + kind
        cursor = b"0"
        while True:
            cursor, keys = await self.link.call(
                "SCAN", cursor, "MATCH", f"{prefix}{start}*", "COUNT", SCAN_BATCH
            )
            if keys:
                yield [key.decode().removeprefix(prefix) for key in keys]
            if cursor == b"0":
                return

    async def changes(self, after: str, limit: int = 1000) -> list[Change]:
        """Semantic entries added and removed since a position ("0" is the start). The log is capped."""
        return await self.changes_from(f"({after}", limit)

    async def changes_from(self, position: str, limit: int) -> list[Change]:
        """Likewise, but beginning with the change at that position, if the log still has it."""
        rows = await self.link.call("XRANGE", self.link.prefix + "changes", position, "+", "COUNT", limit)
        return [Change(position.decode(), id.decode()) for position, (_, id) in rows]

    async def newest_position(self) -> str:
        return bytes(await self.link.run(NEWEST_POSITION)).decode()


def time_of(position: str) -> int:
    """Of a change, in ms by the clock of Redis."""
    return int(position.partition("-")[0])
