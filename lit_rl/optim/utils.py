"""Gradient steps and hyperparameter changes, for the built-in `Adam` and for torch's optimizers."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from lit_rl.optim.adam import Adam

HYPERPARAMETER_NAMES = ("lr", "weight_decay")
INITIAL_LR = "undecayed_lr"  # the parameter group's key for the learning rate before any decay


def get_trainable_parameters(optimizer: Optimizer) -> list[Tensor]:
    return [param for group in optimizer.param_groups for param in group["params"] if param.requires_grad]


def clip_and_step(optimizer: Optimizer, grads: Sequence[Tensor], max_grad_norm: float | None) -> None:
    """Clips the global norm of `grads`, one per trainable parameter, and steps `optimizer`."""
    if max_grad_norm is not None:
        norm = torch.stack([grad.square().sum() for grad in grads]).sum().sqrt()
        clip_coef = (max_grad_norm / (norm + 1e-6)).clamp(max=1.0)
        grads = [grad * clip_coef for grad in grads]
    if isinstance(optimizer, Adam):
        remaining = iter(grads)
        params = [param for group in optimizer.param_groups for param in group["params"]]
        optimizer.apply_gradients([next(remaining) if param.requires_grad else None for param in params])
    else:
        for param, grad in zip(get_trainable_parameters(optimizer), grads, strict=True):
            param.grad = grad
        optimizer.step()


def estimate_grad_norm(network: nn.Module, optimizers: Iterable[Optimizer]) -> float | None:
    """The root mean square of recent gradient norms, from the built-in Adam's second moments."""
    network_params = set(network.parameters())
    squares = [
        optimizer.state[param]["exp_avg_sq"].sum() / group["bias_corrections"][1].clamp(min=1e-12)
        for optimizer in optimizers
        if isinstance(optimizer, Adam)
        for group in optimizer.param_groups
        for param in group["params"]
        if param in network_params
    ]
    return float(torch.stack(squares).sum().sqrt()) if squares else None


def set_learning_rate(group: dict[str, Any], learning_rate: float) -> None:
    """Sets a parameter group's learning rate. A tensor is filled in place, to avoid recompilation."""
    if isinstance(group["lr"], Tensor):
        group["lr"].fill_(learning_rate)
    else:
        group["lr"] = learning_rate


def schedule_learning_rate(group: dict[str, Any], schedule: Callable[[float], float]) -> None:
    """Sets the group's learning rate to `schedule` of its initial one."""
    set_learning_rate(group, schedule(group.setdefault(INITIAL_LR, float(group["lr"]))))


def get_hyperparameters(optimizers: Iterable[Optimizer]) -> list[dict[str, float]]:
    groups = [group for optimizer in optimizers for group in optimizer.param_groups]
    return [{name: float(group[name]) for name in HYPERPARAMETER_NAMES if name in group} for group in groups]


def apply_hyperparameter_overrides(
    states: Iterable[dict[str, Any]], saved: list[dict[str, float]], current: list[dict[str, float]]
) -> None:
    """Writes into saved optimizer `states` each hyperparameter that differs from its `saved` value."""
    groups = [group for state in states for group in state["param_groups"]]
    for group, old, new in zip(groups, saved, current, strict=True):
        was_decayed = group.pop(INITIAL_LR, None) is not None  # a remaining decay callback reapplies it
        if was_decayed or old["lr"] != new["lr"]:
            set_learning_rate(group, new["lr"])
        if old.get("weight_decay") != new.get("weight_decay"):
            group["weight_decay"] = new["weight_decay"]
