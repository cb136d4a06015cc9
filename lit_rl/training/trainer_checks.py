"""Trainer settings that the update cannot honor are rejected by name, never ignored."""

from lightning.pytorch import Trainer
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy

from lit_rl.errors import InputError

PRECISIONS = ("32-true", "bf16-mixed")


def validate_trainer(trainer: Trainer) -> None:
    strategy = trainer.strategy
    # Others shard the weights or replace the optimizer, and DeepSpeed's does so while being a DDPStrategy.
    if not isinstance(strategy, SingleDeviceStrategy | DDPStrategy) or strategy.handles_gradient_accumulation:
        raise InputError(f"strategy={type(strategy).__name__} is not supported: use one device or 'ddp'.")
    if trainer.precision not in PRECISIONS:
        raise InputError(f"precision={trainer.precision} is not supported: use {' or '.join(PRECISIONS)}.")
    if trainer.overfit_batches:  # type: ignore[attr-defined]
        raise InputError("overfit_batches is not supported: every iteration samples new batches.")
    # Lightning itself rejects gradient_clip_val and accumulate_grad_batches under manual optimization.
