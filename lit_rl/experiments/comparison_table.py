"""The summary table and learning curves of a comparison."""

import math
from collections.abc import Iterator
from dataclasses import astuple, dataclass, fields
from itertools import chain, groupby
from pathlib import Path
from statistics import median
from typing import Any

from lit_rl.errors import InputError
from lit_rl.experiments.run_results import RunResult, find_task_differences
from lit_rl.experiments.statistics import (
    MIN_SEEDS,
    compute_confidence_interval,
    compute_interquartile_mean,
    compute_probability_of_improvement,
)
from lit_rl.utils.atomic_io import atomic_write, write_text
from lit_rl.utils.markdown import escape_markdown, format_table, write_spreadsheet

CSV, MARKDOWN, CURVES_PNG = "comparison.csv", "comparison.md", "comparison.png"
CURVES_PDF = "comparison.pdf"
RESULT_FILES = (CSV, MARKDOWN, CURVES_PNG, CURVES_PDF)
HEADER = "variant, runs, solved, episodes to solve, seconds to solve, final score, mean score, max drawdown"


@dataclass(frozen=True)
class Row:
    """One variant's statistics. None: not available. Infinity: at least half the runs did not solve."""

    variant: str
    runs: int
    failed: int
    solved_share: float | None
    episodes_to_solve: float | None
    seconds_to_solve: float | None
    final_score: float | None
    final_score_low: float | None
    final_score_high: float | None
    mean_score: float | None
    worst_dip: float | None

    def format_cells(self) -> list[str]:
        score = _format_number(self.final_score)
        if self.final_score_low is not None:
            score += f" ({_format_number(self.final_score_low)} to {_format_number(self.final_score_high)})"
        return [
            self.variant,
            f"{self.runs}, {self.failed} FAILED" if self.failed else str(self.runs),
            _format_percent(self.solved_share),
            _format_number(self.episodes_to_solve, 0),
            _format_number(self.seconds_to_solve, 0),
            score,
            _format_number(self.mean_score),
            _format_number(self.worst_dip),
        ]


class Comparison:
    """`rows` has each variant's statistics.

    `improvement_probabilities[a][b]` is the probability that a run of variant a outranks a run of variant b.
    """

    def __init__(self, results: dict[str, list[RunResult]], output_directory: Path) -> None:
        self.results, self.output_directory = results, output_directory
        successful = [result for group in results.values() for result in group if result.failure is None]
        # Training and evaluation scores are not comparable, so evaluations are used only if all have them.
        self.use_evaluations = bool(successful) and all(len(result.evaluations) for result in successful)
        self._ignores_evaluations = not self.use_evaluations and any(
            len(result.evaluations) for result in successful
        )
        self._has_threshold = any(result.has_threshold for result in successful)
        self._ranks_by_episodes_to_solve = any(result.stopped_when_solved for result in successful)
        self._has_self_play = any(result.is_self_play for result in successful)
        self._tasks = {label: _list_distinct_tasks(group) for label, group in results.items()}
        self.rows = [self._summarize_variant(label, group) for label, group in results.items()]
        rank_keys = {label: list(map(self._get_rank_key, group)) for label, group in results.items()}
        rank_by_key = {key: rank for rank, key in enumerate(sorted(set(chain(*rank_keys.values()))))}
        ranks = {label: [rank_by_key[key] for key in keys] for label, keys in rank_keys.items()}
        self.improvement_probabilities = {
            first: {
                second: compute_probability_of_improvement(ranks[first], ranks[second])
                if self._are_comparable(first, second)
                else None
                for second in results
            }
            for first in results
        }

    def __str__(self) -> str:
        """Aligned plain text: `format_table` would escape the labels, and Rich would wrap them."""
        blocks = []
        for table in self._build_tables():
            widths = [max(map(len, column)) for column in zip(*table, strict=True)]
            blocks.append("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table))
        return "\n\n".join([*blocks, "\n".join(self._build_notes())])

    def _repr_markdown_(self) -> str:
        tables = [format_table(header, rows) for header, *rows in self._build_tables()]
        return "\n\n".join([*tables, "\n".join(f"- {escape_markdown(note)}" for note in self._build_notes())])

    @property
    def has_failures(self) -> bool:
        return any(row.failed for row in self.rows)

    def write(self) -> None:
        from lit_rl.experiments.plots import plot_curves

        header = [
            *(field.name for field in fields(Row)),
            *(f"beats {label}" for label in self.improvement_probabilities),
        ]
        rows = ([*astuple(row), *self.improvement_probabilities[row.variant].values()] for row in self.rows)
        try:
            write_spreadsheet(self.output_directory / CSV, [header, *rows])
            with (
                atomic_write(self.output_directory / CURVES_PNG) as png,
                atomic_write(self.output_directory / CURVES_PDF) as pdf,
            ):
                plot_curves(self.results, self.use_evaluations, png, pdf)
            write_text(
                self.output_directory / MARKDOWN,
                f"{self._repr_markdown_()}\n\n![Learning curves]({CURVES_PNG})\n",
            )
        except OSError as error:
            raise InputError(
                f"Failed to write to {self.output_directory}: {error.strerror}. The runs are kept."
            ) from None

    def _get_rank_key(self, result: RunResult) -> tuple[float, float]:
        """Runs that stop at the reward threshold all end just above it, so they rank by episodes to solve."""
        if result.failure:
            return -math.inf, -math.inf
        episodes = result.solved_episode if self._ranks_by_episodes_to_solve else 0
        return -episodes, result.get_final_score(self.use_evaluations)

    def _are_comparable(self, first: str, second: str) -> bool:
        if first == second or self._has_self_play:
            return False
        return not self._compare_tasks(first, second)

    def _compare_tasks(self, *labels: str) -> list[str]:
        """The task keys that differ between variants. Through `${seed}`, a variant may have several tasks."""
        first, *others = (self._tasks[label] for label in labels)
        if all(tasks == first for tasks in others):
            return []
        return find_task_differences([task for label in labels for task in self._tasks[label]])

    def _summarize_variant(self, label: str, group: list[RunResult]) -> Row:
        successful = [result for result in group if result.failure is None]
        solved_fraction = episodes = seconds = final = mean = None
        if any(result.has_threshold for result in successful) or (self._has_threshold and not successful):
            solved_fraction = sum(math.isfinite(result.solved_episode) for result in group) / len(group)
            episodes = median(result.solved_episode for result in group)
            seconds = median(result.solved_seconds for result in group)
        if final_scores := [result.get_final_score(self.use_evaluations) for result in successful]:
            final = float(compute_interquartile_mean(final_scores))
            mean_scores = [result.get_mean_score(self.use_evaluations) for result in successful]
            mean = float(compute_interquartile_mean(mean_scores))
        low, high = compute_confidence_interval(final_scores) or (None, None)
        max_drawdown = max(
            (result.max_drawdown for result in successful if result.max_drawdown is not None), default=None
        )
        failed_count = len(group) - len(successful)
        scores = final, low, high, mean
        return Row(label, len(group), failed_count, solved_fraction, episodes, seconds, *scores, max_drawdown)

    def _build_tables(self) -> Iterator[list[list[str]]]:
        yield [HEADER.split(", "), *(row.format_cells() for row in self.rows)]
        matrix = self.improvement_probabilities
        if any(probability is not None for row in matrix.values() for probability in row.values()):
            rows = ([label, *map(_format_percent, row.values())] for label, row in matrix.items())
            yield [["probability of improvement", *matrix], *rows]

    def _build_notes(self) -> Iterator[str]:
        source = (
            "last evaluation (deterministic)" if self.use_evaluations else "last rolling mean (with noise)"
        )
        yield f"Final score: the interquartile mean of each run's {source}, with a 95% Student-t interval."
        if self._ignores_evaluations:
            yield "Only some runs have evaluations, so none are used."
        if keys := self._compare_tasks(*self.results):
            yield f"THE TASKS DIFFER in {', '.join(keys)}, so not all scores are comparable."
        if self._has_self_play:
            yield "Self-play scores are relative to each run's snapshots. Compare with evaluate --opponent."
        if self._ranks_by_episodes_to_solve:
            yield "Runs stopped when solved, so they rank by episodes to solve, with ties broken by score."
        if self._has_threshold:
            yield "Episodes and seconds are medians over all runs, with unsolved runs ranked last."
            yield "Seconds exclude each run's startup and compilation."
        if min(row.runs - row.failed for row in self.rows) < MIN_SEEDS:
            yield f"Intervals and probabilities need {MIN_SEEDS} seeds: a difference may be due to chance."
        if self.has_failures:
            yield "A failed run counts as unsolved and ranks last. It has no final score."
        for group in self.results.values():
            yield from (f"FAILED {result.run}: {result.failure}" for result in group if result.failure)


def _list_distinct_tasks(group: list[RunResult]) -> list[dict[str, Any]]:
    return [task for task, _ in groupby(result.task_settings for result in group)]


def _format_number(value: float | None, decimals: int = 2) -> str:
    if value is None or value == math.inf:
        return "-" if value is None else "not reached"
    return f"{value:,.{decimals if abs(value) < 100 else 0}f}"


def _format_percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.0%}"
