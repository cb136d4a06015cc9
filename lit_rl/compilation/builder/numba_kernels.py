"""Writes Inductor's loops as Python for numba to compile, on a machine that has no C++ compiler."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch._inductor.codecache import write
from torch._inductor.codegen.wrapper import pexpr
from torch._inductor.ir import Reduction
from torch._inductor.utils import sympy_index_symbol
from torch._inductor.virtualized import V

from lit_rl.compilation.runtime.program import KernelSource

OPTIONS = {
    "fallback_random": True,  # torch then draws the numbers
    "cpp.vec_isa_ok": False,  # finding out would need the compiler
    "cpp.use_two_step_variance_threshold": 2**62,  # two sums, and never Welford's algorithm
    "inplace_buffers": False,
}
HEADER = """
import math
import numba
import numpy as np
from numpy import inf, nan
"""
# Reassociation lets sums vectorize. NaN and infinity keep their meaning.
ENTRY_POINT = """
@numba.cfunc("int32(CPointer(voidptr))", cache=True, error_model="numpy", fastmath={{"contract", "reassoc"}})
def kernel_{index}(pointers):
{source}
    return 0
"""
BINARY_OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "remainder": "%", "floordiv": "//", "pow": "**",
    "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!=",
    "bitwise_and": "&", "bitwise_or": "|", "logical_and": "&", "logical_or": "|", "and_": "&", "or_": "|",
}  # fmt: skip
FUNCTIONS = "abs ceil cos exp expm1 floor isinf isnan log log1p logical_not sign sin sqrt square tanh".split()  # noqa: SIM905
EXPRESSIONS = {
    **{name: f"{{0}} {symbol} {{1}}" for name, symbol in BINARY_OPERATORS.items()},
    **{name: f"np.{name}({{0}})" for name in FUNCTIONS},
    "bitwise_not": "~{0}",
    "erf": "math.erf({0})",
    "fma": "{0} * {1} + {2}",
    "maximum": "{0} if ({0} > {1}) | ({0} != {0}) else {1}",
    "minimum": "{0} if ({0} < {1}) | ({0} != {0}) else {1}",
    "neg": "-{0}",
    "reciprocal": "np.float32(1) / {0}",
    "relu": "np.float32(0) if {0} < 0 else {0}",
    "rsqrt": "np.float32(1) / np.sqrt({0})",
    "where": "{1} if {0} else {2}",
}
REDUCTIONS = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum", "any": "logical_or"}
DTYPES = {
    getattr(torch, name): f"np.{name}" for name in ("float32", "float64", "int32", "int64", "uint8")
} | {torch.bool: "np.bool_"}


def generate_kernel(scheduling: Any, fused_node: Any) -> None:
    """Replaces `CppScheduling.codegen_node`. The kernel has one loop nest for each of the fused nodes."""
    writer = _LoopWriter()
    for node in fused_node.get_nodes():
        node.mark_run()
        writer.write_loops(node._body, *node.get_ranges())
    types, declarations = [], []
    for index, name in enumerate(writer.buffers):
        dtype = DTYPES[V.graph.get_dtype(name)]
        types.append(dtype if name in writer.written else f"const {dtype}")
        declarations.append(f"    array{index} = numba.carray(pointers[{index}], 1, {dtype})")
    source = "\n".join(declarations + writer.lines)
    V.graph.wrapper_code.writeline(f"add_kernel({types!r}, {source!r})({', '.join(writer.buffers)})")


def build_library(kernels: Sequence[KernelSource]) -> str:
    """Returns the path of a module, which numba compiles when it is first imported."""
    entry_points = (
        ENTRY_POINT.format(index=index, source=kernel.source) for index, kernel in enumerate(kernels)
    )
    return write(HEADER + "".join(entry_points), "py")[1]


class _LoopWriter:
    """A handler of Inductor's scalar operations. Each writes an assignment, and returns its variable."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.buffers: list[str] = []
        self.written: set[str] = set()
        self._variables = (f"value{index}" for index in itertools.count())

    def write_loops(self, body: Any, sizes: Sequence[Any], reduction_sizes: Sequence[Any]) -> None:
        self._depth = 1
        indices = self._open_loops("i", sizes)
        self._outer_depth, self._reduction_start = self._depth, len(self.lines)
        with V.set_ops_handler(self):  # type: ignore[arg-type]
            body(indices, self._open_loops("r", reduction_sizes))

    def __getattr__(self, name: str) -> Callable[..., str]:
        if name not in EXPRESSIONS:
            raise AttributeError(f"numba kernels have no operation {name}.")
        return lambda *operands: self._assign(EXPRESSIONS[name].format(*operands))

    def constant(self, value: float, dtype: torch.dtype) -> str:
        return self.to_dtype(repr(value), dtype)

    def index_expr(self, index: sympy.Expr, dtype: torch.dtype) -> str:
        return self.to_dtype(pexpr(index), dtype)

    value_expr = index_expr

    def to_dtype(self, value: Any, dtype: torch.dtype, *_: Any, **__: Any) -> str:
        return self._assign(f"{DTYPES[dtype]}({value})")

    def load(self, name: str, index: sympy.Expr) -> str:
        return self._assign(self._format_element(name, index))

    def store(self, name: str, index: sympy.Expr, value: str, mode: str | None = None) -> None:
        self._write_line(f"{self._format_element(name, index)} {'+=' if mode else '='} {value}")
        self.written.add(V.graph.scheduler.mutation_real_name.get(name, name))

    def indirect_indexing(
        self, value: str, size: Any, check: bool = True, wrap_neg: bool = True
    ) -> sympy.Expr:
        index = self._assign(f"{value} + {size} if {value} < 0 else {value}" if wrap_neg else f"{value}")
        self._write_line(f"if not 0 <= {index} < {size}: return 1")
        return sympy_index_symbol(index)

    def check_bounds(self, index: sympy.Expr, size: Any, lower: bool, upper: bool) -> None:
        self._write_line(f"if not {-size} <= {pexpr(index)} < {size}: return 1")

    def masked(self, mask: str, body: Callable[[], str], other: float) -> str:
        result = self._assign(f"np.float32({other})" if isinstance(other, float) else repr(other))
        self._write_line(f"if {mask}:")
        self._depth += 1
        self._write_line(f"{result} = {body()}")
        self._depth -= 1
        return result

    def reduction(self, dtype: torch.dtype, source_dtype: torch.dtype, kind: str, value: str) -> str:
        total, initial = next(self._variables), Reduction.default_accumulator(kind, dtype)
        self.lines.insert(
            self._reduction_start, f"{'    ' * self._outer_depth}{total} = {DTYPES[dtype]}({initial})"
        )
        self._write_line(f"{total} = {EXPRESSIONS[REDUCTIONS[kind]].format(total, value)}")
        return total

    def store_reduction(self, name: str, index: sympy.Expr, value: str) -> None:
        self._depth = self._outer_depth
        self.store(name, index, value)

    def _open_loops(self, prefix: str, sizes: Sequence[Any]) -> list[sympy.Symbol]:
        indices = [sympy_index_symbol(f"{prefix}{level}") for level in range(len(sizes))]
        for index, size in zip(indices, sizes, strict=True):
            self._write_line(f"for {index} in range({size}):")
            self._depth += 1
        return indices

    def _format_element(self, name: str, index: sympy.Expr) -> str:
        if (name := V.graph.scheduler.mutation_real_name.get(name, name)) not in self.buffers:
            self.buffers.append(name)
        # Unsigned, or numba would test for a negative index, and the loop would not vectorize.
        return f"array{self.buffers.index(name)}[np.uint64({pexpr(index)})]"

    def _assign(self, expression: str) -> str:
        self._write_line(f"{(variable := next(self._variables))} = {expression}")
        return variable

    def _write_line(self, line: str) -> None:
        self.lines.append("    " * self._depth + line)
