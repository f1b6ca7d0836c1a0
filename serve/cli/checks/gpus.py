"""Whether this machine's GPUs, or its memory if it has none, hold the embedded models."""

import math
import os
from collections.abc import Iterator, Sequence

import psutil

from engine.gpu import Gpu, read_gpus
from engine.settings import EngineSettings
from serve.cli.checks.footprint import Footprint, read_footprint
from serve.cli.checks.verdict import Verdict
from serve.cli.output import counted, size
from serve.deployments.placement import num_cards, semantic_gpus
from serve.settings import AppSettings

GIB = 2**30
VLLM_GPU_SHARE = 0.92  # vLLM's default `gpu_memory_utilization`.
# Allowances, not measurements: activations and CUDA graphs on a card, and a replica's processes on a CPU.
WORKSPACE_BYTES, CPU_PROCESS_BYTES = 1 * GIB, 2 * GIB


def check_gpus(settings: AppSettings) -> Iterator[Verdict]:
    gpus = _visible(read_gpus())
    try:
        yield judge_cards(settings, gpus)
    except (ValueError, TypeError):
        return  # A share or a parallel size is no number, which vLLM's parser has reported.
    free_bytes = psutil.virtual_memory().available
    for model in settings.models:
        if not model.vllm:
            continue
        subject = f"memory {model.name}"
        try:
            footprint = read_footprint(model.vllm)
        except Exception as error:  # The hub's client has many errors, and a config.json may hold anything.
            cause = str(error).strip().partition("\n")[0]
            remedy = "Check `vllm.model`, and set HF_TOKEN if the model is gated."
            yield Verdict(
                subject, "warning", f"the size of {model.vllm['model']} is unknown: {cause}", remedy
            )
            continue
        if gpus:
            yield judge_gpu_fit(model, footprint, gpus)
        else:
            verdict, taken_bytes = judge_cpu_fit(model, footprint, free_bytes)
            free_bytes = max(0, free_bytes - taken_bytes)
            yield verdict


def judge_cards(settings: AppSettings, gpus: Sequence[Gpu]) -> Verdict:
    models, semantic = settings.models, settings.semantic
    tier_share = 0 if semantic.mode == "off" else semantic_gpus(settings, len(gpus))
    if not gpus:
        if tier_share or any(model.num_gpus or model.gpus_per_replica() > 1 for model in models):
            remedy = "Check `nvidia-smi`, or remove `num_gpus`, parallel sizes and `semantic.device: cuda`."
            return Verdict("gpu", "failed", "the config needs a GPU, and none is visible", remedy)
        if any(model.vllm for model in models):
            remedy = (
                "That needs the cpu extra, and suits small models. If there is a GPU, check `nvidia-smi`."
            )
            return Verdict("gpu", "warning", "none is visible, so models run on the CPU", remedy)
        return Verdict("gpu", "ok", "none is visible, and none is needed")
    shares = [model.gpus_per_replica() for model in models for _ in range(model.min_replicas)]
    num_needed = num_cards([*shares, *[tier_share] * semantic.replicas])
    detail = f"{counted(num_needed, 'card')} needed; found {', '.join(gpu.name for gpu in gpus)}"
    if num_needed > len(gpus):
        remedy = "Lower `replicas` or `gpu_memory_utilization`, unless other nodes have the missing cards."
        return Verdict("gpu", "failed", detail, remedy)
    return Verdict("gpu", "ok", detail)


def judge_gpu_fit(model: EngineSettings, footprint: Footprint, gpus: Sequence[Gpu]) -> Verdict:
    arguments, subject = model.vllm or {}, f"memory {model.name}"
    num_ranks = math.prod(int(arguments.get(f"{kind}_parallel_size", 1)) for kind in ("tensor", "pipeline"))
    share_bytes = float(arguments.get("gpu_memory_utilization", VLLM_GPU_SHARE)) * min(
        gpu.total_bytes for gpu in gpus
    )
    offloaded_bytes = float(arguments.get("cpu_offload_gb", 0)) * GIB
    kv_bytes = num_ranks * (share_bytes + offloaded_bytes - WORKSPACE_BYTES) - footprint.weight_bytes
    remedy = "Raise `gpu_memory_utilization` or `tensor_parallel_size`, or use a quantised model."
    if kv_bytes <= 0:
        detail = f"{size(footprint.weight_bytes)} of weights leave no room in {size(num_ranks * share_bytes)}"
        return Verdict(subject, "failed", detail, remedy)
    verdict = _judge_kv(subject, footprint, kv_bytes, remedy)
    free_bytes = max(gpu.total_bytes - gpu.used_bytes for gpu in gpus)
    if verdict.level == "ok" and free_bytes < share_bytes:
        detail = f"vLLM wants {size(share_bytes)} of a card, and only {size(free_bytes)} is free now"
        return Verdict(
            subject, "warning", detail, "Stop what uses the GPU, or lower `gpu_memory_utilization`."
        )
    return verdict


def judge_cpu_fit(model: EngineSettings, footprint: Footprint, free_bytes: int) -> tuple[Verdict, int]:
    """Also the bytes that the model's replicas take."""
    subject, given = f"memory {model.name}", os.environ.get("VLLM_CPU_KVCACHE_SPACE", "")
    kv_bytes = (int(given) if given.isdecimal() else 1) * GIB
    num_bytes = int(model.min_replicas * (footprint.weight_bytes + kv_bytes + CPU_PROCESS_BYTES))
    if num_bytes > free_bytes:
        detail = f"it needs about {size(num_bytes)}, and {size(free_bytes)} is free"
        return Verdict(subject, "failed", detail, "Use a smaller model or fewer replicas."), num_bytes
    return _judge_kv(subject, footprint, kv_bytes, "Raise VLLM_CPU_KVCACHE_SPACE, in GiB."), num_bytes


def _judge_kv(subject: str, footprint: Footprint, kv_bytes: float, remedy: str) -> Verdict:
    detail = f"{size(footprint.weight_bytes)} of weights, and about {size(kv_bytes)} of KV cache"
    if not footprint.kv_bytes_per_token:
        return Verdict(subject, "ok", detail)
    num_tokens = int(kv_bytes / footprint.kv_bytes_per_token)
    detail += f" for {num_tokens:,} tokens"
    if num_tokens < footprint.max_tokens:
        detail += f", but one request may have {footprint.max_tokens:,}"
        return Verdict(subject, "failed", detail, f"{remedy} Or set `max_model_len` below {num_tokens:,}.")
    return Verdict(subject, "ok", detail)


def _visible(gpus: list[Gpu]) -> list[Gpu]:
    """NVML sees every card, and Ray only those that CUDA_VISIBLE_DEVICES names."""
    given = os.environ.get("CUDA_VISIBLE_DEVICES")
    if given is None:
        return gpus
    names = given.replace(",", " ").split()
    if any(name.startswith(("GPU-", "MIG-")) for name in names):
        return gpus[: len(names)]
    return [gpu for gpu in gpus if str(gpu.index) in names]
