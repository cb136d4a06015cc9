"""Sets and restores the process-wide state of torch and Lightning around a run."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from lit_rl.utils.environ import override_environment

LOG_LEVELS = {
    "lightning.pytorch": logging.WARNING,
    "lightning.fabric": logging.WARNING,
    "lightning.pytorch.profilers": logging.INFO,  # a profiler's report is logged at this level
}


@contextmanager
def configure_libraries() -> Iterator[None]:
    """Hides the libraries' banners and hints, and restores the global state that a Trainer changes."""
    with ExitStack() as stack, warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=PossibleUserWarning)
        warnings.filterwarnings("ignore", ".*LeafSpec")
        for name, level in LOG_LEVELS.items():
            logger = logging.getLogger(name)
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(level)
        stack.enter_context(_restore_deterministic_flags())
        # Lightning read it from SLURM_PROCID or the like at import, and its loggers write only if it is 0.
        # With several ranks, `ProcessGroupContext` sets it.
        stack.callback(setattr, rank_zero_only, "rank", rank_zero_only.rank)  # type: ignore[attr-defined]
        rank_zero_only.rank = 0  # type: ignore[attr-defined]
        yield


@contextmanager
def _restore_deterministic_flags() -> Iterator[None]:
    """`Trainer(deterministic=...)` sets these for the whole process."""
    enabled = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    benchmark = torch.backends.cudnn.benchmark
    try:
        with override_environment({"CUBLAS_WORKSPACE_CONFIG": os.environ.get("CUBLAS_WORKSPACE_CONFIG")}):
            yield
    finally:
        torch.backends.cudnn.benchmark = benchmark
        if enabled or torch.are_deterministic_algorithms_enabled():  # the call imports inductor
            torch.use_deterministic_algorithms(enabled, warn_only=warn_only)
