"""Evaluate a run's saved policy deterministically."""

import argparse
import itertools
import json

from lit_rl.cli.arguments import add_opponent, add_overrides, add_run, count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add_overrides(parser)
    parser.add_argument("--episodes", type=count, default=10, metavar="N", help="default: 10")
    add_opponent(parser)
    parser.add_argument("--json", action="store_true", help="print only a JSON object")


def run(args: argparse.Namespace) -> None:
    from lit_rl.evaluation.scoring import evaluate

    episode_numbers = itertools.count(1)

    def print_score(score: float) -> None:
        print(f"episode {next(episode_numbers)}  score {score:.2f}", flush=True)

    result = evaluate(
        args.run,
        *args.overrides,
        episodes=args.episodes,
        checkpoint=args.checkpoint,
        opponent=args.opponent,
        allow=args.allow,
        on_score=None if args.json else print_score,
    )
    if args.json:
        report = {
            "mean": result.mean,
            "std": result.std,
            "scores": result.scores,
            "checkpoint": str(result.checkpoint),
        }
        if result.opponent is not None:
            report |= {"opponent": str(result.opponent)} | result.match_results
        print(json.dumps(report))
    elif result.opponent is not None:
        counts = ", ".join(f"{name} {number}" for name, number in result.match_results.items())
        print(f"Points {counts}, from {result.checkpoint} against {result.opponent}")
    else:
        print(
            f"Mean {result.mean:.2f} (std {result.std:.2f}) over {len(result.scores)} episodes, "
            f"from {result.checkpoint}"
        )
