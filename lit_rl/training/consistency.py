"""Checks that separately launched ranks share one config and one run directory."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from lit_rl.configuration.query import diff_configs
from lit_rl.distributed import collectives
from lit_rl.distributed.topology import Topology
from lit_rl.errors import InputError
from lit_rl.runs import run_directory
from lit_rl.training.job import Job

PER_RANK_KEYS = ("run_dir", "env.path", "threads")
FILE_TIMEOUT_SECONDS = 15.0  # for a new file to become visible on a network file system


def synchronize_config(job: Job) -> dict[str, Any]:
    """Checks that the configs match, and adopts rank 0's `run_dir`, whose default differs by rank."""
    (main_config, main_start_mode), *other_jobs = collectives.all_gather_object(
        (job.config, job.start_mode), job.topology.world_size
    )
    for rank, (config, start_mode) in enumerate(other_jobs, 1):
        if keys := [key for key, *_ in diff_configs(main_config, config) if key not in PER_RANK_KEYS]:
            raise InputError(
                f"Ranks 0 and {rank} differ in {', '.join(keys)}. Use the same config on every node."
            )
        if start_mode != main_start_mode:
            raise InputError(_format_unshared_error(rank, main_config["run_dir"]))
    return job.config | {"run_dir": main_config["run_dir"]}


def require_shared_directory(run_dir: Path, topology: Topology) -> None:
    """Waits for rank 0 to create `run_dir`. Every rank writes its part of a checkpoint there."""
    collectives.all_gather_object(None, topology.world_size)
    deadline = time.monotonic() + FILE_TIMEOUT_SECONDS
    while not (run_dir / run_directory.CONFIG).exists():
        if time.monotonic() > deadline:
            raise InputError(_format_unshared_error(topology.rank, run_dir))
        for parent in (*reversed(run_dir.parents), run_dir):
            with suppress(OSError):
                os.listdir(parent)  # noqa: PTH208 - invalidates the negative lookup cache of NFS
        time.sleep(0.2)


def _format_unshared_error(rank: int, run_dir: object) -> str:
    return f"Rank {rank} cannot access rank 0's run_dir={run_dir}. It must be on a shared file system."
