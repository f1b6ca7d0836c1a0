"""The gateway's way of calling the semantic tier."""

import asyncio
from collections.abc import Sequence
from typing import Any, cast

from ray.serve.handle import DeploymentHandle

from cache.semantic.messages import Asker, Chat, Finding, Nature, Query, Receipt, SemanticUnavailable
from serve.models.calls import ask_all

# After so many failed lookups in a row the tier counts as down, and nobody waits for its judge.
FAILURES_TO_DISTRUST = 3
INDEXING_STEP_TIMEOUT_S = 20
RECEIPTS_INTERVAL_S = 0.5  # A call for each hit would cost a fifth as much again as its lookup.
JUDGE_TIMEOUT_S = 600  # No request waits past its deadline. This only ends a call to a replica that hangs.


class SemanticClient:
    def __init__(self, handle: DeploymentHandle[Any] | None) -> None:
        self._handle = handle
        self._find = handle.options(method_name="find") if handle else None
        self._manage = handle.options(method_name="manage") if handle else None
        self._num_failures = 0

    @property
    def is_configured(self) -> bool:
        return self._handle is not None

    @property
    def is_degraded(self) -> bool:
        return self._num_failures >= FAILURES_TO_DISTRUST

    async def find(self, query: Query) -> Finding:
        if self._find is None:
            raise SemanticUnavailable
        finding: Finding | None = None
        response: Any = self._find.remote(query)
        try:
            finding = cast(Finding | None, await response)
        except Exception as error:  # A handle re-raises whatever the replica raised, and Serve has logged it.
            raise SemanticUnavailable from error
        except asyncio.CancelledError:
            response.cancel()
            raise
        finally:
            self._num_failures = 0 if finding else self._num_failures + 1
        if finding is None:
            raise SemanticUnavailable
        return finding

    async def check(self, query: Query, wait_s: float) -> Finding:
        return cast(Finding, await self._of_judge("check", query, wait_s))

    async def note_hits(self, receipts: Sequence[Receipt]) -> None:
        """It lasts a while, so that the next receipts gather."""
        await self.manage("note_hits", receipts)
        await asyncio.sleep(RECEIPTS_INTERVAL_S)

    async def compare(self, query: Query, fresh_answer: str) -> None:
        await self._of_judge("compare", query, fresh_answer)

    async def nature_of_entry(self, id: str, question: str, asker: Asker) -> Nature | None:
        return cast(Nature | None, await self._of_judge("nature_of_entry", id, question, asker))

    async def chance_of_task(self, instructions: str, asker: Asker) -> float | None:
        return cast(float | None, await self._of_judge("chance_of_task", instructions, asker))

    async def is_changed_by_chat(self, chat: Chat, answer_id: str, asker: Asker) -> bool | None:
        return cast(bool | None, await self._of_judge("is_changed_by_chat", chat, answer_id, asker))

    async def _of_judge(self, method: str, *args: Any) -> Any:
        if self.is_degraded:
            raise SemanticUnavailable
        return await self.manage(method, *args, timeout_s=JUDGE_TIMEOUT_S)

    async def statuses(self) -> list[dict[str, Any]]:
        """Of each replica that answers."""
        statuses = await ask_all(self._handle, "status") if self._handle else []
        if statuses:
            self._num_failures = 0
        return statuses

    async def index_approved(self, tenant: str) -> int:
        """Returns when each replica that answers can match the tenant's latest approvals, with the number of those."""
        while self._handle:
            num_left = await ask_all(
                self._handle, "index_approved", tenant, timeout_s=INDEXING_STEP_TIMEOUT_S
            )
            if not any(num_left):
                return len(num_left)
        return 0

    async def manage(self, method: str, *args: Any, timeout_s: float = 30) -> Any:
        if self._manage is None:
            raise SemanticUnavailable("semantic.mode is off")
        try:
            async with asyncio.timeout(timeout_s):
                response: Any = self._manage.remote(method, *args)
                return await response
        except Exception as error:
            raise SemanticUnavailable(f"the semantic tier failed: {type(error).__name__}") from error
