"""Action distributions, shared by acting, learning and export.

Those of `torch.distributions` take neither masks nor given noise, which the collector needs for its own RNG.
"""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lit_rl.specs import ActionSpec

LOG_STD_RANGE = (-10.0, 2.0)
LOG_SQRT_TAU = 0.5 * math.log(math.tau)
MASKED_LOGIT = -1e8  # finite, so that an absent agent's row, which allows nothing, gives no NaN


class Distribution(ABC):
    """One distribution per row. Actions and masks are laid out as `ActionSpec` describes.

    `noise` is `[rows, mask_size]` standard normal. By default it comes from torch's generator.
    """

    @abstractmethod
    def sample(self, noise: Tensor | None = None) -> Tensor:
        """Continuous actions are reparameterized, so gradients flow through them."""

    @abstractmethod
    def mode(self) -> Tensor:
        """The deterministic action."""

    @abstractmethod
    def log_prob(self, action: Tensor) -> Tensor: ...

    @abstractmethod
    def entropy(self) -> Tensor: ...

    def sample_with_log_prob(self, noise: Tensor | None = None) -> tuple[Tensor, Tensor]:
        action = self.sample(noise)
        return action, self.log_prob(action)


class Gaussian(Distribution):
    """A diagonal Gaussian. Samples are unbounded, and the collector clips what it sends.

    A masked action is 0, and counts in neither `log_prob` nor `entropy`.
    """

    squash: nn.Module = nn.Hardtanh()
    """Maps the mean to the mode."""

    def __init__(self, mean: Tensor, log_std: Tensor, mask: Tensor | None = None) -> None:
        self.mean, self.log_std, self.mask = mean, log_std, mask

    def sample(self, noise: Tensor | None = None) -> Tensor:
        noise = torch.randn_like(self.mean) if noise is None else noise
        return self._apply_mask(self.mean + self.log_std.exp() * noise)

    def mode(self) -> Tensor:
        return self._apply_mask(self.squash(self.mean))

    def log_prob(self, action: Tensor) -> Tensor:
        return self._apply_mask(self._compute_log_densities(action)).sum(-1)

    def entropy(self) -> Tensor:
        return self._apply_mask(0.5 + LOG_SQRT_TAU + self.log_std).sum(-1)

    def _compute_log_densities(self, value: Tensor) -> Tensor:
        return -0.5 * ((value - self.mean) / self.log_std.exp()).square() - self.log_std - LOG_SQRT_TAU

    def _apply_mask(self, values: Tensor) -> Tensor:
        return values if self.mask is None else self.mask * values


class TanhGaussian(Gaussian):
    """a = tanh(u) for a Gaussian u, so log π(a) = log N(u) - Σ log(1 - tanh² u)."""

    squash = nn.Tanh()

    def sample(self, noise: Tensor | None = None) -> Tensor:
        return super().sample(noise).tanh()

    def sample_with_log_prob(self, noise: Tensor | None = None) -> tuple[Tensor, Tensor]:
        pre_tanh = super().sample(noise)
        log_prob = self._compute_log_prob(pre_tanh)
        return pre_tanh.tanh(), log_prob

    def log_prob(self, action: Tensor) -> Tensor:
        return self._compute_log_prob(action.clamp(-1 + 1e-6, 1 - 1e-6).atanh())

    def entropy(self) -> Tensor:
        """A one-sample estimate, since there is no closed form."""
        return -self.sample_with_log_prob()[1]

    def _compute_log_prob(self, pre_tanh: Tensor) -> Tensor:
        log_det_jacobian = 2 * (math.log(2) - pre_tanh - F.softplus(-2 * pre_tanh))  # finite at saturation
        return self._apply_mask(self._compute_log_densities(pre_tanh) - log_det_jacobian).sum(-1)


class Categorical(Distribution):
    """One discrete branch. Its action is `[rows, 1]`: the index of the choice, as a float."""

    def __init__(self, logits: Tensor, mask: Tensor | None = None) -> None:
        self.log_probs = (logits if mask is None else logits.where(mask, MASKED_LOGIT)).log_softmax(-1)

    def sample(self, noise: Tensor | None = None) -> Tensor:
        """The Gumbel-max trick. The noise is bounded, so that a masked choice can never win."""
        noise = torch.randn_like(self.log_probs) if noise is None else noise
        gumbel = -(-torch.special.log_ndtr(noise.clamp(-8, 8))).log()
        return (self.log_probs + gumbel).argmax(-1, keepdim=True).float()

    def mode(self) -> Tensor:
        return self.log_probs.argmax(-1, keepdim=True).float()

    def log_prob(self, action: Tensor) -> Tensor:
        return self.log_probs.gather(-1, action.long()).squeeze(-1)

    def entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum(-1)


class Hybrid(Distribution):
    """A Gaussian, which may have no dimensions, and an independent `Categorical` for each discrete branch."""

    def __init__(self, continuous: Gaussian, branches: list[Categorical]) -> None:
        self.parts = [continuous, *branches]
        self._action_sizes = [continuous.mean.shape[-1], *[1] * len(branches)]
        self._noise_sizes = [continuous.mean.shape[-1], *(part.log_probs.shape[-1] for part in branches)]

    def sample(self, noise: Tensor | None = None) -> Tensor:
        return self.sample_with_log_prob(noise)[0]

    def sample_with_log_prob(self, noise: Tensor | None = None) -> tuple[Tensor, Tensor]:
        noises = [None] * len(self.parts) if noise is None else noise.split(self._noise_sizes, -1)
        pairs = [part.sample_with_log_prob(value) for part, value in zip(self.parts, noises, strict=True)]
        actions, log_probs = zip(*pairs, strict=True)
        return torch.cat(actions, -1), torch.stack(log_probs).sum(0)

    def mode(self) -> Tensor:
        return torch.cat([part.mode() for part in self.parts], -1)

    def log_prob(self, action: Tensor) -> Tensor:
        pairs = zip(self.parts, action.split(self._action_sizes, -1), strict=True)
        return torch.stack([part.log_prob(value) for part, value in pairs]).sum(0)

    def entropy(self) -> Tensor:
        return torch.stack([part.entropy() for part in self.parts]).sum(0)


def get_parameter_count(spec: ActionSpec) -> int:
    """The width of a stochastic actor's output: means, log standard deviations, then each branch's logits."""
    return 2 * spec.continuous_size + sum(spec.discrete_branches)


def make_distribution(
    gaussian_class: type[Gaussian], branches: tuple[int, ...], parameters: Tensor, mask: Tensor | None = None
) -> Distribution:
    if not branches:
        mean, log_std = parameters.float().chunk(2, -1)
        return gaussian_class(mean, log_std, mask)
    size = (parameters.shape[-1] - sum(branches)) // 2
    mean, log_std, *logits = parameters.float().split([size, size, *branches], -1)
    masks = [None] * (1 + len(branches)) if mask is None else mask.split([size, *branches], -1)
    categoricals = [Categorical(*pair) for pair in zip(logits, masks[1:], strict=True)]
    return Hybrid(gaussian_class(mean, log_std, masks[0]), categoricals)
