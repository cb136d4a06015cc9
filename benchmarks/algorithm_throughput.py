"""TD3, SAC and PPO throughput against SBX and Stable-Baselines3, on HalfCheetah.

python -m benchmarks.algorithm_throughput

Needs the `peers` and `mujoco` extras, and an idle machine.
"""

import argparse
import importlib
import os
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

import gymnasium
import torch

from benchmarks.result_cache import ResultCache
from benchmarks.timer import run_timed_fit
from lit_rl.configuration.overrides import kwargs_to_overrides
from lit_rl.utils.markdown import format_table

ENV_ID, ITERATION_STEPS, ROLLOUT_STEPS, EPOCHS = "HalfCheetah-v5", 20, 2048, 10
# The module name and torch's thread count. JAX always uses all cores, and lit_rl two.
LIBRARIES = {
    "lit_rl": ("lit_rl", 1),
    "SBX": ("sbx", 1),
    "SB3": ("stable_baselines3", 1),
    "SB3, 2 threads": ("stable_baselines3", 2),
}
# The standard hidden sizes and batch size, then the untimed warm-up steps and the timed steps.
WORKLOADS = {
    "TD3": ([256, 256], 256, 400, 1000),
    "SAC": ([256, 256], 256, 400, 1000),
    "PPO": ([64, 64], 64, 2 * ROLLOUT_STEPS, 4 * ROLLOUT_STEPS),
}


def measure_matmul_flops() -> float:
    """Peak float32 FLOP/s of one core, on the matmul shape that dominates TD3 and SAC."""
    torch.set_num_threads(1)
    left, right = torch.randn(2, 256, 256)
    return 2 * 256**3 * 50 / min(timeit.repeat(lambda: left @ right, number=50, repeat=20))


def count_update_flops(algorithm: str) -> float:
    """Matmul FLOPs per update. The forward pass, input gradients and weight gradients count once each."""
    (width, _), batch_size, *_ = WORKLOADS[algorithm]
    obs_size, action_size = 17, 6
    hidden_layer, input_layer = width * width, obs_size * width
    outputs = action_size * (2 if algorithm == "SAC" else 1)
    actor = input_layer + hidden_layer + width * outputs
    critic = input_layer + action_size * width + hidden_layer + width
    train_actor, train_critic = 3 * actor - input_layer, 3 * critic - input_layer - action_size * width
    if algorithm == "PPO":
        return 2 * batch_size * (train_actor + train_critic - 2 * action_size * width)
    actor_step = train_actor + 2 * (2 * critic - input_layer)
    return (
        2
        * batch_size
        * (actor + 2 * critic + 2 * train_critic + actor_step / (2 if algorithm == "TD3" else 1))
    )


def measure_lit_rl(algorithm: str, threads: int) -> float:
    hidden, batch_size, untimed_steps, timed_steps = WORKLOADS[algorithm]
    network = {"hidden": hidden, "norm": None, "activation": "tanh" if algorithm == "PPO" else "relu"}
    data: dict[str, Any] = {
        "schedule": {"env_steps": ITERATION_STEPS, "updates": ITERATION_STEPS, "warmup_steps": 300}
    }
    if algorithm == "PPO":  # the update on a rollout runs one iteration after its last step
        data = {"steps": ROLLOUT_STEPS, "epochs": EPOCHS, "env_steps": 128}
        untimed_steps += 128
    return run_timed_fit(
        "halfcheetah.yaml",
        f"algorithm={algorithm.lower()}",
        *kwargs_to_overrides({"algorithm.actor": network, "algorithm.critic": network}),
        untimed_steps=untimed_steps,
        max_steps=untimed_steps + timed_steps,
        threads=threads,
        datamodule=data | {"batch_size": batch_size},
        callbacks={"display": None, "evaluation": None},
    )["updates_per_second"]


class TimingWrapper(gymnasium.Wrapper):
    """Accumulates simulator time in `seconds`, which is subtracted from the baselines' time."""

    seconds = 0.0

    def step(self, action: Any) -> Any:
        start, result = time.perf_counter(), self.env.step(action)
        self.seconds += time.perf_counter() - start
        return result


def measure_baseline(module: str, algorithm: str, threads: int) -> float:
    os.environ["JAX_PLATFORMS"] = "cpu"
    torch.set_num_threads(threads)
    hidden, batch_size, untimed_steps, timed_steps = WORKLOADS[algorithm]
    env = TimingWrapper(gymnasium.make(ENV_ID))
    kwargs: dict[str, Any] = {
        "train_freq": ITERATION_STEPS,
        "gradient_steps": ITERATION_STEPS,
        "learning_starts": 300,
    }
    updates = timed_steps
    if algorithm == "PPO":
        kwargs, updates = {"n_steps": ROLLOUT_STEPS, "n_epochs": EPOCHS}, timed_steps * EPOCHS // batch_size
    model = getattr(importlib.import_module(module), algorithm)(
        "MlpPolicy",
        env,
        batch_size=batch_size,
        policy_kwargs={"net_arch": hidden},
        seed=0,
        device="cpu",
        **kwargs,
    )
    model.learn(untimed_steps)
    env.seconds, start = 0.0, time.perf_counter()
    model.learn(timed_steps, reset_num_timesteps=False)
    return updates / (time.perf_counter() - start - env.seconds)


def measure_in_subprocess(library: str, algorithm: str) -> dict[str, float]:
    module, threads = LIBRARIES[library]
    measure = measure_lit_rl if module == "lit_rl" else partial(measure_baseline, module)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return {"rate": pool.submit(measure, algorithm, threads).result()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--results", type=Path, help="result cache directory")
    args = parser.parse_args()
    cache, rows = ResultCache("algorithm-throughput", args.results), []
    for algorithm in WORKLOADS:
        repeats = [  # interleaved, so that drift in machine speed affects all libraries equally
            [
                cache.measure(
                    f"{name} {algorithm} {repeat}", partial(measure_in_subprocess, name, algorithm)
                )["rate"]
                for name in LIBRARIES
            ]
            for repeat in range(args.repeats)
        ]
        rates = [median(column) for column in zip(*repeats, strict=True)]
        limit = os.process_cpu_count() * measure_matmul_flops() / count_update_flops(algorithm)
        ratios = f"{rates[0] / max(rates[1:]):.2f}", f"{rates[0] / limit:.0%} of {limit:,.0f}"
        rows.append([algorithm, *(f"{rate:,.0f}" for rate in rates), *ratios])
    print(
        format_table(["updates/s", *LIBRARIES, "lit_rl / best baseline", "of the float32 matmul limit"], rows)
    )


if __name__ == "__main__":
    main()
