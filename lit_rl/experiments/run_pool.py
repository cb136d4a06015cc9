"""Trains runs in parallel, each as a `fit` subprocess, with a shared progress display."""

import os
import queue
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import psutil

from lit_rl.configuration.yaml_io import to_yaml
from lit_rl.distributed.subprocesses import start_module
from lit_rl.errors import InputError
from lit_rl.runs.run_directory import Run, is_being_written
from lit_rl.utils.atomic_io import write_text
from lit_rl.utils.console import StatusConsole

BYTES_PER_PROCESS = 1.5e9
NON_TTY_REFRESH_SECONDS = 30.0
MONITOR_INTERVAL_SECONDS = 2.0


class _Stopped(Exception):
    """Terminates a worker thread's task after the pool has been interrupted."""


class RunPool:
    """Runs `jobs` subprocesses in parallel: by default as many as the cores, GPUs and free memory allow.

    Args:
        config: The config of any one run, used to estimate the resources per run.
        group: The W&B group, unless `wandb.group` is set.
    """

    def __init__(self, config: dict[str, Any], group: str, jobs: int | None = None) -> None:
        if jobs is not None and not 1 <= jobs <= 1024:
            raise InputError(f"jobs must be in [1, 1024], got {jobs}.")
        if config["trainer"].get("num_nodes", 1) > 1:
            raise InputError("trainer.num_nodes must be 1: compare and sweep train each run on one node.")
        devices, gpus = config["trainer"].get("devices", 1), _list_gpus(config["trainer"].get("accelerator"))
        gpu_groups = [gpus[start : start + devices] for start in range(0, len(gpus) - devices + 1, devices)]
        core_limit = (os.process_cpu_count() or 1) // (devices * config["threads"])
        memory_limit = int(psutil.virtual_memory().available / BYTES_PER_PROCESS / devices)
        self.jobs = jobs or max(min(core_limit, memory_limit, len(gpu_groups) or core_limit), 1)
        self.title, self._group = "", config["wandb"].get("group") or group
        # Without two cores for each rank, a run's second thread would only take time from another run.
        has_spare_cores = 2 * self.jobs * devices <= (os.process_cpu_count() or 1)
        self._variables = {"PYTHONUTF8": "1"} | ({} if has_spare_cores else {"OMP_NUM_THREADS": "1"})
        self._free_devices: queue.SimpleQueue[dict[str, str]] = queue.SimpleQueue()
        for job in range(self.jobs):
            self._free_devices.put(
                {"CUDA_VISIBLE_DEVICES": ",".join(gpu_groups[job % len(gpu_groups)])} if gpu_groups else {}
            )
        self._running: dict[subprocess.Popen[bytes], tuple[str, Path]] = {}
        self._messages: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._start_lock, self._stopped = threading.Lock(), False

    def run[T](self, tasks: Sequence[Callable[[], T]], monitor: Callable[[], None]) -> list[T]:
        """Calls each task on a thread, from which it may call `train`. On interruption, each run saves.

        `monitor` is called periodically, and aborts the tasks by raising.
        """
        with ThreadPoolExecutor(self.jobs) as executor, StatusConsole() as console:
            try:
                futures, shown_at = [executor.submit(task) for task in tasks], time.monotonic()
                monitored_at = shown_at
                while True:
                    done, pending = wait(futures, 0.5, FIRST_EXCEPTION)
                    while not self._messages.empty():
                        console.print_line(self._messages.get())
                    for future in done:
                        future.result()
                    if not pending:
                        return [future.result() for future in futures]
                    if time.monotonic() - monitored_at > MONITOR_INTERVAL_SECONDS:
                        monitor()
                        monitored_at = time.monotonic()
                    if console.is_live or time.monotonic() - shown_at > NON_TTY_REFRESH_SECONDS:
                        lines = [
                            f"{name}: {_read_last_line(file)}" for name, file in list(self._running.values())
                        ]
                        console.show("\n".join([self.title, *lines]))
                        shown_at = time.monotonic()
            except BaseException:
                self._stop()
                raise

    def train(self, name: str, config: dict[str, Any], run: Run) -> str | None:
        """Starts or resumes the run, unless it is finished. Returns the cause if it fails."""
        recipe, log_file = (run.path.with_name(f"{run.path.name}.{suffix}") for suffix in ("yaml", "log"))
        tracked_config = config | {"wandb": config["wandb"] | {"group": self._group, "name": name}}
        try:
            write_text(recipe, to_yaml(tracked_config))
        except OSError as error:
            return f"Failed to write {recipe}: {error.strerror}."
        while is_being_written(run.path) and not self._stopped:  # by an orphan of a killed pool
            time.sleep(1)
        arguments = "fit", f"--config={recipe}", f"--resume={run}"
        device_variables = self._free_devices.get()
        try:
            with self._start_lock, log_file.open("ab") as output:
                if self._stopped:
                    raise _Stopped
                variables = device_variables | self._variables
                process = start_module("lit_rl", *arguments, variables=variables, output=output)
                self._running[process] = name, log_file
            exit_code = process.wait()
            del self._running[process]
        finally:
            self._free_devices.put(device_variables)
        if exit_code and (self._stopped or exit_code == 128 + signal.SIGINT):
            raise _Stopped if self._stopped else KeyboardInterrupt
        if not exit_code:
            return None
        cause = (
            f"terminated by signal {-exit_code}"
            if exit_code < 0
            else _read_last_line(log_file).removeprefix("error: ")
        )
        self.log(f"{name} failed: {cause} (see {log_file})")
        return cause

    def log(self, line: str) -> None:
        self._messages.put(line)

    def _stop(self) -> None:
        with self._start_lock:
            self._stopped = True
            if os.name == "posix":  # on Windows, they have received Ctrl-C, and terminate() would kill them
                for process in list(self._running):
                    process.terminate()


def _list_gpus(accelerator: str | None) -> list[str]:
    if accelerator in ("cpu", "mps") or not shutil.which("nvidia-smi"):  # avoids importing torch
        return []
    import torch

    count = torch.cuda.device_count()
    return os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count)))).split(",")[:count]


def _read_last_line(log_file: Path) -> str:
    with log_file.open("rb") as file:
        file.seek(max(log_file.stat().st_size - 1000, 0))
        return file.read().decode(errors="replace").strip().rpartition("\n")[2] or "starting"
