"""Repeats a call of a compiled graph on other inputs, without going through dynamo."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from lit_rl.utils.nested import list_leaves, map_leaves


class GraphCall:
    """What dynamo passed to a graph for one call, and how it built the result from the graph's outputs.

    The argument and the result are tensors nested in tuples and dicts.
    """

    def __init__(
        self,
        graph: Callable[..., Sequence[Any]],
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        argument: Any,
        result: Any,
    ) -> None:
        leaves = list_leaves(argument)
        self._graph, self._inputs, self._layout = graph, list(inputs), _get_layout(leaves)
        leaf_indices = {id(leaf): index for index, leaf in enumerate(leaves)}
        self._leaf_by_input = {
            index: leaf_indices[id(value)] for index, value in enumerate(inputs) if id(value) in leaf_indices
        }
        for index in self._leaf_by_input:
            self._inputs[index] = None
        output_indices = {id(output): index for index, output in enumerate(outputs)}
        self._result_indices = map_leaves(lambda value: output_indices.get(id(value), -1), result)
        # Any other output is for Python to store, as in `self.last_q = q`, which only dynamo would do.
        returns_all_outputs = {*list_leaves(self._result_indices)} == {*output_indices.values()}
        self._is_repeatable = len(leaf_indices) == len(leaves) and returns_all_outputs

    def matches_call(self, previous: "GraphCall") -> bool:
        """Whether both ran one graph on the same state, and so change nothing that Python reads."""
        return (
            self._is_repeatable
            and self._graph is previous._graph
            and list(map(id, self._inputs)) == list(map(id, previous._inputs))
        )

    def matches_layout(self, argument: Any) -> bool:
        return _get_layout(list_leaves(argument)) == self._layout

    def __call__(self, argument: Any) -> Any:
        inputs, leaves = self._inputs.copy(), list_leaves(argument)
        for input_index, leaf_index in self._leaf_by_input.items():
            inputs[input_index] = leaves[leaf_index]
        return map_leaves(self._graph(*inputs).__getitem__, self._result_indices)


class CudaGraphCall:
    """Captures a call's kernels, which runs none of them, and then replays them all in one launch."""

    def __init__(self, call: GraphCall) -> None:
        self.call, self.matches_layout = call, call.matches_layout
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, argument: Any) -> Any:
        if self._graph is None:
            self._argument = map_leaves(
                lambda leaf: leaf.new_empty_strided(leaf.shape, leaf.stride()), argument
            )
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
                self._result = self.call(self._argument)
        for target, source in zip(list_leaves(self._argument), list_leaves(argument), strict=True):
            target.copy_(source)
        self._graph.replay()
        return map_leaves(Tensor.clone, self._result)


def _get_layout(tensors: Sequence[Tensor]) -> list[tuple[Any, ...]]:
    return [(tensor.shape, tensor.stride(), tensor.dtype, tensor.device) for tensor in tensors]
