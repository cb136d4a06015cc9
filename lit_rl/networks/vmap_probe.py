"""Stacks custom networks, whose `forward` may not support `torch.vmap`."""

import copy
import logging
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lit_rl.networks.network_list import MIN_STACKED_COUNT, find_network_lists
from lit_rl.networks.stacking import get_tensors, have_equal_structure
from lit_rl.utils.seeding import seed_temporarily

log = logging.getLogger("lit_rl")

TOLERANCE = 1e-3


def stack_if_equivalent(
    network: nn.Module, input_shapes: Sequence[tuple[int, ...]], targets: Sequence[nn.Module] = ()
) -> None:
    """Stacks the lists in `network` and in its `targets`, if a stacked copy computes what the loop does."""
    if all(members.is_stacked or len(members) < MIN_STACKED_COUNT for members in find_network_lists(network)):
        return
    try:
        with seed_temporarily(0), warnings.catch_warnings(action="ignore"):
            # Without a batching rule, vmap loops over the members itself.
            warnings.filterwarnings("error", "There is a performance drop")
            _compare_with_loop(network, [torch.randn(shape) for shape in input_shapes])
    except Exception as error:  # a custom network can raise anything
        log.debug("The members of %s run in a loop: %r", type(network).__name__, error)
    else:
        for module in (network, *targets):
            _stack_all(module)


def _stack_all(network: nn.Module) -> None:
    for members in reversed(find_network_lists(network)):
        members.stack()


def _compare_with_loop(network: nn.Module, inputs: list[Tensor]) -> None:
    """Raises if stacking fails or changes the result. It runs only copies of `network`."""
    looped = copy.deepcopy(network).cpu()
    _stack_all(stacked := copy.deepcopy(looped))
    for is_training in (False, True):
        expected = _run_without_assignments(looped.train(is_training), inputs)
        outputs = stacked.train(is_training)(*inputs)
        if not is_training:  # dropout would differ
            torch.testing.assert_close(outputs, expected, atol=TOLERANCE, rtol=TOLERANCE)
        if outputs.requires_grad:
            outputs.sum().backward()


def _run_without_assignments(network: nn.Module, inputs: list[Tensor]) -> Tensor:
    """A stacked member is a temporary object, so whatever its `forward` assigns to it would be lost."""
    snapshot, tensors = copy.deepcopy(network), get_tensors(network)
    outputs = network(*inputs)
    has_new_tensor = any(tensors.get(name) is not tensor for name, tensor in get_tensors(network).items())
    if has_new_tensor or not have_equal_structure(network, snapshot):
        raise ValueError("forward assigns an attribute, or an attribute is not plain data.")
    return outputs
