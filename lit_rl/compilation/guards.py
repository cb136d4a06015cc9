"""Tells when a trace is out of date, by watching the attributes that the traced code could have read.

That suffices for the code of lit_rl and torch, which keeps its settings in attributes. Other code may read
anything, so it needs dynamo's guards.
"""

import gc
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType, MethodType
from typing import Any

import torch
from torch import Tensor, nn

from lit_rl.compilation.tracing import Trace, TracingError, trace_call
from lit_rl.utils.nested import list_leaves

# Importing tensordict patches `torch.vmap`.
BUILTIN_PACKAGES = {"lit_rl", "torch", "tensordict", "lightning", *sys.stdlib_module_names}
MODULE_NAMES = {"_modules", "_parameters", "_buffers"}  # `nn.Module.__getattr__` reads them by string


class Guard:
    """Watches what can be reached from `root` through containers and through attributes in `names`."""

    def __init__(self, root: Any, names: set[str]) -> None:
        self._containers: list[Any] = []
        self._tensors: list[Tensor] = []
        self._owners: list[Any] = []
        self._keys: list[Any] = []
        visited, stack = set(), [root]
        while stack:
            value = stack.pop()
            if id(value) in visited:
                continue
            visited.add(id(value))
            if isinstance(value, Tensor):
                self._tensors.append(value)
            elif isinstance(value, MethodType):
                stack.append(value.__self__)
            elif isinstance(value, (list, tuple)):
                stack += self._watch_items(value, range(len(value)))
            elif isinstance(value, dict):
                stack += self._watch_items(value, list(value))
            elif hasattr(value, "__dict__"):
                keys = (names | MODULE_NAMES if isinstance(value, nn.Module) else names).intersection(
                    vars(value)
                )
                stack += self._watch_items(vars(value), keys)
        self._parameters = [tensor for tensor in self._tensors if isinstance(tensor, nn.Parameter)]
        self._values = list(map(operator.getitem, self._owners, self._keys))
        self._summary = self._summarize()

    def is_valid(self) -> bool:
        try:
            if self._summarize() != self._summary:
                return False
            values = list(map(operator.getitem, self._owners, self._keys))
        except KeyError:
            return False
        return all(map(operator.is_, values, self._values)) or all(map(_are_equal, values, self._values))

    def _watch_items(self, container: Any, keys: Any) -> list[Any]:
        self._containers.append(container)
        self._owners += [container] * len(keys)
        self._keys += keys
        return [container[key] for key in keys]

    def _summarize(self) -> list[int]:
        """A length shows an added hook or attribute, and an address shows an assignment to `data`."""
        requires_grad = map(operator.attrgetter("requires_grad"), self._parameters)
        return [*map(len, self._containers), *map(Tensor.data_ptr, self._tensors), *requires_grad]


def trace_repeatable_call(
    function: Callable[[Any], Any], argument: Any, root: Any, *, is_builtin_only: bool
) -> tuple[Trace, set[str]]:
    """Returns a trace that repeating the call does not change, and the attribute names that its code uses.

    Args:
        root: The object through which `function` reaches its state.
        is_builtin_only: Whether to raise a `TracingError` before any code outside `BUILTIN_PACKAGES` runs.
    """
    codes: set[CodeType] = set()

    def record_call(frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and frame.f_code not in codes:
            codes.add(frame.f_code)
            module = frame.f_globals.get("__name__", "")
            is_builtin = module.partition(".")[0] in BUILTIN_PACKAGES or module.startswith("namedtuple_")
            if is_builtin_only and not is_builtin:
                raise TracingError(f"{module}.{frame.f_code.co_qualname} is not built in.")

    profiler, was_collecting = sys.getprofile(), gc.isenabled()
    gc.disable()  # a finalizer would count as a call
    sys.setprofile(record_call)
    try:
        trace = trace_call(function, argument)
    finally:
        sys.setprofile(profiler)
        if was_collecting:
            gc.enable()
    names = {name for code in codes for name in code.co_names}
    guard = Guard(root, names)
    with _randomize(argument):
        second = trace_call(function, argument)
    # A tensor that the call makes from Python's or NumPy's values looks like state, but differs.
    if not (
        guard.is_valid()
        and second.graph == trace.graph
        and all(map(_have_equal_values, second.state, trace.state))
    ):
        raise TracingError("Each call changes Python state, or depends on it.")
    return trace, names


@contextmanager
def _randomize(argument: Any) -> Iterator[None]:
    tensors = [tensor for tensor in list_leaves(argument) if tensor.is_floating_point()]
    contents, generator = list(map(Tensor.clone, tensors)), torch.Generator().manual_seed(0)
    try:
        for tensor in tensors:
            tensor.uniform_(0.1, 0.9, generator=generator)
        yield
    finally:
        for tensor, saved in zip(tensors, contents, strict=True):
            tensor.copy_(saved)


def _have_equal_values(first: Tensor, second: Tensor) -> bool:
    return first.data_ptr() == second.data_ptr() or first.equal(second)


def _are_equal(first: Any, second: Any) -> bool:
    return first is second or (
        type(first) is type(second) and isinstance(first, (int, float, str)) and first == second
    )
