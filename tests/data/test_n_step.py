"""N-step returns and agent groups in the replay buffer, against explicit sums over whole episodes."""

from operator import itemgetter

import numpy as np
import pytest

from lit_rl.collectors.env_runner import EnvRunner
from lit_rl.envs.pettingzoo import PettingZoo
from lit_rl.utils.nested import list_leaves, map_leaves
from tests.helpers import GAMMA, make_replay, sample_batches
from tests.toy_envs import ConstantObsEnv, DynamicAgentsEnv, EchoEnv


def fill_replay(env, seed, group_size=1, **settings):
    """Collects fragments of random lengths. Returns the buffer's rows, and every transition as a record."""
    rng, replay = (
        np.random.default_rng(seed),
        make_replay(group_size, sizes=(env.obs_size, env.action_size), **settings),
    )
    runner, records = EnvRunner(env, lambda obs: rng.uniform(-1, 1, (len(obs), env.action_size)), seed), []
    for _ in range(30):
        transitions = runner.collect(rng.integers(1, 8)).transitions
        replay.add_transitions(transitions, GAMMA)
        records += (map_leaves(itemgetter(row), transitions) for row in range(len(transitions.obs)))
    return replay.buffer[:].numpy(), records


@pytest.mark.parametrize("seed", range(8))
def test_n_step_returns_with_dynamic_agents(seed):
    n = 1 + seed % 4
    rows, records = fill_replay(DynamicAgentsEnv(slots=3), seed, n_step=n)
    expected = []
    for index, first in enumerate(records):
        window = [record for record in records[index:] if record.obs[0] == first.obs[0]][:n]  # same agent
        last = window[-1]
        if len(window) == n or last.terminated or last.truncated:
            reward = sum(GAMMA**k * record.reward for k, record in enumerate(window))
            discount = 0 if last.terminated else GAMMA ** len(window)
            expected.append([*first.obs, *first.action, reward, discount, *last.next_obs, 1])
    assert len(expected) > 50
    np.testing.assert_allclose(sorted(rows[:, 0].tolist()), sorted(expected), atol=1e-6)


def test_return_stops_before_dropped_transition():
    class NoFinalObsEnv(EchoEnv):
        def receive(self):
            return super().receive()._replace(final_obs=None)

    rows, _ = fill_replay(NoFinalObsEnv(slots=1, length=4), seed=0, n_step=5)
    assert rows[:6, 0, 3].tolist() == [GAMMA**3, GAMMA**2, GAMMA] * 2


def test_return_stops_at_truncation_with_constant_obs():
    rows, _ = fill_replay(ConstantObsEnv(slots=1, length=3), seed=0, n_step=5)
    assert sorted(set(rows[:, 0, 3].tolist())) == [GAMMA**3, GAMMA**2, GAMMA]


@pytest.mark.parametrize("n_step", [1, 3])
@pytest.mark.parametrize("seed", range(3))
def test_replay_keeps_group_rows_together(seed, n_step):
    env = PettingZoo(id="tests.toy_envs.HeterogeneousAgentsEnv", copies=2)
    rows, records = fill_replay(env, seed, group_size=3, n_step=n_step)
    (episode, clock), weight = rows[..., :2].transpose(2, 0, 1), rows[..., -1]
    for agent_index in range(3):
        active_mask = weight[:, agent_index] == 1
        assert (episode[active_mask, agent_index] == episode[active_mask].max(1)).all()
        assert (clock[active_mask, agent_index] == clock[active_mask].max(1)).all()
        assert set(clock[active_mask, agent_index]) == set(range(*[(0, 6), (0, 3), (2, 6)][agent_index]))
        assert not rows[~active_mask, agent_index].any()
    assert len(records) - 2 * 3 * (n_step - 1) <= weight.sum() <= len(records)


def test_group_batch_layout_matches_example_batch():
    replay = make_replay(group_size=2, sizes=(1, 1), batch_size=4)
    replay.add_transitions(EnvRunner(EchoEnv(slots=4), lambda obs: obs, 0).collect(5).transitions, GAMMA)
    for example, actual in zip(
        *map(list_leaves, (replay.make_example_batch(), sample_batches(replay)[-1])), strict=True
    ):
        assert (len(actual), example.stride()) == (8, actual.stride())
