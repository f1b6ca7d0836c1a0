"""How often the judge is wrong, measured on controls, and what its verdicts are then worth."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from scipy.special import betaincinv

from cache.semantic.learning.evidence import Control

# Controls are easier than the near misses that matter, so "same" is never taken as certain.
_MIN_FALSE_SAME = 0.01
_MAX_TRUSTED_ERROR = 0.4
_MIN_CONTROL_RATE = 0.05
_NUM_EAGER_CONTROLS = 20


@dataclass(frozen=True, slots=True)
class JudgeError:
    false_different: float = 0.01
    false_same: float = 0.03
    num_controls: int = 0  # Of pairs that should agree.

    @property
    def trusted(self) -> bool:
        return self.false_different + self.false_same < _MAX_TRUSTED_ERROR

    @property
    def control_rate(self) -> float:
        """The share of reviews that also test the judge: all at first, few once it is known."""
        return max(_MIN_CONTROL_RATE, _NUM_EAGER_CONTROLS / (_NUM_EAGER_CONTROLS + self.num_controls))

    def log_odds(self, num_same: int, num_different: int) -> float:
        """How far these verdicts, each on another pair of answers, speak for "same"."""
        for_same = math.log((1 - self.false_different) / self.false_same)
        for_different = math.log((1 - self.false_same) / self.false_different)
        return num_same * for_same - num_different * for_different


def measure_judge(controls: Sequence[Control]) -> JudgeError:
    alike = [control.judged_same for control in controls if control.is_same]
    unlike = [control.judged_same for control in controls if not control.is_same]
    # Blaming the judge excuses the cache, so false "different" is taken at the low side of its range.
    false_different = betaincinv(alike.count(False) + 1, alike.count(True) + 15, 0.25)
    false_same = (unlike.count(True) + 0.5) / (len(unlike) + 15)
    return JudgeError(float(false_different), max(false_same, _MIN_FALSE_SAME), len(alike))
