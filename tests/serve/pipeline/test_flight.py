import asyncio

import pytest

from serve.pipeline.flight import Flight, LeaderLost


async def test_a_reader_who_comes_just_after_the_abort_gets_no_part_of_the_answer():
    flight = Flight()
    flight.start(asyncio.Event().wait())
    with flight.reading():
        flight.push([b"data: the beginning\n\n"])
    with flight.reading(), pytest.raises(LeaderLost):
        await anext(flight.batches())
