"""py-spy's view of a server's processes under one load."""

import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

PY_SPY = Path(sys.executable).with_name("py-spy")
SAMPLES_PER_S, MAX_SECONDS, ATTACH_S = 200, 300, 1
NUM_FRAMES = 20


@contextmanager
def profiling(pids: Mapping[Path, int]) -> Iterator[None]:
    """Writes each process's folded stacks to its path, and prints where the time went."""
    options = f"record --format raw --function --nonblocking --rate {SAMPLES_PER_S} --duration {MAX_SECONDS}"
    spies = []
    try:
        for path, pid in pids.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("")
            command = [str(PY_SPY), *options.split(), "--pid", str(pid), "--output", str(path)]
            spies.append(subprocess.Popen(command, stdout=subprocess.DEVNULL))
        time.sleep(ATTACH_S)
        yield
        for spy in spies:
            spy.send_signal(signal.SIGINT)
            spy.wait(60)
    finally:
        for spy in spies:
            spy.kill()
    for path in pids:
        print_top_frames(path)


def print_top_frames(path: Path) -> None:
    own: Counter[str] = Counter()
    inclusive: Counter[str] = Counter()
    for line in path.read_text(errors="replace").splitlines():
        stack, _, count = line.rpartition(" ")
        frames = stack.split(";")
        own[frames[-1]] += int(count)
        inclusive.update(dict.fromkeys(frames, int(count)))
    print(f"\n{path}: {own.total()} samples, {own.total() / SAMPLES_PER_S:.1f} s busy")
    if own.total() < SAMPLES_PER_S / 4:
        return
    for title, counts, limit in (("own", own, NUM_FRAMES), ("inclusive", inclusive, 2 * NUM_FRAMES)):
        print(f"  by {title} share")
        for frame, num_samples in counts.most_common(limit):
            print(f"  {num_samples / own.total():7.1%}  {frame}")
