"""The configurations that `learning.py` trains, and the metrics it computes for each finished run."""

import tempfile
from collections.abc import Callable
from contextlib import closing
from statistics import fmean
from typing import NamedTuple

import numpy as np

import lit_rl
from lit_rl import Run
from lit_rl.envs.pettingzoo import PettingZoo
from lit_rl.envs.unity import Unity
from lit_rl.evaluation.scoring import run_episodes
from tests.fakes import make_build

Metrics = dict[str, float | None]
SPREAD_ID = "mpe/simple_spread-v4"
SPREAD = ["pettingzoo.yaml", f"env.id={SPREAD_ID}", "env.kwargs.continuous_actions=true", "max_steps=1e5"]


class Study(NamedTuple):
    arguments: list[str]
    seeds: range
    """Disjoint from the seeds that the recipe was tuned on, which `docs/results.md` lists."""
    measure: Callable[..., Metrics]
    opponent_study: str | None = None
    """A study whose run with the same seed is also passed to `measure`."""
    fake_build: tuple[str, str] | None = None
    """The scene and protocol of the fake Unity player to train on."""


def _get_solve_metrics(run: Run) -> Metrics:
    return {
        "solved at": run.summary["solved_episode"],
        "mean of first 100": fmean(episode.score for episode in run.episodes[:100]),
        "best rolling mean": run.summary["best_rolling_mean"],
    }


def measure_reacher(run: Run) -> Metrics:
    return _get_solve_metrics(run) | {
        "first 30+": next((episode.episode for episode in run.episodes if episode.score >= 30), None),
        "saved policy": lit_rl.evaluate(run, "env.arms=20").mean,
    }


def measure_tennis(run: Run) -> Metrics:
    return _get_solve_metrics(run) | {
        "saved policy": lit_rl.evaluate(run, "env.courts=100", episodes=300).mean
    }


def measure_self_play(run: Run, cooperative: Run) -> Metrics:
    """The final policy's win rate over 1,000 points, excluding draws."""
    *_, early = (rating for rating in run.ratings if rating.steps <= run.summary["steps"] / 10)
    metrics = {"Elo": round(run.summary["elo"])}
    for name, opponent in (("early snapshot", run.path / early.checkpoint), ("tennis.yaml", cooperative)):
        counts = lit_rl.evaluate(
            run, "env.courts=250", episodes=1000, checkpoint="last", opponent=opponent
        ).match_results
        metrics[f"won against {name}"] = counts["won"] / (counts["won"] + counts["lost"])
        metrics[f"draws with {name}"] = counts["drawn"]
    return metrics


def measure_spread(run: Run) -> Metrics:
    env = PettingZoo(id=SPREAD_ID, kwargs={"continuous_actions": True})
    rng = np.random.default_rng(0)
    random_scores = run_episodes(
        env, lambda obs: rng.uniform(-1, 1, (len(obs), env.action_size)), 300, seed=0
    )
    return {
        "saved policy": lit_rl.evaluate(run, episodes=300).mean,
        "random policy": fmean(random_scores),
    }


def measure_unity_reacher(run: Run) -> Metrics:
    return _get_solve_metrics(run) | {
        "saved policy, in the built-in simulator": lit_rl.evaluate(run, "env=reacher").mean
    }


def measure_unity_tennis(run: Run) -> Metrics:
    evaluation = lit_rl.evaluate(run, "env=tennis", "env.courts=100", episodes=300)
    return _get_solve_metrics(run) | {"saved policy, in the built-in simulator": evaluation.mean}


def measure_docking(run: Run) -> Metrics:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as directory:
        build = make_build(directory, "docking")
        with closing(Unity(path=build)) as env:
            random_mean = fmean(run_episodes(env, lambda obs: rng.uniform(-1, 1, (len(obs), 2)), 300, seed=0))
        evaluation = lit_rl.evaluate(run, env={"path": build}, episodes=300)
    return {
        "random policy": random_mean,
        "steps to a mean of 0.9": next(
            (episode.steps for episode in run.episodes[99:] if episode.rolling_mean >= 0.9), None
        ),
        "last rolling mean": run.episodes[-1].rolling_mean,
        "saved policy": evaluation.mean,
    }


def measure_gym_task(run: Run) -> Metrics:
    """Evaluates the final policy, as published results do, on seeds not used for model selection."""
    episodes = 100 if run.episodes[0].length == 200 else 10
    return {"final policy": lit_rl.evaluate(run, checkpoint="last", episodes=episodes).mean}


def _create_studies(
    task: str, algorithms: str, arguments: list[str], seeds: range, measure: Callable[..., Metrics]
) -> dict[str, Study]:
    return {
        f"{task}_{name}": Study([*arguments, f"algorithm={name}"], seeds, measure)
        for name in algorithms.split()
    }


NO_EVALUATION = "callbacks.evaluation=null"  # periodic evaluation affects only the run time
FAMILY = {
    **_create_studies(
        "pendulum", "ddpg td3 sac d4pg", ["pendulum.yaml", NO_EVALUATION], range(3), measure_gym_task
    ),
    **_create_studies(
        "pendulum", "ppo", ["pendulum.yaml", NO_EVALUATION, "max_steps=1e5"], range(3), measure_gym_task
    ),
    **_create_studies(
        "halfcheetah", "ddpg td3 sac ppo", ["halfcheetah.yaml", NO_EVALUATION], range(3), measure_gym_task
    ),
    **_create_studies(
        "hopper", "sac", ["halfcheetah.yaml", NO_EVALUATION, "env.id=Hopper-v5"], range(3), measure_gym_task
    ),
    **_create_studies("reacher", "td3 sac d4pg", ["reacher.yaml"], range(1), measure_reacher),
    **_create_studies("reacher", "ppo", ["reacher.yaml"], range(3), measure_reacher),
    "reacher_priorities": Study(
        ["reacher.yaml", "datamodule.priority_exponent=0.6"], range(1), measure_reacher
    ),
    **_create_studies("tennis_by", "maddpg", ["tennis.yaml"], range(30, 31), measure_tennis),
    **_create_studies("tennis_by", "mappo", ["tennis.yaml"], range(20, 23), measure_tennis),
}
STUDIES = {
    "reacher": Study(["reacher.yaml"], range(10), measure_reacher),
    "reacher_bfloat16": Study(["reacher.yaml", "precision=bf16-mixed"], range(5), measure_reacher),
    "one_arm": Study(["reacher.yaml", "env.arms=1"], range(1), measure_reacher),
    "gaussian": Study(["reacher_gaussian.yaml"], range(1), measure_reacher),
    "batchnorm": Study(["reacher_batchnorm.yaml"], range(1), measure_reacher),
    "tennis": Study(["tennis.yaml"], range(1026, 1036), measure_tennis),
    "tennis_bfloat16": Study(["tennis.yaml", "precision=bf16-mixed"], range(30, 35), measure_tennis),
    "tennis_maddpg": Study(["tennis_maddpg.yaml", "stop_when_solved=true"], range(3), measure_tennis),
    "self_play": Study(
        ["tennis_competitive.yaml"], range(23, 26), measure_self_play, opponent_study="tennis"
    ),
    "spread_maddpg": Study(SPREAD, range(3), measure_spread),
    "spread_ddpg": Study([*SPREAD, "algorithm=ddpg"], range(3), measure_spread),
    "api4_reacher": Study(["reacher.yaml"], range(1), measure_unity_reacher, fake_build=("reacher", "API-4")),
    "api4_tennis": Study(
        ["tennis.yaml"], range(30, 33), measure_unity_tennis, fake_build=("tennis", "API-4")
    ),
    "modern_reacher": Study(
        ["reacher.yaml"], range(1), measure_unity_reacher, fake_build=("reacher", "1.5.0")
    ),
    "docking": Study(
        ["unity.yaml", "max_steps=5e4"], range(3), measure_docking, fake_build=("docking", "1.5.0")
    ),
    **FAMILY,
}
