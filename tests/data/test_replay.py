from collections import deque

import numpy as np
import pytest
import torch

from lit_rl.utils.nested import list_leaves
from tests.helpers import GAMMA, make_replay, make_transitions, sample_batches


def make_indexed_transitions(start, count):
    """Transitions whose fields are all functions of their index."""
    n = np.arange(start, start + count, dtype=np.float32)
    obs = np.stack([n, -n], 1)
    return make_transitions(
        obs, 2 * n[:, None], 3 * n, obs + 1, n % 3 == 0, n % 3 == 1, np.zeros(count, int), n
    )


def sample_columns(replay):
    return [torch.cat(column) for column in zip(*map(list_leaves, sample_batches(replay)), strict=True)]


@pytest.mark.parametrize("seed", range(10))
def test_replay_samples_exactly_the_latest_transitions_intact(seed):
    rng = np.random.default_rng(seed)
    capacity = int(rng.integers(4, 30))
    replay, latest, stored = make_replay(capacity=capacity, batch_size=4), deque(maxlen=capacity), 0
    for count in rng.choice([0, 1, 2, 7, 45], 12):
        replay.add_transitions(make_indexed_transitions(stored, count), GAMMA)
        latest.extend(range(stored, stored := stored + count))
        if stored < 4:
            assert sample_batches(replay) == []
            continue
        obs, action, reward, discount, next_obs, _ = sample_columns(replay)
        n = obs[:, 0]
        assert set(n.tolist()) == set(latest)
        torch.testing.assert_close([action[:, 0], reward, next_obs], [2 * n, 3 * n, obs + 1])
        assert discount.equal(0.5 * (n % 3 != 0))  # a truncation still bootstraps


def test_sampling_is_uniform():
    replay = make_replay(capacity=10, batch_size=10)
    replay.add_transitions(make_indexed_transitions(0, 10), GAMMA)
    counts = sample_columns(replay)[0][:, 0].long().bincount()
    assert ((counts - 300) ** 2 / 300).sum() < 27.9  # chi-squared with 9 degrees of freedom, 0.999 quantile


def test_transitions_are_stored_with_store_probability():
    replay = make_replay(store_probability=0.5)
    for start in range(0, 10_000, 20):
        replay.add_transitions(make_indexed_transitions(start, 20), GAMMA)
    sample_batches(replay)
    assert len(replay.buffer) == pytest.approx(5000, abs=200)
    assert len(replay.buffer) % 20 != 0


def test_example_batch_layout_matches_sampled_batch():
    replay = make_replay(batch_size=4)
    replay.add_transitions(make_indexed_transitions(0, 9), GAMMA)
    for example, actual in zip(
        *map(list_leaves, (replay.make_example_batch(), sample_batches(replay)[-1])), strict=True
    ):
        assert (example.shape, example.stride(), example.dtype) == (
            actual.shape,
            actual.stride(),
            actual.dtype,
        )
