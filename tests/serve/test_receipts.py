import asyncio
from types import SimpleNamespace

from cache.background import Background
from cache.semantic_line import SemanticLine
from serve.models.semantic import SemanticClient
from tests.support.gateway import Handle


async def test_the_first_hit_is_told_at_once_and_those_that_follow_share_a_call():
    calls, was_called = [], asyncio.Event()

    async def manage(method, receipts):
        calls.append(receipts)
        was_called.set()

    line = SemanticLine(SemanticClient(Handle(SimpleNamespace(manage=manage))), background := Background())
    line.note_hit("first")
    await was_called.wait()
    for receipt in ("second", "third"):
        for _ in range(10):  # Long enough for a call.
            await asyncio.sleep(0)
        line.note_hit(receipt)
    await background.finished()
    assert calls == [["first"], ["second", "third"]]
