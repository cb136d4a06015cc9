"""Saves and restores the full training state, so that a resumed run is bit-exact."""

import logging
import math
import random
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from lit_rl.algorithms.base import Agent
from lit_rl.callbacks.run_writer import RunWriter
from lit_rl.distributed import collectives
from lit_rl.errors import InputError, SaveError
from lit_rl.runs import rank_state, run_directory
from lit_rl.runs.checkpoints import save_tensors
from lit_rl.training.hardware import get_determinism_info, get_runtime_info
from lit_rl.training.hooks import defines_hook
from lit_rl.training.loop import get_training_loop
from lit_rl.training.migrations import migrate_rank_state
from lit_rl.utils.atomic_io import fsync_directory
from lit_rl.utils.state_dict import State

log = logging.getLogger("lit_rl")

FINAL_SAVE_ATTEMPTS = 4  # 1 s apart, since a virus scanner or a reader locks a file only briefly


class LastCheckpoint(RunWriter, Checkpoint):
    """Checkpoints for resuming: at the start, every `every_seconds` or `every_steps`, and at the end.

    `last.ckpt` is Lightning's checkpoint. Under `resume/`, each rank saves the `rank_state()` of the
    datamodule and of any callback that has one, and its global RNG states. Lightning's `ModelCheckpoint`
    cannot save per-rank state, write the replay buffer incrementally, or commit several files atomically.
    """

    files = (run_directory.LAST,)

    def __init__(
        self, run_dir: str | Path, *, every_seconds: float | None = 60.0, every_steps: int | None = None
    ) -> None:
        super().__init__(run_dir)
        self.every_seconds, self.every_steps = every_seconds or math.inf, every_steps or math.inf
        self._manifests: list[rank_state.Manifest] = []
        self._resume_metadata: dict[str, Any] | None = None

    def on_load_checkpoint(self, trainer: Trainer, agent: Agent, checkpoint: dict[str, Any]) -> None:
        self._resume_metadata = checkpoint["lit_rl"].get("resume")
        if self._resume_metadata is None or len(self._resume_metadata["ranks"]) != trainer.world_size:
            raise InputError(f"{trainer.ckpt_path} has no resume state for {trainer.world_size} rank(s).")

    def on_train_start(self, trainer: Trainer, agent: Agent) -> None:
        self._last_save = time.monotonic(), agent.progress.steps
        if self._resume_metadata is not None:
            self._restore(trainer, agent, self._resume_metadata)
        if not self.is_resuming_in_place(trainer):
            self._try_save(trainer, agent)

    def on_train_batch_end(self, trainer: Trainer, agent: Agent, *_: Any) -> None:
        saved_time, saved_steps = self._last_save
        should_save = time.monotonic() - saved_time >= self.every_seconds
        should_save |= agent.progress.steps - saved_steps >= self.every_steps
        # Save immediately on a signal, in case another callback fails during shutdown.
        should_save |= get_training_loop(trainer).stop_signal is not None
        if trainer.strategy.reduce_boolean_decision(should_save, all=False):
            self._try_save(trainer, agent)

    def on_train_end(self, trainer: Trainer, agent: Agent) -> None:
        for attempts_left in reversed(range(FINAL_SAVE_ATTEMPTS)):
            if (error := self._save(trainer, agent)) is None:
                return
            if attempts_left:
                time.sleep(1)
        detail = "The previous checkpoint is kept." if self._manifests else "There is no earlier checkpoint."
        raise SaveError(f"Failed to save to {self.run_dir}: {error}. {detail}")

    def _try_save(self, trainer: Trainer, agent: Agent) -> None:
        if (error := self._save(trainer, agent)) is not None and trainer.is_global_zero:
            log.warning("Failed to save to %s: %s. The previous checkpoint is kept.", self.run_dir, error)

    def _save(self, trainer: Trainer, agent: Agent) -> str | None:
        """A collective call. Returns the error message of any failure, the same on every rank."""
        checkpoint = _dump_lightning_checkpoint(trainer)
        rank, world_size = trainer.global_rank, trainer.world_size
        state = {name: component.rank_state() for name, component in _get_components(trainer).items()}
        state["random"] = _get_rng_states(agent.device)
        previous_manifest = self._manifests[rank] if self._manifests else {}
        manifests = collectives.all_gather_object(
            _catch_os_error(rank_state.write_state, self.run_dir, rank, state, previous_manifest), world_size
        )
        error = next((result for result in manifests if isinstance(result, str)), None)
        if trainer.is_global_zero:
            if error is None:
                checkpoint["lit_rl"]["resume"] = {"ranks": manifests, "ran": _get_run_info(trainer, agent)}
                error = _catch_os_error(save_tensors, checkpoint, self.run_dir / run_directory.LAST)
            if error or _catch_os_error(fsync_directory, self.run_dir) is None:
                rank_state.remove_stale_files(self.run_dir, self._manifests if error else manifests)
        if (error := collectives.all_gather_object(error, world_size)[0]) is None:
            self._manifests = manifests
        self._last_save = time.monotonic(), agent.progress.steps
        return error

    def _restore(self, trainer: Trainer, agent: Agent, resume_metadata: dict[str, Any]) -> None:
        checkpoint_dir, rank = Path(str(trainer.ckpt_path)).parent, trainer.global_rank
        state = rank_state.read_state(checkpoint_dir, rank, resume_metadata["ranks"][rank])
        migrate_rank_state(state, agent)
        for name, component in _get_components(trainer).items():
            if name in state:
                component.load_rank_state(state[name])
        _set_rng_states(state["random"], agent.device)
        if self.is_resuming_in_place(trainer):
            self._manifests = resume_metadata["ranks"]
        saved, current = resume_metadata["ran"], _get_run_info(trainer, agent)
        changes = [f"{key} {saved[key]} -> {current[key]}" for key in current if saved[key] != current[key]]
        if changes and trainer.is_global_zero:
            log.warning("The runtime changed, so results will not be bit-exact: %s.", ", ".join(changes))


class _InMemoryCheckpointIO(TorchCheckpointIO):
    def __init__(self) -> None:
        self.checkpoint: dict[str, Any] = {}

    def save_checkpoint(self, checkpoint: dict[str, Any], *_: Any, **__: Any) -> None:
        self.checkpoint = checkpoint


def _dump_lightning_checkpoint(trainer: Trainer) -> dict[str, Any]:
    """Empty except on rank 0. Lightning's writer needs the temporary directory, and hangs if it fails."""
    original_io = trainer.strategy.checkpoint_io
    trainer.strategy.checkpoint_io = memory_io = _InMemoryCheckpointIO()
    try:
        trainer.save_checkpoint(run_directory.LAST, weights_only=False)
    finally:
        trainer.strategy.checkpoint_io = original_io
    return memory_io.checkpoint


def _get_components(trainer: Trainer) -> dict[str, Any]:
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    by_key = {callback.state_key: callback for callback in callbacks if defines_hook(callback, "rank_state")}
    return by_key | {"datamodule": trainer.datamodule}  # type: ignore[attr-defined]


def _get_run_info(trainer: Trainer, agent: Agent) -> dict[str, Any]:
    return get_runtime_info(trainer) | get_determinism_info(agent.device.type)


def _catch_os_error(write: Any, *arguments: Any) -> Any:
    try:
        return write(*arguments)
    except OSError as error:
        return str(error.strerror or error)


def _get_rng_states(device: torch.device) -> State:
    states = {"python": random.getstate(), "numpy": np.random.get_state(), "cpu": torch.get_rng_state()}
    if device.type != "cpu":
        states[device.type] = torch.get_device_module(device).get_rng_state(device)
    return states


def _set_rng_states(states: State, device: torch.device) -> None:
    random.setstate(states["python"])
    np.random.set_state(states["numpy"])
    torch.set_rng_state(states["cpu"])
    if device.type != "cpu" and device.type in states:
        torch.get_device_module(device).set_rng_state(states[device.type], device)
