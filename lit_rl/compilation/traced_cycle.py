"""Keeps a cycle of built-in functions compiled for the CPU, as their state and argument layout change."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from lit_rl.compilation.guards import Guard, trace_repeatable_call
from lit_rl.compilation.program_cache import request_program
from lit_rl.compilation.runtime.executor import Helper
from lit_rl.compilation.runtime.program_loop import ProgramLoop
from lit_rl.compilation.tracing import TracingError
from lit_rl.utils.nested import map_leaves

MAX_GRAPH_COUNT = 8  # for each function, as in dynamo


class TracedCycle:
    """Call n runs `cycle[n % len(cycle)]`. Compiling restores every tensor, also after an error.

    Args:
        get_cycle: Its result may depend only on attributes that the functions read.
        root: The object through which the functions reach their state.
    """

    def __init__(
        self, get_cycle: Callable[[], Sequence[Callable[[Any], Any]]], root: Any, example_argument: Any
    ) -> None:
        self._get_cycle, self._root = get_cycle, root
        self._descriptions: set[str] = set()
        self._compile(example_argument)

    def refresh(self, stacked_argument: Any) -> None:
        """Compiles again if anything that shaped the graphs has changed."""
        if not (self._loop.matches_layout(stacked_argument) and self._guard.is_valid()):
            self._compile(map_leaves(lambda tensor: tensor[0], stacked_argument))
            if not self._loop.matches_layout(stacked_argument):
                raise TracingError("Tensors that share memory have different strides between batches.")

    def run(
        self, stacked_argument: Any, first_call: int, result_count: int, helper: Helper | None
    ) -> list[Any]:
        """After `refresh`, makes one call for each entry of the argument. Returns the last results."""
        return self._loop.run(stacked_argument, first_call, result_count, helper)

    def _compile(self, argument: Any) -> None:
        cycle, traces, names = self._get_cycle(), {}, set()
        for function in dict.fromkeys(cycle):
            traces[function], function_names = trace_repeatable_call(
                function, argument, self._root, is_builtin_only=True
            )
            names |= function_names
        self._descriptions.update(repr(trace.graph) for trace in traces.values())
        if len(self._descriptions) > MAX_GRAPH_COUNT * len(traces):
            raise TracingError(f"A function has had more than {MAX_GRAPH_COUNT} graphs.")
        threads = torch.get_num_threads()
        programs = {function: request_program(trace.graph, threads) for function, trace in traces.items()}
        self._loop = ProgramLoop([(traces[function], programs[function].result()) for function in cycle])
        self._guard = Guard(self._root, names)
