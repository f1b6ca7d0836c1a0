"""The decisions of the learning semantic cache. Pure: a driver brings entries, verdicts, time and chance."""

from cache.semantic.guards import Reader
from cache.semantic.learning.calibration import Calibration, calibrate
from cache.semantic.learning.decision import Decision, Reason, decide
from cache.semantic.learning.evidence import (
    EVIDENCE_VERSION,
    Case,
    Observation,
    decode_log,
    encode_observation,
)
from cache.semantic.learning.labels import client_report, labelled_pair, operator_verdict
from cache.semantic.learning.neighbourhood import NUM_NEIGHBOURS, Neighbour, Question
from cache.semantic.learning.review import Comparison, ControlMaterial, Lesson, review
from cache.semantic.learning.wording import SKETCH_DIMENSIONS, index_vector
from cache.semantic.settings import LearningSettings

__all__ = [
    "EVIDENCE_VERSION",
    "NUM_NEIGHBOURS",
    "SKETCH_DIMENSIONS",
    "Calibration",
    "Case",
    "Comparison",
    "ControlMaterial",
    "Decision",
    "LearningSettings",
    "Lesson",
    "Neighbour",
    "Observation",
    "Question",
    "Reader",
    "Reason",
    "calibrate",
    "client_report",
    "decide",
    "decode_log",
    "encode_observation",
    "index_vector",
    "labelled_pair",
    "operator_verdict",
    "review",
]
