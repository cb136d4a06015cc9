"""Skipping dynamo's guards within an iteration must not change results. Graphs run without inductor."""

import random

import pytest
import torch

from lit_rl.compilation.compiled_function import CompiledFunction
from lit_rl.compilation.graph_call import GraphCall
from lit_rl.utils.nested import map_leaves
from tests.reference_algorithms import make_random_batches


class Accumulator:
    def __init__(self):
        self.total, self.factor, self.phase, self.stored = torch.zeros(()), 1.0, 0, torch.zeros(())

    def update(self, batch):
        self.total.add_(self.factor * batch.reward.sum() + batch.obs.sum())
        return {"double": 2 * self.total, "rows": torch.full((), len(batch.obs))}


class CyclicAccumulator(Accumulator):
    def update(self, batch):
        self.phase = (self.phase + 1) % 3
        return super().update(batch._replace(reward=self.phase * batch.reward))


class TensorStoringAccumulator(Accumulator):
    def update(self, batch):
        self.stored = batch.reward.sum()
        return super().update(batch)


class PythonRngAccumulator(Accumulator):
    def update(self, batch):
        return super().update(batch._replace(reward=random.uniform(0, 1) * batch.reward))


@pytest.fixture(autouse=True)
def disable_inductor(monkeypatch):
    monkeypatch.setattr("torch._inductor.compile", lambda graph, *_: graph)


def run_iteration(compiled, batches):
    compiled.check_next_call()
    return [compiled(batch) for batch in batches][-1]


@pytest.mark.parametrize(
    "cls", [Accumulator, CyclicAccumulator, TensorStoringAccumulator, PythonRngAccumulator]
)
def test_compiled_iterations_match_eager_calls(cls):
    batches = make_random_batches(5)
    uneven = [*batches[:3], map_leaves(lambda field: field[:7].clone(), batches[3]), batches[4]]
    actual, eager = cls(), cls()
    compiled = CompiledFunction(actual.update, torch.device("cpu"))
    for iteration, factor in ((batches, 1.0), (batches, 1.0), (uneven, 1.0), (batches[:2], 3.0)):
        actual.factor = eager.factor = factor
        random.seed(0)
        *_, expected = map(eager.update, iteration)
        random.seed(0)
        torch.testing.assert_close(run_iteration(compiled, iteration), expected)
        torch.testing.assert_close(vars(actual), vars(eager))
    assert compiled.failure is None


def test_guards_are_checked_once_per_iteration_after_warmup(monkeypatch):
    compiled, batches, fast_path_calls = (
        CompiledFunction(Accumulator().update, torch.device("cpu")),
        make_random_batches(5),
        [],
    )
    run_iteration(compiled, batches)
    monkeypatch.setattr(GraphCall, "__call__", lambda self, batch: fast_path_calls.append(batch))
    run_iteration(compiled, batches)
    assert len(fast_path_calls) == 4
