"""Runs an agent's updates, compiled or eagerly, at the Trainer's precision."""

import itertools
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from lit_rl.algorithms.base import Agent
from lit_rl.compilation.compiled_function import CompiledFunction
from lit_rl.compilation.failures import report_failure
from lit_rl.compilation.program_cache import BuildError, find_compiler
from lit_rl.compilation.runtime.executor import Helper, flush_denormals
from lit_rl.compilation.traced_cycle import TracedCycle
from lit_rl.compilation.tracing import TracingError
from lit_rl.data.batch import Metrics, StackedBatches
from lit_rl.distributed import collectives
from lit_rl.errors import NotFiniteError
from lit_rl.optim.adam import Adam

log = logging.getLogger("lit_rl")

UpdateResult = tuple[Metrics, Tensor | None]
MAX_TRACED_POLICY_DELAY = 64  # each update of a cycle has its own tasks


class Updater:
    """On the CPU, built-in code is traced, and runs as a native loop. Anything else goes through dynamo.

    Args:
        update_hooks: The callbacks' `on_update`, which become part of the compiled graph.
        helper: A thread that takes a share of each traced update.
    """

    def __init__(
        self,
        agent: Agent,
        update_hooks: Sequence[Callable[[Agent], None]],
        needs_td_errors: bool,
        helper: Helper | None,
    ) -> None:
        self._agent, self._update_hooks, self._needs_td_errors = agent, update_hooks, needs_td_errors
        self._uses_bfloat16, self._world_size = (
            agent.trainer.precision == "bf16-mixed",
            agent.trainer.world_size,
        )
        self._helper = helper
        self._traced: TracedCycle | None = None
        self._graphs: dict[bool, CompiledFunction] = {}  # by `should_update_actor`

    @property
    def is_compiled(self) -> bool:
        return bool(self._traced or self._graphs) and self._get_failure() is None

    def compile(self, example_batch: Any) -> None:
        """Changes no weight, whatever the outcome.

        All ranks take the same route, since each rounds differently, and a mix would let them drift apart.
        """
        agent = self._agent
        if agent.device.type == "cpu":
            with self._fall_back_to_dynamo():
                self._traced = TracedCycle(self._get_cycle, self, example_batch)
        route = None if self._traced is None else "C++" if find_compiler() else "numba"
        if set(collectives.all_gather_object(route, self._world_size)) == {route} and route:
            return
        self._create_graphs()
        for update_number in sorted({1, agent.policy_delay}):
            agent.begin_update(update_number)
            graph = self._graphs[agent.should_update_actor]
            graph.prepare(example_batch)
            failures = collectives.all_gather_object(graph.failure, self._world_size)
            graph.failure = next(filter(None, failures), None)

    def report_failure(self) -> None:
        if failure := self._get_failure():
            report_failure("update", failure)

    def run_updates(self, batches: StackedBatches) -> tuple[Metrics, list[Tensor]]:
        """Returns the latest value of each metric, and each batch's TD errors if they are needed."""
        if not batches:
            return {}, []
        agent, progress = self._agent, self._agent.progress
        if self._traced is not None:
            with self._fall_back_to_dynamo():
                self._traced.refresh(batches.stacked)
        with flush_denormals():
            if self._traced is None:
                for graph in self._graphs.values():
                    graph.check_next_call()
                results = list(map(self._call_graph, itertools.count(progress.updates + 1), batches))
            else:
                result_count = len(batches) if self._needs_td_errors else agent.policy_delay
                results = self._traced.run(batches.stacked, progress.updates, result_count, self._helper)
        metrics = {name: value for new_metrics, _ in results for name, value in new_metrics.items()}
        if self._world_size > 1:
            agent.synchronize_buffers()
        progress.updates += len(batches)
        # Lightning counts only the steps that it makes itself. This keeps `global_step` equal to `updates`.
        agent.trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress.increment_by(len(batches))
        for name, value in metrics.items():
            if not math.isfinite(value):
                raise NotFiniteError(f"{name} is {float(value)} after {progress.updates:,} updates.")
        return metrics, [td_error for _, td_error in results if td_error is not None]

    def release(self) -> None:
        for graph in self._graphs.values():
            graph.release()

    def _get_cycle(self) -> Sequence[Callable[[Any], UpdateResult]]:
        if (policy_delay := self._agent.policy_delay) > MAX_TRACED_POLICY_DELAY:
            raise TracingError(f"policy_delay={policy_delay} is above {MAX_TRACED_POLICY_DELAY}.")
        for optimizer in self._agent.trainer.optimizers:
            if not isinstance(optimizer, Adam):  # it may create state in its step, which tracing cannot undo
                raise TracingError(f"{type(optimizer).__name__} is not lit_rl's Adam.")
        first, last = (partial(self._run_numbered_update, number) for number in (1, policy_delay))
        return [first] * (policy_delay - 1) + [last]

    def _get_failure(self) -> str | None:
        return next((graph.failure for graph in self._graphs.values() if graph.failure), None)

    @contextmanager
    def _fall_back_to_dynamo(self) -> Iterator[None]:
        """An error in the algorithm itself shows again there."""
        try:
            yield
        except Exception as error:
            log.debug("The update is not traced.", exc_info=True)
            if isinstance(error, (BuildError, OSError)):
                if self._traced is not None and self._world_size > 1:
                    raise  # the other ranks may have built the program
                log.warning("Failed to build the update's program, so it goes through dynamo: %s", error)
            self._create_graphs()

    def _create_graphs(self) -> None:
        agent, self._traced = self._agent, None
        uses_cuda_graph = agent.compile_mode == "cuda_graph" and agent.device.type == "cuda"
        self._graphs = {
            should_update_actor: CompiledFunction(self._run_update, agent.device, cuda_graph=uses_cuda_graph)
            for should_update_actor in (False, True)
        }

    def _call_graph(self, update_number: int, batch: Any) -> UpdateResult:
        self._agent.begin_update(update_number)
        return self._graphs.get(self._agent.should_update_actor, self._run_update)(batch)

    def _run_numbered_update(self, update_number: int, batch: Any) -> UpdateResult:
        self._agent.begin_update(update_number)
        return self._run_update(batch)

    def _run_update(self, batch: Any) -> UpdateResult:
        """All that is compiled."""
        agent = self._agent
        td_errors: list[Tensor] = []
        batch = agent.preprocess_batch(
            batch._replace(td_errors=td_errors) if self._needs_td_errors else batch
        )
        # Autocast's cache would keep serving weights from before an optimizer step.
        with torch.autocast(
            agent.device.type, torch.bfloat16, enabled=self._uses_bfloat16, cache_enabled=False
        ):
            metrics = agent.update(batch)
        with torch.no_grad():
            for hook in self._update_hooks:
                hook(agent)
        return {name: value.detach() for name, value in metrics.items()}, td_errors[-1] if td_errors else None
