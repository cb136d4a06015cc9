"""Multi-agent runs on Tennis and PettingZoo, with shared and separate networks."""

import random
import shlex
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pettingzoo
import pytest
import torch
import yaml

import lit_rl
from lit_rl import InputError
from lit_rl.algorithms import MADDPG
from lit_rl.callbacks import Collector
from lit_rl.cli import main
from lit_rl.collectors.env_runner import EnvRunner
from lit_rl.data.replay import ReplayDataModule
from lit_rl.envs.pettingzoo import PettingZoo
from lit_rl.envs.tennis import Tennis
from lit_rl.networks import Actor, Critic
from lit_rl.utils.seeding import derive_seed
from tests.helpers import SMALL, make_small_agent, make_trainer
from tests.toy_envs import HeterogeneousAgentsEnv

HETEROGENEOUS_ENV, SEQUENTIAL_ENV = (
    "tests.toy_envs.HeterogeneousAgentsEnv",
    "tests.toy_envs.SequentialAgentsEnv",
)


def make_zero_action_runner(env, seed=0):
    return EnvRunner(env, lambda obs: np.zeros((len(obs), env.action_size), np.float32), seed)


def compute_reference_actions(run, obs, prefix):
    saved = {key: value.numpy() for key, value in torch.load(Path(run, "checkpoint_actor.pth")).items()}
    x = np.clip((obs - saved["normalizer.mean"]) * saved["normalizer.scale"], -10, 10)
    x = x @ saved["normalizer.whitening"]
    for layer in ("body.0", "body.2"):
        x = np.maximum(x @ saved[f"{prefix}{layer}.weight"].T + saved[f"{prefix}{layer}.bias"], 0)
    return np.tanh(x @ saved[f"{prefix}head.weight"].T + saved[f"{prefix}head.bias"])


@pytest.mark.parametrize("networks", ["shared", "separate"])
@pytest.mark.parametrize("algorithm", ["ddpg", "maddpg"])
def test_saved_actors_act_and_evaluate_on_any_number_of_courts(algorithm, networks):
    choices = f"algorithm={algorithm}", f"algorithm.networks={networks}"
    run = lit_rl.fit(
        "tennis.yaml", *choices, *SMALL, "env.courts=2", "algorithm.actor_lr=0.1", max_steps=1200
    )
    policy, obs = lit_rl.load_policy(run), np.random.default_rng(0).normal(size=(6, 24))
    for agent_index in (0, 1):
        expected = compute_reference_actions(
            run, obs[agent_index::2], f"{agent_index}." if networks == "separate" else ""
        )
        np.testing.assert_allclose(policy(obs)[agent_index::2], expected, atol=1e-5)
    if networks == "separate":
        with pytest.raises(ValueError, match=r"whole arenas of 2. Got 3"):
            policy(obs[:3])

    env, returns, first = gymnasium.make_vec("lit_rl:LitRL/Tennis-v0", num_envs=60), np.zeros((30, 2)), {}
    obs, _ = env.reset(seed=derive_seed(0, "evaluation"))
    while len(first) < 30:
        obs, reward, terminated, truncated, _ = env.step(policy(obs))
        returns += reward.reshape(30, 2)
        first = {
            court: returns[court].max() for court in np.flatnonzero((terminated | truncated)[::2])
        } | first
    assert sorted(lit_rl.evaluate(run, "env.courts=30", episodes=30).scores) == pytest.approx(
        sorted(first.values())
    )


@pytest.mark.parametrize("algorithm", ["ddpg", "maddpg"])
@pytest.mark.system
def test_heterogeneous_dynamic_agents_learn_their_target_actions(algorithm):
    schedule = (
        "datamodule.schedule.updates=20",
        "datamodule.schedule.env_steps=10",
        "datamodule.batch_size=64",
    )
    learning = "algorithm.gamma=0.3", "algorithm.critic_lr=1e-2", "algorithm.critic.hidden=[32,32]"
    settings = (
        f"env.id={HETEROGENEOUS_ENV}",
        f"algorithm={algorithm}",
        "env.copies=4",
        *SMALL,
        *schedule,
        *learning,
    )
    run = lit_rl.fit("pettingzoo.yaml", *settings, "algorithm.actor_lr=3e-3", max_steps=1800)
    assert lit_rl.evaluate(run, checkpoint="last").mean > 0.8 * (6 + 3 + 4) / 3
    obs = np.array([[0.5, 2, 0, 0], [0.5, 2, 2, 2], [0.5, 2, 2, 0]])
    actions = lit_rl.load_policy(run, "last")(obs)[:, 0]  # in the task's own units
    assert (abs(actions - HeterogeneousAgentsEnv.TARGETS) < 0.12 * np.array([5, 2, 20])).all()


def test_simple_spread_adapter_matches_direct_rollout():
    import mpe2

    def policy(obs):
        return np.tanh(obs[:, :5])

    adapter = PettingZoo(id="mpe/simple_spread-v4", kwargs={"continuous_actions": True})
    results = EnvRunner(adapter, policy, seed=3).collect(25).episodes
    env, total = mpe2.simple_spread_v4.parallel_env(continuous_actions=True), 0
    obs, _ = env.reset(seed=int(np.random.SeedSequence(3).generate_state(1)[0]))
    while env.agents:
        obs, rewards, *_ = env.step({agent: (policy(obs[agent][None])[0] + 1) / 2 for agent in env.agents})
        total += np.mean([*rewards.values()])
    assert [(result.score, result.length) for result in results] == [(pytest.approx(total, rel=1e-4), 25)]


def test_episode_continues_if_agent_joins_as_last_one_ends():
    runner = make_zero_action_runner(PettingZoo(id=SEQUENTIAL_ENV, copies=2))
    assert not runner.collect(3).episodes and runner.get_active_groups().all()
    # At the sixth step an agent appears too, but in a new episode.
    expected = [(env_step, copy, (3 + 30) / 2, 3) for env_step in (2, 8) for copy in (0, 1)]
    assert runner.collect(9).episodes == expected


@pytest.mark.parametrize("sample", [random.random, np.random.random], ids=["random", "numpy"])
def test_seed_controls_env_samples_from_global_rng(sample):
    env = PettingZoo(id=SEQUENTIAL_ENV, kwargs={"observe": sample}, copies=2)
    first, repeated, other = (
        make_zero_action_runner(env, seed).collect(8).transitions.obs for seed in (1, 1, 2)
    )
    assert (first == repeated).all() and (first != other).all() and len(np.unique(first)) == 16


def test_reward_may_be_single_element_array():
    [result] = (
        make_zero_action_runner(PettingZoo(id=SEQUENTIAL_ENV, kwargs={"unit": np.ones(1)}))
        .collect(6)
        .episodes
    )
    assert result.score == (3 + 30) / 2


def test_registered_id_needs_no_namespace_and_accepts_module_prefix(monkeypatch):
    Path("registers.py").write_text(
        "import pettingzoo\n"
        "pettingzoo.register('parallel', 'Sequential-v0', 'tests.toy_envs:SequentialAgentsEnv')"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    try:
        for name in (
            "registers:Sequential-v0",
            "Sequential-v0",
            "tests.toy_envs:SequentialAgentsEnv",
        ):
            assert [*PettingZoo(id=name).agent_indices] == ["first", "second"]
    finally:
        sys.modules.pop("registers", None)
        pettingzoo.parallel_registry.pop("Sequential-v0", None)


def test_video_uses_env_render_fps():
    spread = PettingZoo(id="mpe/simple_spread-v4", kwargs={"continuous_actions": True})
    assert (spread.frames_per_second, PettingZoo(id=SEQUENTIAL_ENV).frames_per_second) == (10, 30)


def test_pettingzoo_tennis_renders_like_native_env():
    env, native_env = PettingZoo(id="lit_rl.envs.tennis_v0", filmed=True), Tennis()
    env.reset(0)
    native_env.reset(int(np.random.SeedSequence(0).generate_state(1)[0]))
    assert (env.render() == native_env.render()).all() and env.frames_per_second == 20


def test_printed_next_command_runs_on_the_trained_env(capsys):
    overrides = "env.id=mpe/simple_speaker_listener-v4", "env.kwargs.continuous_actions=true"
    assert main(["fit", "--config", "pettingzoo.yaml", *overrides, *SMALL, "max_steps=400"]) == 0
    *_, result, _, _, next_command = capsys.readouterr().out.splitlines()
    assert result.startswith("Finished after 8 episodes")
    assert main(shlex.split(next_command)[4:]) == 0


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["env.id=mpe/simple_spread-v4"], "agent_0 has the action space Discrete(5)"),
        (
            [f"env.id={HETEROGENEOUS_ENV}", "env.kwargs.unbounded=true"],
            "stays has the action space Box(-inf, inf",
        ),
        (["env.id=mpe/simple_spred-v4"], "simple_spred"),
        (["env.id=no_such_module"], "Cannot import no_such_module"),
        (["env.id=tests.toy_envs.EchoEnv"], "must create a ParallelEnv with possible_agents, got EchoEnv"),
        ([], "env.id"),
    ],
)
def test_unsupported_env_is_rejected_before_writing_files(overrides, message, capsys):
    assert main(["fit", "--config", "pettingzoo.yaml", *overrides]) == 2
    assert message in capsys.readouterr().err
    assert not Path("runs").exists()


def test_untrusted_env_id_is_not_called():
    run = lit_rl.fit("pettingzoo.yaml", f"env.id={HETEROGENEOUS_ENV}", *SMALL, max_steps=10)
    config = yaml.safe_load((run.path / "config.yaml").read_text())
    target = config["env"]["_target_"]
    config["env"] |= {"id": target, "kwargs": {"id": "os.mkdir", "kwargs": {"path": "marker"}}}
    (run.path / "config.yaml").write_text(yaml.safe_dump(config))
    with pytest.raises(InputError, match="would run"):
        lit_rl.evaluate(run)
    assert not Path("marker").exists()


def test_mismatched_components_are_rejected():
    env = Tennis()
    with pytest.raises(InputError, match=r"stores 33 observations and 4 actions.* has 24 and 2"):
        make_trainer(Collector(env)).fit(make_small_agent(env), ReplayDataModule(33, 4))
    with pytest.raises(InputError, match=r"arenas of 3.* 2"):
        agent = MADDPG(Actor(24, 2), Critic(72, 6), arena_size=3)
        make_trainer(Collector(env)).fit(agent, ReplayDataModule(24, 2))
