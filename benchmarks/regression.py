"""Compares the working tree's speed and memory with a commit's: python -m benchmarks.regression [COMMIT]

Needs an idle Unix machine. Uses only the command line and `episodes.csv`, so COMMIT may be 39a65e7 or later.
"""

import argparse
import csv
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.result_cache import ROOT
from lit_rl.utils.markdown import format_table

# Two episodes of Reacher are dominated by updates, the third is mixed, and the rest are dominated by acting.
FIT = (
    *("fit", "--config=reacher.yaml", "max_episodes=13", "trainer.accelerator=cpu"),
    *("datamodule.schedule.slow_after=2000", "datamodule.schedule.slow_score=null"),
)
COMMANDS = {
    "evaluate": "--episodes=3",
    "export": "--format=onnx",
    "play": "--steps=100",
    "report": "--episodes=3",
}
PACKAGES = ("lit_rl", "lit_rl.callbacks", "lit_rl.configs")  # an editable install maps each separately
MAX_ROUNDS = 5
RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024
Figures = dict[str, float]


class CommandResult(NamedTuple):
    output: str
    seconds: float
    peak_bytes: int


def run_python(tree: Path, *arguments: object) -> CommandResult:
    variables = os.environ | {"PYTHONPATH": str(tree)}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # else only one tree might have bytecode
    command, start = [sys.executable, *map(str, arguments)], time.perf_counter()
    with subprocess.Popen(
        command, cwd=tree, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise RuntimeError(f"In {tree}, {' '.join(command)} failed:\n{output}")
    return CommandResult(output, time.perf_counter() - start, RSS_UNIT_BYTES * usage.ru_maxrss)


def run_git(*arguments: object) -> str:
    result = subprocess.run(["git", *map(str, arguments)], cwd=ROOT, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(result.stderr.strip())
    return result.stdout.strip()


def extract_commit(commit: str, directory: Path) -> Path:
    run_git("archive", f"--output={directory / 'commit.tar'}", commit)
    shutil.unpack_archive(directory / "commit.tar", directory / "commit", filter="data")
    return directory / "commit"


def require_imports_from(tree: Path) -> None:
    code = f"import importlib.util as u; [print(u.find_spec(name).origin) for name in {PACKAGES}]"
    for origin in run_python(tree, "-c", code).output.splitlines()[-len(PACKAGES) :]:
        if not Path(origin).resolve().is_relative_to(tree.resolve()):
            raise RuntimeError(f"Python imports {origin} instead of the package in {tree}.")


def compute_training_figures(episodes_file: Path) -> Figures:
    with episodes_file.open(newline="", encoding="utf-8") as file:
        first, second, third, *later = [
            {name: float(row[name]) for name in ("length", "updates", "seconds")}
            for row in csv.DictReader(file)
        ]
    update_rate = (second["updates"] - first["updates"]) / (second["seconds"] - first["seconds"])
    acting_seconds = later[-1]["seconds"] - third["seconds"]
    return {
        "fit: warm start-up, s": first["seconds"] - first["updates"] / update_rate,
        "fit: updates per second": update_rate,
        "fit: environment steps per second": sum(episode["length"] for episode in later) / acting_seconds,
    }


def measure_tree(tree: Path) -> Figures:
    with tempfile.TemporaryDirectory() as directory:
        run = Path(directory, "run")
        fit = run_python(tree, "-m", "lit_rl", *FIT, f"run_dir={run}")
        figures = compute_training_figures(run / "episodes.csv")
        figures["fit: peak memory, MiB"] = fit.peak_bytes / 2**20
        for name, option in COMMANDS.items():
            figures[f"{name} {option}, s"] = run_python(tree, "-m", "lit_rl", name, run, option).seconds
    return figures


def warm_caches(tree: Path) -> None:
    with tempfile.TemporaryDirectory() as directory:
        run_python(tree, "-m", "lit_rl", *FIT, "max_steps=4000", f"run_dir={directory}/run")


def measure_alternately(trees: list[Path], deadline: float) -> list[list[Figures]]:
    """Each tree's figures in at least one round, and in each later one that should end before `deadline`."""
    rounds: list[list[Figures]] = [[] for _ in trees]
    for round_index in range(MAX_ROUNDS):
        print(f"Round {round_index + 1}", file=sys.stderr)
        start = time.monotonic()
        for index in sorted(range(len(trees)), reverse=round_index % 2 == 1):  # reversal cancels drift
            rounds[index].append(measure_tree(trees[index]))
        if 2 * time.monotonic() - start > deadline:
            break
    return rounds


def compare_figures(
    baseline: list[Figures], current: list[Figures], tolerance: float
) -> tuple[list[list[str]], list[str]]:
    """Returns the table's rows, and the names of the figures that regressed."""
    rows, regressions = [], []
    for name in baseline[0]:
        before, after = (median(figures[name] for figures in rounds) for rounds in (baseline, current))
        cost_ratio = before / after if name.endswith("per second") else after / before
        if cost_ratio > 1 + tolerance:
            regressions.append(name)
        values = (f"{value:,.{2 if value < 100 else 0}f}" for value in (before, after))
        rows.append([name, *values, f"{cost_ratio:.2f}"])
    return rows, regressions


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", nargs="?", help="default: HEAD if tracked files have changed, else HEAD~")
    parser.add_argument("--tolerance", type=float, default=0.2, help="allowed rise in cost; default: 0.2")
    parser.add_argument("--seconds", type=float, default=280, help="time limit for all rounds; default: 280")
    args = parser.parse_args()
    deadline = time.monotonic() + args.seconds
    try:
        default_commit = "HEAD" if run_git("status", "--porcelain", "--untracked-files=no") else "HEAD~"
        commit = run_git("rev-parse", "--short", "--verify", f"{args.commit or default_commit}^{{commit}}")
        with tempfile.TemporaryDirectory() as directory:
            trees = [extract_commit(commit, Path(directory)), ROOT]
            for tree in trees:
                require_imports_from(tree)
            print(f"Compiling {commit} and the working tree", file=sys.stderr)
            with ThreadPoolExecutor() as pool:
                list(pool.map(warm_caches, trees))
            baseline, current = measure_alternately(trees, deadline)
    except RuntimeError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    rows, regressions = compare_figures(baseline, current, args.tolerance)
    print(format_table([f"Median of {len(current)}", commit, "Working tree", "Cost ratio"], rows))
    print(f"\nCost ratios above {1 + args.tolerance:g}: {'; '.join(regressions) or 'none'}.")
    return 1 if regressions else 0


if __name__ == "__main__":
    sys.exit(main())
