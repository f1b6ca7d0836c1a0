"""The log that a calibration is computed from. It holds no text, so it may outlive the entries."""

from collections.abc import Iterable
from enum import StrEnum

import msgspec

# Part of the log's key. Raise it when a field, or the meaning of a feature, changes.
EVIDENCE_VERSION = 1


class Source(StrEnum):
    MISS = "miss"
    AUDIT = "audit"
    REPORT = "report"
    OPERATOR = "operator"
    LABELLED = "labelled"


class Case(msgspec.Struct, frozen=True, array_like=True):
    """What was known about a candidate answer when the cache decided on it."""

    features: tuple[float, ...]
    doubts: tuple[str, ...]
    passes_threshold: bool
    risk: float  # The chance of being wrong, as it was scored then.
    hit: bool
    audit_rate: float


class Outcome(msgspec.Struct, frozen=True, array_like=True, tag="outcome"):
    """How a case turned out: the judge's verdicts, or `right` where that is known exactly, or neither."""

    time_s: float
    source: Source
    case: Case
    weight: float = 1.0  # How many requests it stands for.
    num_same: int = 0
    num_different: int = 0
    right: bool | None = None

    @property
    def is_labelled(self) -> bool:
        return self.right is not None or self.num_same + self.num_different > 0


class Control(msgspec.Struct, frozen=True, array_like=True, tag="control"):
    """The judge's verdict on a pair whose truth is known."""

    time_s: float
    is_same: bool
    judged_same: bool


Observation = Outcome | Control

_decoder = msgspec.msgpack.Decoder(Observation)


def encode_observation(observation: Observation) -> bytes:
    return msgspec.msgpack.encode(observation)


def decode_log(records: Iterable[bytes]) -> list[Observation]:
    return [_decoder.decode(record) for record in records]
