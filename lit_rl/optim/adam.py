"""Adam in plain tensor operations, which the compiler can fuse into the update."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor


class Adam(torch.optim.Optimizer):
    """Equivalent to `torch.optim.Adam`, which is not used because its `step` does not trace into one graph.

    The learning rate is a 0-d tensor, so `group["lr"].fill_(x)` or a scheduler causes no recompilation.
    """

    def __init__(
        self,
        params: Iterable[Tensor] | Iterable[dict[str, Any]],
        lr: float = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay})
        for group in self.param_groups:
            device = group["params"][0].device
            group["lr"] = torch.tensor(float(group["lr"]), device=device)
            # 1 - beta**t, kept as a running value: a power would be recomputed for every weight.
            group["bias_corrections"] = torch.zeros(2, device=device)
            for param in group["params"]:
                self.state[param] = {
                    "exp_avg": torch.zeros_like(param),
                    "exp_avg_sq": torch.zeros_like(param),
                }

    def apply_gradients(self, grads: Sequence[Tensor | None]) -> None:
        """Takes one optimizer step. `grads` has one entry per parameter, in `param_groups` order."""
        remaining = iter(grads)
        with torch.no_grad():
            for group in self.param_groups:
                beta1, beta2 = group["betas"]
                corrections = group["bias_corrections"]
                beta_powers = 1 - corrections  # building a tensor from the betas would synchronize the GPU
                corrections.add_(torch.stack([beta_powers[0] * (1 - beta1), beta_powers[1] * (1 - beta2)]))
                step_size, denominator_scale = group["lr"] / corrections[0], corrections[1].rsqrt()
                for param in group["params"]:
                    grad = next(remaining)
                    if grad is None:
                        continue
                    if group["weight_decay"]:
                        grad = grad + group["weight_decay"] * param
                    exp_avg, exp_avg_sq = self.state[param]["exp_avg"], self.state[param]["exp_avg_sq"]
                    exp_avg.lerp_(grad, 1 - beta1)
                    exp_avg_sq.lerp_(grad * grad, 1 - beta2)
                    param.sub_(step_size * exp_avg / (exp_avg_sq.sqrt() * denominator_scale + group["eps"]))

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        self.apply_gradients([param.grad for group in self.param_groups for param in group["params"]])
        return loss

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for group in self.param_groups:  # the base class moves only the per-parameter state
            for name in ("lr", "bias_corrections"):
                group[name] = group[name].to(group["params"][0].device)
