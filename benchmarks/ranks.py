"""Data-parallel scaling over CPU ranks, by batch size: python -m benchmarks.ranks"""

import argparse
from statistics import median

import psutil

from benchmarks.baselines import RECIPE
from benchmarks.timer import run_timed_fit
from lit_rl.utils.markdown import format_table

BATCH_SIZES = (256, 4096)
ARMS, ITERATION_STEPS, UNTIMED_STEPS = 20, 20, 280  # enough steps to fill the largest batch


def measure_updates_per_second(overrides: list[str], ranks: int, batch_size: int, env_steps: int) -> float:
    """`batch_size` is the global batch size, so the work per update does not depend on `ranks`."""
    summary = run_timed_fit(
        RECIPE,
        *overrides,
        untimed_steps=UNTIMED_STEPS,
        max_steps=(UNTIMED_STEPS + env_steps) * ARMS * ranks,
        trainer={"devices": ranks},
        env={"arms": ARMS},
        datamodule={
            "batch_size": batch_size // ranks,
            "schedule": {"env_steps": ITERATION_STEPS, "updates": 2 * ITERATION_STEPS},
        },
        callbacks={"display": None},
    )
    if summary["compiled"] == ("compile=false" in overrides):
        raise RuntimeError("The update did not compile, so the result would be mislabeled.")
    return summary["updates_per_second"]


def compare_setups(setups: dict[str, tuple[list[str], int]], description: str | None) -> str:
    """Each setup is a pair of overrides and a rank count."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--env-steps", type=int, default=200, help="timed steps, 2 updates each")
    parser.add_argument("--repeats", type=int, default=3)
    args, columns = parser.parse_args(), []
    for size in BATCH_SIZES:
        repeats = [
            [measure_updates_per_second(*setup, size, args.env_steps) for setup in setups.values()]
            for _ in range(args.repeats)
        ]
        columns.append([f"{median(column):,.0f}" for column in zip(*repeats, strict=True)])
    rows = [list(row) for row in zip(setups, *columns, strict=True)]
    return format_table(["updates/s", *(f"batch {size:,}" for size in BATCH_SIZES)], rows)


def main() -> None:
    setups = {"1 rank": ([], 1), "1 rank, 2 threads": (["threads=2"], 1)}
    setups |= {f"{count} ranks": ([], count) for count in (2, 4, 8) if count <= psutil.cpu_count(False)}
    print(compare_setups(setups, __doc__))


if __name__ == "__main__":
    main()
