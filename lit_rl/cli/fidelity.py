"""Compare a real Reacher or Tennis build with the built-in simulator, step by step."""

import argparse

from lit_rl.cli.arguments import add_build, count

ERROR_THRESHOLD = 1e-3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_build(parser)
    parser.add_argument("--steps", type=count, default=2000, metavar="N", help="default: 2000")


def run(args: argparse.Namespace) -> None:
    import numpy as np

    from lit_rl.evaluation.inspection import measure_fidelity

    errors = measure_fidelity(args.build, args.steps, args.overrides)
    print("Absolute error after one step of random actions, starting from the build's state\n")
    _print_row("quantity", "samples", "median", "p90", "p99", "max", f"over {ERROR_THRESHOLD:g}")
    _print_row("-" * 18, *["-" * 10] * 6)
    for name, values in errors.items():
        if len(values):
            quantiles = (f"{value:.1e}" for value in np.quantile(values, [0.5, 0.9, 0.99, 1]))
            _print_row(
                name, f"{len(values):,}", *quantiles, f"{np.count_nonzero(values > ERROR_THRESHOLD):,}"
            )


def _print_row(name: str, *cells: str) -> None:
    print(f"| {name:18} | {' | '.join(cell.rjust(10) for cell in cells)} |")
