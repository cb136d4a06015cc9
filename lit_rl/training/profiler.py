"""Implements `trainer.profiler=pytorch`."""

from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.profilers import PyTorchProfiler

TRACE_DIRECTORY, TRACED_ITERATIONS = "profiler", 3


class UpdateProfiler(PyTorchProfiler):
    """Traces iterations that have updates. Lightning's schedule would end during the warm-up."""

    def __init__(self, config: dict[str, Any]) -> None:
        self._first_step: int | None = None
        super().__init__(
            dirpath=Path(config["run_dir"], TRACE_DIRECTORY).absolute(),
            record_module_names=False,  # its forward hooks would prevent compiling
            schedule=self._get_action,
        )

    def _get_action(self, step: int) -> torch.profiler.ProfilerAction:
        agent = self._lightning_module
        if self._first_step is None:
            if agent is None or agent.global_step == 0:
                return torch.profiler.ProfilerAction.NONE
            self._first_step = step
        return torch.profiler.schedule(wait=0, warmup=1, active=TRACED_ITERATIONS)(step - self._first_step)
