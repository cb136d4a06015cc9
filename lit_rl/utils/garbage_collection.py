"""Garbage collector tuning."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def raise_gc_threshold() -> Iterator[None]:
    """Imports and compilation create a million long-lived objects, which every full collection traverses."""
    previous_thresholds = gc.get_threshold()
    gc.set_threshold(50_000, *previous_thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*previous_thresholds)


@contextmanager
def pause_gc() -> Iterator[None]:
    """For imports, whose objects are long-lived: they move to the oldest generation without a traversal."""
    was_enabled, module_count = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        # Otherwise repeated calls would accumulate garbage, or unfreeze the caller's frozen objects.
        if len(sys.modules) > module_count and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()


def skip_final_collection() -> None:
    """An exit handler that saves over a second of collecting torch's objects."""
    gc.freeze()
    if "triton" in sys.modules:  # its C++ bindings would then report their types as leaked, on stderr
        sys.stderr.flush()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
