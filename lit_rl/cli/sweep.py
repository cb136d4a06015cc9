"""Search hyperparameters with Optuna."""

import argparse

from lit_rl.cli.arguments import add_allow, add_overrides, add_pool, add_recipe, count
from lit_rl.cli.command_hints import format_command
from lit_rl.errors import ExperimentError, InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recipe(parser, required=False)
    add_overrides(parser, "algorithm.gamma=0.9,0.99 or 'algorithm.actor_lr=tag(log,interval(1e-4,1e-2))'")
    parser.add_argument(
        "--plan", metavar="FILE", help="a YAML file with these arguments, such as reacher_gaussian.yaml"
    )
    parser.add_argument("--trials", type=count, metavar="N", help="default: the full grid, or 20")
    parser.add_argument("--seeds", type=count, metavar="N", help="seeds per trial; default: 3")
    parser.add_argument("--objective", choices=("mean", "final"), help="the score to maximize; default: mean")
    add_pool(parser)
    add_allow(parser)


def run(args: argparse.Namespace) -> None:
    from lit_rl.experiments.sweep_config import read_sweep_config

    options = read_sweep_config(args.plan) if args.plan else {}
    names = "config", "trials", "seeds", "objective", "jobs", "output", "allow"
    options |= {name: getattr(args, name) for name in names if getattr(args, name) is not None}
    if "config" not in options:
        raise InputError("sweep needs --config RECIPE, or --plan FILE.")
    from lit_rl.experiments.sweep import sweep
    from lit_rl.experiments.sweep_directory import BEST, PLOT

    result = sweep(options.pop("config"), *options.pop("overrides", []), *args.overrides, **options)
    if result.validation is None:
        print("Other workers still have running trials. The last to finish writes the result.")
        return
    print(f"\nValidation on held-out seeds:\n\n{result.validation}\n\nBest: {' '.join(result.best)}")
    if keys := ", ".join(result.task_differences):
        print(
            f"THE TASKS DIFFER between trials, in {keys}, so the best trial may just have the easiest task."
        )
    print(f"Parameter importances: {result.output_directory / PLOT}")
    print(f"Next: {format_command('fit', '--config', result.output_directory / BEST)}")
    if result.validation.has_failures:
        raise ExperimentError("Some validation runs failed. Repeat the command to retry them.")
