"""Detects this process's rank and the rendezvous address."""

import os
from dataclasses import dataclass
from typing import Any, Literal

from lit_rl.errors import InputError
from lit_rl.utils.environ import override_environment

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Topology:
    devices: int = 1
    """Ranks per node."""
    num_nodes: int = 1
    node_rank: int = 0
    local_rank: int = 0
    launcher: Literal["self", "torchrun", "srun"] = "self"
    """The launcher of this node's ranks. With "self", local rank 0 spawns the others."""
    address: tuple[str, int] | None = None
    """Host and port of rank 0's `TCPStore`."""
    store_file: str | None = None
    """Path of the `FileStore`, used if `address` is None."""

    @property
    def rank(self) -> int:
        return self.node_rank * self.devices + self.local_rank

    @property
    def world_size(self) -> int:
        return self.num_nodes * self.devices

    @property
    def externally_launched_ranks(self) -> range:
        """The ranks started by the user, torchrun or srun. `launch_ranks` starts the rest."""
        return range(0, self.world_size, self.devices if self.launcher == "self" else 1)

    @property
    def has_workers(self) -> bool:
        """Whether local rank 0 spawns other ranks."""
        return self.launcher == "self" and self.devices > 1

    @property
    def has_external_peers(self) -> bool:
        """Whether separately launched ranks wait for this one, with no torchrun agent to stop them."""
        return self.address is not None and self.rank in self.externally_launched_ranks

    @property
    def is_local(self) -> bool:
        """Whether all ranks are on this machine."""
        return self.num_nodes == 1 or (
            self.address is not None and self.address[0] in (LOOPBACK, "localhost")
        )


def detect_topology(trainer: dict[str, Any]) -> Topology:
    """Reads the `trainer` config and the launcher's environment variables.

    Lightning's cluster detection imports torch, and mistakes a batch script or a one-device task for a rank.
    """
    devices, num_nodes = trainer.get("devices", 1), trainer.get("num_nodes", 1)
    if "TORCHELASTIC_RUN_ID" in os.environ:
        return _read_torchrun_topology(devices, num_nodes)
    if devices * num_nodes == 1:
        return Topology()  # also under srun, where each task is then an independent run
    task_count = _read_integer("SLURM_STEP_NUM_TASKS") if "SLURM_STEP_NUM_TASKS" in os.environ else 0
    if task_count == devices * num_nodes and _read_integer("SLURM_STEP_NUM_NODES") == num_nodes:
        ranks = _read_integer("SLURM_NODEID"), _read_integer("SLURM_LOCALID")
        return Topology(devices, num_nodes, *ranks, "srun", _get_slurm_address(num_nodes))
    if num_nodes == 1:
        return Topology(devices)
    if task_count == num_nodes:
        address = _get_slurm_address(num_nodes)
        return Topology(devices, num_nodes, _read_integer("SLURM_PROCID"), address=address)
    if missing := [name for name in ("MASTER_ADDR", "MASTER_PORT", "NODE_RANK") if not os.environ.get(name)]:
        raise InputError(
            f"trainer.num_nodes={num_nodes} requires one launch per node: by torchrun, by srun, or with "
            f"{', '.join(missing)} set."
        )
    address = os.environ["MASTER_ADDR"], _read_integer("MASTER_PORT", limit=2**16)
    return Topology(devices, num_nodes, _read_integer("NODE_RANK", limit=num_nodes), address=address)


def _read_torchrun_topology(devices: int, num_nodes: int) -> Topology:
    """`TorchElasticEnvironment` does not report the ranks per node, which replace `trainer.devices`."""
    local_size = _read_integer("LOCAL_WORLD_SIZE")
    node_count = _read_integer("WORLD_SIZE") // local_size
    if devices not in (1, local_size) or num_nodes not in (1, node_count):
        raise InputError(
            f"torchrun started {local_size} rank(s) on each of {node_count} node(s), but the config has "
            f"trainer.devices={devices} and trainer.num_nodes={num_nodes}."
        )
    ranks = _read_integer("GROUP_RANK"), _read_integer("LOCAL_RANK")
    return Topology(local_size, node_count, *ranks, "torchrun")


def _get_slurm_address(num_nodes: int) -> tuple[str, int]:
    from lightning.fabric.plugins.environments import SLURMEnvironment  # deferred: imports torch

    # `SLURMEnvironment` rejects `--ntasks`, ignores the step's node list, and writes to `os.environ`.
    variables = {
        "SLURM_NTASKS": "1",
        "SLURM_JOB_NAME": None,  # in an interactive job, it would warn that srun is not used
        "SLURM_NODELIST": os.environ.get("SLURM_STEP_NODELIST") or os.environ.get("SLURM_NODELIST"),
        "MASTER_ADDR": LOOPBACK if num_nodes == 1 else os.environ.get("MASTER_ADDR") or None,
        "MASTER_PORT": str(_read_integer("MASTER_PORT", 2**16)) if "MASTER_PORT" in os.environ else None,
    }
    with override_environment(variables):
        cluster = SLURMEnvironment()
        return cluster.main_address, cluster.main_port


def _read_integer(name: str, limit: float = float("inf")) -> int:
    text = os.environ.get(name, "")
    if not text.isdecimal() or int(text) >= limit:
        raise InputError(f"Environment variable {name} must be an integer in [0, {limit}), got '{text}'.")
    return int(text)
