"""Update cost of five critics and of prioritized replay, on `reacher.yaml`: python -m benchmarks.options"""

import argparse
from statistics import median
from typing import Any

import numpy as np
from lightning.pytorch import Callback, Trainer

from benchmarks.baselines import UNTIMED_STEPS
from benchmarks.timer import run_timed_fit
from lit_rl.collectors.env_runner import Transitions
from lit_rl.utils.markdown import format_table

ARMS, FILL_SIZE = 20, 1_000_000
VARIANTS = {
    "one critic": [],
    "five critics": ["algorithm.critics=5"],
    "priorities": ["datamodule.priority_exponent=0.6"],
    "priorities, ten million stored": ["datamodule.priority_exponent=0.6", "datamodule.capacity=1e7"],
}


class FillReplay(Callback):
    def on_train_start(self, trainer: Trainer, *_: Any) -> None:
        rng, all_false, zeros = np.random.default_rng(0), np.zeros(FILL_SIZE, bool), np.zeros(FILL_SIZE, int)
        obs, action = (rng.standard_normal((FILL_SIZE, size), np.float32) for size in (33, 4))
        for _ in range(trainer.datamodule.capacity // FILL_SIZE):
            trainer.datamodule.add_transitions(
                Transitions(obs, action, obs[:, 0], obs, all_false, all_false, zeros, zeros, zeros, zeros),
                gamma=0.99,
            )


def measure_update_ms(overrides: list[str], env_steps: int) -> float:
    """Milliseconds per update of the whole training loop, with a full replay buffer."""
    summary = run_timed_fit(
        "reacher.yaml",
        *overrides,
        untimed_steps=UNTIMED_STEPS,
        max_steps=(UNTIMED_STEPS + env_steps) * ARMS,
        callbacks={
            "display": None,
            "last_checkpoint": None,
            "fill": {"_target_": "benchmarks.options.FillReplay"},
        },
    )
    return 1000 / summary["updates_per_second"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env-steps", type=int, default=500, help="timed steps, of 2 updates each")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    repeats = [
        [measure_update_ms(overrides, args.env_steps) for overrides in VARIANTS.values()]
        for _ in range(args.repeats)
    ]
    times = [median(column) for column in zip(*repeats, strict=True)]
    rows = [[name, f"{ms:.2f}", f"{ms / times[0]:.2f}"] for name, ms in zip(VARIANTS, times, strict=True)]
    print(format_table(["", "ms per update", "relative to one critic"], rows))


if __name__ == "__main__":
    main()
