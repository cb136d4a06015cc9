"""A computation as plain values, which can be hashed, and sent to the process that compiles it."""

import copyreg
import pkgutil
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

# Its own reducer makes pickle search every module for its name, and can pick one that the builder lacks.
copyreg.pickle(torch.memory_format, lambda value: (pkgutil.resolve_name, (str(value),)))


class View(NamedTuple):
    """A tensor in one of a list of storages."""

    storage: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int

    @classmethod
    def from_tensor(cls, tensor: Tensor, storages: dict[torch.UntypedStorage, int]) -> "View":
        """Adds the tensor's storage to `storages`, which maps each to its index."""
        index = storages.setdefault(tensor.untyped_storage(), len(storages))
        return cls(index, tensor.dtype, tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))

    @property
    def byte_range(self) -> range:
        """From the first byte of the storage that it uses to the last."""
        extent = 1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.stride, strict=True))
        return range(self.offset * self.dtype.itemsize, (self.offset + extent) * self.dtype.itemsize)

    def to_tensor(self, storages: Sequence[torch.UntypedStorage]) -> Tensor:
        return torch.empty(0, dtype=self.dtype).set_(
            storages[self.storage], self.offset, self.shape, self.stride
        )


class Value(NamedTuple):
    """A tensor in a graph: an input if `operation` is None, and otherwise one of an operation's results."""

    operation: int | None
    position: int


class Operation(NamedTuple):
    name: str
    """In `torch.ops`, such as "aten.mm.default"."""
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Graph(NamedTuple):
    inputs: list[View]
    operations: list[Operation]
    outputs: list[Value]


def list_storages(tensors: Iterable[Tensor]) -> list[torch.UntypedStorage]:
    """Without duplicates."""
    return list(dict.fromkeys(tensor.untyped_storage() for tensor in tensors))


def map_instances(cls: type, function: Any, tree: Any) -> Any:
    """Applies `function` to each instance of `cls` in nested lists, tuples and dicts."""
    return tree_map(
        lambda leaf: function(leaf) if isinstance(leaf, cls) else leaf,
        tree,
        is_leaf=lambda x: isinstance(x, cls),
    )
