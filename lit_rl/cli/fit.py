"""Train an agent."""

import argparse
from typing import Any

from lit_rl import IMPORTED_AT
from lit_rl.cli.arguments import add_allow, add_overrides, add_recipe
from lit_rl.cli.command_hints import format_evaluate_command, format_resume_command
from lit_rl.errors import InputError
from lit_rl.evaluation.elo import INITIAL_ELO
from lit_rl.runs import run_directory
from lit_rl.training.fit import require_updates, train
from lit_rl.utils.atomic_io import get_pending_writes

SCORE_NAMES = {
    "evaluation": "mean score",
    "score": "mean training score",
    "rolling_mean": "rolling mean",
    "elo": "Elo",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recipe(parser, required=False)
    parser.add_argument(
        "--resume", metavar="RUN", help="a run directory to resume; with --config, it is created if missing"
    )
    add_allow(parser)
    add_overrides(parser)


def run(args: argparse.Namespace) -> None:
    if args.config is None and args.resume is None:
        raise InputError("fit needs --config RECIPE, such as reacher.yaml, or --resume RUN.")
    run, rank = train(args.config, args.overrides, IMPORTED_AT, args.resume, args.allow)
    if rank != 0:
        return
    require_updates(run)
    if (run.path / run_directory.SUMMARY).exists():
        print(_describe_result(summary := run.summary))
        if summary.get("best"):
            print(_describe_best(summary["best"], summary["steps"]))
    print(f"Saved in {run}")
    if pending_writes := get_pending_writes(run.path):
        print(
            f"{', '.join(path.name for path in pending_writes)} could not be written. "
            f"To retry: {format_resume_command(run)}"
        )
    print(f"Next: {format_evaluate_command(run)}")


def _describe_best(best: dict[str, Any], last_step: int) -> str:
    policy = "the last policy" if best["steps"] == last_step else f"the policy of step {best['steps']:,}"
    line = f"{run_directory.BEST} holds {policy}, by monitor={best['monitor']}"
    if best["score"] is None:
        return f"{line}. It has no score yet."
    line += f": {SCORE_NAMES[best['monitor']]} {best['score']:.2f}"
    if best["episodes"]:
        line += f" over {best['episodes']:,} episodes"
    if best["time_limit"]:
        line += f", truncated at {best['time_limit']:,} steps"
    if best["last_score"] is not None and best["steps"] != last_step:
        line += f", where the last policy has {best['last_score']:.2f}"
    return f"{line}."


def _describe_result(summary: dict[str, Any]) -> str:
    if summary["episodes"] == 0:
        return (
            f"No episode ended in {summary['steps']:,} steps. In Unity, set the agent's Max Step to end one."
        )
    duration = f"{summary['episodes']:,} episodes and {summary['seconds']:.0f} s"
    if summary["elo"] is not None:
        return f"Finished after {duration}. Elo: {summary['elo']:.0f}, from {INITIAL_ELO:.0f} untrained."
    mean = summary["best_rolling_mean"]  # None if no episode has ended since a resume changed the task
    best = "" if mean is None else f" Best rolling mean: {mean:.2f}."
    if summary["solved_episode"] is None:
        return f"{'Finished after' if summary['solved_score'] is None else 'Not solved in'} {duration}.{best}"
    return f"Solved at episode {summary['solved_episode']:,}, after {summary['solved_seconds']:.0f} s.{best}"
