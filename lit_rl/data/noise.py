"""Exploration noise, added to the policy's actions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from lit_rl.errors import InputError
from lit_rl.utils.state_dict import Stateful


class Noise(Stateful, ABC):
    """Action noise that is independent for each slot and action dimension.

    Args:
        scale: Multiplies the noise. `NoiseDecay` decays it.
        seed: The seed of the noise generator. By default it is derived from the run's seed.
    """

    state_attributes: tuple[str, ...] = ("rng",)

    def __init__(self, *, scale: float = 1.0, seed: int | None = None) -> None:
        self.scale, self.seed = scale, seed

    def start(self, shape: tuple[int, int], rng: np.random.Generator) -> None:
        self.shape, self.rng = shape, rng

    @abstractmethod
    def sample(self, slots: slice | np.ndarray) -> np.ndarray:
        """Returns the next noise sample for `slots`."""

    def reset(self, slots: np.ndarray) -> None:
        """Resets the state of `slots`, whose episodes have ended."""


class GaussianNoise(Noise):
    """Uncorrelated Gaussian noise with standard deviation `scale`."""

    def sample(self, slots: slice | np.ndarray) -> np.ndarray:
        shape = self.shape if isinstance(slots, slice) else (len(slots), self.shape[1])
        return self.scale * self.rng.standard_normal(shape, np.float32)


class OrnsteinUhlenbeckNoise(Noise):
    """Temporally correlated noise, x += theta (mu - x) + sigma N(0, 1), that starts each episode at `mu`.

    `sigma` may be a list with one value per action dimension.
    """

    state_attributes = ("rng", "state")

    def __init__(
        self,
        *,
        theta: float = 0.15,
        sigma: float | Sequence[float] = 0.2,
        mu: float = 0.0,
        scale: float = 1.0,
        seed: int | None = None,
    ) -> None:
        super().__init__(scale=scale, seed=seed)
        # As arrays, since NumPy would convert a Python number at every step.
        self.theta, self.sigma, self.mu = (np.array(value, np.float32) for value in (theta, sigma, mu))

    def start(self, shape: tuple[int, int], rng: np.random.Generator) -> None:
        if self.sigma.ndim and len(self.sigma) != shape[1]:
            raise InputError(f"sigma must have one value per action ({shape[1]}), got {len(self.sigma)}.")
        super().start(shape, rng)
        self.state = np.full(shape, self.mu, np.float32)

    def sample(self, slots: slice | np.ndarray) -> np.ndarray:
        state = self.state[slots]
        normal = self.rng.standard_normal(state.shape, np.float32)
        normal *= self.sigma
        normal += self.theta * (self.mu - state)
        state += normal
        if not isinstance(slots, slice):  # a slice gives a view
            self.state[slots] = state
        return self.scale * state

    def reset(self, slots: np.ndarray) -> None:
        self.state[slots] = self.mu
