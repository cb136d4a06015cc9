"""Builds Inductor's C++ kernels into one library."""

import re
from collections.abc import Sequence
from typing import Any

from torch._inductor.codecache import CppCodeCache
from torch._inductor.codegen.cpp import CppScheduling

from lit_rl.compilation.runtime.program import KernelSource

# Testing the compiler takes 3 s. With one that is too old for this processor, the build fails instead.
OPTIONS = {"cpp.vec_isa_ok": True}
ENTRY_POINT = """
extern "C" C10_EXPORT int kernel_{index}(void** pointers) {{
    try {{ run_{index}({arguments}); return 0; }} catch (...) {{ return 1; }}
}}
"""


def generate_kernel(
    scheduling: CppScheduling, fused_node: Any, generate: Any = CppScheduling.codegen_node
) -> None:
    """Replaces `CppScheduling.codegen_node`, which would join unrelated loops into one kernel."""
    generate(scheduling, fused_node)
    scheduling._set_flush_status(True)


def build_library(kernels: Sequence[KernelSource]) -> str:
    """Returns its path."""
    return str(CppCodeCache.load("".join(map(_format_kernel, range(len(kernels)), kernels)))._name)


def _format_kernel(index: int, kernel: KernelSource) -> str:
    # Two threads would race on this global. Without it, a division by zero throws at once.
    source = re.sub(r"inductor_cpu_integer_div_error_flag = .*", "", kernel.source)
    source = re.sub(r'extern "C".*?kernel\(', f"static void run_{index}(", source, count=1)
    arguments = ", ".join(f"({name})pointers[{i}]" for i, name in enumerate(kernel.argument_types))
    return source + ENTRY_POINT.format(index=index, arguments=arguments)
