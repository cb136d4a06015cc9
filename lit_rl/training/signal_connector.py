"""Keeps Lightning from installing signal handlers."""

from lightning.pytorch import Trainer
from lightning.pytorch.trainer.connectors.signal_connector import _SignalConnector


def disable_lightning_signal_handlers(trainer: Trainer) -> None:
    """Lightning's SIGTERM handler calls `broadcast`, which deadlocks unless every rank gets the signal."""
    trainer._signal_connector = _RestoringSignalConnector(trainer)


class _RestoringSignalConnector(_SignalConnector):
    """Installs no handlers, but still restores those that callbacks replace."""

    def register_signal_handlers(self) -> None:
        self._original_handlers = self._get_current_signal_handlers()
