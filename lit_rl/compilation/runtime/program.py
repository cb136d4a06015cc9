"""A compiled graph as a flat list of steps on preallocated buffers, like a CUDA graph for the CPU."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from lit_rl.compilation.graph import View, map_instances
from lit_rl.compilation.runtime.matmul import bind_matmul, get_address


class BuildSettings(NamedTuple):
    threads: int
    compiler: str | None
    """The C++ compiler's version. Without one, numba compiles the kernels."""
    is_deterministic: bool


class KernelSource(NamedTuple):
    argument_types: list[str]
    """One for each pointer. It starts with "const" if the kernel only reads there."""
    source: str


class Step(NamedTuple):
    """`kind` is "kernel" for Inductor's code, "matmul" for a product, or "operator" for Python.

    An operator's `arguments` are its args, its kwargs and the views that receive its results.
    """

    kind: str
    name: str
    arguments: tuple[Any, ...]
    writes: frozenset[int]


class Program(NamedTuple):
    library_path: str
    """A shared library or a numba module, whose kernels are `int kernel(void** pointers)`."""
    steps: list[Step]
    temporary_sizes: list[int]
    """In bytes, of the buffers after the inputs' storages."""
    outputs: list[View]


class Call(NamedTuple):
    """A step that is bound to memory."""

    function: int | Callable[[], None]
    """The address of a C function, or a Python function."""
    arguments: list[int]
    reads: set[int]
    writes: set[int]
    """These are addresses of storages."""
    cost: float
    """A rough time in microseconds. Results do not depend on it."""


class BoundProgram:
    """Owns the temporary buffers for running `program` on the storages of its inputs."""

    def __init__(self, program: Program, input_storages: Sequence[torch.UntypedStorage]) -> None:
        self._library_path = program.library_path
        self._argument_memory: list[np.ndarray] = []
        self.storages = [*input_storages, *map(torch.UntypedStorage, program.temporary_sizes)]
        self._tensors: dict[View, Tensor] = {}
        self.calls = list(map(self._bind_step, program.steps))
        self.outputs = list(map(self._get_tensor, program.outputs))

    def _get_tensor(self, view: View) -> Tensor:
        if view not in self._tensors:
            self._tensors[view] = view.to_tensor(self.storages)
        return self._tensors[view]

    def _bind_step(self, step: Step) -> Call:
        views = [leaf for leaf in tree_leaves(step.arguments, _is_view) if _is_view(leaf)]
        tensors = list(map(self._get_tensor, views))
        reads = {self.storages[view.storage].data_ptr() for view in views}
        writes = {self.storages[index].data_ptr() for index in step.writes}
        cost = sum(map(Tensor.numel, tensors)) / 5e3
        if step.kind == "operator":
            return Call(self._bind_operator(step), [], reads, writes, cost)
        if step.kind == "matmul":
            cost = tensors[0].numel() * tensors[-1].shape[-2] / 4e4
            function, arguments, memory = bind_matmul(*tensors)
        else:
            memory = np.array(list(map(Tensor.data_ptr, tensors)), np.int64)
            function, arguments = _load_library(self._library_path)(step.name), [memory.ctypes.data]
        self._argument_memory.append(memory)
        return Call(function, arguments, reads, writes, cost)

    def _bind_operator(self, step: Step) -> Callable[[], None]:
        operator = attrgetter(step.name)(torch.ops)
        args, kwargs, results = map_instances(View, self._get_tensor, step.arguments)

        def call_operator() -> None:
            values = operator(*args, **kwargs)
            for index, result in results.items():
                result.copy_(tree_leaves(values)[index])

        return call_operator


@cache  # which also keeps the code loaded
def _load_library(path: str) -> Callable[[str], int]:
    """Returns a function from a kernel's name to its address."""
    if not path.endswith(".py"):
        library = ctypes.CDLL(path)
        return lambda name: get_address(library[name])
    spec = spec_from_file_location(Path(path).stem, path)
    assert spec is not None and spec.loader is not None
    sys.modules[spec.name] = module = module_from_spec(spec)  # numba's cache finds the module by its name
    spec.loader.exec_module(module)
    return lambda name: getattr(module, name).address


def _is_view(value: Any) -> bool:
    return isinstance(value, View)
