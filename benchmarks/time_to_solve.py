"""Wall-clock time from launch until Reacher is solved, against SBX: python -m benchmarks.time_to_solve

Needs the `peers` extra, and an idle machine. For each seed, each library runs with empty compilation
caches, and then again with what that run left in them.
"""

import argparse
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import Any

from benchmarks.result_cache import ROOT, ResultCache
from lit_rl import Run
from lit_rl.utils.markdown import format_table

STATES = ("cold", "warm")
CACHE_VARIABLES = ("TORCHINDUCTOR_CACHE_DIR", "NUMBA_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR")
JAX_VARIABLES = {"JAX_PLATFORMS": "cpu", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}


def time_module(caches: Path, *arguments: str) -> tuple[float, str]:
    caches.mkdir(parents=True, exist_ok=True)
    variables = (
        os.environ
        | JAX_VARIABLES
        | {name: str(caches / name) for name in CACHE_VARIABLES}
        | {"TMPDIR": str(caches)}
    )
    command, start = [sys.executable, "-m", *arguments], time.perf_counter()
    process = subprocess.run(command, cwd=ROOT, env=variables, stdout=subprocess.PIPE, text=True, check=True)
    return time.perf_counter() - start, process.stdout


def measure_lit_rl(caches: Path, seed: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as directory:
        seconds, _ = time_module(
            caches, "lit_rl", "fit", "--config=reacher.yaml", f"{seed=}", f"run_dir={directory}"
        )
        run = Run(Path(directory))
        mean = fmean(episode.score for episode in run.episodes[:100])
        return {"solved at": run.summary["solved_episode"], "mean of first 100": mean, "seconds": seconds}


def measure_sbx(caches: Path, seed: int) -> dict[str, Any]:
    seconds, output = time_module(caches, "benchmarks.sbx_reacher", str(seed))
    return json.loads(output.splitlines()[-1]) | {"seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="each on a new seed")
    parser.add_argument("--results", type=Path, help="directory for results and compilation caches")
    args = parser.parse_args()
    cache, rows, seconds = ResultCache("time-to-solve", args.results), [], defaultdict(list)
    for seed, state in itertools.product(range(args.repeats), STATES):
        for name, run in (("lit_rl", measure_lit_rl), ("SBX", measure_sbx)):
            caches = cache.directory.absolute() / f"caches-{name}-{seed}"
            if state == "cold":
                shutil.rmtree(caches, ignore_errors=True)
            solved, mean, elapsed = cache.measure(
                f"{name} {state} {seed}", partial(run, caches, seed)
            ).values()
            rows.append([name, state, str(seed), str(solved or "never"), f"{mean:.2f}", f"{elapsed:.1f}"])
            seconds[name, state].append(elapsed)
    print(
        format_table(["", "caches", "seed", "solved at", "mean of first 100", "seconds"], sorted(rows)), "\n"
    )
    if any("never" in row for row in rows):
        sys.exit("A run was not solved, so there is no ratio.")
    for state in STATES:
        ratio = median(seconds["SBX", state]) / median(seconds["lit_rl", state])
        print(f"Median SBX / median lit_rl, {state} caches: {ratio:.2f}")


if __name__ == "__main__":
    main()
