"""Turns a graph into a `Program`. Inductor writes the kernels, and a dry run of its wrapper lists the steps.

Inductor's own wrappers allocate on every call, run on one thread, and need seconds of imports to load.
"""

import ast
import math
import operator
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from torch import Tensor, fx
from torch._inductor import config
from torch._inductor.codegen.cpp import CppScheduling
from torch._inductor.compile_fx import compile_fx
from torch._inductor.graph import GraphLowering
from torch._inductor.select_algorithm import extern_kernels

from lit_rl.compilation.builder import cpp_kernels, numba_kernels
from lit_rl.compilation.builder.decompositions import get_decompositions
from lit_rl.compilation.builder.step_recorder import StepRecorder
from lit_rl.compilation.graph import Graph, Value, map_instances
from lit_rl.compilation.options import CPU_OPTIONS
from lit_rl.compilation.runtime.program import BuildSettings, Program

PROGRAM_OPTIONS = {
    "allow_buffer_reuse": False,  # a shared buffer would order steps that are independent
    "fx_graph_cache": False,  # a hit would yield no source
}


def build_program(graph: Graph, settings: BuildSettings) -> Program:
    torch.use_deterministic_algorithms(settings.is_deterministic)
    inputs, recorder = allocate_inputs(graph), StepRecorder()
    kernels = cpp_kernels if settings.compiler else numba_kernels
    with config.patch(CPU_OPTIONS | PROGRAM_OPTIONS | kernels.OPTIONS | {"cpp.threads": settings.threads}):
        source = _generate_wrapper(graph, inputs, kernels.generate_kernel)
        program = recorder.record(_load_wrapper(source, recorder), inputs)
        return program._replace(library_path=kernels.build_library(recorder.kernels))


def allocate_inputs(graph: Graph) -> list[Tensor]:
    sizes = [0] * len({view.storage for view in graph.inputs})
    for view in graph.inputs:
        sizes[view.storage] = max(sizes[view.storage], view.byte_range.stop)
    storages = list(map(torch.UntypedStorage, sizes))
    return [view.to_tensor(storages) for view in graph.inputs]


def _generate_wrapper(graph: Graph, inputs: list[Tensor], generate_kernel: Callable[..., None]) -> str:
    """Inductor's Python module for the graph, with one kernel for each group of fused loops."""
    sources = []

    def generate_source(lowering: GraphLowering) -> SimpleNamespace:
        sources.append(lowering.codegen()[0].value)
        return SimpleNamespace(call=None, key="", __file__="")

    with (
        torch.no_grad(),
        mock.patch.object(CppScheduling, "codegen_node", generate_kernel),
        mock.patch.object(GraphLowering, "compile_to_module", generate_source),
    ):
        compile_fx(build_module(graph), inputs, decompositions=get_decompositions())
    (source,) = sources
    return source


def build_module(graph: Graph) -> fx.GraphModule:
    fx_graph, nodes = fx.Graph(), list[fx.Node]()
    inputs = [fx_graph.placeholder(f"input_{index}") for index in range(len(graph.inputs))]

    def get_node(value: Value) -> fx.Node:
        if value.operation is None:
            return inputs[value.position]
        node = nodes[value.operation]
        returns = node.target._schema.returns  # type: ignore[union-attr]
        is_single = len(returns) == 1 and not isinstance(returns[0].type, torch.ListType)
        return node if is_single else fx_graph.call_function(operator.getitem, (node, value.position))

    for name, args, kwargs in graph.operations:
        target = operator.attrgetter(name)(torch.ops)
        nodes.append(fx_graph.call_function(target, *map_instances(Value, get_node, (args, kwargs))))
    fx_graph.output(tuple(map(get_node, graph.outputs)))
    return fx.GraphModule(torch.nn.Module(), fx_graph)


def _load_wrapper(source: str, recorder: StepRecorder) -> Any:
    """The wrapper's entry point, with the recorder's kernels, and allocations that it can see."""
    module = ast.parse(source)
    module.body = [node for node in module.body if isinstance(node, (ast.Assign, ast.ClassDef))]
    namespace: dict[str, Any] = {
        "torch": torch,
        "device": torch.device,
        "inf": math.inf,
        "extern_kernels": extern_kernels,
        "add_kernel": recorder.add_kernel,
        "AsyncCompile": lambda: SimpleNamespace(cpp_pybinding=recorder.add_kernel),
    }
    exec(compile(module, "<inductor>", "exec"), namespace)
    namespace["empty_strided_cpu"] = lambda shape, stride, dtype: torch.empty_strided(
        shape, stride, dtype=dtype
    )
    namespace["reinterpret_tensor"] = _reinterpret_tensor
    return namespace["call"]


def _reinterpret_tensor(
    tensor: Tensor, shape: Sequence[int], stride: Sequence[int], offset: int = 0
) -> Tensor:
    return tensor.as_strided(shape, stride, tensor.storage_offset() + offset)
