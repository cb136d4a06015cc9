"""The native loop in which threads take tasks from one queue. It runs without the GIL.

Tasks are numbered on through the cycles of a run, so task n has row `n % task_count` of the task table.
"""

import numpy as np
from numba.np.unsafe.ndarray import to_fixed_tuple

from lit_rl.compilation.runtime.native import call_address, copy_memory, exchange_atomically, load_atomically
from lit_rl.utils.jit import inlined, kernel

COPY = -1
"""In place of a function: copies bytes. The arguments are source, increment, target, increment and size."""
SGEMM_ARGUMENT_COUNT = 13
# A row of the task table. A task's calls and successors end where those of the next row start.
CALL_START, SUCCESSOR_START, POSITION, IS_PYTHON = range(4)
# The threads' shared state. The queue of ready tasks follows, with the most urgent one last.
LOCK, REMAINING_COUNT, PYTHON_TASK, HAS_FAILED, HAS_HELPER, FIRST_TASK, END_TASK, QUEUE_END, QUEUE_START = (
    range(9)
)
NO_TASK = -1
SPINS_PER_YIELD = 4096


@kernel
def run_calls(code: np.ndarray, start: int, end: int, repeat: int) -> bool:
    """`code` has each call's function, argument count and arguments. Returns whether one has failed."""
    while start < end:
        function, count, arguments = code[start], code[start + 1], code[start + 2 :]
        if function == COPY:
            source, source_increment, target, target_increment, size = to_fixed_tuple(arguments, 5)
            copy_memory(target + repeat * target_increment, source + repeat * source_increment, size)
        elif count == SGEMM_ARGUMENT_COUNT:  # it returns no status
            call_address(function, to_fixed_tuple(arguments, SGEMM_ARGUMENT_COUNT))
        elif count == 3:
            if call_address(function, to_fixed_tuple(arguments, 3)):
                return True
        elif call_address(function, to_fixed_tuple(arguments, 1)):
            return True
        start += 2 + count
    return False


@kernel
def run_tasks(
    code: np.ndarray,
    table: np.ndarray,
    successors: np.ndarray,
    state: np.ndarray,
    wait_counts: np.ndarray,
    yield_address: int,
    is_helper: bool,
    idle_spins: int,
    new_tasks: tuple[int, int],
    task: int,
) -> int:
    """Returns a task that Python must run, or `NO_TASK` once none has remained for `idle_spins`.

    Args:
        new_tasks: The range of tasks of a run that starts with this call, or an empty one.
        task: The task that Python has just run, or `NO_TASK`.
    """
    task_count, spin_count, idle_count = len(table) - 1, 0, 0
    is_starting = new_tasks[0] < new_tasks[1]
    while not load_atomically(state, HAS_FAILED) and idle_count <= idle_spins:
        has_work = is_starting or task != NO_TASK or load_atomically(state, QUEUE_END) > QUEUE_START
        has_work |= not is_helper and load_atomically(state, PYTHON_TASK) != NO_TASK
        if not has_work or exchange_atomically(state, LOCK, 1):
            idle_count = 0 if has_work or load_atomically(state, REMAINING_COUNT) else idle_count + 1
            spin_count += 1
            if spin_count % SPINS_PER_YIELD == 0:  # another thread may be waiting for this core
                call_address(yield_address, ())
            continue
        if is_starting:
            _start_run(table, successors, state, wait_counts, *new_tasks)
            is_starting = False
        elif task != NO_TASK:
            _finish_task(table, successors, state, wait_counts, task)
        task, idle_count = _dequeue_task(state, is_helper), 0
        exchange_atomically(state, LOCK, 0)
        if task != NO_TASK:
            row = task % task_count
            if table[row, IS_PYTHON]:
                return task
            # The last row's position is the length of the cycle.
            position = task // task_count * table[task_count, POSITION] + table[row, POSITION]
            repeat = position - table[state[FIRST_TASK], POSITION]
            if run_calls(code, table[row, CALL_START], table[row + 1, CALL_START], repeat):
                exchange_atomically(state, HAS_FAILED, 1)
    if is_helper:
        exchange_atomically(state, HAS_HELPER, 0)
    return NO_TASK


@inlined
def _start_run(
    table: np.ndarray,
    successors: np.ndarray,
    state: np.ndarray,
    wait_counts: np.ndarray,
    start: int,
    end: int,
) -> None:
    """A finished run has left every wait count at 0."""
    state[REMAINING_COUNT], state[FIRST_TASK], state[END_TASK] = end - start, start, end
    for task in range(start, end):
        row = task % (len(table) - 1)
        if not wait_counts[task]:
            _enqueue_task(state, task, table[row, IS_PYTHON])
        for index in range(table[row, SUCCESSOR_START], table[row + 1, SUCCESSOR_START]):
            if task + successors[index] < end:
                wait_counts[task + successors[index]] += 1


@inlined
def _finish_task(
    table: np.ndarray, successors: np.ndarray, state: np.ndarray, wait_counts: np.ndarray, task: int
) -> None:
    row = task % (len(table) - 1)
    for index in range(table[row, SUCCESSOR_START], table[row + 1, SUCCESSOR_START]):
        successor = task + successors[index]
        if successor < state[END_TASK]:
            wait_counts[successor] -= 1
            if not wait_counts[successor]:
                _enqueue_task(state, successor, table[successor % (len(table) - 1), IS_PYTHON])
    exchange_atomically(
        state, REMAINING_COUNT, state[REMAINING_COUNT] - 1
    )  # which publishes the task's writes


@inlined
def _enqueue_task(state: np.ndarray, task: int, is_python: int) -> None:
    if is_python:  # these form a chain, so only one is ever ready
        state[PYTHON_TASK] = task
        return
    index = state[QUEUE_END]
    while index > QUEUE_START and state[index - 1] < task:
        state[index] = state[index - 1]
        index -= 1
    state[index] = task
    state[QUEUE_END] += 1


@inlined
def _dequeue_task(state: np.ndarray, is_helper: bool) -> int:
    if not is_helper and state[PYTHON_TASK] != NO_TASK:
        task, state[PYTHON_TASK] = state[PYTHON_TASK], NO_TASK
        return task
    if state[QUEUE_END] == QUEUE_START:
        return NO_TASK
    state[QUEUE_END] -= 1
    return state[state[QUEUE_END]]
