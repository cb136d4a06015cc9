"""Continuous-control reinforcement learning for Unity tasks, on PyTorch Lightning.

Importing this package is cheap, so that `--help` and config errors do not wait for torch.
"""

import time

IMPORTED_AT = time.monotonic()  # the origin of a command's `seconds`

import sys
from pathlib import Path
from typing import TYPE_CHECKING

_package_directory = Path(__file__).parent
if not (_package_directory / "callbacks").is_dir():
    # In a checkout, `callbacks/` and `configs/` are siblings of the package; installing moves them into it.
    __path__.append(str(_package_directory.parent))

from lit_rl.errors import InputError
from lit_rl.utils.caches import configure_cache_directories
from lit_rl.utils.imports import make_lazy_exports

if TYPE_CHECKING:
    from lit_rl.evaluation.scoring import evaluate as evaluate
    from lit_rl.evaluation.video import play as play
    from lit_rl.experiments.compare import compare as compare
    from lit_rl.experiments.compare import compare_runs as compare_runs
    from lit_rl.experiments.sweep import sweep as sweep
    from lit_rl.exporters.exporter import export as export
    from lit_rl.reporting.report import report as report
    from lit_rl.runs.loading import load_policy as load_policy
    from lit_rl.runs.run_directory import Run as Run
    from lit_rl.training.fit import fit as fit
    from lit_rl.training.fit import resume as resume

_MODULES = {
    "Run": "runs.run_directory",
    "compare": "experiments.compare",
    "compare_runs": "experiments.compare",
    "evaluate": "evaluation.scoring",
    "export": "exporters.exporter",
    "fit": "training.fit",
    "load_policy": "runs.loading",
    "play": "evaluation.video",
    "report": "reporting.report",
    "resume": "training.fit",
    "sweep": "experiments.sweep",
}
__all__ = ["InputError", *_MODULES]
__getattr__, __dir__ = make_lazy_exports(globals(), _MODULES)


def _register_environments() -> None:
    import gymnasium

    for name in ("Reacher", "Tennis"):
        gymnasium.register(
            f"LitRL/{name}-v0",
            entry_point=f"lit_rl.envs.adapters:single_{name.lower()}",
            vector_entry_point=f"lit_rl.envs.adapters:vector_{name.lower()}",
        )


configure_cache_directories()
IS_CLI = sys.orig_argv[1:3] == ["-m", "lit_rl"] or Path(sys.argv[0]).stem == "lit-rl"
if not (IS_CLI and sys.argv[-1] in ("-h", "--help")):  # importing Gymnasium doubles the time
    _register_environments()
