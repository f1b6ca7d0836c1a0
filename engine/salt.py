"""vLLM's `cache_salt`, which keeps one tenant's KV blocks from another."""

import hashlib
from functools import lru_cache

import orjson


@lru_cache(maxsize=4096)
def salt_for(kv_group: str, callers_salt: str | None = None) -> str:
    """A caller's own salt nests inside the group's, so no value of it reaches another group's blocks."""
    return hashlib.sha256(orjson.dumps([kv_group, callers_salt])).hexdigest()
