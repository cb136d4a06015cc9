"""Write a run's report, in Markdown with plots."""

import argparse

from lit_rl.cli.arguments import add_run, count
from lit_rl.utils.garbage_collection import pause_gc


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument(
        "--episodes",
        type=count,
        default=10,
        metavar="N",
        help="evaluation episodes; default: 10; 0 skips evaluation",
    )
    parser.add_argument("--output", metavar="FILE|DIRECTORY/", help="default: RUN/report.md")


def run(args: argparse.Namespace) -> None:
    with pause_gc():
        from lit_rl.reporting.report import report

    result = report(
        args.run, args.output, episodes=args.episodes, checkpoint=args.checkpoint, allow=args.allow
    )
    print(f"Wrote {result.file}, from {result.checkpoint}")
