"""Observation and reward normalization with running statistics."""

import math

import torch
from torch import Tensor, nn

WHITENING_EPS = 0.01  # limits the whitening gain to 10 in any direction
FLOAT32 = torch.finfo(torch.float32)
MAX_CONSTANT_COUNT = 1000  # a longer constant history would make the first variation look like an outlier


class Normalizer(nn.Module):
    """Standardizes each feature and clips it to ±`limit`. Only `add_moments` changes the statistics.

    A feature that has been constant maps to 0 whatever its value, and does not freeze until it has varied.

    Args:
        whiten: Whether to also decorrelate the features (ZCA whitening). Small differences between correlated
            features, such as a velocity in stacked frames, are then learned as fast as the rest.
        freeze_after: The number of observations after which the statistics are frozen. Each change shifts the
            networks' input distribution, which a slowly learning network cannot track.
    """

    mean: Tensor
    scale: Tensor
    whitening: Tensor | None

    def __init__(
        self, obs_size: int, *, limit: float = 10.0, whiten: bool = False, freeze_after: int | None = None
    ) -> None:
        super().__init__()
        self.limit, self.freeze_after = limit, freeze_after or math.inf
        self.register_buffer("mean", torch.zeros(obs_size))
        self.register_buffer("scale", torch.ones(obs_size))
        self.register_buffer("whitening", torch.eye(obs_size) if whiten else None)
        # Not buffers: float64 stays on the CPU, since some devices have no such type.
        self.sums = torch.zeros(3 + whiten * obs_size, obs_size, dtype=torch.float64)
        # The sums are relative to this, to avoid catastrophic cancellation in the variance.
        self.origin = torch.zeros(obs_size, dtype=torch.float64)

    def forward(self, obs: Tensor) -> Tensor:
        standardized = ((obs - self.mean) * self.scale).clamp(-self.limit, self.limit)
        return standardized if self.whitening is None else standardized @ self.whitening

    def invert(self, standardized: Tensor) -> Tensor:
        """The raw values that standardize to `standardized`, before clipping and whitening."""
        return self.mean + torch.where(self.scale > 0, standardized / self.scale, 0)

    @property
    def frozen(self) -> bool:
        return float(self.sums[0].min()) >= self.freeze_after

    def compute_moments(self, obs: Tensor) -> Tensor:
        """Each feature's count, sum, sum of squares, and any cross-product sums. Results are additive."""
        count, _, squares = self.sums[:3]
        if (is_frozen := count >= self.freeze_after).any() and count.all() and not squares[~is_frozen].any():
            columns = (~is_frozen).nonzero()[:, 0]  # constant so far, and all that could still change
            if (obs.index_select(1, columns) == self.origin[columns]).all():
                return torch.zeros_like(self.sums[:3])
        obs = obs - self.origin
        total = obs.sum(0)
        batch_sums = torch.stack([torch.full_like(total, len(obs)), total, obs.square().sum(0)])
        if self.whitening is None or is_frozen.any():
            return batch_sums
        return torch.cat([batch_sums, obs.T @ obs])

    def add_moments(self, batch_sums: Tensor) -> None:
        count, total, squares = moments = self.sums[:3]
        if not batch_sums[0, 0]:
            return
        if not count.all():
            first_mean = (self.origin + batch_sums[1] / batch_sums[0]).float()
            offset = torch.where(count == 0, first_mean - self.origin, 0)
            batch_sums = shift_sums(batch_sums, offset)
            self.origin += offset
        moments += batch_sums[:3] * (count < self.freeze_after)
        mean = self.origin + total / count
        std = (squares / count - (total / count).square()).clamp(min=0).sqrt()
        varies = exceeds_rounding(std, mean)
        max_count = min(MAX_CONSTANT_COUNT, self.freeze_after / 2)
        moments *= torch.where(varies, 1, (max_count / count).clamp(max=1))
        self.mean.copy_(mean)
        self.scale.copy_(torch.where(varies, 1 / std, 0))
        if len(batch_sums) > 3:
            self.sums[3:] += batch_sums[3:]
            self._update_whitening(varies)

    def unfreeze(self) -> None:
        """Makes the statistics a prior for another task, in which a constant feature may have any value."""
        self.sums *= min(self.freeze_after / 2 / max(float(self.sums[0].max()), 1), 1)
        is_constant = self.scale.cpu() == 0
        self.sums[:, is_constant] = 0
        if self.whitening is not None:
            self.sums[3:][is_constant] = 0

    def get_extra_state(self) -> Tensor:
        return torch.cat([self.sums, self.origin[None]])

    def set_extra_state(self, state: Tensor) -> None:
        self.sums.copy_(state[:-1])
        self.origin.copy_(state[-1])

    def _update_whitening(self, varies: Tensor) -> None:
        assert self.whitening is not None
        count = self.sums[0].max()  # a constant history adds nothing to the sums, so one count suffices
        mean = self.sums[1] / count
        covariance = self.sums[3:] / count - mean.outer(mean)
        varies = varies & (covariance.diagonal() > 0)
        scale = torch.where(varies, covariance.diagonal().rsqrt(), 0)
        # A constant feature passes with a gain of 1, in case it starts to vary after the matrix has frozen.
        correlation = covariance * scale.outer(scale) + torch.diag(~varies * (1 - WHITENING_EPS))
        # The symmetric root (ZCA) changes each feature least, and so is stable across iterations.
        eigenvalues, eigenvectors = torch.linalg.eigh(correlation)
        self.whitening.copy_(
            eigenvectors * (eigenvalues.clamp(min=0) + WHITENING_EPS).rsqrt() @ eigenvectors.T
        )


class RewardNormalizer(nn.Module):
    """`scale` normalizes the root mean square of all rewards so far to 1. A shift would change the task."""

    scale: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("scale", torch.tensor(1.0))
        self.sums = torch.zeros(2, dtype=torch.float64)

    def compute_moments(self, reward: Tensor) -> Tensor:
        """The count and the sum of squares. Results are additive."""
        return self.sums.new_tensor([len(reward), reward.double().square().sum()])

    def add_moments(self, batch_sums: Tensor) -> None:
        self.sums += batch_sums
        count, squares = self.sums.tolist()
        if squares:
            self.scale.fill_(min(math.sqrt(count / squares), FLOAT32.max))

    def get_extra_state(self) -> Tensor:
        return self.sums

    def set_extra_state(self, state: Tensor) -> None:
        self.sums.copy_(state)


def exceeds_rounding(std: Tensor, mean: Tensor) -> Tensor:
    """Whether each feature varies by more than the resolution of float32 at its mean."""
    return std > (FLOAT32.eps * mean.abs()).clamp(min=FLOAT32.tiny)


def shift_sums(sums: Tensor, offset: Tensor) -> Tensor:
    """Converts the sums of x, in the layout of `Normalizer.compute_moments`, to those of x - `offset`."""
    count, total, squares = sums[:3]
    shifted = total - count * offset
    moments = torch.stack([count, shifted, squares - offset * (total + shifted)])
    if len(sums) == 3:
        return moments
    return torch.cat([moments, sums[3:] - offset.outer(total) - shifted.outer(offset)])
