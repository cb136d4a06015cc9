"""Whichever thread runs a task, the result must be that of running the calls in order."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from lit_rl.compilation.runtime.executor import MAX_RUN_LENGTH, CycleExecutor, Helper, KernelError, bind_calls
from lit_rl.compilation.runtime.matmul import bind_matmul
from lit_rl.compilation.runtime.program import Call
from lit_rl.compilation.runtime.task_graph import build_tasks


def make_matmul_call(out, left, right, memory):
    function, arguments, numbers = bind_matmul(out, left, right)
    memory.append(numbers)
    return Call(function, arguments, {left.data_ptr(), right.data_ptr()}, {out.data_ptr()}, len(memory) % 3)


def make_random_cycle(seed, buffers, memory):
    """Products of random buffers, which Python calls keep bounded, and mix with random numbers."""
    rng, generator = np.random.default_rng(seed), torch.Generator().manual_seed(seed)

    def make_call():
        out, left, right = (buffers[index] for index in rng.choice(len(buffers), 3, replace=False))
        if rng.random() < 0.8:
            return make_matmul_call(out, left, buffers[-1] if right is out else right, memory)

        def refill():
            out.copy_(left.nan_to_num().sin() + torch.randn(out.shape, generator=generator)).div_(len(out))

        return Call(refill, [], {left.data_ptr()}, {out.data_ptr()}, 1)

    return [[make_call() for _ in range(rng.integers(1, 20))] for _ in range(rng.integers(1, 4))]


@pytest.mark.parametrize("seed", range(20))
def test_two_threads_match_calls_in_order(seed):
    torch.manual_seed(seed)
    expected, memory = list(torch.randn(12, 48, 48) / 7), []
    actual = [buffer.clone() for buffer in expected]
    expected = [buffer.clone() for buffer in actual]
    serial, executor = (
        make_random_cycle(seed, expected, memory),
        CycleExecutor(make_random_cycle(seed, actual, memory)),
    )
    position = 0
    with ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(1,)) as pool:
        for length in (1, 2, 3, 1, MAX_RUN_LENGTH if seed < 3 else 5):
            executor.run(position, length, Helper(pool, is_dedicated=seed % 2 == 0))
            for _ in range(length):
                for function in bind_calls(serial[position]):
                    function()
                position = (position + 1) % len(serial)
            torch.testing.assert_close(actual, expected, rtol=0, atol=1e-30, equal_nan=True)


@pytest.mark.parametrize("seed", range(20))
def test_tasks_order_every_pair_of_conflicting_calls(seed):
    rng = np.random.default_rng(seed)

    def sample_buffers():
        return set(rng.integers(15, size=rng.integers(3)).tolist())

    cycle = [
        [Call(1, [], sample_buffers(), sample_buffers(), rng.random() * 3) for _ in range(20)] for _ in "ab"
    ]
    tasks = build_tasks(cycle)
    count = 3 * len(tasks)
    is_before = np.zeros((count, count), bool)
    for index in reversed(range(count)):
        for successor in (index + offset for offset in tasks[index % len(tasks)].successor_offsets):
            if successor < count:
                is_before[index] |= is_before[successor] | (np.arange(count) == successor)
    locations = {
        id(call): (index, i) for index, task in enumerate(tasks) for i, call in enumerate(task.calls)
    }
    calls = [(repeat, call) for repeat in range(3) for program in cycle for call in program]
    for index, (repeat, call) in enumerate(calls):
        for later_repeat, later in calls[index + 1 :]:
            if call.writes & (later.reads | later.writes) or later.writes & call.reads:
                (first, i), (second, j) = locations[id(call)], locations[id(later)]
                first, second = first + repeat * len(tasks), second + later_repeat * len(tasks)
                assert is_before[first, second] or (first == second and i < j)


@pytest.mark.parametrize("seed", range(30))
def test_matmul_matches_torch_for_any_layout(seed):
    rng = np.random.default_rng(seed)
    dtype, batch = (torch.float32, torch.float64)[seed % 5 == 0], (2,) * (seed % 7 == 0)

    def make_matrix(height, width):
        matrix = torch.randn(*batch, 12, 12, dtype=dtype)
        matrix = matrix.mT if rng.random() < 0.4 else matrix
        return matrix[..., 1 : 1 + height, :: 1 + (rng.random() < 0.2)][..., :width]

    height, depth, width = rng.integers(1, 6, 3)
    left, right, out = make_matrix(height, depth), make_matrix(depth, width), make_matrix(height, width)
    [function] = bind_calls([make_matmul_call(out.fill_(torch.nan), left, right, memory := [])])
    assert not function() and memory
    torch.testing.assert_close(out, left @ right)


@pytest.mark.parametrize("is_python", [False, True])
def test_failed_call_raises_and_releases_helper(is_python):
    tensors, memory = [torch.ones(2, 2), torch.ones(2, 3).double(), torch.ones(4, 2)], []
    call = Call(lambda: 1 / 0, [], set(), set(), 1) if is_python else make_matmul_call(*tensors, memory)
    with ThreadPoolExecutor(1) as pool, pytest.raises(ZeroDivisionError if is_python else KernelError):
        CycleExecutor([[call]]).run(0, 3, Helper(pool, is_dedicated=True))
