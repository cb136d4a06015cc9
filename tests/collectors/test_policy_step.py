"""Hidden state, extras, masks, images and discrete branches, through the collector and the buffers."""

import numpy as np
import pytest
import torch
from torch import nn

from lit_rl import InputError
from lit_rl.algorithms import DDPG, PPO
from lit_rl.callbacks import Collector
from lit_rl.collectors.env_runner import EnvRunner
from lit_rl.collectors.policy import Policy, PolicyOutput
from lit_rl.data.replay import ReplayDataModule
from lit_rl.data.rollout import RolloutDataModule
from lit_rl.envs import Environment, Step
from lit_rl.networks import Actor, Critic
from lit_rl.specs import ActionSpec, EnvSpec, ObservationSpec
from tests.helpers import GAMMA, EpisodeRecorder, make_replay, make_trainer, sample_batches
from tests.toy_envs import DynamicAgentsEnv


class CountingPolicy(Policy):
    """Its hidden state counts the agent's decisions, and its extra is the agent's clock."""

    hidden_size = 1

    def step(self, obs, action_mask, hidden_state):
        return PolicyOutput(hidden_state / 100, {"clock": obs[:, 1]}, hidden_state + 1)


@pytest.mark.parametrize("arena_size", [1, 3])
@pytest.mark.parametrize("seed", range(5))
def test_hidden_state_extras_and_indices_follow_each_agent(seed, arena_size):
    env, rng = DynamicAgentsEnv(slots=6), np.random.default_rng(seed)
    env.arena_size = arena_size
    runner, counts, episodes = EnvRunner(env, CountingPolicy(), seed), {}, {}
    for _ in range(20):
        transitions = runner.collect(rng.integers(1, 9)).transitions
        for row, (agent, clock) in enumerate(transitions.obs.tolist()):
            count = counts[agent] = counts.get(agent, -1) + 1
            assert transitions.hidden_state[row] == transitions.step_index[row] == count
            assert transitions.action[row] == pytest.approx(count / 100)
            assert transitions.extras["clock"][row] == clock
            assert (
                episodes.setdefault((transitions.slot[row], transitions.episode_index[row]), agent) == agent
            )
    assert len(episodes) == len(counts) > 20


class LampEnv(Environment):
    """The image shows which of three lamps is lit. Another lamp, which the mask forbids, would give 10."""

    slots, obs_size, action_size = 32, 1, 2
    env_spec = EnvSpec(
        (ObservationSpec("target", (1,)), ObservationSpec("camera", (1, 1, 3), "uint8", "image")),
        ActionSpec(1, (3,)),
    )

    def reset(self, seed=None):
        self.rng, self.step_count = np.random.default_rng(seed), 0
        obs, mask = self.sample_obs()
        return Step.first(obs, action_mask=mask)

    def send(self, actions):
        choice = actions[:, 1]
        self.reward = (choice == self.lamp) + 10 * (choice == (self.lamp + 1) % 3)
        self.reward = self.reward - np.abs(actions[:, 0] - self.target[:, 0])

    def receive(self):
        self.step_count += 1
        obs, mask = self.sample_obs()
        done = np.full(self.slots, self.step_count % 3 == 0)
        return Step(obs, self.reward, done, ~np.ones_like(done), obs, action_mask=mask)

    def sample_obs(self):
        self.lamp, self.target = (
            self.rng.integers(3, size=self.slots),
            self.rng.uniform(-1, 1, (self.slots, 1)),
        )
        image = 255 * np.eye(3, dtype=np.uint8)[self.lamp].reshape(-1, 1, 1, 3)
        mask = np.column_stack([np.ones(self.slots, bool), ~np.eye(3, dtype=bool)[(self.lamp + 1) % 3]])
        return {"camera": image, "vector": self.target}, mask


class LampNetwork(nn.Linear):
    def __init__(self, output_size):
        super().__init__(4, output_size)

    def forward(self, obs):
        assert obs["camera"].dtype == torch.uint8
        return super().forward(torch.cat([obs["vector"], obs["camera"].flatten(1) / 255], 1))


@pytest.mark.parametrize("compile", [False, pytest.param(True, marks=pytest.mark.system)])
def test_ppo_learns_a_masked_hybrid_action_from_an_image(compile):
    torch.manual_seed(0)
    agent, recorder = (
        PPO(LampNetwork(5), LampNetwork(1), gamma=0, actor_lr=0.03, compile=compile),
        EpisodeRecorder(),
    )
    rollouts = RolloutDataModule(1, 2, steps=256, env_steps=8, epochs=4, batch_size=128)
    collector = Collector(LampEnv(), max_steps=6400)
    make_trainer(collector, recorder).fit(agent, rollouts)
    scores = [episode.score for episode in recorder.episodes]
    assert collector.is_compiled == compile
    assert np.mean(scores[:64]) < 0 and np.mean(scores[-64:]) > 2.3 and max(scores) <= 3


def test_n_step_replay_aligns_images_and_masks_with_observations():
    replay = make_replay(sizes=(1, 2), spec=LampEnv.env_spec, n_step=2, batch_size=64)
    runner = EnvRunner(LampEnv(), lambda obs: np.zeros((32, 2)), 0)
    for _ in range(4):
        replay.add_transitions(runner.collect(2).transitions, GAMMA)
    batch = sample_batches(replay)[0]
    continues = batch.discount > 0
    assert batch.discount.unique().tolist() == [0, GAMMA**2]
    assert batch.action_mask[:, 1:].equal(batch.obs["camera"].flatten(1).roll(1, 1) == 0)
    expected = batch.next_obs["camera"].flatten(1).roll(1, 1) == 0
    assert batch.next_action_mask[continues, 1:].equal(expected[continues])
    assert batch.next_action_mask[~continues].all()


def test_continuous_algorithm_rejects_discrete_branches():
    with pytest.raises(InputError, match="DDPG supports only continuous actions"):
        make_trainer(Collector(LampEnv())).fit(DDPG(Actor(1, 2), Critic(1, 2)), ReplayDataModule(1, 2))
