"""Time breakdown of a full run: python -m benchmarks.overhead [RECIPE [key=value ...]]"""

import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from typing import Any
from unittest.mock import patch

import lit_rl
from lit_rl.callbacks import BestCheckpoint, Display, LastCheckpoint, Records
from lit_rl.collectors.env_runner import EnvRunner
from lit_rl.data.replay import ReplayDataModule
from lit_rl.training.updater import Updater
from lit_rl.utils.markdown import format_table

BOOKKEEPING = "saving, plotting and logging"
TIMED_METHODS = [
    ("compiling", Updater, "compile"),
    ("updates", Updater, "run_updates"),
    ("acting and simulating", EnvRunner, "collect"),
    ("replay", ReplayDataModule, "add_transitions"),
    ("replay", ReplayDataModule, "sample_batches"),
    *(
        ("selecting the best policy" if callback is BestCheckpoint else BOOKKEEPING, callback, hook)
        for callback in (BestCheckpoint, LastCheckpoint, Records, Display)
        for hook in vars(callback)
        if hook.startswith("on_")
    ),
]
seconds: Counter[str] = Counter()


def add_timing(category: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        start = time.perf_counter()
        result = method(*args, **kwargs)
        seconds[category] += time.perf_counter() - start
        return result

    return wrapper


def main() -> None:
    with ExitStack() as stack:
        for category, cls, name in TIMED_METHODS:
            stack.enter_context(patch.object(cls, name, add_timing(category, getattr(cls, name))))
        lit_rl.fit(
            *sys.argv[1:] or ["tennis.yaml"], run_dir=stack.enter_context(tempfile.TemporaryDirectory())
        )
    total_seconds = time.monotonic() - lit_rl.IMPORTED_AT
    rows = [
        [category, f"{elapsed:.1f}", f"{elapsed / total_seconds:.1%}"]
        for category, elapsed in seconds.most_common()
    ]
    print(format_table([f"of {total_seconds:.0f} s, imports included", "seconds", "fraction"], rows))


if __name__ == "__main__":
    main()
