import asyncio
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest

from cache.semantic.window import FORGET_S, MIN_PACES, MIN_SIZE, Window

DEADLINE_S = 0.2
UNTRIED_SIZE = 7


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
    assert [num_admitted(window, clock, pace_s) for _ in range(4)] == [UNTRIED_SIZE, size, size, size]


@pytest.mark.parametrize("error", [TimeoutError, ConnectionError])
def test_a_tier_that_fails_is_tried_by_one_call_at_a_time_until_it_answers(clock, error):
    window = Window()
    sizes = [num_admitted(window, clock, error=error) for _ in range(12)]
    assert sizes == sorted(sizes, reverse=True) and sizes[-1] == 1
    assert [num_admitted(window, clock) for _ in range(MIN_PACES + 1)] == [1] * MIN_PACES + [64]


def test_a_caller_who_leaves_is_no_sign_of_load(clock):
    window = Window()
    assert [num_admitted(window, clock, error=asyncio.CancelledError) for _ in range(2)] == [UNTRIED_SIZE] * 2


def test_one_late_call_is_no_sign_of_load(clock):
    window = Window()
    num_admitted(window, clock)
    with pytest.raises(TimeoutError), window.slot(DEADLINE_S):
        raise TimeoutError
    assert num_admitted(window, clock) == 64


@pytest.mark.parametrize(("pace_s", "error"), [(0.001, None), (0.15, None), (0.2, TimeoutError)])
def test_a_burst_after_a_pause_is_neither_all_let_in_nor_held_to_an_old_outage(clock, pace_s, error):
    window = Window()
    assert [num_admitted(window, clock, pace_s, error) for _ in range(6)][-1] != UNTRIED_SIZE
    clock.now += FORGET_S + 1
    assert num_admitted(window, clock) == UNTRIED_SIZE


def test_after_it_was_full_each_tenant_has_a_few_unpromising_lookups(clock):
    window = Window()

    def admitted():
        return [window.admits(DEADLINE_S, tenant, False) for tenant in ("acme", "acme", "globex")]

    assert admitted() == [True, True, True]
    assert [num_admitted(window, clock, 0.015) for _ in range(2)] == [UNTRIED_SIZE, 9]
    assert admitted() == [True, False, True]
    clock.now += 60
    assert admitted() == [True, True, True]
