"""Reasons to doubt that two questions with close embeddings have the same answer."""

from cache.semantic.guards.doubt import KINDS, Doubt
from cache.semantic.guards.guards import Guards
from cache.semantic.guards.reading import Reading
from cache.semantic.guards.remembering import Reader, RememberingGuards

__all__ = ["KINDS", "Doubt", "Guards", "Reader", "Reading", "RememberingGuards"]
