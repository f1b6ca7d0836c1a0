# mypy: allow-untyped-calls
"""The rows about hits."""

import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from cache.semantic.settings import SemanticSettings
from gateway_bench import questions
from gateway_bench.load import Body, Sample, wrk
from gateway_bench.peers import FLOOR_KEY, GPTCache
from gateway_bench.questions import chat, filler
from gateway_bench.rig import ADMIN_HEADERS, require
from gateway_bench.rounds import Bench, line
from scripts.harness.server import eventually

Rows = list[dict[str, Any]]
Load = Callable[[], Sample]
CONNECTIONS = 32
ANSWER_BYTES = 1000
QUESTION = "What is the capital of France?"
TAGS = {"tags": ["bench", "doc:handbook"]}
EXACT, SEMANTIC = ("cache-status", "hit; detail=exact"), ("cache-status", "hit; detail=semantic")
LITELLM_HIT = ("x-litellm-cache-key", "")
SIZES = {"10 KB": 10_000, "100 KB": 100_000, "1 MB": 1_000_000}
STALL_MS, MISS_S = 20, 0.5
MIN_HIT_SHARE = 0.99
MAX_SEMANTIC_PER_S = 1000  # How many wordings a round is given. Beyond it, wrk would repeat them.


def throughput(bench: Bench) -> Rows:
    found = bench.compare("throughput", _exact_loads(bench, CONNECTIONS))
    rates = {name: figures.per_s for name, figures in found.items()}
    row = partial(line, f"Exact hits, {CONNECTIONS} connections", "hits/s", rates["warmfront"])
    return [row("LiteLLM", rates.get("litellm"), ("≥", 20)), row("floor", rates.get("floor"), ("≥", 0.9))]


def latency(bench: Bench) -> Rows:
    streamed = exact_load(bench, chat(QUESTION, cache=TAGS, stream=True), 1)
    found = bench.compare("latency", _exact_loads(bench, 1) | {"warmfront streamed": streamed})
    ms = {name: figures.median_ms for name, figures in found.items()}
    row = partial(line, "Exact hit, one connection", "ms", ms["warmfront"])
    return [
        row("floor", ms.get("floor"), ("≤", 1.3)),
        row("LiteLLM", ms.get("litellm")),
        line("Exact hit, streamed", "ms", ms["warmfront streamed"], "plain", ms["warmfront"], ("≤", 1.5)),
    ]


def large(bench: Bench) -> Rows:
    loads = {
        f"warmfront {name}": exact_load(bench, chat(f"{filler(size)}\n\n{QUESTION}", cache=TAGS), 1)
        for name, size in SIZES.items()
    }
    small = exact_load(bench, chat(QUESTION, cache=TAGS), 1)

    def small_beside_large() -> Sample:
        with ThreadPoolExecutor(1) as pool:
            beside = pool.submit(loads["warmfront 1 MB"])
            sample = small()
            beside.result()
        return sample

    found = bench.compare("large", loads | {"warmfront beside": small_beside_large})
    ms = {name: found[f"warmfront {name}"].median_ms for name in SIZES}
    beside = found["warmfront beside"]
    note = f"median {beside.median_ms:.1f}, worst {beside.quantile_ms(1):.1f}"
    return [
        *(
            line(f"Exact hit, {name} prompt", "ms", ms[name], tenth, ms[tenth], ("≤", 10))
            for tenth, name in itertools.pairwise(SIZES)
        ),
        line(
            "Small hit beside 1 MB hits",
            "p99 ms",
            beside.quantile_ms(0.99),
            "limit",
            STALL_MS,
            ("≤", 1),
            note=note,
        ),
    ]


def semantic(bench: Bench) -> Rows:
    gptcache = GPTCache(bench.rig, SemanticSettings().embedder) if bench.with_gptcache else None
    if gptcache:
        gptcache.store(_stored_answers())
    ask_warmfront, theirs = semantic_load(bench), questions.paraphrases()
    count = bench.seconds * MAX_SEMANTIC_PER_S

    def ask_gptcache(threads: int) -> Sample:
        assert gptcache
        sample = gptcache.look_up(list(itertools.islice(theirs, count)), bench.seconds, threads)
        theirs.rotate(-(sample.num_right + sample.num_other))
        return sample

    contenders = {"warmfront": ask_warmfront} | ({"gptcache": ask_gptcache} if gptcache else {})
    loads = {
        f"{name} {width}": partial(ask, width)
        for width in (1, CONNECTIONS)
        for name, ask in contenders.items()
    }
    found = bench.compare("semantic", loads)
    their_ms = their_per_s = None
    if gptcache:
        gptcache.process.kill()
        require(found["gptcache 1"].right_share >= MIN_HIT_SHARE, "GPTCache missed")
        their_ms = found["gptcache 1"].median_ms
        their_per_s = max(found["gptcache 1"].per_s, found[f"gptcache {CONNECTIONS}"].per_s)

    def row(share: float, *cells: Any) -> dict[str, Any]:
        return line(*cells, note=f"{share:.1%} hit", holds=share >= MIN_HIT_SHARE)

    one, many = found["warmfront 1"], found[f"warmfront {CONNECTIONS}"]
    path = f"Semantic hits, {CONNECTIONS} connections"
    return [
        row(
            one.right_share,
            "Semantic hit, one connection",
            "ms",
            one.median_ms,
            "GPTCache",
            their_ms,
            ("<", 1),
        ),
        row(many.right_share, path, "hits/s", many.per_s, "GPTCache", their_per_s, ("≥", 3)),
    ]


def semantic_load(bench: Bench) -> Callable[[int], Sample]:
    """Stores an answer on each topic. The load takes a number of connections, and counts semantic hits."""
    rig, url, wordings = bench.rig, bench.warmfront.url, questions.paraphrases()
    rig.engine.script(answers=questions.answers(ANSWER_BYTES), record=False)
    for question in _stored_answers():
        rig.ask(url, chat(question, cache=TAGS))

    def load(connections: int) -> Sample:
        # If a miss took no time, each connection that is shed would come straight back, and take the cores.
        rig.engine.script(answers=questions.answers(ANSWER_BYTES), record=False, first_delay_s=MISS_S)
        texts = itertools.islice(wordings, bench.seconds * MAX_SEMANTIC_PER_S)
        # no-store: a stored audit or miss would come back as an exact hit, which needs no embedder.
        bodies = (chat(text, cache=TAGS | {"no-store": True}) for text in texts)
        sample = wrk(url, bodies, connections, bench.seconds, SEMANTIC)
        # The next round goes on from here, so that the tier remembers none of its wordings.
        wordings.rotate(-(sample.num_right + sample.num_other + connections + 1))
        return sample

    return load


def _stored_answers() -> dict[str, str]:
    answers = questions.answers(ANSWER_BYTES)
    return {questions.STORED_FORM.format(topic): answer for topic, answer in answers.items()}


def _exact_loads(bench: Bench, connections: int) -> dict[str, Load]:
    body = chat(QUESTION, cache=TAGS)
    loads = {"warmfront": exact_load(bench, body, connections)}
    if bench.floor:
        bench.rig.redis.client.set(FLOOR_KEY, bench.rig.ask(bench.warmfront.url, body).content)
        loads["floor"] = partial(wrk, bench.floor.url, [body], connections, bench.seconds)
    if bench.litellm:
        bench.wake_litellm()
        # A request takes it about a second at 32 connections, so its rounds are longer.
        seconds = bench.seconds * (3 if connections > 1 else 1)
        loads["litellm"] = _hit_load(
            bench, bench.litellm.url, chat(QUESTION), connections, seconds, LITELLM_HIT
        )
    return loads


def exact_load(bench: Bench, body: Body, connections: int) -> Load:
    load = _hit_load(bench, bench.warmfront.url, body, connections, bench.seconds, EXACT)
    # Only an entry that is older than some purge has its labels checked against the marks.
    purge = {"json": {"tag": "unrelated"}, "headers": ADMIN_HEADERS}
    bench.rig.http.post(f"{bench.warmfront.url}/admin/invalidate", **purge).raise_for_status()
    return load


def _hit_load(
    bench: Bench, url: str, body: Body, connections: int, seconds: int, hit: tuple[str, str]
) -> Load:
    """Stores the answer. The load fails unless every reply is a hit and the engine is left alone."""
    rig, (header, text) = bench.rig, hit
    rig.engine.script(text=filler(ANSWER_BYTES))
    eventually(lambda: any(text in value for value in rig.ask(url, body).headers.get_list(header)), 20, 0.2)
    rig.engine.clear()

    def load() -> Sample:
        sample = wrk(url, [body], connections, seconds, hit)
        num_generated = rig.engine.num_requests()
        require(
            not (sample.num_other or num_generated),
            f"{url}: {sample.num_other} replies were no hits, and {num_generated} reached the engine",
        )
        return sample

    return load
