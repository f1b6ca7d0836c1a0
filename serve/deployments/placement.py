"""How the GPUs are shared between the engines and the semantic tier."""

from serve.settings import AppSettings

SEMANTIC_GPU_SHARE = 0.05


def semantic_gpus(settings: AppSettings, num_cluster_gpus: float) -> float:
    """A slice of a card if the engines leave one, else none: the tier then runs on the CPU."""
    semantic = settings.semantic
    if semantic.num_gpus is not None:
        return semantic.num_gpus
    if semantic.device != "auto":
        return SEMANTIC_GPU_SHARE if semantic.device == "cuda" else 0
    reserved = sum(
        model.gpus_per_replica() * (model.autoscaling.max_replicas if model.autoscaling else model.replicas)
        for model in settings.models
    )
    return SEMANTIC_GPU_SHARE if num_cluster_gpus - reserved >= SEMANTIC_GPU_SHARE * semantic.replicas else 0
