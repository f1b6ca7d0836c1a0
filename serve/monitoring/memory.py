"""The memory that one part of the application holds, with its child processes, as Prometheus text."""

import socket
from contextlib import suppress

import psutil
from prometheus_client import CollectorRegistry, Gauge, generate_latest

from engine.gpu import read_gpus


def memory_metrics(pid: int) -> str:
    """Blocks on NVML, so keep it off the event loop."""
    registry = CollectorRegistry()

    def gauge(name: str, help: str, *labels: str) -> Gauge:
        return Gauge(f"warmfront_{name}_bytes", help, labels, registry=registry)

    resident = gauge("resident_memory", "Resident memory of a replica and its child processes.")
    own = gauge("gpu_process_memory", "GPU memory of a replica and its child processes.", "node", "gpu")
    used = gauge("gpu_memory_used", "Memory in use on each GPU of a replica's node.", "node", "gpu")
    total = gauge("gpu_memory_total", "Memory of each GPU of a replica's node.", "node", "gpu")
    process = psutil.Process(pid)
    family = [process, *process.children(recursive=True)]
    for member in family:
        with suppress(psutil.NoSuchProcess):
            resident.inc(member.memory_info().rss)
    node = socket.gethostname()
    for gpu in read_gpus():
        # No figure, rather than 0: in a container NVML may know the same processes by the host's ids.
        for member in family:
            if member.pid in gpu.used_bytes_by_pid:
                own.labels(node, gpu.index).inc(gpu.used_bytes_by_pid[member.pid])
        used.labels(node, gpu.index).set(gpu.used_bytes)
        total.labels(node, gpu.index).set(gpu.total_bytes)
    return generate_latest(registry).decode()
