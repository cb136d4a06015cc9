import math
import threading

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback

from lit_rl import InputError
from lit_rl.callbacks import Collector, SoftUpdate, SolveDetection
from lit_rl.collectors.env_runner import EnvRunner
from lit_rl.collectors.policy import Policy, PolicyOutput
from lit_rl.data.noise import GaussianNoise, OrnsteinUhlenbeckNoise
from lit_rl.data.replay import ReplayDataModule
from lit_rl.data.schedule import Schedule
from lit_rl.envs.tennis import Tennis
from lit_rl.errors import NotFiniteError
from lit_rl.evaluation.scoring import run_episodes
from lit_rl.utils.nested import list_leaves
from tests.helpers import EpisodeRecorder, make_small_agent, make_trainer
from tests.toy_envs import DynamicAgentsEnv, EchoEnv


def train(env, *callbacks, schedule=None, agent=None, noise=0.1, **collector_kwargs):
    agent, recorder = (
        agent or make_small_agent(env, gamma=0.5, actor_lr=3e-3, critic_lr=1e-2),
        EpisodeRecorder(),
    )
    schedule = schedule or Schedule(env_steps=5, updates=2, warmup_steps=0)
    replay = ReplayDataModule(env.obs_size, env.action_size, schedule=schedule, capacity=9999, batch_size=32)
    collector = Collector(env, GaussianNoise(scale=noise), **collector_kwargs)
    make_trainer(collector, SoftUpdate(tau=0.05), recorder, *callbacks).fit(agent, replay)
    return agent, recorder.episodes


def zero_policy(obs):
    return np.zeros((len(obs), 1), np.float32)


@pytest.mark.parametrize("seed", range(10))
def test_runner_matches_env_records_with_dynamic_agents(seed):
    env, rng = DynamicAgentsEnv(slots=1 + seed % 5), np.random.default_rng(seed)
    runner = EnvRunner(env, lambda obs: np.sin(obs.sum(1, keepdims=True)), seed)
    fragments = [runner.collect(rng.integers(1, 9)) for _ in range(40)]
    rows = np.concatenate([np.column_stack(fragment.transitions[:7]) for fragment in fragments])
    results = [(result.score, result.length) for fragment in fragments for result in fragment.episodes]
    assert len(results) > 10
    np.testing.assert_array_equal(rows, np.array(env.transitions, float))
    np.testing.assert_allclose(rows[:, 2], np.sin(rows[:, 0] + rows[:, 1]), atol=1e-6)
    assert results == env.episodes


@pytest.mark.parametrize("policy_lag", [0, 1])
def test_training_counters_match_env_records_with_dynamic_agents(policy_lag):
    env = DynamicAgentsEnv()
    agent, episodes = train(env, max_episodes=40, policy_lag=policy_lag)
    assert [(episode.score, episode.length) for episode in episodes] == env.episodes[:40]
    assert agent.progress.steps == len(env.transitions)
    assert agent.progress.updates > 0


@pytest.mark.parametrize("terminates", [False, True])
def test_missing_final_obs_is_never_bootstrapped(terminates):
    class NoFinalObsEnv(EchoEnv):
        def receive(self):
            step = super().receive()._replace(final_obs=None)
            return step._replace(terminated=step.truncated, truncated=step.terminated) if terminates else step

    fragment = EnvRunner(NoFinalObsEnv(slots=1, length=3), zero_policy, 0).collect(6)
    assert fragment.transitions.terminated.tolist() == ([0, 0, 1, 0, 0, 1] if terminates else [0, 0, 0, 0])
    assert not fragment.transitions.truncated.any()
    assert [result.length for result in fragment.episodes] == [3, 3]


@pytest.mark.parametrize(("field", "message"), [("reward", "reward"), ("obs", "observation")])
def test_nan_from_env_raises_with_field_name(field, message):
    class NanEnv(EchoEnv):
        def receive(self):
            step = super().receive()
            return step._replace(**{field: getattr(step, field) * np.nan})

    with pytest.raises(NotFiniteError, match=message):
        train(env := NanEnv(), max_episodes=1)
    assert env.closed


def test_plain_trainer_learns_toy_task():
    env = EchoEnv()
    schedule = Schedule(env_steps=5, updates=10, warmup_steps=0)
    agent, episodes = train(env, SolveDetection(env), schedule=schedule, noise=0.08, max_episodes=150)
    assert episodes[0].score < 7
    assert agent.progress.solved_episode == len(episodes) < 150
    assert env.closed


def test_async_collection_is_independent_of_timing():
    class SlowLearner(Callback):
        def on_update(self, agent):
            threading.Event().wait(0.002)

    slow_env, first = train(EchoEnv(delays=[0.002] * 999), max_episodes=8, policy_lag=1)
    slow_learner, second = train(EchoEnv(), SlowLearner(), max_episodes=8, policy_lag=1)
    _, other_seed = train(EchoEnv(), max_episodes=8, policy_lag=1, seed=1)
    torch.testing.assert_close(slow_env.state_dict(), slow_learner.state_dict(), atol=0, rtol=0)
    assert [e.score for e in first] == [e.score for e in second] != [e.score for e in other_seed]


def test_policy_lag_overlaps_steps_and_updates():
    barrier, arrivals = threading.Barrier(2, timeout=30), []

    class BarrierEnv(EchoEnv):
        def receive(self):
            if self.clock == 10:  # the first step of the first iteration that has updates
                barrier.wait()
            return super().receive()

    class BarrierCallback(Callback):
        def on_update(self, agent):
            if not arrivals:
                arrivals.append(barrier.wait())

    train(BarrierEnv(), BarrierCallback(), max_episodes=2, policy_lag=1)
    assert arrivals and not barrier.broken


@pytest.mark.parametrize("policy_lag", [0, 1])
def test_behavior_policy_lags_by_exactly_policy_lag(policy_lag):
    sent_actions, snapshots = [], []

    class OnesObsEnv(EchoEnv):
        def _sample_obs(self):
            return np.ones_like(super()._sample_obs())

        def send(self, actions):
            sent_actions.append(actions[0, 0])
            super().send(actions)

    class Snapshot(Callback):
        def on_train_batch_start(self, trainer, agent, *_):
            snapshots.append(agent.actor(torch.ones(1, 1)).item())

        on_train_end = on_train_batch_start

    train(OnesObsEnv(), Snapshot(), noise=0, max_episodes=4, policy_lag=policy_lag)
    assert len(set(snapshots)) > 5
    np.testing.assert_allclose(sent_actions, np.repeat(snapshots[1 - policy_lag :][:8], 5), atol=1e-6)


def test_limits_stop_collection_mid_iteration():
    schedule = Schedule(env_steps=1000)
    assert train(EchoEnv(), schedule=schedule, max_steps=52)[0].progress.steps == 52
    agent, episodes = train(EchoEnv(), schedule=schedule, max_episodes=3)
    assert [episode.steps for episode in episodes] == [40, 80, 120]
    assert agent.progress.steps == 120


def test_trainer_without_collector_is_rejected():
    with pytest.raises(InputError, match="must include a Collector"):
        make_trainer().fit(make_small_agent(EchoEnv()), ReplayDataModule(1, 1))


def test_evaluation_is_not_biased_toward_short_episodes():
    class UnevenLengthEnv(EchoEnv):
        def receive(self):
            step = super().receive()
            return step._replace(reward=np.ones(2), truncated=self.clock % np.array([1, 50]) == 0)

    env = UnevenLengthEnv(slots=2)
    del env.score_rule  # each slot has its own episodes
    assert sorted(run_episodes(env, zero_policy, 4, seed=0)) == [1, 1, 50, 50]


def test_ornstein_uhlenbeck_noise_resets_each_episode():
    noise = OrnsteinUhlenbeckNoise(theta=0, sigma=0.01)
    noise.start((4000, 1), np.random.default_rng(0))
    actions = EnvRunner(EchoEnv(slots=4000, length=3), zero_policy, 0, noise).collect(6).transitions.action
    np.testing.assert_allclose(actions.reshape(6, -1).var(1) / 0.01**2, [1, 2, 3] * 2, rtol=0.1)


def test_each_rank_has_distinct_rng_states(monkeypatch):
    class RecordRngStates(Callback):
        def on_train_start(self, trainer, agent):
            collector, replay = trainer.callbacks[0], trainer.datamodule.rank_state()
            self.states = [
                collector.env.rng.bit_generator.state,
                collector.exploration.rng.bit_generator.state,
                collector.rank_state()["rng"],
                replay["keep_rng"],
                replay["generator"]["cpu"].tolist(),
            ]

    def get_rng_states(rank):
        monkeypatch.setattr("lightning.pytorch.Trainer.global_rank", rank)
        train(EchoEnv(), recorder := RecordRngStates(), max_steps=1)
        return recorder.states

    first, second = get_rng_states(0), get_rng_states(1)
    assert get_rng_states(0) == first and all(
        state != other for state, other in zip(first, second, strict=True)
    )


def test_collector_uses_weights_replaced_by_callback():
    class ReplaceBias(Callback):
        def on_fit_start(self, trainer, agent):
            agent.actor.head.bias.data = torch.full((1,), 9.0)

        def on_collected(self, trainer, agent, transitions):
            self.actions = transitions.action

    train(EchoEnv(), callback := ReplaceBias(), noise=0, max_steps=1)
    np.testing.assert_allclose(callback.actions, 1, atol=1e-3)


class StatefulPolicy(Policy):
    hidden_size = 2

    def step(self, obs, action_mask, hidden_state):
        action = np.sin(7 * obs[:, :2] + hidden_state)
        return PolicyOutput(action, {"total": action.sum(1)}, hidden_state + action)


@pytest.mark.parametrize("seed", range(4))
def test_long_fragment_equals_single_steps(seed):
    def make_runner():
        noise = OrnsteinUhlenbeckNoise()
        noise.start((2 + 2 * seed, 2), np.random.default_rng(seed))
        return EnvRunner(Tennis(courts=1 + seed), StatefulPolicy(), seed, noise)

    fragment, single_runner = make_runner().collect(300, max_steps=501), make_runner()
    singles = [single_runner.collect(1) for _ in range(math.ceil(501 / (2 + 2 * seed)))]
    assert len(fragment.transition_counts) == len(singles) and len(fragment.episodes) > 3
    assert fragment.episodes == [
        episode._replace(env_step=index)
        for index, single in enumerate(singles)
        for episode in single.episodes
    ]
    columns = [list_leaves(part.transitions._replace(env_step=None)) for part in (fragment, *singles)]
    for actual, *expected in zip(*columns, strict=True):
        np.testing.assert_array_equal(actual, np.concatenate(expected), strict=True)
