"""How the GPUs are shared between the engines and the semantic tier."""

from serve.settings import AppSettings

SEMANTIC_GPU_SHARE = 0.05


def spare_gpus(settings: AppSettings, num_cluster_gpus: float) -> float:
    """What is left when every model has its most replicas."""
    return num_cluster_gpus - sum(
        model.gpus_per_replica() * (model.autoscaling.max_replicas if model.autoscaling else model.replicas)
        for model in settings.models
    )


def semantic_gpus(settings: AppSettings, num_cluster_gpus: float) -> float:
    """A slice of a card if the engines leave one, else none: the tier then runs on the CPU."""
    semantic = settings.semantic
    if semantic.num_gpus is not None:
        return semantic.num_gpus
    if semantic.device != "auto":
        return SEMANTIC_GPU_SHARE if semantic.device == "cuda" else 0
    fits = spare_gpus(settings, num_cluster_gpus) >= SEMANTIC_GPU_SHARE * semantic.replicas
    return SEMANTIC_GPU_SHARE if fits else 0


def surge_percent(num_gpus: float, num_spare_gpus: float) -> int:
    """On an update, start a successor before its predecessor stops, unless it would wait forever for a GPU."""
    return 1 if num_gpus <= max(num_spare_gpus, 0) else 0  # Serve rounds up to one replica
