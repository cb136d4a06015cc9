"""Learning performance of the recipes, via full `fit` commands: python -m benchmarks.learning [STUDY ...]"""

import argparse
import math
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

from benchmarks.result_cache import ROOT, ResultCache
from benchmarks.studies import FAMILY, STUDIES, Metrics
from lit_rl import Run
from lit_rl.utils.markdown import format_table
from tests.fakes import make_build


def train(arguments: list[str], run_dir: Path) -> Metrics:
    shutil.rmtree(run_dir, ignore_errors=True)  # left by an interrupted benchmark
    command = [sys.executable, "-m", "lit_rl", "fit", "--config", *arguments, f"run_dir={run_dir}"]
    process, peak_bytes = psutil.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        with suppress(psutil.Error):  # includes the compiler's subprocesses, which may exit at any time
            peak_bytes = max(
                peak_bytes,
                sum(member.memory_info().rss for member in (process, *process.children(recursive=True))),
            )
        time.sleep(0.25)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return {"seconds": round(Run(run_dir).summary["seconds"]), "peak GB": peak_bytes / 1e9}


def get_measurement(cache: ResultCache, name: str, seed: int) -> tuple[Run, Metrics]:
    study, run = STUDIES[name], Run(cache.directory.absolute() / f"{name}-seed-{seed}")

    def train_and_measure() -> Metrics:
        opponent_runs = (
            [get_measurement(cache, study.opponent_study, seed)[0]] if study.opponent_study else []
        )
        print(f"{run.path.name} ...", file=sys.stderr)
        arguments = [*study.arguments, f"seed={seed}"]
        if study.fake_build:
            arguments += [
                "env=unity",
                f"env.path={make_build(cache.directory, *study.fake_build, name=name)}",
            ]
        cost = train(arguments, run.path)
        return study.measure(run, *opponent_runs) | cost

    return run, cache.measure(run.path.name, train_and_measure)


def format_report(seeds: dict[int, Metrics]) -> str:
    rows = [
        [math.inf if value is None else value for value in metrics.values()] for metrics in seeds.values()
    ]
    cells = [[str(seed), *map(_format_cell, row)] for seed, row in zip(seeds, rows, strict=True)]
    if len(rows) > 1:
        cells.append(["median", *(_format_cell(median(column)) for column in zip(*rows, strict=True))])
    return format_table(["seed", *next(iter(seeds.values()))], cells)


def _format_cell(value: float) -> str:
    return "never" if value == math.inf else str(value) if isinstance(value, int) else f"{value:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "studies", nargs="*", metavar="STUDY", help=f"family, or any of {', '.join(STUDIES)}; default: all"
    )
    parser.add_argument("--results", type=Path, help="result cache directory")
    args = parser.parse_args()
    args.studies = [
        name for argument in args.studies for name in (FAMILY if argument == "family" else [argument])
    ]
    if unknown := set(args.studies) - STUDIES.keys():
        parser.error(f"unknown study: {', '.join(unknown)}")
    cache = ResultCache("learning", args.results)
    for name in args.studies or STUDIES:
        seeds = {seed: get_measurement(cache, name, seed)[1] for seed in STUDIES[name].seeds}
        print(f"\n{' '.join(STUDIES[name].arguments)}\n\n{format_report(seeds)}\n", flush=True)
    print(f"Results are in {cache.directory}")


if __name__ == "__main__":
    main()
