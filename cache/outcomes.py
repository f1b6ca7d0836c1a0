"""What a lookup can come to."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from cache.approved import Approved
from cache.semantic.messages import Finding, Near, Query, Receipt
from cache.store import Hit


@dataclass(frozen=True, slots=True)
class ApprovedHit:
    approved: Approved
    reason: str = "same_text"
    similarity: float | None = None
    receipt: Receipt | None = None


class CacheHit(Struct, frozen=True):
    entry: Hit
    tier: Literal["exact", "semantic", "stale"] = "exact"
    reason: str = "identical"
    similarity: float | None = None
    receipt: Receipt | None = None


@dataclass(frozen=True, slots=True)
class CacheMiss:
    reason: str
    # As in Cache-Status: nothing was found, the request asked for a fresh answer, or it is never cached.
    kind: Literal["miss", "request", "bypass"] = "miss"
    # A purge from this moment on covers the fresh answer. Without it, nothing is stored.
    born: int | None = None
    in_flight: bool = False  # An identical request is being answered, and this one may share that answer.
    is_stored: bool = False  # An answer is there, which is neither served nor to be replaced.
    # Of a stored answer that an approval may have replaced. Only a younger one may be served.
    passed_over_age_s: float | None = None
    approved_revision: str = ""  # At the lookup. The fresh answer is younger than those approvals.
    nearest: tuple[Near, ...] = ()
    similarity: float | None = None
    withheld_id: str | None = None  # A semantic hit that an audit has turned into a miss.
    indexable: bool = True
    fields: Mapping[str, bytes] = field(default_factory=dict)  # To be stored with the fresh answer.
    late: asyncio.Task[Finding] | None = None  # More of them, worked out beside the generation.
    to_compare: Query | None = None  # The judge wants to see the fresh answer.
    search: "asyncio.Task[Outcome] | None" = None  # Still running, if the engine is to start early.

    @property
    def counted_as(self) -> str:
        return "bypass" if self.kind == "bypass" else "miss"

    @property
    def has_become_a_hit(self) -> bool:
        search = self.search
        return bool(
            search and search.done() and not search.cancelled() and isinstance(search.result(), AnyHit)
        )

    async def settled(self) -> "Outcome":
        return await asyncio.shield(self.search) if self.search else self


AnyHit = ApprovedHit | CacheHit
Outcome = AnyHit | CacheMiss
