"""The fraction of a `reacher.yaml` run spent in offline W&B: python -m benchmarks.tracking

Run-to-run variance exceeds this overhead, so it is measured within a single run.
"""

import tempfile
import time
from collections import Counter
from typing import Any

import lit_rl
from lit_rl.callbacks.weights_and_biases import WandB, _StepAxisLogger
from lit_rl.utils.markdown import format_table

ELAPSED_SECONDS: Counter[str] = Counter()


def add_timing(owner: type, method: str, name: str) -> None:
    original = getattr(owner, method)

    def wrapper(*arguments: Any, **options: Any) -> None:
        start = time.perf_counter()
        original(*arguments, **options)
        ELAPSED_SECONDS[name] += time.perf_counter() - start

    setattr(owner, method, wrapper)


def main() -> None:
    add_timing(WandB, "on_fit_start", "importing and starting, s")
    add_timing(_StepAxisLogger, "log_metrics", "logging, s")
    add_timing(WandB, "teardown", "video, files and closing, s")
    with tempfile.TemporaryDirectory() as directory:
        start = time.perf_counter()
        lit_rl.fit("reacher.yaml", "wandb.mode=offline", "callbacks.display=null", run_dir=directory)
        seconds = time.perf_counter() - start
    row = [
        *(f"{value:.1f}" for value in (seconds, *ELAPSED_SECONDS.values())),
        f"{ELAPSED_SECONDS.total() / seconds:.1%}",
    ]
    print(format_table(["the run, s", *ELAPSED_SECONDS, "fraction"], [row]))


if __name__ == "__main__":
    main()
