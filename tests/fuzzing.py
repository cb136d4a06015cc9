"""Helpers for the fuzz tests."""

import os
import signal
import sys
import time
from contextlib import contextmanager, nullcontext

import psutil

CASE_MULTIPLIER = int(os.environ.get("LIT_RL_FUZZ", "1"))  # multiplies the number of cases


class FuzzTimeout(BaseException):
    """A `BaseException`, so that `except Exception` cannot mistake it for rejected input."""


@contextmanager
def limit_resources(case, seconds=3.0, megabytes=1000):
    """Fails if the block exceeds `seconds` of CPU time or, on Linux, `megabytes` of additional memory."""
    try:
        with _enforce_hard_limits(seconds, megabytes) if sys.platform == "linux" else nullcontext():
            start = time.thread_time()
            yield
            assert time.thread_time() - start < seconds
    except BaseException as error:
        error.add_note(f"Fuzz case: {case!r}")
        raise


@contextmanager
def _enforce_hard_limits(seconds, megabytes):
    import resource

    def raise_timeout(*_):
        raise FuzzTimeout

    limits, handler = resource.getrlimit(resource.RLIMIT_AS), signal.signal(signal.SIGPROF, raise_timeout)
    resource.setrlimit(
        resource.RLIMIT_AS, (psutil.Process().memory_info().vms + megabytes * 10**6, limits[1])
    )
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_AS, limits)


def corrupt(data, rng):
    """Returns `data` with a few bytes replaced, inserted or deleted."""
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        index = rng.randrange(len(data) + 1)
        data[index : index + rng.choice([0, 1, 1, 1, 4])] = rng.randbytes(rng.choice([0, 1, 1, 1, 4]))
    return bytes(data)
