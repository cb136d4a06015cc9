"""The description of a training job that each rank receives."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from lit_rl.distributed.topology import Topology
from lit_rl.runs.run_directory import Run
from lit_rl.utils.signals import get_stop_signal


@dataclass(frozen=True)
class Job:
    config: dict[str, Any]
    topology: Topology
    start_time: float
    """The `time.monotonic()` value from which this process measures `seconds`."""
    start_mode: Literal["new", "restart", "resume"] = "new"
    """"restart" reuses the directory of a run that was stopped before its first checkpoint."""
    changes: tuple[tuple[str, Any, Any], ...] = ()
    """`(key, old, new)` for each config key that a resume overrides."""

    @property
    def run(self) -> Run:
        return Run(self.config["run_dir"])


@contextmanager
def propagate_startup_errors(topology: Topology) -> Iterator[None]:
    """On an exception, aborts the rendezvous so that externally launched ranks do not wait for this one."""
    try:
        yield
    except BaseException as error:
        if topology.has_external_peers:
            from lit_rl.distributed.rendezvous import abort_rendezvous  # deferred: imports torch

            abort_rendezvous(topology, get_stop_signal(error) or str(error))
        raise
