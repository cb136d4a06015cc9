"""Base class of the callbacks that write to the run directory."""

from pathlib import Path

from lightning.pytorch import Trainer

from lit_rl.algorithms.base import Agent
from lit_rl.runs import run_directory
from lit_rl.runs.csv_log import CsvLog
from lit_rl.training.hooks import RLCallback
from lit_rl.utils.state_dict import Stateful


class RunWriter(Stateful, RLCallback):
    """Raises rather than overwrite its `files`, unless they belong to the run that is being resumed."""

    files: tuple[str, ...] = ()
    table: CsvLog | None = None
    """Set only on rank 0, since even `CsvLog.state_dict` writes to the file."""

    def __init__(self, run_dir: str | Path) -> None:
        self.run_dir = Path(run_dir)

    def is_resuming_in_place(self, trainer: Trainer) -> bool:
        return (
            bool(trainer.ckpt_path)
            and Path(str(trainer.ckpt_path)).parent.resolve() == self.run_dir.resolve()
        )

    def on_fit_start(self, trainer: Trainer, agent: Agent) -> None:
        if not trainer.is_global_zero:
            self.table = None
        elif not self.is_resuming_in_place(trainer):
            run_directory.require_no_run(self.run_dir, self.files)
        elif self.table is not None and self.table.path.exists():
            self.table.add()  # truncates the rows written after the checkpoint
