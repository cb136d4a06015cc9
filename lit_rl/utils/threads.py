"""Thread counts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def limit_torch_threads(count: int) -> Iterator[None]:
    """Torch defaults to one thread per core. On a loaded machine, those threads busy-wait for each other."""
    import torch

    previous_count = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


def has_spare_core(process_count: int) -> bool:
    """Whether each of this machine's training processes may keep a second thread busy."""
    import torch

    core_count = getattr(os, "process_cpu_count", os.cpu_count)() or 1  # CUDA images have Python 3.12
    is_limited = os.environ.get("OMP_NUM_THREADS") == "1"
    return torch.get_num_threads() == 1 and core_count >= 2 * process_count and not is_limited
