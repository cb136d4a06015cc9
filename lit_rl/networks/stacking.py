"""Converts between networks of one architecture and one network whose tensors are `[members, ...]`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

TENSOR_CONTAINERS = ("_parameters", "_buffers")


def get_tensors(network: nn.Module) -> dict[str, Tensor]:
    return dict(network.named_parameters()) | dict(network.named_buffers())


def replace_tensors(network: nn.Module, get_tensor: Callable[[str], Tensor], prefix: str = "") -> nn.Module:
    """A shallow copy of `network` in which each parameter and buffer is `get_tensor(name)`.

    Unlike `torch.func.functional_call`, it never modifies `network`, which another thread may be reading.
    """
    attributes = dict(network.__dict__)
    for container in TENSOR_CONTAINERS:
        attributes[container] = {
            name: None if tensor is None else get_tensor(prefix + name)
            for name, tensor in attributes[container].items()
        }
    attributes["_modules"] = {
        name: None if child is None else replace_tensors(child, get_tensor, f"{prefix}{name}.")
        for name, child in network._modules.items()
    }
    replica = object.__new__(type(network))
    replica.__dict__.update(attributes)
    return replica


def stack_networks(networks: Sequence[nn.Module]) -> nn.Module:
    """A network like each of `networks`, with copies of their tensors stacked along a new first dimension."""
    tensors = [get_tensors(network) for network in networks]

    def stack_tensor(name: str) -> Tensor:
        first, values = tensors[0][name], torch.stack([member[name].detach() for member in tensors])
        return nn.Parameter(values, first.requires_grad) if isinstance(first, nn.Parameter) else values

    return replace_tensors(networks[0], stack_tensor)


def select_member(stacked: nn.Module, index: int) -> nn.Module:
    """A network whose tensors are views of those of `stacked`, so that writes and gradients reach them."""
    tensors, parameters = get_tensors(stacked), dict(stacked.named_parameters())

    def select_tensor(name: str) -> Tensor:
        view = tensors[name][index]
        if not torch.compiler.is_compiling():  # torch cannot deep-copy a tensor that is not a leaf
            view.__dict__["__deepcopy__"] = partial(
                _copy_member_tensor, tensors[name], index, name in parameters
            )
        return view

    with torch.enable_grad():  # the caller may keep the member beyond a `no_grad` block
        return replace_tensors(stacked, select_tensor)


def can_stack(networks: Sequence[nn.Module]) -> bool:
    """Whether `networks` differ only in the values of their parameters and buffers, and share none."""
    modules = [[module for _, module in net.named_modules(remove_duplicate=False)] for net in networks]
    tensors = [tensor for member in modules for module in member for tensor in _list_own_tensors(module)]
    return (
        0 < len(tensors) == len(set(map(id, tensors)))
        and all(isinstance(param, nn.Parameter) for network in networks for param in network.parameters())
        and not any(map(nn.parameter.is_lazy, tensors))
        and not any(map(_has_hooks_or_extra_state, modules[0]))
        and all(have_equal_structure(networks[0], network) for network in networks[1:])
    )


def have_equal_structure(first: nn.Module, second: nn.Module) -> bool:
    """Compares classes, Python attributes, and all but the values of parameters and buffers."""
    return _are_equal(_describe_module(first), _describe_module(second))


def _describe_module(module: nn.Module) -> Any:
    attributes = module.__getstate__()
    for container in TENSOR_CONTAINERS:
        attributes[container] = [
            (name, None if x is None else (tuple(x.shape), x.dtype, str(x.device), x.requires_grad))
            for name, x in attributes[container].items()
        ]
    attributes["_modules"] = [
        (name, None if child is None else _describe_module(child)) for name, child in module._modules.items()
    ]
    return type(module), attributes


def _are_equal(first: Any, second: Any) -> bool:
    """Plain data is compared by value. Any other object could hold a member's own state."""
    if first is second or type(first) is not type(second):
        return first is second
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(_are_equal(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(_are_equal, first, second))
    return isinstance(first, int | float | str | set) and first == second


def _has_hooks_or_extra_state(module: nn.Module) -> bool:
    has_hooks = any(value for name, value in vars(module).items() if name.endswith("_hooks"))
    return has_hooks or type(module).get_extra_state is not nn.Module.get_extra_state


def _list_own_tensors(module: nn.Module) -> list[Tensor]:
    return [x for name in TENSOR_CONTAINERS for x in vars(module)[name].values() if x is not None]


def _copy_member_tensor(stacked: Tensor, index: int, is_parameter: bool, memo: dict[int, Any]) -> Tensor:
    values = stacked.detach()[index].clone()
    return nn.Parameter(values, stacked.requires_grad) if is_parameter else values
