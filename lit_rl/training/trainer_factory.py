"""Configures Lightning's Trainer for one rank."""

from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar, Timer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment

from lit_rl.distributed.strategy import PreinitializedDDPStrategy
from lit_rl.distributed.topology import Topology
from lit_rl.errors import InputError
from lit_rl.training.profiler import UpdateProfiler
from lit_rl.training.signal_connector import disable_lightning_signal_handlers
from lit_rl.training.timer import RunTimer, parse_max_time


def uses_ddp(config: dict[str, Any], topology: Topology) -> bool:
    return topology.world_size > 1 or config["trainer"].get("strategy") == "ddp"


def build_trainer(
    config: dict[str, Any], topology: Topology, accelerator: str, callbacks: list[Callback], logger: Any
) -> Trainer:
    _check_loggers(config, callbacks, logger)
    options = config["trainer"] | {
        "accelerator": accelerator,
        "devices": topology.devices,
        "num_nodes": topology.num_nodes,
        "logger": logger or False,
    }
    if not uses_ddp(config, topology):
        options["plugins"] = LightningEnvironment()  # or Lightning would treat a SLURM task as a rank
    elif accelerator == "mps":
        raise InputError("trainer.accelerator=mps supports only one device with trainer.strategy=auto.")
    else:
        options["strategy"] = PreinitializedDDPStrategy()
    if (max_time := options.pop("max_time", None)) is not None:
        if any(isinstance(callback, Timer) for callback in callbacks):
            raise InputError("trainer.max_time cannot be combined with a Timer in callbacks.")
        callbacks = [*callbacks, RunTimer(parse_max_time(max_time))]
    if options.get("profiler") == "pytorch":
        options["profiler"] = UpdateProfiler(config)
    trainer = Trainer(
        **options,
        precision=config["precision"],
        default_root_dir=config["run_dir"],
        callbacks=callbacks,
        max_epochs=-1,
        enable_checkpointing=any(isinstance(callback, Checkpoint) for callback in callbacks),
        enable_progress_bar=any(isinstance(callback, ProgressBar) for callback in callbacks),
        enable_model_summary=False,
    )
    disable_lightning_signal_handlers(trainer)
    return trainer


def _check_loggers(config: dict[str, Any], callbacks: list[Callback], logger: Any) -> None:
    if (settings := config["trainer"].get("logger")) is not None and not isinstance(logger, Logger):
        raise InputError(f"trainer.logger must be a Lightning Logger, got {settings['_target_']}.")
    # A custom class under callbacks.wandb may read the mode too.
    has_wandb_callback = config["callbacks"].get("wandb") is not None or any(
        base.__name__ == "WandB" for callback in callbacks for base in type(callback).__mro__
    )
    if (mode := config["wandb"]["mode"]) != "disabled" and not has_wandb_callback:
        raise InputError(
            f"wandb.mode={mode} requires callbacks.wandb. Set wandb.mode=disabled, or "
            "callbacks.wandb._target_=lit_rl.callbacks.WandB."
        )
