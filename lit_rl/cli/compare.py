"""Train variants over several seeds and compare them, or compare finished runs."""

import argparse
import glob
from pathlib import Path

from lit_rl.cli.arguments import add_allow, add_pool, count
from lit_rl.errors import ExperimentError, InputError
from lit_rl.utils.paths import as_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "positionals",
        nargs="*",
        metavar="RUN|key=values",
        help="run directories, or overrides such as algorithm=ddpg,td3",
    )
    parser.add_argument("--config", action="append", metavar="RECIPE", help="a recipe to train; repeatable")
    parser.add_argument("--seeds", type=count, metavar="N", help="seeds per variant; default: 5")
    add_pool(parser)
    add_allow(parser)


def run(args: argparse.Namespace) -> None:
    from lit_rl.experiments.compare import compare, compare_runs

    if args.config:
        seeds = 5 if args.seeds is None else args.seeds
        comparison = compare(
            args.config, *args.positionals, seeds=seeds, jobs=args.jobs, output=args.output, allow=args.allow
        )
    elif (
        not args.positionals
        or args.seeds
        or any("=" in argument and not Path(argument).exists() for argument in args.positionals)
    ):
        raise InputError("compare needs run directories, or --config RECIPE to train from.")
    else:
        comparison = compare_runs(
            [run for argument in args.positionals for run in _expand_glob(argument)], args.output
        )
    print(
        f"\n{comparison}\n\nWrote the table (CSV, Markdown) and the curves to {comparison.output_directory}"
    )
    if comparison.has_failures and args.config:
        raise ExperimentError("Some runs failed. Repeat the command to retry them.")


def _expand_glob(argument: str) -> list[str]:
    """Windows shells pass patterns such as `runs/reacher-*` unexpanded."""
    path = as_path(argument)
    return [argument] if path.exists() else sorted(glob.glob(str(path))) or [argument]  # noqa: PTH207
