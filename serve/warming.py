"""Deciding which prompts to prefill on which replicas, and doing it one at a time on each."""

import asyncio
import logging
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from cache.link import RedisUnavailable
from engine.pool import Job
from engine.prompts import Prompt, Registry
from engine.salt import salt_for
from engine.warmup import warming_request
from engine.wire import EngineDown, Overloaded
from serve.api.dialects import CHAT
from serve.models import Models
from serve.monitoring.metrics import Metrics
from serve.prompt_traffic import PromptTraffic
from serve.settings import AppSettings

logger = logging.getLogger("warmfront")

# Until a prompt has been used, any of its tenants may be first. With more than this many, none is guessed.
MAX_GUESSED_SALTS = 8


@dataclass(frozen=True)
class Warmed:
    num_prompt_tokens: int
    num_chars: int


@dataclass
class Warmer:
    settings: AppSettings
    models: Models
    registry: Registry
    traffic: PromptTraffic
    metrics: Metrics
    _turns: dict[tuple[str, str], asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))

    async def warm_prompt(self, prompt: Prompt) -> list[Warmed]:
        """On every replica of the models that use it."""
        warmings = [
            self._warm(prompt, model, replica, salt)
            for model, salt in await self._audience(prompt)
            for replica in self.models.pools[model].backend.replicas()
        ]
        return [warmed for warmed in await asyncio.gather(*warmings) if warmed]

    async def warm_replica(self, model: str, replica: str) -> None:
        """Each gateway does this. The repeats are prefix hits, and tell each router what the replica holds."""
        for prompt in self.registry.defaults():
            for used_model, salt in await self._audience(prompt):
                if used_model == model:
                    await self._warm(prompt, model, replica, salt)

    async def _audience(self, prompt: Prompt) -> list[tuple[str, str]]:
        if not self.settings.prompts.warm:
            return []
        with suppress(RedisUnavailable):
            if uses := [use for use in await self.traffic.uses(prompt.name) if use[0] in self.models.pools]:
                return uses
        groups = {self.settings.kv_group(name) for name in self.settings.tenant_names if prompt.allows(name)}
        if len(groups) > MAX_GUESSED_SALTS:
            return []
        return [(model, salt_for(group)) for model in self.models.pools for group in sorted(groups)]

    async def _warm(self, prompt: Prompt, model: str, replica: str, salt: str) -> Warmed | None:
        body = warming_request(prompt, model, salt)
        job = Job(CHAT.path, body, CHAT.prefix_text(body), replica=replica)
        try:
            async with self._turns[model, replica]:
                answer = await self.models.pools[model].fetch_json(job)
        except (EngineDown, Overloaded) as error:
            # An embedding model, say, cannot take a chat prompt.
            logger.info("Prompt %s was not warmed on %s: %s", prompt.name, model, type(error).__name__)
            return None
        self.metrics.warmups.labels(model).inc()
        return Warmed(CHAT.summarise(answer).num_prompt_tokens, len(job.prefix_text))
