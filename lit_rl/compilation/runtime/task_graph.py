"""Groups a repeating cycle of calls into tasks, and finds which tasks must wait for which.

Two calls keep their order if one writes memory that the other uses. Any order that respects this gives the
same bits, so results depend neither on timing nor on the number of threads.
"""

from collections.abc import Sequence
from typing import NamedTuple

from lit_rl.compilation.runtime.program import Call

SMALL_COST = 1.0  # microseconds; handing a smaller call to another thread costs more than running it
PYTHON = -1  # a buffer that all Python calls write, so that random numbers and collectives keep their order


class Task(NamedTuple):
    calls: list[Call]
    """A Python call is alone in its task."""
    position: int
    """In the cycle of programs."""
    successor_offsets: list[int]
    """The distance to each task that waits for this one. It may be in the next cycle."""


def build_tasks(cycle: Sequence[Sequence[Call]]) -> list[Task]:
    """Takes each program's calls. Returns tasks in a valid order, in which earlier ones are more urgent."""
    groups = [(group, position) for position, calls in enumerate(cycle) for group in _group_calls(calls)]
    # Every buffer that is written at all is written in each cycle, so no dependency spans more than one.
    predecessors = _find_predecessors([calls for calls, _ in groups] * 2)
    tasks = [Task(calls, position, []) for calls, position in groups]
    for index, sources in enumerate(predecessors):
        for source in sources:
            if source < len(tasks):
                tasks[source].successor_offsets.append(index - source)
    return tasks


def _group_calls(calls: Sequence[Call]) -> list[list[Call]]:
    """Joins a call to its only predecessor if that delays little else. Longer remaining paths come first."""
    groups = [[call] for call in calls]
    predecessors = _find_predecessors(groups)
    successors: list[list[int]] = [[] for _ in calls]
    for index, sources in enumerate(predecessors):
        for source in sources:
            successors[source].append(index)
    path_costs = [0.0] * len(calls)
    for index in reversed(range(len(calls))):
        path_costs[index] = calls[index].cost + max((path_costs[i] for i in successors[index]), default=0)
    for index in reversed(range(len(calls))):
        if len(predecessors[index]) == 1:
            (source,) = predecessors[index]
            is_native = isinstance(calls[index].function, int) and isinstance(calls[source].function, int)
            is_small = sum(call.cost for call in groups[index]) < SMALL_COST
            if is_native and (is_small or len(successors[source]) == 1):
                groups[source] += groups[index]
                groups[index] = []
    order = sorted(range(len(calls)), key=lambda index: -path_costs[index])  # stable, so ties stay valid
    return [groups[index] for index in order if groups[index]]


def _find_predecessors(groups: Sequence[Sequence[Call]]) -> list[list[int]]:
    """For each group, the earlier ones that it must wait for, without those that another already awaits."""
    last_writers: dict[int, int] = {}
    readers: dict[int, list[int]] = {}
    ancestors: list[int] = []  # bit sets
    result = []
    for index, calls in enumerate(groups):
        writes = {buffer for call in calls for buffer in call.writes}
        writes |= {PYTHON for call in calls if callable(call.function)}
        reads = {buffer for call in calls for buffer in call.reads} - writes
        sources = {last_writers[buffer] for buffer in reads | writes if buffer in last_writers}
        for buffer in writes:
            sources.update(readers.pop(buffer, ()))
            last_writers[buffer] = index
        for buffer in reads:
            readers.setdefault(buffer, []).append(index)
        direct, awaited = [], 0
        for source in sorted(sources, reverse=True):
            if not awaited >> source & 1:
                direct.append(source)
                awaited |= ancestors[source] | 1 << source
        ancestors.append(awaited)
        result.append(direct)
    return result
