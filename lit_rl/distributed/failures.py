"""The cause of a job's early end, in a form that can be sent to other ranks."""

import signal
import traceback
from collections.abc import Callable

from lit_rl.errors import InputError, NotFiniteError, PlayerError, RankError, SaveError
from lit_rl.utils.signals import create_stop_exception, get_stop_signal

Cause = str | signal.Signals
"""An error message, or a stop signal."""
FailureProbe = Callable[[], Cause | None]
"""Polls for a deferred stop signal, or for the exit of another rank of this node."""


def create_exception(cause: Cause) -> BaseException:
    return RankError(cause) if isinstance(cause, str) else create_stop_exception(cause)


def to_remote_error(error: BaseException, rank: int) -> BaseException:
    """Returns the picklable exception that the other ranks raise if `rank` raises `error`."""
    if number := get_stop_signal(error):
        return create_stop_exception(number)
    if isinstance(error, InputError):
        return InputError(f"On rank {rank}: {error}")
    if isinstance(error, NotFiniteError | PlayerError | SaveError):
        return RankError(f"On rank {rank}: {error}")
    return RankError(f"Rank {rank} failed:\n{''.join(traceback.format_exception(error)).rstrip()}")
