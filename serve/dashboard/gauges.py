"""The dashboard's readings of this moment, from the joined metrics."""

from collections.abc import Iterable
from typing import Any

from prometheus_client import Metric


def gauges(families: Iterable[Metric]) -> dict[str, Any]:
    samples = {family.name.removeprefix("warmfront_"): family.samples for family in families}

    def by(name: str, *labels: str) -> dict[tuple[str, ...], float]:
        """Replicas on one node report the same GPUs, so their samples replace each other."""
        return {
            tuple(each.labels.get(label, "") for label in labels): each.value
            for each in samples.get(name, ())
        }

    totals = by("gpu_memory_total_bytes", "node", "gpu")
    return {
        "gpus": [
            {"node": node, "gpu": gpu, "used_bytes": used, "total_bytes": totals[node, gpu]}
            for (node, gpu), used in sorted(by("gpu_memory_used_bytes", "node", "gpu").items())
        ],
        "kv_caches": [
            {"name": f"{model} / {replica}", "share": share}
            for (model, replica, _), share in sorted(
                by("vllm_kv_cache_usage_perc", "model", "replica", "engine").items()
            )
        ],
        "resident_bytes": sum(each.value for each in samples.get("resident_memory_bytes", ())),
        "num_gateways": len(by("waiting_requests", "gateway")),
    }
