"""GPU memory readings through NVML, which needs no CUDA context and so takes no GPU memory."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pynvml


@dataclass(frozen=True)
class Gpu:
    """`index` is NVML's, whatever CUDA_VISIBLE_DEVICES says. In a container, pids may be the host's."""

    index: int
    name: str
    total_bytes: int
    used_bytes: int
    used_bytes_by_pid: dict[int, int]


def read_gpus() -> list[Gpu]:
    """Every GPU whose memory can be read; none without a driver. Blocks, so keep it off the event loop."""
    gpus = []
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        try:
            for index in range(pynvml.nvmlDeviceGetCount()):
                # A lost or forbidden card must not hide the others.
                with suppress(pynvml.NVMLError):
                    gpus.append(_read_gpu(index))
        finally:
            pynvml.nvmlShutdown()
    return gpus


def _read_gpu(index: int) -> Gpu:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
    return Gpu(index, pynvml.nvmlDeviceGetName(handle), memory.total, memory.used, _used_bytes_by_pid(handle))


def _used_bytes_by_pid(handle: Any) -> dict[int, int]:
    used: dict[int, int] = {}
    with suppress(pynvml.NVMLError):
        for process in pynvml.nvmlDeviceGetComputeRunningProcesses(handle):
            # None where the driver keeps no figure for a process, as under WSL.
            if process.usedGpuMemory is not None:
                used[process.pid] = used.get(process.pid, 0) + process.usedGpuMemory
    return used
