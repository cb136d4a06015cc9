"""Statistics over a few seeds. Point estimates follow rliable (Agarwal et al. 2021, arXiv:2108.13264)."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

MIN_SEEDS = 3  # for an interval or a probability
CONFIDENCE_LEVEL = 0.95


def compute_interquartile_mean(values: ArrayLike) -> np.ndarray:
    """The mean along the last axis, excluding the lowest and highest 25%."""
    ordered = np.sort(values)
    count = ordered.shape[-1]
    return ordered[..., count // 4 : count - count // 4].mean(-1)


def compute_confidence_interval(values: Sequence[float]) -> tuple[float, float] | None:
    """For the interquartile mean: the hull of the Student-t intervals of the trimmed mean and of the mean.

    The first alone covers about 92% on skewed scores, and about 55% if a third of the seeds fail to learn,
    because trimming removes those seeds from its variance.
    """
    if len(values) < MIN_SEEDS:
        return None
    ordered = np.sort(values)
    limits = [*_compute_t_interval(ordered, len(values) // 4), *_compute_t_interval(ordered, 0)]
    return min(limits), max(limits)


def _compute_t_interval(ordered: np.ndarray, trim_count: int) -> tuple[float, float]:
    """Student-t interval of the mean without `trim_count` values at each end, by the winsorized variance."""
    kept = ordered[trim_count : len(ordered) - trim_count]
    sum_of_squares = len(ordered) * ordered.clip(kept[0], kept[-1]).var()
    standard_error = math.sqrt(sum_of_squares / (len(kept) * (len(kept) - 1)))
    margin = _compute_critical_t(len(kept) - 1) * standard_error
    return float(kept.mean() - margin), float(kept.mean() + margin)


@cache
def _compute_critical_t(degrees_of_freedom: int) -> float:
    """Two-sided. With t = sqrt(df) tan(angle), the angle has a density proportional to cos ** (df - 1)."""
    angles = np.linspace(0, math.pi / 2, 20_001)
    density = np.cos(angles) ** (degrees_of_freedom - 1)
    cumulative = np.cumsum(density[1:] + density[:-1])
    angle = np.interp(CONFIDENCE_LEVEL * cumulative[-1], cumulative, angles[1:])
    return math.sqrt(degrees_of_freedom) * math.tan(angle)


def compute_probability_of_improvement(
    scores: Sequence[float], baseline_scores: Sequence[float]
) -> float | None:
    """P(X > Y) for a run X from `scores` and a run Y from `baseline_scores`. A tie counts as 0.5."""
    if min(len(scores), len(baseline_scores)) < MIN_SEEDS:
        return None
    column, row = np.array(scores)[:, None], np.array(baseline_scores)
    return float(np.mean((column > row) + 0.5 * (column == row)))


def compute_max_drawdown(values: Sequence[float]) -> float:
    """The largest decrease from a running maximum."""
    return float(np.max(np.maximum.accumulate(values) - values))
