"""NVML's answers are faked here, in pynvml's own types, so that these run without a GPU."""

import pynvml

from engine.gpu import Gpu, read_gpus


def refuse(code):
    raise pynvml.NVMLError(code)


def test_no_driver_means_no_gpus(monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: refuse(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND))
    assert read_gpus() == []


def test_the_real_library_gives_sane_readings_or_none():
    assert [gpu for gpu in read_gpus() if not 0 <= gpu.used_bytes <= gpu.total_bytes] == []


def test_what_cannot_be_read_does_not_hide_the_rest(monkeypatch):
    shutdowns = []
    processes = [
        pynvml.nvmlFriendlyObject({"pid": pid, "usedGpuMemory": used})
        for pid, used in [(7, 20), (8, None), (7, 5)]
    ]
    answers = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: shutdowns.append(1),
        "nvmlDeviceGetCount": lambda: 3,
        "nvmlDeviceGetHandleByIndex": lambda index: index or refuse(pynvml.NVML_ERROR_GPU_IS_LOST),
        "nvmlDeviceGetName": lambda handle: "H100",
        "nvmlDeviceGetMemoryInfo": lambda handle: pynvml.c_nvmlMemory_t(total=80, free=50, used=30),
        "nvmlDeviceGetComputeRunningProcesses": lambda handle: (
            processes if handle == 1 else refuse(pynvml.NVML_ERROR_NOT_SUPPORTED)
        ),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, answer)
    assert read_gpus() == [Gpu(1, "H100", 80, 30, {7: 25}), Gpu(2, "H100", 80, 30, {})]
    assert shutdowns == [1]
