"""In eval mode, batch norm is an affine map, which can be fused into an adjacent linear layer."""

from typing import NamedTuple

from torch import Tensor

BATCH_NORM_EPS = 1e-5


class Affine(NamedTuple):
    """x ↦ scale x + shift"""

    scale: Tensor
    shift: Tensor

    @classmethod
    def from_batch_norm(cls, state: dict[str, Tensor]) -> "Affine":
        scale = state.get("weight", 1.0) * (state["running_var"].double() + BATCH_NORM_EPS).rsqrt()
        return cls(scale, state.get("bias", 0.0) - scale * state["running_mean"])


class LinearWeights(NamedTuple):
    """x ↦ weight x + bias"""

    weight: Tensor
    bias: Tensor

    def fuse_output_affine(self, affine: Affine) -> "LinearWeights":
        return LinearWeights(affine.scale[:, None] * self.weight, affine.scale * self.bias + affine.shift)

    def fuse_input_affine(self, affine: Affine) -> "LinearWeights":
        return LinearWeights(self.weight * affine.scale, self.bias + self.weight.double() @ affine.shift)
