"""Entries in Redis, and the marks that invalidate them."""

from cache.store.entries import Change, Hit, Miss, NewEntry, Store
from cache.store.labels import Labels

__all__ = ["Change", "Hit", "Labels", "Miss", "NewEntry", "Store"]
