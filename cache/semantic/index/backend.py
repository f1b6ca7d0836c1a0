"""Makes FAISS indexes. All store half-precision vectors as they are, so a rebuild loses nothing."""

import math
from typing import Any, Protocol

# faiss-gpu and torch bring different CUDA libraries, and torch's must be loaded first.
import torch  # noqa: F401

# isort: split
import faiss
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

MAX_NEIGHBOURS = 2048  # The most that a GPU index returns.
GPU_SCRATCH_BYTES = 128 * 2**20  # Left alone, FAISS takes up to 1.5 GiB.
_MAX_CELLS = 4096
_SAMPLES_PER_CELL = 32


class Searchable(Protocol):
    """All that may be asked of an index. GPU indexes cannot remove rows, and silently ignore selectors."""

    def add(self, vectors: Floats, /) -> None: ...
    def search(self, vectors: Floats, count: int, /) -> tuple[Floats, NDArray[np.int64]]: ...
    def reconstruct_batch(self, rows: NDArray[np.int64], /) -> Floats: ...


class Backend:
    def __init__(self, dimensions: int, device: str, rows_per_search: int = 16_000) -> None:
        """On a CPU, a partition beyond `rows_per_search` is split into cells and only the nearest are read."""
        self.dimensions = dimensions
        self._rows_per_search = rows_per_search
        self._gpu: Any = None
        if device == "cuda" and faiss.get_num_gpus():
            self._gpu = faiss.StandardGpuResources()
            self._gpu.setTempMemory(GPU_SCRATCH_BYTES)
        self.device = "cuda" if self._gpu else "cpu"

    def num_cells(self, num_rows: int) -> int:
        """1 means an exhaustive search, which a GPU affords at any size."""
        if self._gpu or num_rows <= self._rows_per_search:
            return 1
        return min(int(4 * math.sqrt(num_rows)), _MAX_CELLS)

    def sample_size(self, num_cells: int) -> int:
        return num_cells * _SAMPLES_PER_CELL

    def flat(self) -> Searchable:
        index: Searchable
        if self._gpu:
            config = faiss.GpuIndexFlatConfig()
            config.useFloat16 = True
            index = faiss.GpuIndexFlatIP(self._gpu, self.dimensions, config)
        else:
            index = faiss.index_factory(self.dimensions, "SQfp16", faiss.METRIC_INNER_PRODUCT)
        return index

    def clustered(self, sample: Floats, num_cells: int) -> Searchable:
        """Takes seconds, but touches no index in use and no GPU, so it may run on another thread."""
        self.use_one_core()
        index = faiss.index_factory(self.dimensions, f"IVF{num_cells},SQfp16", faiss.METRIC_INNER_PRODUCT)
        index.by_residual = False
        index.cp.niter, index.cp.min_points_per_centroid = 6, 1
        index.train(sample)
        index.make_direct_map()
        searchable: Searchable = index
        return searchable

    def limit_search(self, index: Any) -> None:
        """Keep the rows that a search reads about constant while a clustered index grows."""
        if isinstance(index, faiss.IndexIVF):
            index.nprobe = math.ceil(index.nlist * min(1, self._rows_per_search / max(index.ntotal, 1)))

    @staticmethod
    def use_one_core() -> None:
        """For the calling thread. The other cores belong to the engines."""
        faiss.omp_set_num_threads(1)
