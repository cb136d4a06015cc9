"""Rejects, before training, a run that would run out of memory."""

from pathlib import Path

import psutil
import torch

from lit_rl.errors import InputError

CGROUP_ROOT, PROCESS_CGROUP_FILE = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def require_memory(component_bytes: dict[str, int], accelerator: str, local_ranks: int) -> None:
    """`component_bytes` is the memory of each component of one rank. With CUDA, each rank has its own GPU."""
    if accelerator == "cuda":
        local_ranks, device, total_bytes = 1, "the GPU", torch.cuda.get_device_properties().total_memory
    else:
        device, total_bytes = "this machine", min([psutil.virtual_memory().total, *_read_cgroup_limits()])
    if (required_bytes := local_ranks * sum(component_bytes.values())) > total_bytes:
        breakdown = ", ".join(f"{size / 1e9:,.1f} GB for {name}" for name, size in component_bytes.items())
        raise InputError(
            f"The run needs {required_bytes / 1e9:,.1f} GB, "
            f"but {device} has {total_bytes / 1e9:,.1f} GB of memory: "
            f"{breakdown}{f', on each of {local_ranks} ranks' if local_ranks > 1 else ''}."
        )


def _read_cgroup_limits() -> list[int]:
    """Memory limits from Linux cgroups v2, as set by a container or a cluster scheduler."""
    if not PROCESS_CGROUP_FILE.exists():
        return []
    cgroup = Path(PROCESS_CGROUP_FILE.read_text().rpartition("::/")[2].strip())
    files = [CGROUP_ROOT / group / "memory.max" for group in (cgroup, *cgroup.parents)]
    return [int(text) for file in files if file.exists() and (text := file.read_text().strip()).isdecimal()]
