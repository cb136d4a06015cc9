"""Step, episode and memory limits, and failures that a run must not report as success."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

import gymnasium
import pytest
import torch

import lit_rl
from lit_rl import InputError, Run
from lit_rl.cli import main
from lit_rl.configuration.composition import compose_config
from lit_rl.configuration.yaml_io import BUILTIN_CONFIG_DIRECTORY, find_recipe
from lit_rl.data.replay import ReplayDataModule
from lit_rl.envs.gym import Gym
from lit_rl.errors import NotFiniteError, PlayerError
from lit_rl.specs import EnvSpec
from tests.helpers import SMALL, TINY, get_scores, load_weights
from tests.interruptions import NETWORKS
from tests.toy_envs import EchoEnv

TARGET = "env.id=tests.fault_injection.TargetEnv"
NO_EVALUATION = "callbacks.evaluation=null"


@pytest.mark.parametrize(
    "limit", [["max_steps=1000"], ["max_steps=null", "max_episodes=40"]], ids=["steps", "episodes"]
)
@pytest.mark.parametrize(
    "algorithm", [["algorithm=ppo"], ["datamodule.schedule.updates=1"]], ids=["ppo", "sac"]
)
def test_short_run_updates_within_its_limit(algorithm, limit):
    run = lit_rl.fit("pendulum.yaml", *NETWORKS, TARGET, NO_EVALUATION, *algorithm, *limit)
    assert run.episodes[len(run.episodes) * 3 // 4].updates > 0


def test_run_without_updates_fails(capsys, caplog):
    lit_rl.fit("pendulum.yaml", *NETWORKS, TARGET, max_steps=50)
    assert "after 50 steps with no update" in caplog.text
    assert main(["fit", "--config", "pendulum.yaml", *NETWORKS, TARGET, "max_steps=50", "run_dir=run"]) == 1
    output = capsys.readouterr()
    assert "after 50 steps with no update" in output.err and "best.ckpt" not in output.out
    assert (
        main(["fit", "--resume", "run", "max_steps=200", "--allow", "tests.fault_injection.TargetEnv"]) == 0
    )


@pytest.mark.parametrize(
    "task",
    [
        ["env.id=ShortPendulum-v0", "env.wrappers=[tests.fault_injection.RewardBonus]"],
        ["env.id=tests.fault_injection.make_pendulum_with_bonus"],
    ],
)
def test_threshold_applies_to_unshaped_reward(task, monkeypatch):
    spec = replace(
        gymnasium.spec("Pendulum-v1"), id="ShortPendulum-v0", max_episode_steps=2, reward_threshold=1
    )
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    arguments = (
        "pendulum.yaml",
        *SMALL,
        NO_EVALUATION,
        "env.copies=2",
        "max_steps=200",
        "algorithm.reward_scale=1",
    )
    shaped, unshaped = lit_rl.fit(*arguments, *task), lit_rl.fit(*arguments, "env.id=ShortPendulum-v0")
    assert get_scores(shaped) == get_scores(unshaped) and len(get_scores(unshaped)) == 100
    assert (shaped.summary["solved_score"], shaped.summary["solved_episode"]) == (1, None)
    [rows] = (torch.load(file) for file in shaped.path.glob("resume/*replay*"))
    assert rows[:, 0, 4].min() > 900  # the replay buffer stores the shaped reward


def test_missing_target_update_is_rejected():
    with pytest.raises(InputError, match=r"DDPG needs callbacks\.soft_update"):
        lit_rl.fit("reacher.yaml", *TINY, "callbacks.soft_update=null")
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("change", "decay"),
    [("algorithm.actor_lr=0.5", "learning_rate_decay"), ("exploration.scale=0.5", "noise_decay")],
)
def test_override_masked_by_finished_decay_is_rejected(change, decay):
    run = lit_rl.fit("tennis.yaml", *SMALL, f"callbacks.{decay}.over=100", max_steps=400)
    with pytest.raises(InputError, match=f"{change} would have no effect: callbacks.{decay}"):
        lit_rl.resume(run, change, max_steps=600)
    assert lit_rl.resume(run, change, f"callbacks.{decay}=null", max_steps=600).summary["steps"] == 600


@pytest.mark.parametrize("policy_lag", [0, 1])
@pytest.mark.parametrize(("failure", "error"), [("raise", OSError), ("exit", PlayerError)])
def test_env_failure_saves_checkpoint_and_raises(failure, error, policy_lag):
    overrides = TARGET, f"env.kwargs.failure={failure}", f"callbacks.collector.policy_lag={policy_lag}"
    with pytest.raises(error, match=r"simulator is gone|sys\.exit\(0\)"):
        lit_rl.fit("pendulum.yaml", *SMALL, *overrides, NO_EVALUATION, run_dir="run")
    assert torch.load("run/last.ckpt")["lit_rl"]["progress"]["steps"] == 249
    assert not Run("run").summary["finished"]


def test_evaluation_env_failure_does_not_stop_training(caplog):
    overrides = TARGET, "env.kwargs.failure=raise", "callbacks.evaluation.episodes=30"
    assert lit_rl.fit("pendulum.yaml", *SMALL, *overrides, max_steps=200).summary["finished"]
    assert "simulator is gone" in caplog.text


def test_nan_observation_raises_before_action_is_sent():
    with pytest.raises(NotFiniteError, match="observation from the environment"):  # `step` asserts the rest
        lit_rl.fit("pendulum.yaml", *SMALL, TARGET, "env.kwargs.failure=not_finite", NO_EVALUATION)


@pytest.mark.system
def test_worker_processes_close_their_environments(tmp_path):
    with closing(
        Gym(
            id="tests.fault_injection.CloseMarkerEnv",
            kwargs={"directory": tmp_path},
            copies=2,
            processes=True,
        )
    ) as env:
        env.reset(0)
    assert len(list(tmp_path.glob("closed-*"))) == 2


def test_bfloat16_is_default_only_for_benchmarked_recipe():
    required = {"pettingzoo": ["env.id=any"]}
    cases = [(file.stem, *required.get(file.stem, ())) for file in BUILTIN_CONFIG_DIRECTORY.glob("*.yaml")]
    cases += [("reacher", "algorithm=td3"), ("reacher", "env=gym", "env.id=any")]
    assert [
        case for case in cases if compose_config(find_recipe(case[0]), case[1:])["precision"] != "32-true"
    ] == [("reacher",)]


def test_replay_size_is_bounded_by_max_steps():
    replay = ReplayDataModule(4000, 2, max_steps=400, env=EchoEnv(slots=1))
    spec = EnvSpec.from_sizes(4000, 2)
    assert replay.estimate_memory_bytes(spec, 1) < 20e6
    assert ReplayDataModule(4000, 2).estimate_memory_bytes(spec, 1) > 32e9


def test_replay_adapts_to_max_steps_changed_on_resume():
    recipe = "reacher.yaml", *TINY, "datamodule.priority_exponent=0.5", "datamodule.importance_steps=1000"
    uninterrupted, resumed = lit_rl.fit(*recipe, max_steps=1200), lit_rl.fit(*recipe, max_steps=600)
    lit_rl.resume(resumed, max_steps=200)
    lit_rl.resume(resumed, max_steps=1200)
    torch.testing.assert_close(load_weights(resumed), load_weights(uninterrupted), atol=0, rtol=0)


@pytest.mark.parametrize(("algorithm", "gigabytes"), [("ppo", r"4\d\.\d"), ("ddpg", r"[23]\d\.\d")])
def test_memory_estimate_includes_one_iteration_of_all_slots(algorithm, gigabytes, monkeypatch):
    monkeypatch.setattr("lit_rl.utils.memory._read_cgroup_limits", lambda: [8 * 10**9])
    with pytest.raises(InputError, match=f"The run needs {gigabytes} GB"):
        lit_rl.fit("reacher.yaml", f"algorithm={algorithm}", "env.arms=100000", "trainer.accelerator=cpu")
