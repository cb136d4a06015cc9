from types import SimpleNamespace

import numpy as np
import pytest
import torch

from lit_rl.data.samplers import PrioritizedSampler
from lit_rl.data.schedule import Schedule
from lit_rl.errors import InputError
from tests.helpers import GAMMA, make_replay, make_transitions, sample_batches


@pytest.mark.parametrize("seed", range(8))
def test_sample_frequencies_match_priorities_after_random_updates(seed):
    rng = np.random.default_rng(seed)
    capacity = int(rng.integers(2, 40))
    sampler, priorities, max_priority, cursor = (
        PrioritizedSampler(capacity, 0.5, rng),
        np.zeros(capacity),
        1.0,
        0,
    )
    for _ in range(6):
        new = np.arange(cursor, cursor := cursor + rng.integers(1, capacity // 2 + 1)) % capacity
        sampler.extend(torch.from_numpy(new))
        priorities[new] = max_priority
        changed = np.unique(rng.choice(np.flatnonzero(priorities), 3))
        sampler.update_errors(changed, errors := rng.exponential(3, len(changed)))
        priorities[changed] = errors**0.5
        max_priority = max(max_priority, *errors**0.5)
    index, _ = sampler.sample(SimpleNamespace(device="cpu"), 100_000)
    frequencies = np.bincount(index, minlength=capacity) / 100_000
    np.testing.assert_allclose(frequencies, priorities / priorities.sum(), atol=0.006)
    assert not frequencies[priorities == 0].any()


def test_new_row_gets_max_priority_after_resume():
    before, after = (PrioritizedSampler(4, 1.0, np.random.default_rng(0)) for _ in range(2))
    for error in (9.0, 1.0):
        before.update_errors(np.array([0]), np.array([error]))
    after.load_state_dict(before.state_dict())
    after.extend(torch.tensor([1]))
    index, _ = after.sample(SimpleNamespace(device="cpu"), 10_000)
    assert index.float().mean() == pytest.approx(0.9, abs=0.02)


def make_four_step_replay(group_size):
    """A transition's reward is its 1-based step number."""
    settings = {
        "batch_size": 4,
        "priority_exponent": 0.5,
        "importance_exponent": 0.4,
        "importance_steps": 100,
    }
    replay = make_replay(
        group_size, capacity=100, schedule=Schedule(updates=5000, warmup_steps=0), **settings
    )
    step, not_done, zeros = (
        np.arange(4).repeat(group_size),
        np.zeros(4 * group_size, bool),
        np.zeros((4 * group_size, 2)),
    )
    replay.add_transitions(
        make_transitions(
            zeros, zeros[:, :1], step + 1.0, zeros, not_done, not_done, np.tile(range(group_size), 4), step
        ),
        GAMMA,
    )
    return replay


@pytest.mark.parametrize("group_size", [1, 2])
@pytest.mark.parametrize(("steps", "beta"), [(0, 0.4), (50, 0.7), (500, 1.0)])
def test_frequencies_and_importance_weights_match_formulas(group_size, steps, beta):
    replay = make_four_step_replay(group_size)
    batches = sample_batches(replay)
    assert all(batch.weight.eq(1).all() for batch in batches[:50])
    is_last_agent = (
        torch.arange(4 * group_size) % group_size == group_size - 1
    )  # a group uses its largest error
    replay.update_priorities([batch.reward**2 * is_last_agent for batch in batches])
    batches = sample_batches(replay, steps)
    rewards, weights = (
        torch.stack([getattr(batch, name) for batch in batches]) for name in ("reward", "weight")
    )
    np.testing.assert_allclose(
        rewards.unique(return_counts=True)[1] / rewards.numel(), [0.1, 0.2, 0.3, 0.4], atol=0.015
    )
    expected = (4 * rewards / 10) ** -beta
    torch.testing.assert_close(weights, expected / expected.amax(1, keepdim=True))


def test_prioritized_replay_requires_td_errors():
    with pytest.raises(InputError, match="reports none"):
        make_four_step_replay(1).update_priorities([])
