"""A policy's network as a compiled program. Eagerly, calling its layers costs more than computing them."""

from concurrent.futures import Future
from contextlib import suppress
from types import MethodType
from typing import Any

import numpy as np
import torch

from lit_rl.compilation.graph import list_storages
from lit_rl.compilation.guards import trace_repeatable_call
from lit_rl.compilation.program_cache import request_program
from lit_rl.compilation.runtime.executor import KernelError, bind_calls
from lit_rl.compilation.runtime.program import BoundProgram, Program
from lit_rl.compilation.tracing import Trace
from lit_rl.utils.nested import list_leaves, map_leaves


def prefetch_forward(forward: MethodType, example_inputs: tuple[Any, ...]) -> None:
    """Starts any build that `CompiledPolicyForward` will need. That reports any error."""
    with suppress(Exception):
        _request_forward(forward, example_inputs)


def _request_forward(forward: MethodType, example_inputs: tuple[Any, ...]) -> tuple[Trace, Future[Program]]:
    trace, _ = trace_repeatable_call(
        forward, map_leaves(torch.tensor, example_inputs), forward, is_builtin_only=False
    )
    return trace, request_program(trace.graph, threads=1)  # it runs beside the learner


class CompiledPolicyForward:
    """Runs `forward` on NumPy arrays, in blocks of as many rows as `example_inputs` have.

    Nothing guards it, since a policy's network is a private copy whose tensors change only in place.
    """

    def __init__(self, forward: MethodType, example_inputs: tuple[Any, ...]) -> None:
        trace, future = _request_forward(forward, example_inputs)
        self._program = program = BoundProgram(future.result(), list_storages(trace.arguments + trace.state))
        self._inputs = [tensor.numpy() for tensor in trace.arguments]
        self._outputs = map_leaves(lambda index: program.outputs[index].numpy(), trace.result)
        self._functions, self._block_rows = bind_calls(program.calls), len(self._inputs[0])

    def __call__(self, inputs: tuple[Any, ...]) -> dict[str, np.ndarray]:
        """The next call may overwrite the arrays that this returns."""
        arrays = list_leaves(inputs)
        if (row_count := len(arrays[0])) > self._block_rows:
            return self._run_blocks(arrays)
        rows = ... if row_count == self._block_rows else slice(row_count)  # any others keep earlier inputs
        for index, buffer in enumerate(self._inputs):
            buffer[rows] = arrays[index]
        for function in self._functions:
            if function():
                raise KernelError
        return (
            self._outputs.copy()
            if rows is ...
            else {name: array[rows] for name, array in self._outputs.items()}
        )

    def _run_blocks(self, arrays: list[np.ndarray]) -> dict[str, np.ndarray]:
        row_count = len(arrays[0])
        outputs = map_leaves(
            lambda array: np.empty((row_count, *array.shape[1:]), array.dtype), self._outputs
        )
        for start in range(0, row_count, self._block_rows):
            rows = slice(start, start + self._block_rows)
            for name, array in self(tuple(array[rows] for array in arrays)).items():
                outputs[name][rows] = array
        return outputs
