"""Records the ATen operations of one call, in milliseconds.

Dynamo and `make_fx` take seconds, since they infer shapes with fake tensors. This runs the real call, and
then undoes its effects. The graph is a complete cache key: whatever shaped it shows in it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from lit_rl.compilation.graph import Graph, Operation, Value, View, list_storages, map_instances
from lit_rl.utils.nested import list_leaves, map_leaves

aten = torch.ops.aten
DATA_DEPENDENT_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class TracingError(Exception):
    """No single graph describes the call."""


class Trace(NamedTuple):
    graph: Graph
    arguments: list[Tensor]
    """The argument's leaves, which are the graph's first inputs."""
    state: list[Tensor]
    """The other inputs: every tensor that existed before the call, such as weights."""
    result: Any
    """The result's structure, with the index of the graph's output in place of each tensor."""


def trace_call(function: Callable[[Any], Any], argument: Any) -> Trace:
    """The argument and the result are tensors nested in tuples and dicts."""
    recorder, arguments = _OperationRecorder(), list_leaves(argument)
    outputs: list[Value] = []

    def add_output(tensor: Tensor) -> int:
        # A copy, since Inductor's code leaves out an output that is a view of an input or of another output.
        outputs.append(recorder.get_value(tensor.detach().clone(memory_format=torch.contiguous_format)))
        return len(outputs) - 1

    if len(set(map(recorder.get_value, arguments))) < len(arguments):
        raise TracingError("One tensor is in the argument twice.")
    try:
        with torch.random.fork_rng(devices=[]), _FunctionInterceptor(), recorder:
            result = map_leaves(add_output, function(argument))
    finally:
        for tensor, contents in zip(recorder.inputs, recorder.initial_contents, strict=True):
            if not tensor.equal(contents):  # an expanded tensor cannot be written
                tensor.copy_(contents)
    storages: dict[torch.UntypedStorage, int] = {}
    views = [View.from_tensor(tensor, storages) for tensor in recorder.inputs]
    state = recorder.inputs[len(arguments) :]
    if len(storages) < len(list_storages(arguments)) + len(state):
        raise TracingError(f"Some of the {len(state)} state tensors share memory.")
    return Trace(Graph(views, recorder.operations, outputs), arguments, state, result)


class _OperationRecorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.operations: list[Operation] = []
        self.inputs: list[Tensor] = []
        self.initial_contents: list[Tensor] = []
        self._values: dict[Tensor, Value] = {}

    def get_value(self, tensor: Tensor) -> Value:
        """A tensor that no operation has returned becomes an input."""
        if tensor not in self._values:
            self._values[tensor] = Value(None, len(self.inputs))
            self.inputs.append(tensor.detach())
            self.initial_contents.append(tensor.detach().clone())
        return self._values[tensor]

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if _depends_on_values(operation, args):
            raise TracingError(f"{operation} depends on a tensor's values.")
        if operation is aten.lift_fresh.default:  # `torch.tensor(...)`, which the call may modify
            operation = aten.clone.default
        self.operations.append(
            Operation(str(operation), *map_instances(Tensor, self.get_value, (args, kwargs)))
        )
        # Ranks need not trace at the same time, so a collective only keeps its tensor's shape.
        result = args[0].clone() if operation.namespace == "_c10d_functional" else operation(*args, **kwargs)
        for position, tensor in enumerate(result if isinstance(result, (tuple, list)) else [result]):
            if isinstance(tensor, Tensor):
                self._values[tensor] = Value(len(self.operations) - 1, position)
        return result


def _depends_on_values(operation: Any, args: Any) -> bool:
    if operation is aten.index.Tensor:
        return any(index is not None and index.dtype in (torch.bool, torch.uint8) for index in args[1])
    return not DATA_DEPENDENT_TAGS.isdisjoint(operation.tags)


class _FunctionInterceptor(TorchFunctionMode):
    """Handles the functions that the recorder would miss, or could not put in a graph."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (Tensor.tolist, Tensor.numpy, Tensor.__array__):
            raise TracingError(f"{function.__name__} reads a tensor's values.")
        if function is dist.all_reduce:
            options = kwargs or {}
            if options.get("group") or options.get("async_op") or options.get("op") != dist.ReduceOp.SUM:
                raise TracingError("Only a blocking sum over all ranks can be traced.")
            collectives = torch.ops._c10d_functional
            total = collectives.all_reduce(args[0], "sum", dist.group.WORLD.group_name)  # type: ignore[union-attr]
            return args[0].copy_(collectives.wait_tensor(total))
        return function(*args, **kwargs or {})
