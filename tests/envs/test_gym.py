"""Gymnasium environments, and periodic evaluation."""

import os
import signal
import sys
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

import lit_rl
from lit_rl import InputError
from lit_rl.collectors.env_runner import EnvRunner
from lit_rl.envs.gym import Gym
from lit_rl.errors import NotAllowedError
from lit_rl.evaluation.scoring import run_episodes
from lit_rl.utils.seeding import derive_seed
from tests.helpers import SMALL, get_scores, load_weights, posix_only

TIME_LIMIT = {"name": "gymnasium.wrappers.TimeLimit", "max_episode_steps": 3}
CUSTOM_TASK_SOURCE = """
import gymnasium, numpy as np
from gymnasium.envs.classic_control import PendulumEnv

class Noisy(PendulumEnv):
    def step(self, action):
        return super().step(action + np.random.normal())

gymnasium.register("Noisy-v0", Noisy, max_episode_steps=20, reward_threshold=-50)
"""


@pytest.fixture
def custom_module(monkeypatch):
    Path("custom_task.py").write_text(CUSTOM_TASK_SOURCE)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])  # as under `lit-rl`
    yield
    sys.modules.pop("custom_task", None), gymnasium.registry.pop("Noisy-v0", None)


@pytest.mark.parametrize("processes", [False, True])
def test_bounds_autoreset_and_truncation(processes):
    with closing(
        Gym(id="tests.toy_envs.StepCounterEnv", wrappers=[TIME_LIMIT], copies=2, processes=processes)
    ) as env:
        fragment = EnvRunner(env, lambda obs: np.tile([-1, 0.5], (len(obs), 1)), seed=0).collect(6)
    transitions = fragment.transitions
    slot_mask = transitions.slot == 1
    assert transitions.obs[slot_mask, 2].tolist() == [0, 1, 2, 0, 1, 0]
    assert transitions.next_obs[slot_mask, 2].tolist() == [1, 2, 3, 1, 2, 1]
    assert transitions.truncated[slot_mask].tolist() == [0, 0, 1, 0, 0, 0]
    assert transitions.terminated[slot_mask].tolist() == [0, 0, 0, 0, 1, 0]
    assert (transitions.next_obs[:, :2] == [0, -2.5]).all()
    assert [episode.score for episode in fragment.episodes] == [3, 3, 2, 2]


def test_scores_match_plain_gymnasium_loop():
    env, total, done = gymnasium.make("Pendulum-v1", g=3.0), 0, False
    obs, _ = env.reset(seed=int(np.random.SeedSequence(4).generate_state(1)[0]))
    while not done:
        obs, reward, _, done, _ = env.step(2 * obs[1:2])
        total += reward
    scores = run_episodes(Gym(id="Pendulum-v1", kwargs={"g": 3.0}), lambda obs: obs[:, 1:2], 1, seed=4)
    assert list(scores) == pytest.approx([total], rel=1e-4)


def test_workers_import_module_from_working_directory(custom_module):
    with closing(Gym(id="custom_task:Noisy-v0", processes=True)) as env:
        assert env.score_rule.solved_score == -50 and Gym(id="Pendulum-v1").score_rule.solved_score is None


@pytest.mark.parametrize("processes", [False, True])
@pytest.mark.parametrize(
    ("id", "message"), [("CartPole-v1", "only continuous"), ("Pendulm-v1", "Did you mean")]
)
def test_rejects_discrete_or_unknown_env(id, message, processes):
    with pytest.raises(InputError, match=message):
        Gym(id=id, processes=processes)


def test_rejects_normalization_wrapper():
    with pytest.raises(InputError, match=r"algorithm\.normalizer"):
        Gym(id="Pendulum-v1", wrappers=["gymnasium.wrappers.NormalizeObservation"])


@posix_only
def test_workers_ignore_sigint():
    with closing(Gym(id="Pendulum-v1", processes=True)) as env:
        runner = EnvRunner(env, lambda obs: obs[:, :1], seed=0)
        os.kill(env.envs.processes[0].pid, signal.SIGINT)
        assert len(runner.collect(200).episodes) == 1


def test_missing_mujoco_error_includes_install_command(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("gymnasium.envs.mujoco")]:
        monkeypatch.delitem(sys.modules, name)  # an earlier test may have imported it
    monkeypatch.setitem(sys.modules, "mujoco", None)
    with pytest.raises(InputError, match=r'pip install "gymnasium\[mujoco\]"'):
        lit_rl.fit("halfcheetah.yaml")


def test_mujoco_warnings_are_filtered_and_logged_without_a_file(capfd, caplog):
    pytest.importorskip("mujoco")
    with closing(Gym(id="HalfCheetah-v5")) as env:
        env.reset(0)
        assert capfd.readouterr() == ("", "") and not caplog.text
        env.envs.envs[0].unwrapped.data.qvel[0] = np.nan
        env.send(np.zeros((1, env.action_size)))
        env.receive()
    assert "unstable" in caplog.text and not list(Path().iterdir())


def test_periodic_evaluation_selects_best_checkpoint_without_changing_training(
    custom_module, reset_trust_store
):
    runs = []
    for interval in (None, 200):
        overrides = {
            "env": {"id": "custom_task:Noisy-v0"},
            "callbacks": {"evaluation": {"every_steps": interval}},
        }
        runs.append(lit_rl.fit("pendulum.yaml", *SMALL, max_steps=700, **overrides))
    baseline, run = runs
    assert get_scores(run) == get_scores(baseline) and baseline.evaluations == []
    torch.testing.assert_close(load_weights(run), load_weights(baseline), atol=0, rtol=0)
    assert [row.steps for row in run.evaluations] == [0, 200, 400, 600, 700]
    best = max(run.evaluations, key=lambda row: row.mean)
    assert torch.load(run.path / "best.ckpt")["lit_rl"]["progress"]["steps"] == best.steps
    reset_trust_store()
    with pytest.raises(NotAllowedError, match="custom_task:Noisy-v0"):
        lit_rl.evaluate(run)


def test_periodic_evaluation_uses_deterministic_policy_and_separate_seeds():
    run = lit_rl.fit("pendulum.yaml", *SMALL, "callbacks.evaluation.episodes=2", max_steps=300)
    policy = lit_rl.load_policy(run, "last")
    expected = run_episodes(Gym(id="Pendulum-v1"), lambda obs: policy(obs) / 2, 2, derive_seed(0, "checkup"))
    assert run.evaluations[-1].mean == pytest.approx(np.mean(list(expected)), rel=1e-4)
    assert lit_rl.evaluate(run, episodes=2, checkpoint="last").mean != pytest.approx(run.evaluations[-1].mean)
