"""Arguments shared by several commands."""

import argparse


def count(text: str) -> int:
    """An argparse type that accepts `1e5`. Its name appears in the error message."""
    number = float(text)
    if not number.is_integer():
        raise ValueError(text)
    return int(number)


def add_recipe(parser: argparse.ArgumentParser, required: bool = True) -> None:
    parser.add_argument(
        "--config",
        required=required,
        metavar="RECIPE",
        help="a built-in recipe, such as reacher.yaml, or a path",
    )


def add_overrides(parser: argparse.ArgumentParser, example: str = "seed=1 or env.arms=1") -> None:
    parser.add_argument("overrides", nargs="*", default=[], metavar="key=value", help=f"such as {example}")


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run directory")
    parser.add_argument("--checkpoint", default="best", metavar="best|last|FILE", help="default: best")
    add_allow(parser)


def add_allow(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--allow",
        action="append",
        default=[],
        metavar="NAME",
        help="a class, executable, ${...} or wandb that a run's config may use; recorded for later commands",
    )


def add_opponent(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--opponent", metavar="RUN|FILE", help="the self-play opponent; default: the run's halfway snapshot"
    )


def add_pool(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--jobs", type=count, metavar="N", help="parallel runs; default: one per core or GPU")
    parser.add_argument("--output", metavar="DIRECTORY", help="default: under runs/, named by config hash")


def add_build(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("build", metavar="BUILD", help="a Unity build's executable or directory")
    add_overrides(parser, "env.timeout=120")
