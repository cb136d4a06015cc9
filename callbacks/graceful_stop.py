"""Graceful shutdown on Ctrl-C or a job scheduler's preemption signal."""

import signal
import threading
import time
from types import FrameType
from typing import Any

from lightning.pytorch import Trainer

from lit_rl.algorithms.base import Agent
from lit_rl.envs import Environment
from lit_rl.errors import STOP_SIGNALS
from lit_rl.training.hooks import RLCallback
from lit_rl.training.loop import get_training_loop
from lit_rl.training.signal_connector import disable_lightning_signal_handlers
from lit_rl.utils.signals import DEBOUNCE_SECONDS


class GracefulStop(RLCallback):
    """On SIGINT, SIGTERM or SIGUSR1, finishes the iteration, so that no partial update is checkpointed.

    A second Ctrl-C aborts the run immediately. It does not wait for an `env` that is paused or stalled.
    """

    def __init__(self, env: Environment | None = None) -> None:
        self.env = env
        self._handlers_installed = False

    def setup(self, trainer: Trainer, agent: Agent, stage: str) -> None:
        disable_lightning_signal_handlers(trainer)  # for a Trainer that the user has built
        self._handlers_installed = False

    def on_train_batch_start(self, trainer: Trainer, agent: Agent, *_: Any) -> None:
        """Installs handlers late, so that no signal waits for compilation. Lightning later resets them."""
        if self._handlers_installed or threading.current_thread() is not threading.main_thread():
            return

        def handle_signal(signal_number: int, frame: FrameType | None) -> None:
            if not signal_times:
                signal_times.append(time.monotonic())
                get_training_loop(trainer).stop_signal = signal_number
                if self.env is not None:
                    self.env.interrupt()
            elif signal_number == signal.SIGINT and time.monotonic() - signal_times[0] > DEBOUNCE_SECONDS:
                raise KeyboardInterrupt

        signal_times: list[float] = []
        self._handlers_installed = True
        for signal_number in STOP_SIGNALS:
            signal.signal(signal_number, handle_signal)
