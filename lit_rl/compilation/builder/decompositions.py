"""Rewrites of operations that are slow on the CPU at the sizes of reinforcement learning."""

from typing import Any

import torch
from torch import Tensor
from torch._inductor.decomposition import select_decomp_table

aten = torch.ops.aten
NARROW_WIDTH = 48


def get_decompositions() -> dict[Any, Any]:
    return select_decomp_table() | {
        aten.addmm.default: _decompose_addmm,
        aten.mm.default: _decompose_mm,
        aten.sigmoid.default: _decompose_sigmoid,
    }


def _decompose_addmm(
    bias: Tensor, left: Tensor, right: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    """The bias then fuses with the next kernel. `addmm` would copy it to every row first."""
    return alpha * (left @ right) + beta * bias


def _decompose_mm(left: Tensor, right: Tensor) -> Any:
    """BLAS vectorizes along the result's rows, so a narrow result is up to three times faster transposed."""
    height, width = len(left), right.shape[1]
    if width < min(height / 2, NARROW_WIDTH) and width % 8 and right.stride(1) == 1 and len(right) > width:
        return (right.T @ left.T).T.contiguous()
    return NotImplemented


def _decompose_sigmoid(inputs: Tensor) -> Tensor:
    """Inductor's own sigmoid ignores `vec_exp_u20`."""
    return (1 / (1 + (-inputs.to(torch.promote_types(inputs.dtype, torch.float32))).exp())).to(inputs.dtype)
