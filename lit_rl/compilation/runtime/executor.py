"""Runs calls natively, on the calling thread and on a helper thread whenever that is free."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import numpy as np
import torch

from lit_rl.compilation.runtime import task_queue
from lit_rl.compilation.runtime.native import YIELD_ADDRESS
from lit_rl.compilation.runtime.program import Call
from lit_rl.compilation.runtime.task_graph import build_tasks
from lit_rl.compilation.runtime.task_queue import (
    HAS_FAILED,
    HAS_HELPER,
    NO_TASK,
    PYTHON_TASK,
    QUEUE_END,
    QUEUE_START,
)

MAX_RUN_LENGTH = 128  # in programs
IDLE_SPINS = 2_000_000  # a few milliseconds


class Helper(NamedTuple):
    executor: Executor
    is_dedicated: bool
    """If it has no other work, it spins briefly for the next run, since waking takes as long as an update."""


class KernelError(RuntimeError):
    def __str__(self) -> str:
        return "A compiled kernel failed. Set compile=false to see the cause."


class CycleExecutor:
    """Runs a cycle of programs, each given by its calls."""

    def __init__(self, cycle: Sequence[Sequence[Call]]) -> None:
        self._tasks = tasks = build_tasks(cycle)
        calls = [call for task in tasks for call in task.calls]
        self._code, offsets = _encode_calls(calls)
        self._offsets = dict(zip(map(id, calls), offsets, strict=False))
        positions = [task.position for task in tasks]
        self._first_tasks = [positions.index(position) for position in range(len(cycle))]
        columns = (
            [offsets[index] for index in accumulate((len(task.calls) for task in tasks), initial=0)],
            [*accumulate((len(task.successor_offsets) for task in tasks), initial=0)],
            [*positions, len(cycle)],
            [*(callable(task.calls[0].function) for task in tasks), False],
        )
        table = np.array(columns, np.int64).T.copy()
        successors = np.array([offset for task in tasks for offset in task.successor_offsets], np.int64)
        wait_counts = np.zeros((MAX_RUN_LENGTH // len(cycle) + 2) * len(tasks), np.int64)
        self._state = state = np.zeros(QUEUE_START + len(wait_counts), np.int64)
        state[PYTHON_TASK], state[QUEUE_END] = NO_TASK, QUEUE_START
        self._run_tasks = partial(
            task_queue.run_tasks, self._code, table, successors, state, wait_counts, YIELD_ADDRESS
        )
        self._helper_future: Any = None

    def get_arguments(self, call: Call) -> np.ndarray:
        """A view, through which the call's arguments can be changed between runs."""
        return self._code[self._offsets[id(call)] + 2 :][: len(call.arguments)]

    def run(self, position: int, length: int, helper: Helper | None) -> None:
        """Runs `length` programs, from the one at `position` in the cycle. An error is final."""
        cycle_count, end_position = divmod(position + length, len(self._first_tasks))
        new_tasks = (
            self._first_tasks[position],
            cycle_count * len(self._tasks) + self._first_tasks[end_position],
        )
        if helper is not None and not self._state[HAS_HELPER]:
            self._state[HAS_HELPER] = True
            self._helper_future = helper.executor.submit(self._help, IDLE_SPINS * helper.is_dedicated)
        try:
            task = self._run_tasks(False, 0, new_tasks, NO_TASK)
            while task != NO_TASK:
                self._tasks[task % len(self._tasks)].calls[0].function()
                task = self._run_tasks(False, 0, (0, 0), task)
            if self._state[HAS_FAILED]:
                raise KernelError
        except BaseException:
            self._state[HAS_FAILED] = True
            if self._helper_future is not None and not self._helper_future.cancel():
                self._helper_future.exception()  # its task must not outlive the buffers
            raise

    def _help(self, idle_spins: int) -> None:
        with flush_denormals():  # as on the learner's thread, or results would depend on who ran a task
            self._run_tasks(True, idle_spins, (0, 0), NO_TASK)


def bind_calls(calls: Sequence[Call]) -> list[Callable[[], bool | None]]:
    """Functions that make the calls in order, on the calling thread. One that returns true has failed."""
    functions: list[Any] = []
    for is_python, group in groupby(calls, lambda call: callable(call.function)):
        if is_python:
            functions += [call.function for call in group]
        else:
            code, _ = _encode_calls(list(group))
            functions.append(partial(task_queue.run_calls, code, 0, len(code), 0))
    return functions


@contextmanager
def flush_denormals() -> Iterator[None]:
    """On this thread. Adam's moments decay into denormals, which are slow."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def _encode_calls(calls: Sequence[Call]) -> tuple[np.ndarray, list[int]]:
    """The code that `task_queue.run_calls` takes, and the boundaries of the calls in it."""
    code: list[int] = []
    offsets = [0]
    for call in calls:
        code += [0 if callable(call.function) else call.function, len(call.arguments), *call.arguments]
        offsets.append(len(code))
    return np.array(code, np.int64), offsets
