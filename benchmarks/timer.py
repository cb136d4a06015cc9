"""Times the whole training loop: simulation, inference, replay, updates and every default callback."""

import tempfile
import time
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer

import lit_rl


class ThroughputTimer(Callback):
    """Times from the last iteration with updates within `untimed_steps` environment steps to the end."""

    updates_per_second = 0.0

    def __init__(self, untimed_steps: int) -> None:
        self.untimed_steps = untimed_steps

    def on_train_batch_end(self, trainer: Trainer, agent: Any, metrics: Any, *_: Any) -> None:
        if not metrics:
            return
        now, progress = time.perf_counter(), agent.progress
        if progress.env_steps <= self.untimed_steps:
            self.start = now, progress.updates
        else:
            ThroughputTimer.updates_per_second = (progress.updates - self.start[1]) / (now - self.start[0])


def run_timed_fit(recipe: str | Path, *overrides: str, untimed_steps: int, **settings: Any) -> dict[str, Any]:
    """The run's summary, with its `updates_per_second`."""
    timer = f"callbacks.timer={{_target_:{__name__}.ThroughputTimer,untimed_steps:{untimed_steps}}}"
    with tempfile.TemporaryDirectory() as directory:
        run = lit_rl.fit(recipe, "trainer.accelerator=cpu", *overrides, timer, run_dir=directory, **settings)
        return run.summary | {"updates_per_second": ThroughputTimer.updates_per_second}
