"""Small recipes for each algorithm, and a callback that interrupts them."""

import os
import signal
from dataclasses import replace
from pathlib import Path

import torch
from lightning.pytorch import Callback

from tests.helpers import SMALL, load_weights

NETWORKS = [override for override in SMALL if not override.startswith("datamodule.")]
ROLLOUTS = [*NETWORKS, "datamodule.steps=900", "datamodule.env_steps=100", "datamodule.epochs=1"]
REACHER = ["reacher.yaml", "env.arms=2", "max_episodes=2"]
TENNIS = ["tennis.yaml", "env.courts=2", "max_steps=6000"]
SMALL_CAPACITY = "datamodule.capacity=1500"
SLOWING_SCHEDULE = ["datamodule.schedule={slow_after:0,slow_score:0.0,slow_env_steps:70,slow_updates:1}"]

# Together, these cover all state that a resume must restore.
RECIPES = {
    "ddpg": [
        *REACHER,
        *SMALL,
        SMALL_CAPACITY,
        *SLOWING_SCHEDULE,
        "datamodule.store_probability=0.8",
        "algorithm.actor.norm=batch",
    ],
    "td3": [*TENNIS, *SMALL, "algorithm=td3", "datamodule.schedule.updates=3"],
    "sac": [*TENNIS, *SMALL, "algorithm=sac", "callbacks.evaluation.every_steps=1200"],
    "d4pg": [*TENNIS, *SMALL, SMALL_CAPACITY, "algorithm=d4pg", "datamodule.priority_exponent=0.6"],
    "maddpg": [*TENNIS, *SMALL, SMALL_CAPACITY, "algorithm=maddpg", "datamodule.n_step=3"],
    "ppo": [*REACHER, *ROLLOUTS, "algorithm=ppo"],
    "mappo": [
        *(*TENNIS, *ROLLOUTS, "algorithm=mappo", "datamodule.batch_size=64"),
        "callbacks.horizon={_target_:lit_rl.callbacks.HorizonGrowth,per:steps,over:5000}",
    ],
    "self-play": [
        *("tennis_competitive.yaml", *SMALL, "env.courts=4", "max_steps=6000"),
        "callbacks.self_play={snapshot_steps:1100,swap_steps:700,rating_episodes:4}",
    ],
}
STOP = f"callbacks.stop._target_={__name__}.Stop"


class Crash(Exception):
    pass


class Stop(Callback):
    """Interrupts training as specified by STOP="<signal or crash> <iteration> <rank>"."""

    def on_updates_start(self, trainer, agent):
        action, iteration, rank = os.environ.get("STOP", "never -1 0").split()
        if (agent.progress.iterations, trainer.global_rank) == (int(iteration), int(rank)):
            Path("stopped").write_text(str(os.getpid()))
            if action == "crash":
                raise Crash("injected failure")
            signal.raise_signal(signal.Signals[action])


def assert_same_run(resumed, uninterrupted):
    def clear_seconds(rows):
        return [replace(row, seconds=0) for row in rows]

    assert len(uninterrupted.episodes) > 1 and uninterrupted.summary["updates"] > 10
    assert clear_seconds(resumed.episodes) == clear_seconds(uninterrupted.episodes)
    assert clear_seconds(resumed.evaluations) == clear_seconds(uninterrupted.evaluations)
    actual, expected = (
        [row for row in run.statistics if "speed" not in row.name] for run in (resumed, uninterrupted)
    )
    assert (actual, resumed.ratings) == (expected, uninterrupted.ratings)
    assert [file.name for file in resumed.snapshots] == [file.name for file in uninterrupted.snapshots]
    zero_times = {"seconds": 0, "solved_seconds": 0}
    assert resumed.summary | zero_times == uninterrupted.summary | zero_times
    for name in ("last.ckpt", "best.ckpt"):
        torch.testing.assert_close(
            load_weights(resumed, name), load_weights(uninterrupted, name), atol=0, rtol=0
        )
