"""Nearest entries within a partition. It holds ids and vectors, never text."""

from cache.semantic.index.backend import Backend
from cache.semantic.index.partition import Row
from cache.semantic.index.partitions import VectorIndex

__all__ = ["Backend", "Row", "VectorIndex"]
