"""How the GPUs are shared between the engines and the semantic tier."""

import math
from collections.abc import Sequence

from serve.settings import AppSettings

SEMANTIC_GPU_SHARE = 0.05


def num_cards(shares: Sequence[float]) -> int:
    """Ray never spreads a fraction over two cards, so three replicas of 0.6 need three."""
    rooms: list[float] = []
    for share in sorted((share for share in shares if 0 < share < 1), reverse=True):
        card = next((card for card, room in enumerate(rooms) if room >= share - 1e-9), len(rooms))
        rooms += [1.0] * (card == len(rooms))
        rooms[card] -= share
    return len(rooms) + sum(math.ceil(share) for share in shares if share >= 1)


def spare_gpus(settings: AppSettings, num_cluster_gpus: float) -> float:
    """What is left, over all cards, when every model has its most replicas."""
    return round(num_cluster_gpus - sum(_engine_shares(settings)), 9)  # 1 - 4 * 0.2 falls short of 0.2


def semantic_gpus(settings: AppSettings, num_cluster_gpus: float) -> float:
    """A slice of a card if the engines leave one, else none: the tier then runs on the CPU."""
    semantic = settings.semantic
    if semantic.num_gpus is not None:
        return semantic.num_gpus
    if semantic.device != "auto":
        return SEMANTIC_GPU_SHARE if semantic.device == "cuda" else 0
    shares = _engine_shares(settings) + [SEMANTIC_GPU_SHARE] * semantic.replicas
    return SEMANTIC_GPU_SHARE if num_cards(shares) <= num_cluster_gpus else 0


def has_room_for(settings: AppSettings, num_cluster_gpus: float, num_gpus: float) -> bool:
    """Whether one more replica fits beside all the others."""
    semantic = settings.semantic
    tier = [] if semantic.mode == "off" else [semantic_gpus(settings, num_cluster_gpus)] * semantic.replicas
    return num_cards([*_engine_shares(settings), *tier, num_gpus]) <= num_cluster_gpus


def surge_percent(num_gpus: float, num_spare_gpus: float) -> int:
    """On an update, start a successor before its predecessor stops, unless it would wait forever for a GPU."""
    return 1 if num_gpus <= max(num_spare_gpus, 0) else 0  # Serve rounds up to one replica


def _engine_shares(settings: AppSettings) -> list[float]:
    return [
        model.gpus_per_replica()
        for model in settings.models
        for _ in range(model.autoscaling.max_replicas if model.autoscaling else model.replicas)
    ]
