"""Inductor's options."""

import logging
from typing import Any

# A CUDA build of torch logs this when compiling for the CPU, where it is irrelevant.
logging.getLogger("torch.utils.cpp_extension").addFilter(
    lambda record: "No CUDA runtime" not in str(record.msg)
)

OPTIONS: dict[str, Any] = {
    "size_asserts": False,  # the callers already check the sizes
    "cpp.enable_floating_point_contract_flag": "fast",  # fused multiply-adds
}
CPU_OPTIONS: dict[str, Any] = OPTIONS | {
    "pattern_matcher": False,  # it would move each bias into its matmul, which costs a copy
    "realize_reads_threshold": 0,  # otherwise a row's square root is recomputed for each column
    "cpp.vec_exp_u20": True,  # an inline exp, within 2 units in the last place
}
