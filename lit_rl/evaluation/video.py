"""`play`: records a video of a saved policy, or renders it in real time in a Unity player."""

import shutil
import subprocess
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from lit_rl.collectors.env_runner import EnvRunner
from lit_rl.envs import Environment
from lit_rl.errors import InputError
from lit_rl.evaluation.gif import write_gif
from lit_rl.evaluation.scoring import evaluate, load_for_evaluation, open_evaluation
from lit_rl.runs.loading import PathLike
from lit_rl.utils.atomic_io import atomic_write
from lit_rl.utils.paths import as_path

MAX_STEPS = 5000
Frames = Iterator[np.ndarray]


@dataclass(frozen=True)
class VideoResult:
    checkpoint: Path
    file: Path | None
    """None if it was shown in a Unity player."""

    def _repr_mimebundle_(self, **_: Any) -> dict[str, bytes]:
        """Displays the video inline in a notebook."""
        return {"image/gif": self.file.read_bytes()} if self.file and self.file.suffix == ".gif" else {}


def play(
    run: PathLike,
    *overrides: str,
    steps: int = 300,
    output: PathLike | None = None,
    checkpoint: PathLike = "best",
    opponent: PathLike | None = None,
    allow: Collection[str] = (),
    **settings: Any,
) -> VideoResult:
    """Record `steps` deterministic steps to `output`, a GIF or an MP4. The default is the run's `play.gif`.

    A Unity player instead renders one episode in real time. For the other arguments, see `evaluate`.
    """
    from lit_rl.configuration.instantiation import is_unity_env
    from lit_rl.configuration.overrides import kwargs_to_overrides

    if not 1 <= steps <= MAX_STEPS:
        raise InputError(f"steps must be in [1, {MAX_STEPS}], got {steps}.")
    all_overrides = [*overrides, *kwargs_to_overrides(settings)]
    loaded_run = load_for_evaluation(run, checkpoint, allow, all_overrides)
    if is_unity_env(loaded_run.config["env"]):
        if output is not None:
            raise InputError(
                "Cannot record a Unity player. Set env=reacher or env=tennis to record a built-in simulator."
            )
        evaluate(run, *all_overrides, "env.watch=true", episodes=1, checkpoint=checkpoint, allow=allow)
        return VideoResult(loaded_run.checkpoint, None)

    path = as_path(run) / "play.gif" if output is None else as_path(output)
    write_video = _get_writer(path)
    with open_evaluation(run, loaded_run, opponent, allow, render=True) as (env, policy, seed, _):
        try:
            with atomic_write(path) as temporary_path:
                write_video(
                    _render_frames(env, EnvRunner(env, policy, seed), steps),
                    env.frames_per_second,
                    temporary_path,
                )
        except OSError as error:
            raise InputError(f"Failed to write {path}: {error.strerror}.") from None
    return VideoResult(loaded_run.checkpoint, path)


def _render_frames(env: Environment, runner: EnvRunner, steps: int) -> Frames:
    for _ in range(steps):
        try:
            frame = env.render()
        except (gymnasium.error.DependencyNotInstalled, NotImplementedError) as error:
            raise InputError(f"The environment cannot render frames. {error}") from None
        if frame is None:
            raise InputError("The environment has no frames to record: render() returned None.")
        yield np.ascontiguousarray(frame[..., :3], np.uint8)
        if (exception := runner.collect(1).error) is not None:
            raise exception


def _get_writer(path: Path) -> Callable[[Frames, float, Path], None]:
    if (suffix := path.suffix.lower()) not in (".gif", ".mp4"):
        raise InputError(f"output must end in .gif or .mp4, got {path}.")
    if suffix == ".mp4" and not shutil.which("ffmpeg"):
        raise InputError("MP4 output requires ffmpeg, which is not on the PATH. GIF output does not.")
    return write_gif if suffix == ".gif" else _write_mp4


def _write_mp4(frames: Frames, fps: float, path: Path) -> None:
    height, width, _ = (first := next(frames)).shape
    input_options = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {fps} -i -"
    output_options = "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -pix_fmt yuv420p -f mp4"
    command = ["ffmpeg", "-v", "error", *input_options.split(), *output_options.split(), f"file:{path}"]
    with suppress(BrokenPipeError), subprocess.Popen(command, stdin=subprocess.PIPE) as ffmpeg:
        assert ffmpeg.stdin is not None
        for frame in chain([first], frames):
            ffmpeg.stdin.write(frame.tobytes())
    if ffmpeg.wait():
        raise InputError(f"ffmpeg failed to write the video, with exit code {ffmpeg.returncode}.")
