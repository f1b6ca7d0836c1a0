import asyncio
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest

from cache.semantic.window import MIN_PACES, MIN_SIZE, Window

DEADLINE_S = 0.2


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=100.0)
    monkeypatch.setattr("cache.semantic.window.time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def num_admitted(window, clock, pace_s=0.0, error=None):
    """Of 64 calls at once, which the tier answers in turn."""
    slots = []
    for _ in range(64):
        if window.admits(DEADLINE_S, "acme"):
            slots.append(slot := ExitStack())
            slot.enter_context(window.slot(DEADLINE_S))
    for slot in slots:
        clock.now += pace_s
        with suppress(error or ()), slot:
            if error:
                raise error
    return len(slots)


@pytest.mark.parametrize(("pace_s", "size"), [(0.001, 64), (0.015, 9), (0.06, MIN_SIZE)])
def test_it_holds_as_many_as_the_tier_answers_in_time(clock, pace_s, size):
    window = Window()
    assert [num_admitted(window, clock, pace_s) for _ in range(4)] == [64, size, size, size]


@pytest.mark.parametrize("error", [TimeoutError, ConnectionError])
def test_a_tier_that_fails_is_tried_by_one_call_at_a_time_until_it_answers(clock, error):
    window = Window()
    sizes = [num_admitted(window, clock, error=error) for _ in range(12)]
    assert sizes == sorted(sizes, reverse=True) and sizes[-1] == 1
    assert [num_admitted(window, clock) for _ in range(MIN_PACES + 1)] == [1] * MIN_PACES + [64]


def test_a_caller_who_leaves_is_no_sign_of_load(clock):
    window = Window()
    assert [num_admitted(window, clock, error=asyncio.CancelledError) for _ in range(2)] == [64, 64]


def test_one_late_call_is_no_sign_of_load(clock):
    window = Window()
    num_admitted(window, clock)
    with pytest.raises(TimeoutError), window.slot(DEADLINE_S):
        raise TimeoutError
    assert num_admitted(window, clock) == 64


def test_a_burst_after_a_pause_goes_by_the_last_pace_and_shows_the_new_one(clock):
    window = Window()
    num_admitted(window, clock, 0.015)
    clock.now += 60
    assert [num_admitted(window, clock, 0.001) for _ in range(2)] == [9, 64]


def test_after_it_was_full_each_tenant_has_a_few_unpromising_lookups(clock):
    window = Window()

    def admitted():
        return [window.admits(DEADLINE_S, tenant, False) for tenant in ("acme", "acme", "globex")]

    assert admitted() == [True, True, True]
    assert [num_admitted(window, clock, 0.015) for _ in range(2)] == [64, 9]
    assert admitted() == [True, False, True]
    clock.now += 60
    assert admitted() == [True, True, True]
