"""Shortens the exit of a successful command."""

import ctypes
import sys


def skip_native_destructors() -> None:
    """Makes the process exit with status 0 once Python has finalized. Unloading libtorch takes 0.1 s.

    Unlike with `os._exit`, Python's exit handlers still run, and files are still flushed.
    """
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        for handler in ("_exit", "fflush"):  # run in reverse order, each with a null argument
            libc["__cxa_atexit"](libc[handler], None, None)
