"""SAC in lit_rl and Stable-Baselines3, both untuned for the task: python -m benchmarks.defaults [TASK ...]

Needs the `peers` and `mujoco` extras.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean

import gymnasium
import numpy as np
import stable_baselines3
import torch

import lit_rl
from benchmarks.result_cache import ResultCache
from lit_rl.utils.markdown import format_table

TASKS = ("Walker2d-v5", "Ant-v5", "InvertedDoublePendulum-v5")
STEPS, EPISODES = 50_000, 20

PolicyFunction = Callable[[np.ndarray], np.ndarray]


def train_lit_rl(task: str, seed: int) -> PolicyFunction:
    with tempfile.TemporaryDirectory() as directory:
        quiet = {"display": None, "evaluation": None}
        run = lit_rl.fit(
            "halfcheetah.yaml",
            env={"id": task},
            seed=seed,
            max_steps=STEPS,
            run_dir=directory,
            callbacks=quiet,
        )
        return lit_rl.load_policy(run, "last")


def train_baseline(task: str, seed: int) -> PolicyFunction:
    torch.set_num_threads(1)
    model = stable_baselines3.SAC("MlpPolicy", task, seed=seed, device="cpu").learn(STEPS)
    return lambda obs: model.predict(obs, deterministic=True)[0]


def measure_final_score(
    train: Callable[[str, int], PolicyFunction], task: str, seed: int
) -> dict[str, float]:
    policy, env, scores = train(task, seed), gymnasium.make(task), []
    for episode in range(EPISODES):
        (obs, _), episode_return, is_finished = env.reset(seed=10**6 + episode), 0.0, False
        while not is_finished:
            obs, reward, terminated, truncated, _ = env.step(policy(obs[None])[0])
            episode_return, is_finished = episode_return + float(reward), terminated or truncated
        scores.append(episode_return)
    return {"mean": fmean(scores)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=TASKS, metavar="TASK")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--results", type=Path, help="result cache directory")
    args = parser.parse_args()
    cache, rows = ResultCache("defaults", args.results), []
    for seed in range(args.seeds):
        for task in args.tasks:
            results = (
                cache.measure(
                    f"{train.__name__} {task} {seed}", partial(measure_final_score, train, task, seed)
                )
                for train in (train_lit_rl, train_baseline)
            )
            rows.append([task, str(seed), *(f"{result['mean']:,.0f}" for result in results)])
    print(format_table(["task", "seed", "lit_rl", "Stable-Baselines3"], sorted(rows)))


if __name__ == "__main__":
    main()
