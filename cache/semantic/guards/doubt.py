"""What a guard reports."""

from dataclasses import dataclass

KINDS = (
    "language",
    "number",
    "identifier",
    "quote",
    "time",
    "name",
    "negation",
    "opposite",
    "order",
    "content",
    "addition",
    "question",
    "inflection",
    "person",
)


@dataclass(frozen=True, slots=True)
class Doubt:
    """One way in which two questions differ. Evidence may outweigh a soft doubt, never a hard one."""

    kind: str
    hard: bool
