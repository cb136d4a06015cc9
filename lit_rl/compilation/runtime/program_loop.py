"""Applies a cycle of programs to stacked arguments, in one native loop."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lit_rl.compilation.graph import list_storages
from lit_rl.compilation.runtime.executor import MAX_RUN_LENGTH, CycleExecutor, Helper
from lit_rl.compilation.runtime.program import BoundProgram, Call, Program
from lit_rl.compilation.runtime.task_queue import COPY
from lit_rl.compilation.tracing import Trace
from lit_rl.utils.nested import list_leaves, map_leaves

MAX_RUN_MICROSECONDS = 1e6  # roughly. Only between runs can Python handle a signal


class ProgramLoop:
    """Call n runs `cycle[n % len(cycle)]`. The traces have the same arguments, and change state in place."""

    def __init__(self, cycle: Sequence[tuple[Trace, Program]]) -> None:
        arguments = cycle[0][0].arguments
        # Tensors that share a storage, such as the fields of packed rows, are copied as one span.
        indices = sorted(range(len(arguments)), key=lambda index: arguments[index].data_ptr())
        self._groups = [
            [index for index in indices if arguments[index].untyped_storage() is storage]
            for storage in list_storages(arguments)
        ]
        self._layout = self._get_layout([tensor.expand(2, *tensor.shape) for tensor in arguments])
        ranges = [view.byte_range for view in cycle[0][0].graph.inputs]
        spans = [
            range(ranges[group[0]].start, max(ranges[index].stop for index in group))
            for group in self._groups
        ]

        # Two sets of buffers alternate, so that a call can start before the previous one has ended.
        programs: dict[tuple[int, int], BoundProgram] = {}
        self._positions: list[_Position] = []
        for index in range(math.lcm(2, len(cycle))):
            trace, program = cycle[index % len(cycle)]
            if (key := (id(trace), index % 2)) not in programs:
                storages = [torch.UntypedStorage(span.stop) for span in spans]
                programs[key] = BoundProgram(program, storages + list_storages(trace.state))
            self._positions.append(_Position(programs[key], spans, trace.result))
        self._executor = CycleExecutor([position.calls for position in self._positions])
        cost = max(sum(call.cost for call in position.calls) for position in self._positions)
        self._run_length = min(math.ceil(MAX_RUN_MICROSECONDS / max(cost, 1)), MAX_RUN_LENGTH)
        self._load_arguments = [
            [self._executor.get_arguments(position.loads[index]) for position in self._positions]
            for index in range(len(spans))
        ]

    def matches_layout(self, stacked_argument: Any) -> bool:
        return self._get_layout(list_leaves(stacked_argument)) == self._layout

    def run(
        self, stacked_argument: Any, first_call: int, result_count: int, helper: Helper | None
    ) -> list[Any]:
        """Makes one call for each entry of an argument that `matches_layout`. Returns the last results."""
        leaves, positions, results = list_leaves(stacked_argument), self._positions, []
        call_count = len(leaves[0])
        for start in range(0, call_count, self._run_length):
            end = min(start + self._run_length, call_count)
            for group, loads in zip(self._groups, self._load_arguments, strict=True):
                source = leaves[group[0]]
                increment = source.stride(0) * source.element_size()
                for arguments in loads:
                    arguments[:2] = source.data_ptr() + start * increment, increment
            self._executor.run((first_call + start) % len(positions), end - start, helper)
            for index in range(max(start, call_count - result_count), end):
                results.append(positions[(first_call + index) % len(positions)].get_result(index - start))
        return results

    def _get_layout(self, stacked: list[Tensor]) -> list[Any] | None:
        if len(stacked) != sum(map(len, self._groups)):
            return None
        layout: list[Any] = [(leaf.shape[1:], leaf.stride()[1:], leaf.dtype, leaf.is_cpu) for leaf in stacked]
        for first, *others in ([stacked[index] for index in group] for group in self._groups):
            address, increment = first.data_ptr(), first.stride(0) * first.element_size()
            layout += [
                (leaf.data_ptr() - address, leaf.stride(0) * leaf.element_size() - increment)
                for leaf in others
            ]
        return layout


class _Position:
    """A program, with the copies that load its arguments and store its outputs."""

    def __init__(self, program: BoundProgram, spans: Sequence[range], result_indices: Any) -> None:
        self._program, self._result_indices = program, result_indices
        self._outputs = [output.new_empty(MAX_RUN_LENGTH, *output.shape) for output in program.outputs]
        self.loads = []
        for storage, span in zip(program.storages, spans, strict=False):
            address = storage.data_ptr()
            self.loads.append(Call(COPY, [0, 0, address + span.start, 0, len(span)], set(), {address}, 0))
        self.calls = [*self.loads, *program.calls]
        for output, stacked in zip(program.outputs, self._outputs, strict=True):
            arguments = [output.data_ptr(), 0, stacked.data_ptr(), output.nbytes, output.nbytes]
            self.calls.append(Call(COPY, arguments, {output.untyped_storage().data_ptr()}, set(), 0))

    def get_result(self, call_index: int) -> Any:
        return map_leaves(lambda index: self._outputs[index][call_index].clone(), self._result_indices)
