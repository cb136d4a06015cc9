import math

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from lightning.pytorch import Callback
from torch import nn
from torch.distributions import Normal

import lit_rl
from lit_rl.algorithms import PPO
from lit_rl.callbacks import Collector
from lit_rl.collectors.env_runner import EnvRunner
from lit_rl.data.batch import TrainingData
from lit_rl.data.gae import compute_gae
from lit_rl.data.rollout import RolloutDataModule
from lit_rl.envs import Step
from lit_rl.networks import GaussianActor, Normalizer, Value
from lit_rl.specs import EnvSpec
from tests.helpers import SMALL, load_weights, make_trainer, make_transitions
from tests.interruptions import ROLLOUTS
from tests.toy_envs import ConstantObsEnv, DynamicAgentsEnv, EchoEnv, SequentialAgentsEnv


@pytest.mark.parametrize("seed", range(10))
def test_gae_matches_discounted_sum_per_agent_episode(seed):
    transitions = EnvRunner(DynamicAgentsEnv(), lambda obs: obs[:, :1] * 0, seed).collect(60).transitions
    errors, agents = np.random.default_rng(seed).normal(size=len(transitions.obs)), transitions.obs[:, 0]
    expected = []
    for index, agent in enumerate(agents):
        future_errors = errors[index:][agents[index:] == agent]
        expected.append(future_errors @ 0.8 ** np.arange(len(future_errors)))
    np.testing.assert_allclose(
        compute_gae(errors, transitions.slot, transitions.episode_index, transitions.step_index, 0.8),
        expected,
    )


def test_gae_stops_at_truncation_with_constant_obs():
    transitions = EnvRunner(ConstantObsEnv(slots=1, length=3), lambda obs: obs, 0).collect(6).transitions
    assert (
        compute_gae(
            np.ones(6), transitions.slot, transitions.episode_index, transitions.step_index, 0.5
        ).tolist()
        == [1.75, 1.5, 1] * 2
    )


class IdentityValue(nn.Linear):
    """Initially V(s) = s."""

    def __init__(self):
        super().__init__(1, 1)
        self.weight.data[:], self.bias.data[:] = 1, 0


class ThreeStepEnv(EchoEnv):
    """Observes its clock, with reward 1. Slot 0 terminates at 3, and slot 1 reaches its time limit."""

    def reset(self, seed=None):
        self.sent = []
        return super().reset(seed)._replace(obs=np.zeros((2, 1), np.float32))

    def send(self, actions):
        self.sent.append(actions.copy())

    def receive(self):
        self.clock = self.clock % 3 + 1
        obs, ends = np.full((2, 1), self.clock, np.float32), (self.clock == 3) & np.eye(2, dtype=bool)
        return Step(obs % 3, np.ones(2), *ends, obs)


class RecordingPPO(PPO):
    """Records each update's batch, and stops after `update_count` updates. It changes no weights."""

    def __init__(self, *networks, update_count=1, **settings):
        super().__init__(*networks, compile=False, **settings)
        self.batches, self.update_count = [], update_count

    def update(self, batch):
        self.batches.append(batch)
        self.trainer.should_stop = len(self.batches) >= self.update_count
        return {}


def test_truncation_and_rollout_end_bootstrap_but_termination_does_not():
    env = ThreeStepEnv(slots=2)
    agent = RecordingPPO(GaussianActor(1, 1, std=3.0), IdentityValue(), gamma=0.5, reward_scale=2.0)
    rollouts = RolloutDataModule(1, 1, steps=8, env_steps=2, epochs=3, batch_size=8, gae_lambda=1.0)
    make_trainer(Collector(env)).fit(agent, rollouts)
    batch = agent.batches[0]
    returns = batch.value_target / agent.return_normalizer.scale + agent.return_normalizer.mean
    # By clock: the terminated episode, the truncated one with V = 3 at its end, and the two unfinished ones.
    expected = [(0, 3.5), (1, 3), (2, 2), (0, 3.875), (1, 3.75), (2, 3.5), (0, 2.5), (0, 2.5)]
    np.testing.assert_allclose(
        sorted(torch.column_stack([batch.obs, returns]).tolist()), sorted(expected), atol=1e-5
    )
    advantage = returns - batch.obs[:, 0]
    torch.testing.assert_close(batch.advantage, (advantage - advantage.mean()) / advantage.std(correction=0))
    assert len(agent.batches) == 3 and not agent.batches[1].action.equal(batch.action)
    assert batch.action.abs().max() > 1 == np.abs(env.sent).max()


def test_old_log_probs_match_behavior_policy():
    actor = GaussianActor(1, 1, std=0.3, std_by_state=False)
    nn.init.normal_(actor.head.weight, std=0.3)
    agent = RecordingPPO(actor, IdentityValue(), normalizer=Normalizer(1))
    rollouts = RolloutDataModule(1, 1, steps=2000, env_steps=5, epochs=1, batch_size=2000)
    make_trainer(Collector(EchoEnv(slots=100))).fit(agent, rollouts)
    assert -agent.batches[0].log_prob.mean() == pytest.approx(Normal(0, 0.3).entropy().item(), abs=0.05)


def test_standardized_values_are_denormalized():
    agent, returns = PPO(GaussianActor(1, 1), IdentityValue()), torch.tensor([10.0, 30.0, 80.0])
    agent.bind_env_spec(EnvSpec.from_sizes(1, 1))
    agent.prepare_updates(TrainingData(returns=returns))
    obs, index = ((returns - returns.mean()) / returns.std(correction=0))[:, None].numpy(), np.arange(3)
    transitions = make_transitions(obs, 0 * obs, np.ones(3), obs[::-1], index < 0, index < 0, index, index)
    extras = agent.annotate_transitions(transitions).extras
    np.testing.assert_allclose(extras["value"], returns, atol=1e-4)
    np.testing.assert_allclose(extras["td_error"], 1 + agent.gamma * returns.flip(0) - returns, atol=1e-4)


class RecordPolicyMeans(Callback):
    """Records the policy's mean at the time of each decision."""

    def __init__(self):
        self.means = {}

    def on_updates_end(self, trainer, agent):
        self.means[agent.progress.env_steps + 1] = agent.actor.head.bias.item()  # by the env's clock

    def on_train_batch_start(self, trainer, agent, *_):
        agent.actor.head.bias.data += 0.5  # as an update would


def test_action_pending_across_update_keeps_log_prob():
    actor, recorder = GaussianActor(2, 1, std=1.0, std_by_state=False), RecordPolicyMeans()
    actor.head.weight.data.zero_()
    agent = RecordingPPO(actor, Value(2), update_count=math.inf)
    rollouts = RolloutDataModule(2, 1, steps=8, env_steps=1, epochs=1, batch_size=8)
    make_trainer(recorder, Collector(DynamicAgentsEnv(), max_steps=60)).fit(agent, rollouts)
    assert len(agent.batches) > 4
    for batch in agent.batches:
        means = torch.tensor([recorder.means[int(clock)] for clock in batch.obs[:, 1]])
        torch.testing.assert_close(batch.log_prob, Normal(means, 1.0).log_prob(batch.action[:, 0]))


@pytest.mark.parametrize("networks", ["shared", "separate"])
@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_padded_actions_are_excluded_from_ratio_and_entropy(algorithm, networks):

    overrides = (
        [*ROLLOUTS, "datamodule.steps=128", "algorithm.entropy_bonus=0.1"] if algorithm == "ppo" else SMALL
    )
    settings = (
        f"algorithm={algorithm}",
        f"algorithm.networks={networks}",
        f"env.id={__name__}.PaddedActionEnv",
    )
    run = lit_rl.fit("pettingzoo.yaml", *settings, *overrides, max_steps=600)
    log_std = load_weights(run)["actor.log_std" if networks == "shared" else "actor.0.log_std"]
    initial_log_std = math.log(0.6 if algorithm == "ppo" else 1)
    assert log_std[0] != pytest.approx(initial_log_std, abs=1e-6) and log_std[1] == pytest.approx(
        initial_log_std, abs=1e-7
    )


class PaddedActionEnv(SequentialAgentsEnv):
    """The second agent, which has two actions, never joins."""

    def action_space(self, agent):
        return Box(-1, 1, (1 if agent == "first" else 2,))

    def step(self, actions):
        self.clock += 1
        self.agents = ["first"] * (self.clock < 3)
        return (
            self._observe(),
            {"first": actions["first"][0]},
            {"first": not self.agents},
            {"first": False},
            {},
        )
