"""Starts and stops a node's ranks. Each worker process runs this module.

Lightning's launcher reruns the user's script in each worker, and torch's `start_processes` imports torch
first, replaces the caller's signal handlers permanently, and cannot run rank 0 in the calling process.
"""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from lit_rl.distributed.failures import Cause, FailureProbe
from lit_rl.distributed.subprocesses import start_module
from lit_rl.distributed.topology import Topology
from lit_rl.errors import STOP_SIGNALS
from lit_rl.utils.signals import defer_stop_signal, get_stop_signal, handle_stop_signals, raise_stop_exception

SHUTDOWN_SECONDS = 30.0  # timeout for a worker to close its environments after a successful run
PARENT_EXITED = "The node's local rank 0 has exited."


def launch_ranks[T](topology: Topology, run_rank: Callable[[Topology, FailureProbe], T]) -> T:
    """Calls the picklable `run_rank` in each worker and in this process. No worker outlives the call."""
    if topology.world_size == 1:
        with handle_stop_signals(raise_stop_exception):
            return run_rank(topology, lambda: None)
    with defer_stop_signal() as get_signal:  # exiting before the rendezvous would leave other ranks waiting
        if not topology.has_workers:
            return run_rank(topology, get_signal)
        workers: dict[int, subprocess.Popen[bytes]] = {}

        def probe_failure() -> Cause | None:
            return get_signal() or next(filter(None, map(_describe_exit, workers, workers.values())), None)

        with tempfile.TemporaryDirectory(prefix="lit_rl-", ignore_cleanup_errors=True) as directory:
            topology = replace(topology, store_file=str(Path(directory, "store")))
            try:
                for local_rank in range(1, topology.devices):
                    worker_topology = replace(topology, local_rank=local_rank)
                    job_file = Path(directory, f"job{local_rank}")
                    job_file.write_bytes(pickle.dumps((run_rank, worker_topology, os.getpid())))
                    workers[worker_topology.rank] = start_module(__name__, str(job_file))
                return run_rank(topology, probe_failure)
            finally:
                deadline = time.monotonic() + (1 if sys.exception() else SHUTDOWN_SECONDS)
                for worker in workers.values():
                    with suppress(subprocess.TimeoutExpired):
                        worker.wait(max(deadline - time.monotonic(), 0))
                    worker.kill()
                    worker.wait()


def kill_workers() -> None:
    """For a forced exit, which skips the cleanup of `launch_ranks`."""
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if __name__ in child.cmdline():
                child.kill()


def _describe_exit(rank: int, worker: subprocess.Popen[bytes]) -> Cause | None:
    if not (exit_code := worker.poll()):
        return None
    for number in STOP_SIGNALS:
        if exit_code in (-number, 128 + number):
            return number
    if exit_code > 0:
        return f"Rank {rank} exited with code {exit_code}."
    hint = " The system may be out of memory." if -exit_code == signal.SIGKILL else ""
    return f"Rank {rank} was killed by {signal.Signals(-exit_code).name}.{hint}"


def _run_worker(job_file: Path) -> int:
    """Returns the exit code. Prints no error, because the parent rank reports it."""
    run_rank, topology, parent_pid = pickle.loads(job_file.read_bytes())
    try:
        with defer_stop_signal() as get_signal:
            run_rank(
                topology, lambda: get_signal() or (None if psutil.pid_exists(parent_pid) else PARENT_EXITED)
            )
    except BaseException as error:
        return 128 + number if (number := get_stop_signal(error)) else 1
    return 0


if __name__ == "__main__":
    sys.exit(_run_worker(Path(sys.argv[1])))
