"""The base class of `Ensemble` and `PerSeat`: a list of networks that run as one batched network."""

import copy
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import torch
from torch import Tensor, nn

from lit_rl.networks.stacking import can_stack, get_tensors, replace_tensors, select_member, stack_networks
from lit_rl.utils.activations import ACTIVATIONS

MIN_STACKED_COUNT = 3  # two networks stay independent chains of operations, which can run on a core each
BUILT_IN_LAYERS = {"Sequential", "BatchNorm1d", "LayerNorm", *ACTIVATIONS.values()}


class NetworkList(nn.ModuleList):
    """Stacks the tensors of its members where it can, so that no operation is repeated for each member.

    A stacked list has one child, `stacked`, and `parameters()` yields its `[members, ...]` tensors. Indexing
    returns a view of a member, and the state dict has the keys of an `nn.ModuleList`.

    Built-in networks are stacked on construction. Other classes need `stack_if_equivalent`, and so inputs.

    Args:
        stack: If false, the members keep their own parameters and always run in a loop.
    """

    stacked: nn.Module

    def __init__(self, modules: Iterable[nn.Module] | None = None, *, stack: bool = True) -> None:
        self._allows_stacking, self._stacked_count = stack, 0
        self._originals: tuple[nn.Module, ...] = ()
        super().__init__(modules)
        if all(map(_is_built_in, (module for member in self for module in member.modules()))):
            self.stack()

    @property
    def is_stacked(self) -> bool:
        return self._stacked_count > 0

    def stack(self) -> None:
        """Replaces the parameters, if the members qualify. Their `forward` must support `torch.vmap`."""
        if self.is_stacked or not self._allows_stacking or len(self) < MIN_STACKED_COUNT:
            return
        if can_stack(members := tuple(self)):
            self._modules = {"stacked": stack_networks(members)}
            for inner_list in find_network_lists(self.stacked):
                inner_list._originals = ()  # they belong to the first member
            self._stacked_count, self._originals = len(members), members
            self._update_originals()

    def unstack(self) -> None:
        """Gives each member its own parameters again."""
        if self.is_stacked:
            copies = [copy.deepcopy(member) for member in self]
            for original, source in zip(self._originals, copies, strict=False):
                _share_state(original, source)
            members = self._originals or copies
            self._modules, self._stacked_count, self._originals = {}, 0, ()
            self.extend(members)

    def map_stacked(self, call: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        """Stacks `call(member, *member_inputs)` over the members. Each input is `[members, ...]`."""

        def call_member(tensors: dict[str, Tensor], *member_inputs: Tensor) -> Tensor:
            return call(replace_tensors(self.stacked, lambda name: tensors[name]), *member_inputs)

        return torch.vmap(call_member, randomness="different")(get_tensors(self.stacked), *inputs)

    # The interface of `nn.ModuleList`

    def __len__(self) -> int:
        return self._stacked_count or len(self._modules)

    def __iter__(self) -> Iterator[nn.Module]:
        return iter([self[index] for index in range(len(self))])

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return type(self)(list(self)[index], stack=False)  # stacking would copy the weights
        index = range(len(self))[operator.index(index)]
        return select_member(self.stacked, index) if self.is_stacked else self._modules[str(index)]

    def __setitem__(self, index: int, module: nn.Module) -> None:
        self.unstack()
        super().__setitem__(index, module)

    def __delitem__(self, index: int | slice) -> None:
        self.unstack()
        super().__delitem__(index)

    def insert(self, index: int, module: nn.Module) -> None:
        self.unstack()
        super().insert(index, module)

    def add_module(self, name: str, module: nn.Module | None) -> None:
        self.unstack()
        super().add_module(name, module)

    # The interface of `nn.Module`

    def apply(self, fn: Callable[[nn.Module], None]) -> Self:
        """An initializer must see each member's shapes, from which it takes the fan-in."""
        for member in self:
            member.apply(fn)
        fn(self)
        return self

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        if self.is_stacked:
            return nn.ModuleList(self).state_dict(*args, **kwargs)
        return super().state_dict(*args, **kwargs)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        arguments = local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        # A list inside a stacked list has been loaded already, through the members of the outer one.
        if self.is_stacked and not any(key.startswith(f"{prefix}stacked.") for key in state_dict):
            keys = [key for key in state_dict if key.startswith(prefix)]
            weights = {key.removeprefix(prefix): state_dict.pop(key) for key in keys}
            try:
                result = nn.ModuleList(self).load_state_dict(weights, strict=False)
            except RuntimeError as error:
                error_msgs.append(str(error).partition("\n\t")[2].replace(" for ", f" for {prefix}"))
            else:
                missing_keys += [prefix + key for key in result.missing_keys]
                unexpected_keys += [prefix + key for key in result.unexpected_keys]
            # torch goes on to load the children, which then get their own tensors.
            for name, module in self.stacked.named_modules(prefix=f"{prefix}stacked"):
                module._save_to_state_dict(state_dict, f"{name}.", keep_vars=True)
        super()._load_from_state_dict(state_dict, prefix, *arguments)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        self._update_originals()  # a change of device or dtype allocates new tensors
        return self

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_originals": ()}

    def _update_originals(self) -> None:
        """The networks that the caller passed continue to have the current weights."""
        for index, original in enumerate(self._originals):
            _share_state(original, self[index])


def find_network_lists(network: nn.Module) -> list[NetworkList]:
    """Outer lists come before the lists inside them."""
    return [module for module in network.modules() if isinstance(module, NetworkList)]


def unstack_all(network: nn.Module) -> None:
    if isinstance(network, NetworkList):
        network.unstack()
    for child in network.children():
        unstack_all(child)


def _share_state(target: nn.Module, source: nn.Module) -> None:
    source_tensors = get_tensors(source)
    for name, tensor in get_tensors(target).items():
        tensor.data = source_tensors[name].detach()
        tensor.requires_grad_(source_tensors[name].requires_grad)
    for target_module, source_module in zip(target.modules(), source.modules(), strict=True):
        target_module.training = source_module.training
    for network_list in find_network_lists(target):
        network_list._update_originals()


def _is_built_in(module: nn.Module) -> bool:
    package, name = type(module).__module__, type(module).__name__
    return package.startswith("lit_rl.networks.") or (
        package.startswith("torch.") and name in BUILT_IN_LAYERS
    )
