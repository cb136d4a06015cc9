"""Loads the metrics that a comparison needs from each run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from lit_rl.configuration.query import diff_configs, get_task_settings
from lit_rl.experiments.statistics import compute_max_drawdown
from lit_rl.runs import run_directory
from lit_rl.runs.run_directory import STARTUP_SECONDS

STARTUP_ESTIMATE_ROWS = 10


def _create_empty_curve() -> np.ndarray:
    return np.zeros((0, 3))


@dataclass(frozen=True)
class RunResult:
    """A curve has one row per point: steps, seconds and score. All seconds exclude startup."""

    run: run_directory.Run
    task_settings: dict[str, Any]
    failure: str | None = None
    is_self_play: bool = False
    has_threshold: bool = False
    stopped_when_solved: bool = False
    solved_episode: float = math.inf
    solved_seconds: float = math.inf
    max_drawdown: float | None = None
    """Largest drop of the rolling mean after reaching the reward threshold, if training continued."""
    mean_score: float = math.nan
    training: np.ndarray = field(default_factory=_create_empty_curve)
    evaluations: np.ndarray = field(default_factory=_create_empty_curve)

    def get_curve(self, use_evaluations: bool) -> np.ndarray:
        return self.evaluations if use_evaluations else self.training

    def get_final_score(self, use_evaluations: bool) -> float:
        return float(self.get_curve(use_evaluations)[-1, 2])

    def get_mean_score(self, use_evaluations: bool) -> float:
        """The mean score over the whole run."""
        return float(self.evaluations[:, 2].mean()) if use_evaluations else self.mean_score


def load_run_result(run: run_directory.Run, config: dict[str, Any], failure: str | None = None) -> RunResult:
    task_settings = get_task_settings(config)
    if failure is not None:
        return RunResult(run, task_settings, failure)
    if not (run.path / run_directory.SUMMARY).exists() or (summary := run.summary).get("finished") is False:
        return RunResult(run, task_settings, "not finished")
    if not (episodes := run.episodes):
        return RunResult(run, task_settings, "no completed episodes")
    solved_episode = summary["solved_episode"]
    means_after_solved = (
        [row.rolling_mean for row in episodes[solved_episode - 1 :]] if solved_episode else []
    )
    evaluation_rows = run.evaluations
    if evaluation_rows and evaluation_rows[-1].steps != summary["steps"]:
        evaluation_rows = []  # evaluation stopped early, so the last row is not the final policy's
    training = np.array([(row.steps, row.seconds, row.rolling_mean) for row in episodes])
    evaluations = np.array([(row.steps, row.seconds, row.mean) for row in evaluation_rows]).reshape(-1, 3)
    # Startup includes compilation, which only the first run incurs on a cold cache.
    startup_seconds = next((row.value for row in run.statistics if row.name == STARTUP_SECONDS), None)
    if startup_seconds is None:
        startup_seconds = _estimate_startup_seconds(np.concatenate([training, evaluations]))
    for curve in (training, evaluations):
        curve[:, 1] = np.maximum(curve[:, 1] - startup_seconds, 0)
    return RunResult(
        run,
        task_settings,
        is_self_play=summary["elo"] is not None,
        has_threshold=summary["solved_score"] is not None,
        stopped_when_solved=bool(solved_episode) and config["stop_when_solved"],
        solved_episode=solved_episode or math.inf,
        solved_seconds=max(summary["solved_seconds"] - startup_seconds, 0) if solved_episode else math.inf,
        max_drawdown=compute_max_drawdown(means_after_solved) if len(means_after_solved) > 1 else None,
        mean_score=fmean(row.score for row in episodes),
        training=training,
        evaluations=evaluations,
    )


def find_task_differences(tasks: Sequence[dict[str, Any]]) -> list[str]:
    """The dotted keys in which any of these task settings differ."""
    return sorted({key for task in tasks for key, *_ in diff_configs(tasks[0], task, "env.")})


def _estimate_startup_seconds(rows: np.ndarray) -> float:
    """Extrapolates the first rows to step 0, for a run that has not recorded its startup time."""
    step_counts, indices = np.unique(rows[:, 0], return_index=True)
    steps, seconds = step_counts[:STARTUP_ESTIMATE_ROWS], rows[indices[:STARTUP_ESTIMATE_ROWS], 1]
    seconds_per_step = (seconds[-1] - seconds[0]) / (steps[-1] - steps[0]) if len(steps) > 1 else 0
    return float(np.clip(seconds[0] - steps[0] * seconds_per_step, 0, seconds[0]))
