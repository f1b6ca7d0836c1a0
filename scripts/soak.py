# mypy: allow-untyped-calls
"""Mixed traffic for a long time, with Redis at its memory limit. Does anything fail or grow?

python scripts/soak.py --minutes 20

The first quarter is warm-up. A process has grown if its resident memory in the last tenth of the run
is more than 5% and 5 MB above that in the tenth after warm-up (medians).
The exit status is 1 on any error or growth, if Redis evicted nothing, if cache steps failed in over 1% of
visits, or if over 2% of semantic hits were wrong.
"""

import argparse
import asyncio
import re
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil
from gateway_bench.mixed import SCRIPT, TOPICS, Traffic
from gateway_bench.rig import Rig, family, open_rig, positive
from matplotlib.figure import Figure
from report import Row, report

from scripts.harness.server import Server

WARM_UP_SHARE, WINDOW_SHARE = 0.25, 0.1
GROWTH_SHARE, GROWTH_MB = 0.05, 5
MAX_FAULT_SHARE, MAX_WRONG_SHARE = 0.01, 0.02
NUM_READINGS = 200
NUM_PLOTTED = 8

# By process: (share of the run, resident MB).
Readings = dict[str, list[tuple[float, float]]]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--rate", type=positive, default=40, help="visits a second")
    parser.add_argument("--redis-mb", type=positive, default=16, help="Redis's memory limit")
    parser.add_argument("--gateways", type=positive, default=1)
    parser.add_argument("--out", type=Path, default=Path("results"))
    args = parser.parse_args()
    if not 0.25 <= args.minutes <= 24 * 60:
        parser.error("--minutes must be between 0.25 and 1440")
    return args


def name_of(process: psutil.Process) -> str:
    found = re.search(r"ray::(\S+)|([\w-]+)\.py\b", " ".join(process.cmdline()))
    return (
        (found[1] or found[2] if found else process.name())
        .split(".")[0]
        .replace("ServeReplica:warmfront:", "")
    )


async def watch(rig: Rig, server: Server, seconds: float) -> Readings:
    readings: Readings = defaultdict(list)
    names: dict[int, str] = {}  # Kept, because Ray retitles a process with each method that it runs.
    started_at = time.monotonic()

    def read() -> None:
        for process in (*family(server.process.pid), *family(rig.redis.process.pid)):
            with suppress(psutil.NoSuchProcess):
                name = names.setdefault(process.pid, f"{name_of(process)} {process.pid}")
                readings[name].append(
                    ((time.monotonic() - started_at) / seconds, process.memory_info().rss / 2**20)
                )

    while time.monotonic() < started_at + seconds:
        await asyncio.gather(asyncio.to_thread(read), asyncio.sleep(seconds / NUM_READINGS))
    return readings


async def soak(rig: Rig, server: Server, traffic: Traffic, per_s: int, seconds: float) -> Readings:
    readings, _ = await asyncio.gather(watch(rig, server, seconds), traffic.run(per_s, seconds))
    return readings


def memory_rows(readings: Readings) -> Iterator[Row]:
    """Of the processes that lived from warm-up to the end."""
    for name, own in readings.items():
        early = [mb for at, mb in own if WARM_UP_SHARE <= at < WARM_UP_SHARE + WINDOW_SHARE]
        late = [mb for at, mb in own if at >= 1 - WINDOW_SHARE]
        if early and late:
            warm_mb, end_mb = median(early), median(late)
            has_grown = end_mb - warm_mb > max(GROWTH_MB, GROWTH_SHARE * warm_mb)
            sizes = {"after warm-up, MB": warm_mb, "at the end, MB": end_mb, "change, MB": end_mb - warm_mb}
            yield {"process": name, **sizes, "verdict": "grew" if has_grown else "flat"}


def main() -> None:
    args = arguments()
    with open_rig() as rig:
        rig.redis.client.config_set("maxmemory", f"{args.redis_mb}mb")
        rig.engine.script(**SCRIPT, topics=TOPICS)
        server = rig.start(rig.warmfront(gateway={"replicas": args.gateways}, semantic={}))
        replicas, traffic = server.replicas(""), Traffic(server.url)
        print(f"Soaking {server.url} for {args.minutes:g} minutes.", flush=True)
        readings = asyncio.run(soak(rig, server, traffic, args.rate, args.minutes * 60))
        problems = [f"{count} × {error}" for error, count in traffic.errors.items()]
        problems += [f"replica {process.pid} ended" for process in replicas if not process.is_running()]
        num_evicted = rig.redis.client.info("stats")["evicted_keys"]
        faults = reasons = None
        if server.health():
            faults = rig.counts(server.url, "warmfront_cache_faults_total", "part")
            reasons = rig.counts(server.url, "warmfront_requests_total", "reason", outcome="miss")

    rows = sorted(memory_rows(readings), key=lambda row: -row["change, MB"])
    problems += [f"{row['process']} grew" for row in rows if row["verdict"] == "grew"]
    expected = ("exact", "semantic", "miss", "purge of a stored answer")
    problems += [f"no outcome was: {kind}" for kind in expected if not traffic.outcomes[kind]]
    if faults and faults.total() > MAX_FAULT_SHARE * traffic.visits.total():
        problems.append("too many cache steps failed")
    if traffic.outcomes["wrong semantic"] > MAX_WRONG_SHARE * traffic.outcomes["semantic"]:
        problems.append("too many semantic hits were wrong")
    problems += ["the server is not healthy"] if faults is None else []
    problems += [] if num_evicted else ["Redis evicted nothing: lower --redis-mb, or run longer"]

    def plot(figure: Figure, rows: Sequence[Row]) -> None:
        panel = figure.subplots()
        for row in rows[:NUM_PLOTTED]:
            own = readings[row["process"]]
            above_mb = [mb - row["after warm-up, MB"] for _, mb in own]
            panel.plot([at * args.minutes for at, _ in own], above_mb, label=row["process"])
        panel.axvspan(0, WARM_UP_SHARE * args.minutes, color="grey", alpha=0.15)
        panel.set(xlabel="minutes (warm-up is shaded)", ylabel="resident MB above the level after warm-up")
        figure.legend(loc="outside right center", title="Largest changes")

    counts = {
        "visits": traffic.visits,
        "outcomes": traffic.outcomes,
        "misses": reasons,
        "cache_faults": faults,
    }
    options = {name: value for name, value in vars(args).items() if name != "out"}
    details = {"options": options, **counts, "evicted_keys": num_evicted, "problems": problems}
    title = f"Soak: {traffic.visits.total():,} visits, {traffic.errors.total():,} errors, {num_evicted:,} evictions"
    report("soak", title, rows, plot, folder=args.out, details=details)
    for name, own in counts.items():
        print(f"{name}: {dict(own or {})}")
    if problems:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
