import json
import random
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[3] / "scripts" / "bench_routing.py"


def test_the_router_nears_a_pooled_cache_on_generated_conversations(tmp_path):
    draws, conversations, lines = random.Random(0), [[0] for _ in range(100)], []
    for i in range(500):
        blocks = draws.choice(conversations)
        blocks += range(4 * i + 1, 4 * i + 5)
        row = {
            "timestamp": 300 * i,
            "input_length": 512 * len(blocks),
            "output_length": 200,
            "hash_ids": blocks,
        }
        lines.append(json.dumps(row))
    (tmp_path / "trace.jsonl").write_text("\n".join(lines))
    subprocess.run([sys.executable, SCRIPT, "trace.jsonl", "--replicas", "4"], cwd=tmp_path, check=True)

    rows = {row["policy"]: row for row in json.loads((tmp_path / "results/routing.json").read_text())["rows"]}
    assert rows["Warmfront"]["% of pooled"] > 90 > rows["round robin"]["% of pooled"]
    assert rows["Warmfront"]["busiest / mean"] < 1.25
    assert (tmp_path / "results/routing.png").read_bytes().startswith(b"\x89PNG")
