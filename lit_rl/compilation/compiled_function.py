"""Runs the update as one compiled graph, or eagerly if compilation fails.

`torch.compile` alone has no dry run and no eager fallback under `fullgraph`, and checks guards on every call.
"""

from collections.abc import Callable, Sequence
from types import FunctionType, MethodType
from typing import Any

import torch
import torch._dynamo

from lit_rl.compilation.failures import report_failure, summarize_error
from lit_rl.compilation.graph_call import CudaGraphCall, GraphCall
from lit_rl.compilation.options import CPU_OPTIONS, OPTIONS

DYNAMO_OPTIONS: dict[str, Any] = {
    # Otherwise torch retraces in every run. Their arguments are in the graph, and so in the cache key.
    "unsafe_marked_cacheable_functions": {
        f"torch.amp.autocast_mode.{name}": "1" for name in ("_enter_autocast", "_exit_autocast")
    },
}
CPP_WRAPPER = {"cpp_wrapper": True}  # saves a third of a small update. On a GPU it would need CUDA's toolkit


class _DryRunComplete(Exception):
    """Aborts a dry run just before its graph would execute."""


class CompiledFunction:
    """Calls `method` as one graph. Compilation errors occur before the graph runs, so the same call can
    fall back to eager mode without updating any weight twice.
    """

    def __init__(
        self,
        method: Callable[[Any], Any],
        device: torch.device,
        *,
        cuda_graph: bool = False,
    ) -> None:
        self.failure: str | None = None
        """Why the method runs eagerly, if it does."""
        self._eager = method
        self._options = DYNAMO_OPTIONS | (CPU_OPTIONS | CPP_WRAPPER if device.type == "cpu" else OPTIONS)
        self._is_dry_run = self._graph_started = False
        self._graph_run: tuple[Callable[..., Any], Sequence[Any], Sequence[Any]]
        self._last_call: GraphCall | None = None
        self._fast_path: GraphCall | CudaGraphCall | None = None
        self._cuda_graph = cuda_graph
        self._captured: CudaGraphCall | None = None
        # Keep `autograd.grad` inside the graph, and keep a DDP wrapper from splitting the graph.
        # Set globally, since any call may compile, and patching per call would cost more than its guards.
        torch._dynamo.config.trace_autograd_ops = True
        torch._dynamo.config.optimize_ddp = False
        self._compiled = torch.compile(
            _copy_method(method), backend=self._compile_graph, fullgraph=True, dynamic=False
        )

    def prepare(self, argument: Any) -> None:
        """Compiles for arguments with this layout, without running the graph."""
        self._is_dry_run = True
        try:
            self._compiled(argument)
        except _DryRunComplete:
            pass
        except Exception as error:
            self.failure = summarize_error(error)
        finally:
            self._is_dry_run = False

    def release(self) -> None:
        """NCCL cannot shut down while a CUDA graph that captured its calls exists."""
        self._captured = self._fast_path = None

    def check_next_call(self) -> None:
        self._fast_path = None

    def __call__(self, argument: Any) -> Any:
        """Dynamo checks its guards before each call, which can take a third of the time. No other code runs
        between an iteration's updates, so later calls take a fast path that skips the guards.
        """
        if self._fast_path is not None and self._fast_path.matches_layout(argument):
            return self._fast_path(argument)
        previous, self._last_call = self._last_call, None
        result = self._call_with_guards(argument)
        call = self._last_call
        self._fast_path = call if call and previous and call.matches_call(previous) else None
        if self._cuda_graph and call and self._fast_path:
            if self._captured is None or not call.matches_call(self._captured.call):
                self._captured = CudaGraphCall(call)
            self._fast_path = self._captured
        return result

    def _call_with_guards(self, argument: Any) -> Any:
        if self.failure is None:
            self._graph_started = False
            try:
                result = self._compiled(argument)
            except Exception as error:  # a new shape or setting recompiles, which can also fail
                if self._graph_started:
                    raise
                self.failure = summarize_error(error)
                report_failure("update", self.failure)
            else:
                if self._graph_started:
                    self._last_call = GraphCall(*self._graph_run, argument, result)
                return result
        return self._eager(argument)

    def _compile_graph(self, graph: torch.fx.GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        kernels: Any = torch._inductor.compile(graph, inputs, self._options)

        def run_graph(*tensors: Any) -> Any:
            if self._is_dry_run:
                raise _DryRunComplete
            self._graph_started = True
            outputs = kernels(*tensors)
            self._graph_run = kernels, tensors, outputs
            return outputs

        return run_graph


def _copy_method(method: Any) -> MethodType:
    """Dynamo caches at most eight graphs per code object, which the ninth run in one process would exceed."""
    function = method.__func__
    copy = FunctionType(function.__code__.replace(), function.__globals__, closure=function.__closure__)
    return MethodType(copy, method.__self__)
