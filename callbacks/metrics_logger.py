"""Writes `statistics.csv`: training metrics, and the metrics that the environment reports."""

import time
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch import Trainer

from lit_rl.algorithms.base import Agent
from lit_rl.callbacks.run_writer import RunWriter
from lit_rl.data.batch import Metrics
from lit_rl.data.noise import Noise
from lit_rl.data.transitions import Transitions
from lit_rl.envs import Environment
from lit_rl.optim.utils import estimate_grad_norm
from lit_rl.progress import MetricRecord
from lit_rl.runs import run_directory
from lit_rl.runs.csv_log import CsvLog
from lit_rl.training.loop import get_training_loop

SATURATION_THRESHOLD = 0.99


class Statistics(RunWriter):
    """Logs rank 0's metrics to CSV and to the loggers, every `every_steps` transitions and at the end."""

    files = (run_directory.STATISTICS,)
    state_attributes = ("table", "_reported_at", "_saturated", "_actions", "_diagnostics")

    def __init__(
        self,
        run_dir: str | Path,
        env: Environment,
        exploration: Noise | None = None,
        *,
        every_steps: int = 10_000,
    ) -> None:
        super().__init__(run_dir)
        self.table = CsvLog(self.run_dir / run_directory.STATISTICS, MetricRecord)
        self.env, self.exploration, self.every_steps = env, exploration, every_steps
        self._reported_at = self._saturated = self._actions = 0
        self._diagnostics: dict[str, tuple[float, int]] = {}  # sums and counts
        self._interval_start: tuple[float, int, int] | None = None
        self._startup_seconds: float | None = None

    def on_collected(self, trainer: Trainer, agent: Agent, transitions: Transitions) -> None:
        self._saturated += int(np.count_nonzero(np.abs(transitions.action) > SATURATION_THRESHOLD))
        self._actions += transitions.action.size

    def on_train_batch_end(self, trainer: Trainer, agent: Agent, metrics: Metrics, *_: Any) -> None:
        for name, value in (metrics or {}).items():
            total, count = self._diagnostics.get(name, (0.0, 0))
            self._diagnostics[name] = total + float(value), count + 1
        if agent.progress.iterations == 1:
            self._startup_seconds = round(agent.progress.seconds, 3)
        self._interval_start = self._interval_start or _get_counters(agent)
        if agent.progress.steps >= self._reported_at + self.every_steps:
            self._log_metrics(trainer, agent)

    def on_train_end(self, trainer: Trainer, agent: Agent) -> None:
        if get_training_loop(trainer).stop_signal is None and agent.progress.steps > self._reported_at:
            self._log_metrics(trainer, agent)

    def _log_metrics(self, trainer: Trainer, agent: Agent) -> None:
        steps, counters = agent.progress.steps, _get_counters(agent)
        values = {name: total / count for name, (total, count) in self._diagnostics.items()}
        for name, network in agent.named_children() if values else ():
            if (norm := estimate_grad_norm(network, trainer.optimizers)) is not None:
                values[f"grad_norm/{name}"] = norm
        if self.exploration is not None:
            values["noise_scale"] = self.exploration.scale
        if self._actions:
            values["action_saturation"] = self._saturated / self._actions
        if self._interval_start is not None and counters[1] > self._interval_start[1]:
            seconds, step_count, update_count = np.subtract(counters, self._interval_start).tolist()
            values |= {
                "speed/steps": round(step_count / seconds, 1),
                "speed/updates": round(update_count / seconds, 1),
            }
        if self._startup_seconds is not None:
            values[run_directory.STARTUP_SECONDS], self._startup_seconds = self._startup_seconds, None
        # The prefix also keeps a spreadsheet from interpreting a name as a formula.
        values |= {f"scene/{name}": value for name, value in self.env.statistics().items()}
        self._reported_at, self._saturated, self._actions = steps, 0, 0
        self._diagnostics, self._interval_start = {}, counters
        if values and self.table is not None:
            self.table.add(MetricRecord(steps, *item) for item in values.items())
            for logger in trainer.loggers:
                logger.log_metrics(values, step=steps)


def _get_counters(agent: Agent) -> tuple[float, int, int]:
    return time.perf_counter(), agent.progress.steps, agent.progress.updates
