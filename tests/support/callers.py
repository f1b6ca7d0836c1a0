"""Steady streaming traffic from callers who keep their connections and never retry."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx


def outcome_of(client, body, finish_reason):
    try:
        reply = client.post("/v1/chat/completions", json=body)
    except httpx.TransportError as error:
        return repr(error)
    has_finished = f'"finish_reason":"{finish_reason}"' in reply.text
    is_whole = has_finished and reply.text.endswith("data: [DONE]\n\n") and '"error"' not in reply.text
    return "whole" if is_whole else f"{reply.status_code} {reply.text[-300:]}"


@contextmanager
def calling(url, bodies, finish_reason):
    """One caller for each function that makes bodies. Yields a count of `whole` answers and of each failure."""
    stop, lock, outcomes = threading.Event(), threading.Lock(), Counter()

    def keep_calling(next_body):
        with httpx.Client(base_url=url, timeout=600, verify=False) as client:
            while not stop.wait(0.005):
                outcome = outcome_of(client, next_body(), finish_reason)
                with lock:
                    outcomes[outcome] += 1

    with ThreadPoolExecutor(len(bodies)) as pool:
        callers = [pool.submit(keep_calling, next_body) for next_body in bodies]
        try:
            yield outcomes
        finally:
            stop.set()
    for caller in callers:
        caller.result()
