# mypy: disable-error-code="import-not-found"
"""GPTCache in process, in its own environment. It reads a JSON order a line, and writes a JSON reply."""

import json
import sys
import time
import types
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def refuse_to_install(package: str, warn: bool = False) -> None:
    raise ModuleNotFoundError(f"GPTCache wants {package}; add it to make/peers.mk")


def main(embedder: str, folder: str) -> None:
    replies, sys.stdout = sys.stdout, sys.stderr
    # GPTCache runs pip for whatever it misses, even while it is being imported.
    installer: Any = types.ModuleType("gptcache.utils.dependency_control")
    installer.prompt_install = refuse_to_install
    sys.modules[installer.__name__] = installer
    from gptcache import Config, cache
    from gptcache.adapter.api import get, init_similar_cache
    from gptcache.embedding import SBERT

    # SQLite and FAISS, as it comes, but spared the report that it would write to disk for every hit.
    init_similar_cache(folder, embedding=SBERT(embedder), config=Config(disable_report=True))

    def store(questions: list[str], answers: list[str]) -> dict[str, Any]:
        cache.import_data(questions, answers)
        return {}

    def look_up(questions: list[str], seconds: float, threads: int) -> dict[str, Any]:
        def timed(question: str) -> tuple[float, bool] | None:
            if (asked_at := time.perf_counter()) > started_at + seconds:
                return None
            is_hit = get(question) is not None
            return (time.perf_counter() - asked_at) * 1000, is_hit

        started_at = time.perf_counter()
        with ThreadPoolExecutor(threads) as pool:
            results = list(filter(None, (map if threads == 1 else pool.map)(timed, questions)))
        return {
            "num_asked": len(results),
            "hits_ms": [ms for ms, is_hit in results if is_hit],
            "elapsed_s": time.perf_counter() - started_at,
        }

    for line in sys.stdin:
        order = json.loads(line)
        print(
            json.dumps(store(**order) if "answers" in order else look_up(**order)), file=replies, flush=True
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
