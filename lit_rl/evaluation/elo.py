"""Elo ratings."""

from collections.abc import Sequence

import numpy as np

INITIAL_ELO = 1000.0


def compute_performance_rating(opponent_ratings: Sequence[float], scores: Sequence[float]) -> float:
    """The Elo rating whose expected total score equals `sum(scores)`, with one game per opponent rating.

    A virtual draw against the first opponent keeps the rating finite if every game is won or lost.
    """
    ratings, points = np.array([*opponent_ratings, opponent_ratings[0]]), sum(scores) + 0.5
    candidates = np.arange(ratings.min() - 2000, ratings.max() + 2000)
    expected = (1 / (1 + 10 ** ((ratings - candidates[:, None]) / 400))).sum(1)
    return float(np.interp(points, expected, candidates))
