"""Plots for comparisons and sweeps."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from lit_rl.experiments.run_results import RunResult
from lit_rl.experiments.variants import Interval, SearchSpace

POINT_COUNT = 400


def plot_curves(results: Mapping[str, list[RunResult]], use_evaluations: bool, *paths: Path) -> None:
    """The median over seeds, with a min-max band. A finished run's last score is carried forward."""
    figure = Figure(figsize=(10, 3.8 + 0.1 * len(results)), dpi=120, layout="constrained")
    panels, lines = figure.subplots(1, 2, sharey=True), {}
    for index, (label, group) in enumerate(results.items()):
        if not (curves := [result.get_curve(use_evaluations) for result in group if result.failure is None]):
            continue
        for column, panel in enumerate(panels):
            x, scores = resample_curves(curves, column)
            color, line_style = f"C{index}", ("-", "--", ":")[index // 10 % 3]
            panel.fill_between(x, np.nanmin(scores, 0), np.nanmax(scores, 0), color=color, alpha=0.18, lw=0)
            [line] = panel.plot(
                x, np.nanmedian(scores, 0), line_style, color=color, marker="o", markevery=[-1], ms=3
            )
        lines[f" {label} ({len(curves)} of {len(group)} runs)"] = line  # a leading _ would hide it
    for panel, name in zip(panels, ("steps", "seconds after startup"), strict=True):
        panel.set_xlabel(name)
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("evaluation score" if use_evaluations else "rolling mean")
    columns = max(1, min(3, 110 // max(map(len, lines), default=1)))
    legend = figure.legend(lines.values(), lines, loc="outside upper center", ncols=columns, frameon=False)
    for text in legend.get_texts():
        text.set(parse_math=False, fontsize=9)
    with rc_context({"pdf.fonttype": 42}):  # publishers reject the default, Type 3
        for path in paths:
            figure.savefig(path)


def resample_curves(curves: Sequence[np.ndarray], column: int) -> tuple[np.ndarray, np.ndarray]:
    """A common x-axis from the earliest point of any curve, and each curve's scores: NaN before its first."""
    start, end = min(curve[0, column] for curve in curves), max(curve[-1, column] for curve in curves)
    x = np.linspace(start, end, POINT_COUNT)
    return x, np.array([np.interp(x, curve[:, column], curve[:, 2], left=np.nan) for curve in curves])


def plot_sweep(
    trials: Sequence[tuple[dict[str, Any], float, bool]],
    search_space: SearchSpace,
    importance: Mapping[str, float],
    objective: str,
    path: Path,
) -> None:
    """Each trial is a tuple of its parameters, its score and whether it was pruned."""
    columns = min(len(search_space), 3)
    rows = math.ceil(len(search_space) / columns)
    figure = Figure(figsize=(3.4 * max(columns, 2), 2.6 * rows + 0.3), dpi=120, layout="constrained")
    for index, key in enumerate(sorted(search_space, key=lambda key: -importance.get(key, 0)), 1):
        panel, values = figure.add_subplot(rows, columns, index), search_space[key]
        for pruned, style in ((False, "oC0"), (True, "xC7")):
            points = [(params[key], score) for params, score, is_pruned in trials if is_pruned == pruned]
            x = [values.index(value) if isinstance(values, list) else value for value, _ in points]
            panel.plot(
                x, [score for _, score in points], style, ms=5, label="pruned" if pruned else "all seeds"
            )
        if isinstance(values, Interval):
            panel.set_xscale("log" if values.log else "linear")
        else:
            tick_interval = math.ceil(len(values) / 8)
            panel.set_xticks(range(0, len(values), tick_interval), values[::tick_interval], parse_math=False)
            panel.set_xlim(-0.5, len(values) - 0.5)
        subtitle = f"\nimportance {importance[key]:.0%}" if key in importance else ""
        panel.set_title(f"{key}{subtitle}", fontsize=9, parse_math=False)
        panel.tick_params(labelsize=8)
        panel.spines[["top", "right"]].set_visible(False)
    figure.supylabel(f"{objective} score", fontsize=9)
    figure.legend(handles=panel.lines, loc="outside upper right", ncols=2, frameon=False, fontsize=9)
    figure.savefig(path)
