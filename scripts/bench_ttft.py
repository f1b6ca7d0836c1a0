"""Time to first token on real vLLM: `python scripts/bench_ttft.py [PART...]`.

tiers    a miss, a warm prefix, a semantic hit and an exact hit
lengths  cold against warm at 500, 2,000 and 8,000 tokens, beside bare vLLM
sloppy   clients whose copies of a prompt differ in whitespace, with and without the registry
routing  two replicas, with prefix routing against round robin

It starts its own servers with the model of configs/dev.yaml, and the cache's default settings.
"""

import argparse
import random
import tempfile
import unicodedata
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import mean, median

import httpx
from real_vllm import Texts, Timing, bare_vllm, first_token, wait_for
from report import bars, report

from tests.support.server import Server, dev_config

COUNTRIES = ["France", "Spain", "Italy", "Japan", "Germany"]
NO_SEMANTIC = {"cache": {"semantic": False}}
NUM_BARE_SERVERS = {"tiers": 0, "sloppy": 0, "lengths": 1, "routing": 2}


@dataclass
class Bench:
    client: httpx.Client
    url: str
    bare_urls: list[str]
    texts: Texts
    num_rounds: int

    def ours(self, system: str | None, question: str | None = None, **fields) -> Timing:
        return first_token(self.client, self.url, system, question or self.texts.question(), **fields)

    def bare(self, system: str, question: str) -> Timing:
        return first_token(self.client, self.bare_urls[0], system, question)

    def register(self, name: str, text: str) -> None:
        self.client.put(f"{self.url}/admin/prompts/{name}", json={"text": text}).raise_for_status()


def median_ms(timings: list[Timing]) -> float:
    return median(timing.ms for timing in timings)


def cached_percent(timings: list[Timing]) -> float:
    return (
        100
        * sum(each.num_cached_tokens for each in timings)
        / sum(each.num_prompt_tokens for each in timings)
    )


def tiers(bench: Bench) -> None:
    bench.register("tiers", bench.texts.of_length(1500))
    whole = {
        "prompt_id": "tiers",
        "max_tokens": 200,
        "stop": [".", "\n"],
    }  # a cut answer is never a semantic hit
    first = bench.ours(None, **whole)
    cases: dict[str, list[Timing]] = {"miss": [], "warm prefix": [], "semantic hit": [], "exact hit": []}
    for country in COUNTRIES:
        cases["miss"].append(bench.ours(bench.texts.of_length(1500), f"What is the capital of {country}?"))
        cases["warm prefix"].append(bench.ours(None, f"What is the capital of {country}?", **whole))
        cases["semantic hit"].append(bench.ours(None, f"Which city is the capital of {country}?", **whole))
        cases["exact hit"].append(bench.ours(None, f"What is the capital of {country}?", **whole))
    for name, timings in cases.items():
        # A would-be semantic hit that is audited goes to the model, and is not a hit to time.
        expected = f"detail={name.split()[0]}" if name.endswith("hit") else "fwd=miss"
        cases[name] = [timing for timing in timings if expected in timing.cache_status]
    cases["first question under a new prompt"] = [first]
    rows = [
        {"case": name, "requests": len(timings), "first token ms": median_ms(timings)}
        | {"times faster": median_ms(cases["miss"]) / median_ms(timings)}
        | ({} if name.endswith("hit") else {"prefill saved %": cached_percent(timings)})
        for name, timings in cases.items()
    ]
    report(
        "ttft_tiers", "Time to first token under a 1,500-token prompt", rows, bars("case", "first token ms")
    )


def lengths(bench: Bench) -> None:
    rows = []
    for num_tokens in (500, 2000, 8000):
        system = bench.texts.of_length(num_tokens)
        paths = {
            "bare vLLM": partial(bench.bare, system),
            "Warmfront": partial(bench.ours, system),
            # Its own salt and namespace give this path a cold start too.
            "Warmfront, no semantic": partial(
                bench.ours, system, cache_salt="own", cache={"semantic": False, "namespace": "own"}
            ),
        }
        # Every path gets the same questions: where a KV block ends inside one, its wording decides the reuse.
        first, *others = (bench.texts.question() for _ in range(1 + bench.num_rounds))
        cold = {name: ask(first) for name, ask in paths.items()}
        warm: dict[str, list[Timing]] = {name: [] for name in paths}
        for question in others:
            for name, ask in paths.items():
                warm[name].append(ask(question))
        rows += [
            {
                "path": f"{num_tokens:,} tokens, {name}",
                "cold ms": cold[name].ms,
                "warm ms": median_ms(timings),
            }
            | {"prefill saved %": cached_percent(timings)}
            | {"warm / bare warm": median_ms(timings) / median_ms(warm["bare vLLM"])}
            for name, timings in warm.items()
        ]
    report("ttft_lengths", "Cold and warm prefixes", rows, bars("path", "cold ms", "warm ms"))


def sloppy(bench: Bench) -> None:
    rows = []
    for is_registered in (False, True):
        text = bench.texts.of_length(1000)
        if is_registered:
            bench.register("sloppy", text)
        else:
            bench.ours(text)
        copies = [text.replace("\n", end) for end in ("\r\n", " \n", "  \n", " \r\n")]
        timings = [bench.ours(copy) for copy in [*copies, unicodedata.normalize("NFD", text)]]
        row = {
            "prompt": "registered" if is_registered else "not registered",
            "first token ms": median_ms(timings),
        }
        rows.append(row | {"prefill saved %": cached_percent(timings)})
    title = "The first request of five clients whose copies of a 1,000-token prompt differ"
    report("ttft_sloppy", title, rows, bars("prompt", "first token ms", "prefill saved %"))


def routing(bench: Bench) -> None:
    rows = []
    for policy in ("round_robin", "prefix"):
        documents = [bench.texts.of_length(750) for _ in range(8)]
        order = random.Random(0).sample(list(range(len(documents))) * 3, 3 * len(documents))
        timings = [bench.ours(documents[number], model=policy, **NO_SEMANTIC) for number in order]
        row = {"routing": policy, "mean first token ms": mean(timing.ms for timing in timings)}
        rows.append(row | {"prefill saved %": cached_percent(timings)})
    title = "Two replicas: three questions on each of eight documents, shuffled"
    report("ttft_routing", title, rows, bars("routing", "mean first token ms", "prefill saved %"))


PARTS = {part.__name__: part for part in (tiers, lengths, sloppy, routing)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: all")
    parser.add_argument("--rounds", type=int, default=7, help="warm requests per path and length")
    options = parser.parse_args()
    parts = options.parts or list(PARTS)
    if unknown := set(parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")

    args = dev_config()["applications"][0]["args"]
    [model] = args["models"]
    model["vllm"]["gpu_memory_utilization"] = 0.2  # up to three engines share a card
    with ExitStack() as running:
        scratch = Path(running.enter_context(tempfile.TemporaryDirectory(prefix="wf-")))
        num_bare = max(NUM_BARE_SERVERS[part] for part in parts)
        bare_urls = [running.enter_context(bare_vllm(model, scratch)) for _ in range(num_bare)]
        for url in bare_urls:
            wait_for(url)
        if "routing" in parts:
            policies = ("round_robin", "prefix")
            args["models"] += [
                {"name": name, "upstreams": bare_urls, "routing": {"policy": name}} for name in policies
            ]
        server = Server(scratch, args).start()
        running.callback(server.stop)
        client = running.enter_context(httpx.Client(timeout=600))
        bench = Bench(client, server.url, bare_urls, Texts(model["vllm"]["model"]), options.rounds)
        for url in (server.url, *bare_urls):
            for _ in range(3):
                first_token(client, url, bench.texts.of_length(200), bench.texts.question())
        for part in parts:
            PARTS[part](bench)


if __name__ == "__main__":
    main()
