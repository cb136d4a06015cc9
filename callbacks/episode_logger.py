"""Writes a run's episode log: `episodes.csv`, `summary.json` and `scores.png`."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer

from lit_rl.algorithms.base import Agent
from lit_rl.callbacks.run_writer import RunWriter
from lit_rl.envs import Environment
from lit_rl.errors import InputError
from lit_rl.progress import Episode
from lit_rl.reporting.plots import plot_scores
from lit_rl.runs import run_directory
from lit_rl.runs.csv_log import CsvLog
from lit_rl.training.hardware import get_runtime_info
from lit_rl.training.loop import get_training_loop
from lit_rl.utils.atomic_io import atomic_write, get_pending_writes, suppress_write_errors

log = logging.getLogger("lit_rl")


class Records(RunWriter):
    """Logs each iteration's episodes to CSV, like SB3's `Monitor`.

    It writes the summary and the learning curve when the run ends, even on an exception.
    """

    files = (run_directory.EPISODES, run_directory.SUMMARY, run_directory.PLOT)
    state_attributes = ("table",)

    def __init__(self, run_dir: str | Path, env: Environment) -> None:
        super().__init__(run_dir)
        self.table, self.score_rule = CsvLog(self.run_dir / run_directory.EPISODES, Episode), env.score_rule
        self._started = False
        self._pending_episodes: list[Episode] = []

    def on_train_start(self, trainer: Trainer, agent: Agent) -> None:
        self._started = trainer.is_global_zero
        self._flush_episodes()

    def on_episode_end(self, trainer: Trainer, agent: Agent, episode: Episode) -> None:
        self._pending_episodes.append(replace(episode, seconds=round(episode.seconds, 3)))

    def on_train_batch_end(self, *_: Any) -> None:
        self._flush_episodes()

    def on_fit_end(self, trainer: Trainer, agent: Agent) -> None:
        """Runs after `on_train_end`, where other callbacks may still update the progress."""
        loop = get_training_loop(trainer)
        self._finalize_run(trainer, agent, finished=loop.stop_signal is None and not loop.env_stopped)

    def on_exception(self, trainer: Trainer, agent: Agent, exception: BaseException) -> None:
        self._finalize_run(trainer, agent, finished=False)

    def _flush_episodes(self) -> None:
        episodes, self._pending_episodes = self._pending_episodes, []
        if self.table is not None:
            self.table.add(episodes)

    def _finalize_run(self, trainer: Trainer, agent: Agent, finished: bool) -> None:
        if not self._started:
            return
        self._started, progress, run_dir = False, agent.progress, self.run_dir
        self._flush_episodes()
        try:
            with (
                suppress_write_errors(run_dir / run_directory.PLOT),
                atomic_write(run_dir / run_directory.PLOT) as path,
            ):
                plot_scores(run_directory.Run(run_dir), self.score_rule, progress.solved_episode, path)
        except InputError as error:  # another program has rewritten episodes.csv
            log.warning("Failed to plot the scores: %s", error)
        # A run with pending writes is unfinished, since a resume would retry them.
        finished &= all(path.name == run_directory.SUMMARY for path in get_pending_writes(run_dir))
        with suppress_write_errors(run_dir / run_directory.SUMMARY):
            runtime_info = get_runtime_info(trainer)
            run_directory.write_summary(
                run_dir, progress, self.score_rule.solved_score, finished=finished, **runtime_info
            )
