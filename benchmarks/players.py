"""Unity communication cost, and its overlap with updates: python -m benchmarks.players

Uses the fake Unity players from the tests.
"""

import argparse
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks.baselines import UNTIMED_STEPS
from benchmarks.timer import run_timed_fit
from lit_rl.envs.unity import Unity
from lit_rl.utils.markdown import format_table
from tests.fakes import make_build

PROTOCOLS = ("API-4", "1.5.0")
STEP_SECONDS, ITERATION_STEPS, ARMS = 0.005, 20, 20


def measure_step_ms(build: Path, steps: int) -> float:
    """Milliseconds per environment step, including the fake player's own computation."""
    with closing(Unity(path=build)) as env:
        env.reset()
        actions, seconds = np.zeros((env.slots, env.action_size), np.float32), []
        for _ in range(steps):
            start = time.perf_counter()
            env.send(actions)
            env.receive()
            seconds.append(time.perf_counter() - start)
    return 1000 * median(seconds)


def measure_run_ms(env: list[str], updates: int, steps: int, slots: int = ARMS, **settings: Any) -> float:
    """Milliseconds per environment step of `reacher.yaml`, with `updates` updates per iteration."""
    summary = run_timed_fit(
        "reacher.yaml",
        *env,
        untimed_steps=UNTIMED_STEPS,
        max_steps=(UNTIMED_STEPS + steps) * slots,
        datamodule={
            "schedule": {
                "env_steps": ITERATION_STEPS,
                "updates": updates,
                "slow_after": None,
                "slow_score": None,
            }
        },
        callbacks={"display": None},
        **settings,
    )
    return 1000 * updates / ITERATION_STEPS / summary["updates_per_second"]


def measure_overlap(directory: Path, protocol: str, players: int, updates: int, steps: int) -> list[float]:
    """Step times of collection alone and updates alone, as far as a run can isolate them, then of both."""
    build = make_build(directory, "reacher", protocol, delay=STEP_SECONDS)
    env, slots = ["env=unity", f"env.path={build}", f"env.players={players}"], players * ARMS
    alone = measure_run_ms(env, 1, steps, slots), measure_run_ms([], updates, steps)
    both = measure_run_ms(env, updates, steps, slots)
    return [*alone, both, both / max(alone)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=600, help="timed steps in a run")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory, sizes, rows = Path(name), (1, 20, 1000), []
        for protocol in PROTOCOLS:
            builds = (make_build(directory, "reacher", protocol, settings={"arms": arms}) for arms in sizes)
            rows.append([protocol, *(f"{measure_step_ms(build, 200):.2f}" for build in builds)])
        print(format_table(["ms per step", *(f"{arms:,} arms" for arms in sizes)], rows), "\n", flush=True)

        updates, rows = round(100 * 1000 * STEP_SECONDS / measure_run_ms([], 100, args.steps)), []
        for protocol, players in (("API-4", 1), ("1.5.0", 1), ("API-4", 4)):
            repeats = [
                measure_overlap(directory, protocol, players, updates, args.steps)
                for _ in range(args.repeats)
            ]
            rows.append(
                [protocol, str(players), *(f"{median(column):.2f}" for column in zip(*repeats, strict=True))]
            )
        print(
            format_table(
                ["protocol", "players", "collecting, ms", "learning, ms", "both, ms", "both / slower"], rows
            )
        )


if __name__ == "__main__":
    main()
