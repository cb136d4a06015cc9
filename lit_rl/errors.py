"""Errors that the command line shows as a message, with no traceback."""

import difflib
import signal
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGUSR1")]


class InputError(ValueError):
    """Invalid user input. The message names the value."""


class NotFiniteError(ArithmeticError):
    """Training produced a NaN or an infinity. The message names its source."""


class PlayerError(RuntimeError):
    """A Unity player or another environment failed. The message describes the failure."""


class RankError(RuntimeError):
    """Another rank of the run failed. The message gives the cause."""


class SaveError(RuntimeError):
    """The run's last checkpoint could not be written. The message gives the cause."""


class NoUpdateError(RuntimeError):
    """A run has reached its limit before its first update."""

    def __init__(self, run_dir: Path, steps: int) -> None:
        super().__init__(
            f"{run_dir} ended after {steps:,} steps with no update, so its policy is untrained. The limit "
            "is too small for the warm-up and one batch: resume it with a higher max_steps or max_episodes."
        )


class ExperimentError(RuntimeError):
    """Runs of a comparison or a sweep have failed."""


class SceneClosed(Exception):
    """The user closed the environment, for example by leaving Play mode. Training stops normally."""


def convert_exit(error: SystemExit) -> PlayerError:
    """Prevents an environment's `sys.exit(0)` from reporting success. Re-raises a stop signal's exit."""
    if error.code in [128 + number for number in STOP_SIGNALS]:
        raise error
    return PlayerError(f"The environment called sys.exit({error.code!r}).")


@contextmanager
def reject_exit() -> Iterator[None]:
    try:
        yield
    except SystemExit as error:
        raise convert_exit(error) from error


def format_suggestion(word: str, known: Iterable[str], prefix: str = "") -> str:
    """A sentence that suggests the closest match in `known`, or lists all choices if none is close."""
    choices = sorted(known)
    if matches := difflib.get_close_matches(word, choices, n=1):
        return f"Did you mean '{prefix}{matches[0]}'?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are no valid choices."


class Interrupted(KeyboardInterrupt):
    """A signal stopped training early."""

    def __init__(self, run_dir: Path, signal_number: int, rank: int, is_saved: bool) -> None:
        suffix = (
            f". The run so far is saved in {run_dir}" if is_saved else ", with nothing saved to resume from."
        )
        super().__init__(f"Interrupted{suffix}")
        self.run_dir, self.signal_number, self.rank, self.is_saved = run_dir, signal_number, rank, is_saved


class NotAllowedError(InputError):
    """A run's config references third-party code that is not allow-listed."""

    def __init__(self, run_dir: object, names: list[str]) -> None:
        self.names = names
        self.reason = f"Opening {run_dir} would run {', '.join(names)}, which is not part of lit_rl."
        super().__init__(f"{self.reason} If you trust it, pass allow={names!r}.")
