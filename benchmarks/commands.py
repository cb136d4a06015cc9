"""Times each command and entry point, on a small and a large run: python -m benchmarks.commands [PART ...]

Needs an idle machine. The large run has 1,024-wide networks and 200 arms.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import psutil
import torch

import lit_rl
from benchmarks.result_cache import ROOT
from benchmarks.timer import run_timed_fit
from lit_rl.runs.run_directory import STARTUP_SECONDS
from lit_rl.utils.markdown import format_table

WIDE = ["algorithm.actor.hidden=[1024,1024]", "algorithm.critic.hidden=[1024,1024]"]
SIZES = {"small": [], "large": [*WIDE, "env.arms=200"]}
QUIET = ["callbacks.display=null"]
Rows = Iterator[list[str]]


def time_command(*arguments: object, cores: list[int] | None = None, **variables: str) -> float:
    command, start = [sys.executable, "-m", "lit_rl", *map(str, arguments)], time.perf_counter()
    process = psutil.Popen(
        command,
        cwd=ROOT,
        env=os.environ | variables,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    if cores:
        process.cpu_affinity(cores)
    _, errors = process.communicate()
    if process.returncode:
        raise RuntimeError(errors)
    return time.perf_counter() - start


def measure_startup(directory: Path) -> Rows:
    yield ["`--help`", f"{median(time_command('--help') for _ in range(9)):.2f} s", ""]
    time_first_step = partial(time_command, "fit", "--config=reacher.yaml", "max_steps=1")
    time_first_step(f"run_dir={directory}/warmup")
    eager = time_first_step(f"run_dir={directory}/eager", "compile=false")
    yield ["`fit` of one step", f"{time_first_step(f'run_dir={directory}/one'):.1f} s", ""]
    yield ["The same with `compile=false`", f"{eager:.1f} s", ""]


def measure_commands(directory: Path) -> Rows:
    columns = []
    for size, overrides in SIZES.items():
        few_updates = ["datamodule.schedule.updates=1", "datamodule.schedule.env_steps=200"]
        run = lit_rl.fit(
            "reacher.yaml",
            *overrides,
            *few_updates,
            *QUIET,
            compile=False,
            max_episodes=1,
            run_dir=directory / size,
        )
        policy, timings = lit_rl.load_policy(run), {}
        for batch_size, calls in ((1, 200), (10_000, 1)):
            call = partial(policy, np.zeros((batch_size, 33), np.float32))
            timings[f"A policy call on {batch_size:,}"] = (
                f"{1e3 * median(timeit.repeat(call, number=calls)) / calls:.3g} ms"
            )
        width = 1024 if overrides else 64
        layers = {"fc1": (width, 33), "fc2": (width, width), "fc3": (4, width)}
        actor = {f"{name}.weight": torch.randn(shape) / 30 for name, shape in layers.items()}
        actor |= {f"{name}.bias": torch.zeros(shape[0]) for name, shape in layers.items()}
        torch.save(actor, file := directory / f"{size}.pth")
        commands = {
            "`evaluate`, 10 episodes": ["evaluate", run],
            "`export`, as ONNX": ["export", run, "--format=onnx"],
            "`import-actor`": [
                "import-actor",
                file,
                "--config=reacher.yaml",
                f"--output={file.with_suffix('.run')}",
            ],
            "`play`": ["play", run],
            "`report`": ["report", run],
            "`fit --resume`, one step and a checkpoint": [
                "fit",
                f"--resume={run}",
                "max_episodes=null",
                f"max_steps={run.summary['steps'] + 1}",
            ],
        }
        columns.append(
            timings | {name: f"{time_command(*arguments):.1f} s" for name, arguments in commands.items()}
        )
    yield from ([name, *(column[name] for column in columns)] for name in columns[0])


def measure_updates(_: Path) -> Rows:
    """Milliseconds per update, including the whole training loop."""

    def measure_update_ms(env_steps: int, *overrides: str) -> str:
        summary = run_timed_fit(
            "reacher.yaml", *QUIET, *overrides, untimed_steps=260, max_steps=20 * (260 + env_steps)
        )
        return f"{1000 / summary['updates_per_second']:.3g} ms"

    yield ["An update; large: 1,024 wide", measure_update_ms(1000), measure_update_ms(40, *WIDE)]
    yield ["An update at batch size 4,096", measure_update_ms(200, "datamodule.batch_size=4096"), ""]
    yield [
        "An update with `compile=false`",
        measure_update_ms(300, "compile=false"),
        measure_update_ms(40, *WIDE, "compile=false"),
    ]


def measure_fallback(directory: Path) -> Rows:
    for name, variables in (("with", {}), ("without", {"CXX": str(directory / "missing")})):
        time_fit = partial(time_command, "fit", "--config=reacher.yaml", **variables)
        time_fit("max_steps=4000", f"run_dir={directory}/{name}-warmup")
        yield [
            f"`reacher.yaml` {name} a C++ compiler",
            f"{time_fit(f'run_dir={directory}/{name}'):.1f} s",
            "",
        ]


def measure_agent_counts(directory: Path) -> Rows:
    """Observations have only the nearest neighbors, so that their size does not depend on the count."""
    settings = "continuous_actions:true,num_agent_neighbors:2,num_landmark_neighbors:2"
    for state in ("cold", "warm"):
        row = [f"Start of MADDPG, {state} caches; 4 and 64 agents"]
        for count in (4, 64):
            run = lit_rl.Run(directory / f"{state}-{count}")
            env = "env.id=mpe/simple_spread-v4", f"env.kwargs={{{settings},N:{count}}}"
            arguments = (
                "--config=pettingzoo.yaml",
                *env,
                f"max_steps={300 * count}",
                "datamodule.schedule.updates=1",
                f"run_dir={run}",
            )
            caches = dict.fromkeys(
                ("TORCHINDUCTOR_CACHE_DIR", "NUMBA_CACHE_DIR"), f"{directory}/caches-{count}"
            )
            time_command("fit", *arguments, **caches)
            [seconds] = (row.value for row in run.statistics if row.name == STARTUP_SECONDS)
            row.append(f"{seconds:.1f} s")
        yield row


def measure_comparison(directory: Path) -> Rows:
    single_seconds = time_command(
        "fit", "--config=reacher.yaml", f"run_dir={directory}/alone", cores=[min(os.sched_getaffinity(0))]
    )
    parallel_seconds = time_command(
        "compare", "--config=reacher.yaml", "--seeds=5", f"--output={directory}/five"
    )
    yield [
        "One seed on one core; five under `compare`",
        f"{single_seconds:.0f} s",
        f"{parallel_seconds:.0f} s ({parallel_seconds / single_seconds:.2f} times)",
    ]


PARTS: dict[str, Callable[[Path], Rows]] = {
    "starting": measure_startup,
    "using": measure_commands,
    "updating": measure_updates,
    "fallback": measure_fallback,
    "agents": measure_agent_counts,
    "comparing": measure_comparison,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, help="default: all")
    print(format_table(["", "small", "large"], []))
    with tempfile.TemporaryDirectory() as directory:
        for part in parser.parse_args().parts or PARTS:
            for row in PARTS[part](Path(directory)):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
