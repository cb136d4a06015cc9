"""Reacher simulator throughput, against a plain loop over arms: python -m benchmarks.scenes"""

import time
from statistics import median
from typing import Any

import numba
import numpy as np

from lit_rl.envs.reacher import Reacher, physics
from lit_rl.utils.markdown import format_table
from tests import reference_reacher

SIZES, REPEATS = (20, 2000, 200_000), 5
KERNELS = {
    "the simulator": physics.step_arms,
    "a plain loop": numba.njit(reference_reacher.step_arms, error_model="numpy", fastmath=True),
}


def measure_throughput(kernel: Any, arms: int) -> float:
    """Transitions per second on one core, including all of `send` and `receive`."""
    physics.step_arms = kernel
    env, steps = Reacher(arms=arms), max(40_000 // arms, 1)
    actions = np.random.default_rng(0).uniform(-1, 1, (arms, 4)).astype(np.float32)
    start = time.thread_time()
    for _ in range(steps):
        env.send(actions)
        env.receive()
    return arms * steps / (time.thread_time() - start)


def main() -> None:
    rows = []
    for kernel in KERNELS.values():
        measure_throughput(kernel, SIZES[0])  # compiles
    for arms in SIZES:
        repeats = [[measure_throughput(kernel, arms) for kernel in KERNELS.values()] for _ in range(REPEATS)]
        simulator_rate, reference_rate = map(median, zip(*repeats, strict=True))
        rows.append(
            [
                f"{arms:,}",
                f"{simulator_rate:,.0f}",
                f"{reference_rate:,.0f}",
                f"{simulator_rate / reference_rate:.1f}",
            ]
        )
    print(format_table(["arms", *(f"{name}, transitions/s" for name in KERNELS), "ratio"], rows))


if __name__ == "__main__":
    main()
