"""Import a Udacity Deep RL Nanodegree checkpoint_actor.pth as a run, to evaluate, export or fine-tune."""

import argparse

from lit_rl.cli.arguments import add_allow, add_recipe, count
from lit_rl.cli.command_hints import format_evaluate_command
from lit_rl.errors import InputError
from lit_rl.runs import run_directory
from lit_rl.utils.activations import ACTIVATIONS
from lit_rl.utils.paths import as_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "positionals",
        nargs="+",
        metavar="FILE",
        help="one shared file, or one per racket (left first); then any key=value overrides of the recipe",
    )
    add_recipe(parser)
    add_allow(parser)
    parser.add_argument("--output", required=True, metavar="RUN", help="a new run directory")
    parser.add_argument(
        "--key", metavar="NAME", help="the actor's key, if the file contains several networks"
    )
    parser.add_argument(
        "--activation",
        choices=ACTIVATIONS,
        help="default: relu or leaky_relu, whichever scores higher",
    )
    parser.add_argument(
        "--batch-norm",
        choices=("before", "after", "unused"),
        help="position relative to the activation; default: whichever scores highest",
    )
    parser.add_argument("--episodes", type=count, metavar="N", help="episodes per candidate architecture")


def run(args: argparse.Namespace) -> None:
    from lit_rl.training.fit import resolve_config

    overrides = [
        argument for argument in args.positionals[1:] if "=" in argument and not as_path(argument).exists()
    ]
    files = [as_path(argument) for argument in args.positionals if argument not in overrides]
    for file in files:
        if not file.is_file():
            raise InputError(f"File not found: {file}")
    if args.episodes is not None and args.episodes < 1:
        raise InputError(f"episodes must be at least 1, got {args.episodes}.")
    config = resolve_config(args.config, overrides, run := run_directory.Run(args.output), args.allow)
    run_directory.require_no_run(run.path)

    from lit_rl.importers.actor import import_actor
    from lit_rl.runs.ownership import register_run

    options = {name: getattr(args, name) for name in ("key", "activation", "batch_norm", "episodes")}
    run = import_actor(files, config, **options)
    register_run(config, run.path)
    print(f"Saved in {run}\nNext: {format_evaluate_command(run)}")
