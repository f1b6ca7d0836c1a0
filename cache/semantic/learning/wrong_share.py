"""The wrong share of a set of hits, from their scores and a weighted sample of noisy labels.

The scores are not taken on trust. Their odds may all be off by one factor, and the labels decide which.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from cache.semantic.learning.scorer import Doubles

_LOG_FACTORS = np.linspace(-4, 8, 97)[:, None]


@dataclass(frozen=True, slots=True)
class Sample:
    risks: Doubles
    log_odds: Doubles  # How far each label speaks for "right".
    weights: Doubles  # How many requests each stands for.

    def __getitem__(self, chosen: np.ndarray) -> "Sample":
        return Sample(self.risks[chosen], self.log_odds[chosen], self.weights[chosen])

    def __len__(self) -> int:
        return len(self.risks)


@dataclass(frozen=True, slots=True)
class Estimate:
    """The wrong share of recent hits, with a 95% interval."""

    wrong_share: float
    low: float
    high: float
    num_checked: int


def running_quantiles(sample: Sample, levels: tuple[float, ...], prior_spread: float) -> Doubles:
    """For each level, that quantile of the wrong share among the first 1, 2, 3… cases of the sample."""
    risks = expit(logit(sample.risks) + _LOG_FACTORS)
    shares = np.cumsum(risks * sample.weights, axis=1) / np.cumsum(sample.weights)
    right = expit(sample.log_odds)
    log_likelihood = np.cumsum(np.log(risks * (1 - right) + (1 - risks) * right) * sample.weights, axis=1)
    # A label that stands for twenty requests is still one label: scale back to the effective number.
    information = sample.weights * sample.risks * (1 - sample.risks)
    log_likelihood *= np.cumsum(information) / np.cumsum(information * sample.weights)
    log_belief = log_likelihood - (_LOG_FACTORS / prior_spread) ** 2 / 2
    belief = np.cumsum(np.exp(log_belief - log_belief.max(axis=0)), axis=0)
    belief /= belief[-1]
    return np.array([shares[(belief < level).sum(axis=0), np.arange(len(sample))] for level in levels])


def estimate(sample: Sample) -> Estimate | None:
    if not len(sample):
        return None
    middle, low, high = running_quantiles(sample, (0.5, 0.025, 0.975), prior_spread=2.0)[:, -1].tolist()
    return Estimate(middle, low, high, len(sample))


def widest_cut(sample: Sample, budget: float, confidence: float) -> float:
    """The highest risk up to which cases can be served within the budget; 0 if there is none."""
    ordered = sample[np.argsort(sample.risks)]
    (shares,) = running_quantiles(ordered, (confidence,), prior_spread=1.0)
    return float(ordered.risks[shares <= budget].max(initial=0.0))
