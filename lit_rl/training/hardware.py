"""Chooses the device and the precision from hardware capabilities, never from a benchmark."""

from typing import Any

import torch
from lightning.pytorch import Trainer

from lit_rl.errors import InputError
from lit_rl.training.loop import get_training_loop


def choose_accelerator(requested: str, devices: int) -> str:
    """`auto` selects CUDA if available, and otherwise the CPU. Apple's MPS must be requested explicitly."""
    gpu_count = torch.cuda.device_count() if requested != "cpu" and torch.cuda.is_available() else 0
    if requested == "cpu" or (requested == "auto" and not gpu_count):
        return "cpu"
    accelerator, available = (
        ("mps", int(torch.backends.mps.is_available())) if requested == "mps" else ("cuda", gpu_count)
    )
    if available < devices:
        raise InputError(
            f"trainer.accelerator={requested} with trainer.devices={devices} needs {devices} {accelerator} "
            f"device(s), but this machine has {available}. Set trainer.accelerator=cpu to use the CPU."
        )
    return accelerator


def choose_precision(requested: str, accelerator: str) -> str:
    if requested != "auto":
        return requested
    return "bf16-mixed" if has_bfloat16(accelerator) else "32-true"


def has_bfloat16(accelerator: str) -> bool:
    if accelerator == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    return accelerator == "cpu" and bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def get_runtime_info(trainer: Trainer) -> dict[str, Any]:
    return {
        "device": trainer.strategy.root_device.type,
        "ranks": trainer.world_size,
        "precision": trainer.precision,
        "compiled": get_training_loop(trainer).is_compiled,
    }


def get_determinism_info(accelerator: str) -> dict[str, Any]:
    is_gpu = accelerator == "cuda"
    return {
        "processor": torch.cuda.get_device_name() if is_gpu else torch.backends.cpu.get_cpu_capability(),
        "bfloat16": has_bfloat16(accelerator),
        "threads": torch.get_num_threads(),
        "torch": str(torch.__version__),
    }
