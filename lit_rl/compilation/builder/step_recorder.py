"""Lists the steps of a function of tensors, in a dry run on fake ones."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from lit_rl.compilation.graph import View, list_storages, map_instances
from lit_rl.compilation.runtime.program import KernelSource, Program, Step

aten = torch.ops.aten
MATMULS = {aten.mm.out, aten.bmm.out}
ALLOCATIONS = {aten.empty_strided.default, aten.empty.memory_format}


class StepRecorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.kernels: list[KernelSource] = []
        self._steps: list[Step] = []
        self._storages: dict[torch.UntypedStorage, int] = {}

    def record(self, function: Callable[[list[Tensor]], Sequence[Tensor]], inputs: list[Tensor]) -> Program:
        """The program has no library yet."""
        with FakeTensorMode() as fake_mode:
            fake_inputs = list(map(fake_mode.from_tensor, inputs))
            self._storages = {storage: index for index, storage in enumerate(list_storages(fake_inputs))}
            input_count = len(self._storages)
            with self:
                outputs = list(map(self._make_view, function(fake_inputs)))
        return Program(
            "", self._steps, [storage.nbytes() for storage in self._storages][input_count:], outputs
        )

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = operation(*args, **kwargs)
        if operation in MATMULS:
            views = tuple(map(self._make_view, (kwargs["out"], *args)))
            self._steps.append(Step("matmul", str(operation), views, frozenset([views[0].storage])))
        elif operation not in ALLOCATIONS and not operation.is_view and operation.namespace != "prim":
            self._add_operator(operation, args, kwargs, result)
        return result

    def _add_operator(self, operation: Any, args: Any, kwargs: Any, result: Any) -> None:
        arguments = map_instances(Tensor, self._make_view, (args, kwargs))
        read = {
            self._make_view(leaf).storage for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)
        }
        results = {
            index: view
            for index, value in enumerate(tree_leaves(result))
            if isinstance(value, Tensor) and (view := self._make_view(value)).storage not in read
        }
        # Schemas do not declare every write, such as a collective's, so any argument may be written.
        writes = frozenset({*read, *(view.storage for view in results.values())})
        self._steps.append(Step("operator", str(operation), (*arguments, results), writes))

    def add_kernel(self, argument_types: list[str], source: str) -> Callable[..., None]:
        """Returns a function that stands for the kernel in the dry run."""
        if (kernel := KernelSource(argument_types, source)) not in self.kernels:
            self.kernels.append(kernel)
        return partial(self._add_kernel_step, f"kernel_{self.kernels.index(kernel)}", argument_types)

    def _add_kernel_step(self, name: str, argument_types: list[str], *tensors: Tensor) -> None:
        views = tuple(map(self._make_view, tensors))
        pairs = zip(views, argument_types, strict=True)
        writes = frozenset(view.storage for view, type_name in pairs if not type_name.startswith("const"))
        self._steps.append(Step("kernel", name, views, writes))

    def _make_view(self, tensor: Tensor) -> View:
        return View.from_tensor(tensor, self._storages)
