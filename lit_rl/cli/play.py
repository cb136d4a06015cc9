"""Record a video of a run's saved policy, or render it in a Unity player in real time."""

import argparse

from lit_rl.cli.arguments import add_opponent, add_overrides, add_run, count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add_overrides(parser)
    add_opponent(parser)
    parser.add_argument(
        "--steps", type=count, default=300, metavar="N", help="one frame per step; default: 300"
    )
    parser.add_argument("--output", metavar="FILE", help="a .gif or an .mp4; default: RUN/play.gif")


def run(args: argparse.Namespace) -> None:
    from lit_rl.evaluation.video import play

    options = {name: getattr(args, name) for name in ("steps", "output", "checkpoint", "opponent", "allow")}
    video = play(args.run, *args.overrides, **options)
    print(f"{'Played' if video.file is None else f'Wrote {video.file},'} from {video.checkpoint}")
