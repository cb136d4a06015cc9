"""Every algorithm, built from a recipe."""

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback

import lit_rl
from lit_rl import InputError
from lit_rl.algorithms import Agent
from lit_rl.configuration.composition import compose_config
from lit_rl.configuration.yaml_io import BUILTIN_CONFIG_DIRECTORY
from tests.helpers import load_weights, run_python

ALGORITHMS = sorted(file.stem for file in BUILTIN_CONFIG_DIRECTORY.glob("algorithm/*.yaml"))
SMALL = (
    "precision=32-true",
    "trainer.accelerator=cpu",
    "algorithm.actor.hidden=[32]",
    "algorithm.critic.hidden=[32,32]",
    "datamodule.batch_size=64",
)


def get_short_iteration_overrides(algorithm):
    if "ppo" in algorithm:
        return "datamodule.steps=320", "datamodule.env_steps=20", "datamodule.epochs=5"
    return "datamodule.capacity=1e4", "datamodule.schedule.warmup_steps=64", "datamodule.schedule.updates=25"


def train_on_toy_task(algorithm, *overrides):
    """Returns the deterministic evaluation score, out of 5. An untrained actor gets 3."""
    task = (
        "env.id=tests.toy_envs.TargetActionEnv",
        "env.copies=16",
        "max_steps=4000",
        "callbacks.evaluation=null",
    )
    hyperparameters = "algorithm.gamma=0.5", "algorithm.actor_lr=3e-3", "algorithm.critic_lr=1e-2"
    settings = (
        *task,
        *hyperparameters,
        *SMALL,
        *get_short_iteration_overrides(algorithm),
        "compile=false",
        *overrides,
    )
    settings += ("algorithm.initial_alpha=0.05",) * (algorithm == "sac")
    run = lit_rl.fit("pendulum.yaml", f"algorithm={algorithm}", *settings)
    return lit_rl.evaluate(run, episodes=64, checkpoint="last", allow=["tests.toy_envs.TargetActionEnv"]).mean


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_algorithm_learns_toy_task_and_fails_with_negated_actor_loss(algorithm, monkeypatch):
    assert train_on_toy_task(algorithm) > 4.4
    minimize = Agent.minimize_together

    def minimize_negated(self, *steps):
        minimize(
            self,
            *(
                (-loss if optimizer is self.actor_optimizer else loss, optimizer, norm)
                for loss, optimizer, norm in steps
            ),
        )

    monkeypatch.setattr(Agent, "minimize_together", minimize_negated)
    assert train_on_toy_task(algorithm, "max_steps=1600") < 2.5


def test_five_critics_with_prioritized_n_step_replay_learn_toy_task():
    assert (
        train_on_toy_task(
            "ddpg", "algorithm.critics=5", "datamodule.priority_exponent=0.6", "datamodule.n_step=2"
        )
        > 4.4
    )


def get_tennis_arguments(algorithm, *overrides):
    return (
        "tennis.yaml",
        f"algorithm={algorithm}",
        *SMALL,
        *get_short_iteration_overrides(algorithm),
        "max_steps=400",
        *overrides,
    )


@pytest.mark.parametrize(
    ("algorithm", "override"),
    [
        ("td3", "datamodule.priority_exponent=0.6"),
        ("sac", "seed=1"),
        ("d4pg", "seed=1"),
        ("mappo", "algorithm.networks=separate"),
        ("maddpg", "algorithm.critics=3"),
    ],
)
@pytest.mark.system
def test_traced_update_is_one_graph_and_matches_eager(algorithm, override, skip_code_generation):
    limit = "max_steps=720" if "ppo" in algorithm else "max_steps=200"
    traced, eager = (
        lit_rl.fit(*get_tennis_arguments(algorithm, override, limit), compile=enabled)
        for enabled in (True, False)
    )
    assert traced.summary["compiled"] and traced.summary["updates"] >= 10
    assert {type(graph).__name__ for graph in skip_code_generation} == {"Graph"}  # none of dynamo's
    torch.testing.assert_close(load_weights(traced), load_weights(eager))


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_compiled_algorithm_learns_toy_task(algorithm, caplog):
    assert train_on_toy_task(algorithm, "compile=true") > 4.4 and "eagerly" not in caplog.text


@pytest.mark.parametrize("algorithm", ["sac", "ppo"])
def test_stochastic_policy_is_exported_as_its_mean(algorithm):
    run = lit_rl.fit(*get_tennis_arguments(algorithm, "compile=false"))
    policy, obs = lit_rl.load_policy(run), np.ones((2, 24))
    np.testing.assert_array_equal(policy(obs), policy(obs))
    assert all(
        lit_rl.export(run, file_format).largest_difference < 1e-5 for file_format in ("onnx", "unity", "pth")
    )


@pytest.mark.system
def test_ranks_with_unequal_rollout_sizes_keep_equal_weights():
    task = ["env._target_=tests.toy_envs.DynamicAgentsEnv", "~env.courts", "max_steps=2500", "run_dir=run"]
    distributed = (
        "callbacks.ranks._target_=tests.algorithms.test_recipes.SaveEachRank",
        "trainer.devices=2",
        "compile=false",
    )
    process = run_python("-m", "lit_rl", "fit", "--config", *get_tennis_arguments("ppo", *task, *distributed))
    assert process.returncode == 0, process.stderr
    assert lit_rl.Run("run").summary["updates"] >= 50
    torch.testing.assert_close(torch.load("rank0"), torch.load("rank1"), atol=0, rtol=0)


class SaveEachRank(Callback):
    def on_train_end(self, trainer, agent):
        torch.save(agent.state_dict(), f"rank{trainer.global_rank}")


@pytest.mark.parametrize(
    "recipe", sorted(BUILTIN_CONFIG_DIRECTORY.glob("*.yaml")), ids=lambda path: path.stem
)
@pytest.mark.system
def test_every_recipe_composes_with_every_algorithm(recipe):
    for algorithm in ALGORITHMS:
        config = compose_config(
            recipe, [f"algorithm={algorithm}", *["env.id=any"] * (recipe.stem == "pettingzoo")]
        )
        assert config["algorithm"]["_target_"].lower().endswith(f".{algorithm}")
        assert ("soft_update" in config["callbacks"]) == ("ppo" not in algorithm)
        if recipe.stem.startswith("reacher_") and algorithm != "ddpg":
            assert (
                config["algorithm"]
                == compose_config(BUILTIN_CONFIG_DIRECTORY / "reacher.yaml", [f"algorithm={algorithm}"])[
                    "algorithm"
                ]
            )


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        (["algorithm=ppo", "callbacks.collector.policy_lag=1"], "is on-policy"),
        (["algorithm=ppo", "exploration._target_=lit_rl.data.noise.GaussianNoise"], "is on-policy"),
        (["algorithm=ppo", "datamodule.priority_exponent=0.6"], "is for off-policy algorithms"),
        (["algorithm=ppo", "algorithm.critics=5"], "is for off-policy algorithms"),
        (
            ["algorithm=sac", "algorithm.actor._target_=lit_rl.networks.Value"],
            r"Unknown setting 'algorithm\.actor\.std",
        ),
        (["algorithm=d4pg", "algorithm.gamma=1.0"], "value_range must be given"),
    ],
)
def test_invalid_combination_is_rejected_with_reason(overrides, reason, tmp_path):
    with pytest.raises(InputError, match=reason):
        lit_rl.fit("pendulum.yaml", *overrides)
    assert not [*tmp_path.iterdir()]
