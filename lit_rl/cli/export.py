"""Export a run's policy as a standalone file."""

import argparse

from lit_rl.cli.arguments import add_run
from lit_rl.exporters.exporter import DEFAULT_NAMES, export


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument(
        "--format",
        required=True,
        choices=DEFAULT_NAMES,
        help="onnx for any runtime, unity for an agent's Model field, pth for plain PyTorch",
    )
    parser.add_argument("--output", metavar="FILE", help="default: in the run directory")


def run(args: argparse.Namespace) -> None:
    result = export(args.run, args.format, args.output, checkpoint=args.checkpoint, allow=args.allow)
    print(f"Wrote {', '.join(map(str, result.files))}, from {result.checkpoint}")
    print(f"Verified against the policy: actions differ by at most {result.largest_difference:.1e}.")
