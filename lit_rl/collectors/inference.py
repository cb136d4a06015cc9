"""Torch networks as policies, with NumPy arrays in and out."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from lit_rl.collectors.policy import Policy, PolicyOutput
from lit_rl.networks.distributions import Gaussian, make_distribution
from lit_rl.networks.per_agent import get_group_size
from lit_rl.specs import EnvSpec, count_rows, get_vector_obs
from lit_rl.utils.nested import map_leaves


class InferencePolicy(Policy):
    """A frozen CPU copy of a deterministic `network`. Calling it maps observations to actions."""

    def __init__(self, network: nn.Module, obs_size: int) -> None:
        self.obs_size, self.seats = obs_size, get_group_size(network)
        self.network = copy.deepcopy(network).cpu().eval().requires_grad_(False)
        self._copies = [*self.network.parameters(), *self.network.buffers()]
        self._sources = [tensor.detach() for tensor in (*network.parameters(), *network.buffers())]
        self._compiled: Callable[[tuple[Any, ...]], dict[str, np.ndarray]] | None = None

    def __call__(self, obs: ArrayLike) -> np.ndarray:
        rows = np.asarray(obs, np.float32)
        if rows.ndim != 2 or rows.shape[1] != self.obs_size:
            raise ValueError(
                f"Expected observations of shape [rows, {self.obs_size}], got {list(rows.shape)}."
            )
        if len(rows) % self.seats:
            raise ValueError(
                f"Each of an arena's {self.seats} agents has its own actor, so rows must come in whole "
                f"arenas of {self.seats}. Got {len(rows)}."
            )
        return self.step(rows, None, None).action

    def step(self, obs: Any, action_mask: np.ndarray | None, hidden_state: np.ndarray | None) -> PolicyOutput:
        outputs = (self._compiled or self._run_eagerly)(self._get_inputs(obs, action_mask))
        return PolicyOutput(outputs.pop("action"), outputs)

    def forward(self, inputs: tuple[Any, ...]) -> dict[str, Tensor]:
        """From the tensors of `_get_inputs` to the action and any extras. It may be compiled."""
        return {"action": self.network(inputs[0])}

    def sync_weights(self) -> None:
        """Copies the current weights of the network that this was made from."""
        if self._copies:
            torch._foreach_copy_(self._copies, self._sources)

    def compile(self, compiler: Callable[..., Any], spec: EnvSpec, row_count: int) -> None:
        """Steps then go through `compiler(forward, example_inputs)`, in blocks of `row_count` rows.

        Each step, and each call of the policy, may then overwrite the arrays that the previous one returned.
        """
        compiled = compiler(self.forward, self._make_example_inputs(spec, row_count))
        if compiled is not None:
            self._require_independent_arenas(compiled, spec)
        self._compiled = compiled

    def _require_independent_arenas(
        self, compiled: Callable[..., dict[str, np.ndarray]], spec: EnvSpec
    ) -> None:
        """A block may have other rows than a step, which must not change an arena's actions."""
        inputs = self._make_example_inputs(spec, spec.arena_size)
        get_vector_obs(inputs[0])[:] = np.random.default_rng(0).normal(size=(spec.arena_size, spec.obs_size))
        if not np.allclose(compiled(inputs)["action"], self._run_eagerly(inputs)["action"], 1e-3, 1e-4, True):
            raise ValueError("An arena's actions depend on the rows of other arenas.")

    def _get_inputs(self, obs: Any, action_mask: np.ndarray | None) -> tuple[Any, ...]:
        return (obs,)

    def _make_example_inputs(self, spec: EnvSpec, row_count: int) -> tuple[Any, ...]:
        return (spec.make_zero_obs(row_count),)

    def _run_eagerly(self, inputs: tuple[Any, ...]) -> dict[str, np.ndarray]:
        with torch.inference_mode():
            outputs = self.forward(map_leaves(_copy_to_tensor, inputs))
        return {name: tensor.numpy() for name, tensor in outputs.items()}


class StochasticPolicy(InferencePolicy):
    """Samples from the distribution whose parameters `network` returns, with noise from `rng`."""

    def __init__(
        self,
        network: nn.Module,
        spec: EnvSpec,
        gaussian_class: type[Gaussian],
        rng: np.random.Generator,
        returns_log_prob: bool,
    ) -> None:
        super().__init__(network, spec.obs_size)
        self._gaussian_class, self._branches = gaussian_class, spec.action.discrete_branches
        self._rng, self._noise_size, self._returns_log_prob = rng, spec.action.mask_size, returns_log_prob

    def forward(self, inputs: tuple[Any, ...]) -> dict[str, Tensor]:
        obs, action_mask, noise = inputs
        distribution = make_distribution(self._gaussian_class, self._branches, self.network(obs), action_mask)
        if not self._returns_log_prob:
            return {"action": distribution.sample(noise)}
        action, log_prob = distribution.sample_with_log_prob(noise)
        return {"action": action, "log_prob": log_prob}

    def _get_inputs(self, obs: Any, action_mask: np.ndarray | None) -> tuple[Any, ...]:
        return obs, action_mask, self._rng.standard_normal((count_rows(obs), self._noise_size), np.float32)

    def _make_example_inputs(self, spec: EnvSpec, row_count: int) -> tuple[Any, ...]:
        noise = np.zeros((row_count, self._noise_size), np.float32)
        return spec.make_zero_obs(row_count), spec.make_default_masks(row_count), noise


def _copy_to_tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array.copy())  # the caller's may be read-only
