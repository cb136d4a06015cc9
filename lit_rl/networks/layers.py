"""Linear layers equivalent to `nn.Linear`, optimized for speed under bfloat16 autocast."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class FusedBiasLinear(nn.Linear):
    """Adds its bias after the matmul, where the compiler fuses it with the activation."""

    def forward(self, inputs: Tensor) -> Tensor:
        if not torch.compiler.is_compiling():
            return F.linear(inputs, self.weight, self.bias)
        product = F.linear(inputs, self.weight)
        return (product + self.bias).to(product.dtype)


class Float32Linear(nn.Linear):
    """A layer with few inputs or outputs. It runs in float32, which is also faster for a small matmul."""

    def forward(self, inputs: Tensor) -> Tensor:
        if self.out_features == 1:  # unlike a matmul, this fuses with adjacent operations
            return (inputs * self.weight).sum(-1, keepdim=True) + (0 if self.bias is None else self.bias)
        if not torch.is_autocast_enabled(inputs.device.type):
            return F.linear(inputs, self.weight, self.bias)
        with torch.autocast(inputs.device.type, enabled=False):
            # With the longer dimension contiguous, the weight's gradient uses MKL's fast path.
            weight = self.weight if self.in_features >= self.out_features else self.weight.T.contiguous().T
            return F.linear(inputs.float(), weight, self.bias)
