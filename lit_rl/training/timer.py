"""Implements `trainer.max_time`."""

import logging
from datetime import timedelta
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Timer

from lit_rl.errors import InputError

log = logging.getLogger("lit_rl")


def parse_max_time(text: str) -> timedelta:
    """Lightning's parser requires exactly two digits for hours, minutes and seconds."""
    days, hours, minutes, seconds = map(int, text.split(":"))
    total_seconds = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    if not 0 < total_seconds <= timedelta(days=10_000).total_seconds():
        raise InputError(f"trainer.max_time must be from 1 second to 10,000 days, got {text}.")
    return timedelta(seconds=total_seconds)


class RunTimer(Timer):
    """Applies `max_time` to the whole run, across resumes."""

    @property
    def state_key(self) -> str:
        return "Timer"  # the key in checkpoints

    def on_load_checkpoint(
        self, trainer: Trainer, agent: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if self.state_key not in checkpoint["callbacks"]:  # the run had no `max_time` until now
            self.load_state_dict({"time_elapsed": {"train": checkpoint["lit_rl"]["progress"]["seconds"]}})

    def on_fit_start(self, *_: Any, **__: Any) -> None:
        """Stopping here would skip `on_train_start` and `on_train_end`, so no summary would be written."""

    def on_train_start(self, trainer: Trainer, agent: LightningModule) -> None:
        if (self.time_remaining() or 0) <= 0:  # equal on all ranks, since the clock has not started
            trainer.should_stop = True
            if trainer.is_global_zero:
                log.warning("The run has already reached trainer.max_time. Increase it to continue.")
        super().on_train_start(trainer, agent)
