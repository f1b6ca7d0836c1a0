"""What a purge can select an entry by."""

import hashlib

import orjson
from msgspec import Struct


def user_scope(user: str) -> str:
    # Marks outlive entries, so they must not hold the name of a user who asked to be erased.
    return "user:" + hashlib.sha256(user.encode()).hexdigest()[:32]


class Labels(Struct, frozen=True):
    tenant: str
    model: str = ""
    namespace: str = ""
    prompt: str | None = None
    tags: tuple[str, ...] = ()
    users: tuple[str, ...] = ()
    more_scopes: tuple[str, ...] = ()  # known only from another entry's labels

    def encode(self) -> bytes:
        """`[tenant, namespace, scope...]`, as the scripts read it."""
        scopes = [self.tenant, self.namespace, f"model:{self.model}"]
        scopes += [f"tag:{tag}" for tag in self.tags]
        scopes += [user_scope(user) for user in self.users]
        scopes += self.more_scopes
        if self.prompt is not None:
            scopes.append(f"prompt:{self.prompt}")
        return orjson.dumps(scopes)
