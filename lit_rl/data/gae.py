"""Generalized advantage estimation (Schulman et al., 2015, arXiv:1506.02438).

TorchRL's `GAE` needs a time dimension, and slots have different numbers of transitions.
"""

import numpy as np


def compute_gae(
    td_error: np.ndarray, slot: np.ndarray, episode_index: np.ndarray, step_index: np.ndarray, decay: float
) -> np.ndarray:
    """Aₜ = δₜ + γλ Aₜ₊₁ along each slot's transitions, given oldest first. `decay` is γλ.

    The sum stops at the end of an episode or of the rollout. Unless that is a termination, δ there has
    bootstrapped from the last observation.
    """
    order = np.argsort(slot, kind="stable")
    has_successor = (np.diff(slot[order]) == 0) & (np.diff(episode_index[order]) == 0)
    has_successor &= np.diff(step_index[order]) == 1
    sums = td_error[order].tolist()
    for index in np.flatnonzero(has_successor)[::-1].tolist():
        sums[index] += decay * sums[index + 1]
    advantage = np.empty_like(td_error)
    advantage[order] = sums
    return advantage
