"""Evaluating policies: scores, videos, Elo ratings and the selection of the best policy."""
