"""Plots of a run's scores and training metrics."""

import math
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from lit_rl.envs import ScoreRule
from lit_rl.progress import MetricRecord
from lit_rl.runs.run_directory import Run

MAX_SUBPLOTS = 24


def plot_scores(run: Run, rule: ScoreRule, solved_episode: int | None, path: Path) -> None:
    # Avoids pyplot, which would select a GUI backend.
    figure = Figure(figsize=(7, 3.6), dpi=120, layout="constrained")
    axes, episodes, ratings = figure.subplots(), run.episodes, run.ratings
    episode_numbers = [episode.episode for episode in episodes]
    if ratings:  # per-episode wins and losses would only clutter the plot
        elo_axes, elos = axes.twinx(), [rating.elo for rating in ratings]
        elo_axes.plot([rating.episode for rating in ratings], elos, ".-", color="#c0652b", label="Elo")
        elo_axes.set(ylabel="Elo")
    else:
        scores, marker = [episode.score for episode in episodes], "." if len(episodes) < 20 else None
        axes.plot(episode_numbers, scores, color="#8ab4d8", lw=1, marker=marker, label="score")
    rolling_means = [episode.rolling_mean for episode in episodes]
    axes.plot(
        episode_numbers, rolling_means, color="#14487a", lw=2, label=f"{rule.name} of the last {rule.window}"
    )
    if rule.solved_score is not None:
        axes.axhline(
            rule.solved_score, color="gray", lw=1, ls="--", label=f"reward threshold ({rule.solved_score:g})"
        )
    if solved_episode is not None:
        axes.axvline(solved_episode, color="#2e8b57", lw=1, label=f"solved at episode {solved_episode}")
    axes.set(xlabel="episode", ylabel=rule.name if ratings else "score")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=4, frameon=False, fontsize=9)
    figure.savefig(path)


def plot_diagnostics(records: Iterable[MetricRecord], path: Path) -> None:
    """One subplot per metric."""
    curves = defaultdict(list)
    for record in records:
        curves[record.name].append((record.steps, record.value))
    plotted_curves = list(curves.items())[:MAX_SUBPLOTS]
    row_count = math.ceil(len(plotted_curves) / 3)
    height = 1.9 * row_count + 0.25  # in inches
    figure = Figure(figsize=(8, height), dpi=110)
    # Fixed margins, since a layout engine would measure every tick label several times.
    figure.subplots_adjust(0.085, 0.5 / height, 0.98, 1 - 0.35 / height, wspace=0.35, hspace=0.48)
    for index, (name, points) in enumerate(plotted_curves, 1):
        axes = figure.add_subplot(row_count, 3, index)
        axes.plot(*zip(*points, strict=True), color="#14487a", lw=1, marker="." if len(points) < 20 else None)
        axes.set_title(name, fontsize=9, parse_math=False, y=1.06)  # above any offset text
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.tick_params(labelsize=8)
        axes.yaxis.get_offset_text().set_fontsize(8)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("steps", fontsize=9, y=0.06 / height)
    figure.savefig(path)
