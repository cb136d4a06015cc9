"""DDPG updates per second against SBX and Stable-Baselines3: python -m benchmarks.speed

Needs the `peers` extra, and an idle machine.
"""

import argparse
import json
import os
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.result_cache import ROOT, ResultCache
from lit_rl.training.hardware import choose_precision
from lit_rl.utils.markdown import format_table

# Each baseline runs in every plausible configuration, and its fastest one is reported.
LIBRARIES = {
    "lit_rl": [*dict.fromkeys([choose_precision("auto", "cpu"), "32-true"])],
    "SBX": ["default critic", "lit_rl critic"],
    "Stable-Baselines3": ["default critic", "lit_rl critic", "lit_rl critic, 2 threads"],
}
ITERATION_STEPS = (1, 20)  # environment steps per iteration: the recipe's, and enough to overlap collection


def measure_in_subprocess(library: str, variant: str, iteration_steps: int, env_steps: int) -> dict[str, Any]:
    arguments = library, variant, str(iteration_steps), str(env_steps)
    command = [sys.executable, "-m", "benchmarks.baselines", *arguments]
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    process = subprocess.run(
        command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True, check=True
    )
    return json.loads(process.stdout.splitlines()[-1])


def format_report(results: dict[tuple[str, str], list[dict[str, Any]]]) -> str:
    rates = {key: [run["updates_per_second"] for run in runs] for key, runs in results.items()}
    baselines = [library for library in LIBRARIES if library != "lit_rl"]
    fastest = [
        max(median(rates[baseline, variant]) for variant in LIBRARIES[baseline]) for baseline in baselines
    ]
    rows = []
    for (library, variant), values in rates.items():
        ratios = [""] * len(baselines)
        if library == "lit_rl":
            first = results[library, variant][0]
            variant = f"{first['precision']}, {'compiled' if first['compiled'] else 'eager'}"
            ratios = [f"{median(values) / rate:.2f}" for rate in fastest]
        rows.append(
            [
                f"{library} ({variant})",
                f"{median(values):,.0f}",
                f"{min(values):,.0f} to {max(values):,.0f}",
                *ratios,
            ]
        )
    return format_table(["", "updates/s", "range", *(f"times {baseline}" for baseline in baselines)], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--env-steps", type=int, default=2000, help="timed steps in each run, 2 updates each")
    parser.add_argument(
        "--results", type=Path, help="result cache directory; pass a new one to measure again"
    )
    parser.add_argument(
        "--cycles", type=int, nargs="+", default=ITERATION_STEPS, help="environment steps per iteration"
    )
    args = parser.parse_args()
    if not (find_spec("sbx") and find_spec("stable_baselines3")):
        parser.error('the baselines are not installed: pip install -e ".[peers]"')
    cache = ResultCache("speed", args.results)
    for iteration_steps in args.cycles:
        results: dict[tuple[str, str], list[dict[str, Any]]] = {}
        for repeat in range(args.repeats):  # outermost, so that drift in machine speed affects all equally
            for library, variants in LIBRARIES.items():
                for variant in variants:
                    name = (
                        f"{library} ({variant}), {iteration_steps} per iteration, "
                        f"{args.env_steps} steps, repeat {repeat + 1}"
                    )
                    result = cache.measure(
                        name,
                        partial(measure_in_subprocess, library, variant, iteration_steps, args.env_steps),
                    )
                    results.setdefault((library, variant), []).append(result)
                    print(f"{name}: {result['updates_per_second']:,.0f} updates/s", file=sys.stderr)
        print(f"\nIterations of {iteration_steps} environment step(s) and {2 * iteration_steps} updates\n")
        print(f"{format_report(results)}\n", flush=True)
    print(f"Results are in {cache.directory}")


if __name__ == "__main__":
    main()
