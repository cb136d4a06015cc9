"""Multilayer perceptron (MLP) actors and critics."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lit_rl.networks.distributions import LOG_STD_RANGE
from lit_rl.networks.layers import Float32Linear, FusedBiasLinear
from lit_rl.utils.activations import ACTIVATIONS

NORMS: dict[str, Callable[[int], nn.Module]] = {"batch": nn.BatchNorm1d, "layer": nn.LayerNorm}
Norm = str | None


class Actor(nn.Module):
    """Maps `[rows, obs_size]` observations to `[rows, action_size]` actions in [-1, 1].

    Args:
        hidden: The hidden layer sizes (`net_arch`).
        norm: The normalization layer before each hidden activation: "batch", "layer" or None, or a list with
            one per layer.
        input_norm: The normalization layer applied to the observation: "batch", "layer" or None.
        residual_blocks: The number of residual blocks after the last hidden layer, with its size and `norm`.
    """

    def __init__(
        self,
        obs_size: int,
        action_size: int,
        *,
        hidden: Sequence[int] = (256, 128),
        activation: str = "relu",
        norm: Norm | Sequence[Norm] = None,
        input_norm: Norm = None,
        residual_blocks: int = 0,
    ) -> None:
        super().__init__()
        layers = _build_hidden_layers(obs_size, hidden, activation, norm, residual_blocks)
        self.body = nn.Sequential(
            *_build_norm(input_norm, obs_size), *(module for layer in layers for module in layer)
        )
        self.head = _build_head(hidden[-1], action_size)

    def forward(self, obs: Tensor) -> Tensor:
        return self.head(self.body(obs)).tanh()


class GaussianActor(Actor):
    """Outputs `[rows, 2 * action_size]` means and log standard deviations. Also takes `Actor`'s arguments.

    Args:
        std: The initial standard deviation.
        std_by_state: Whether the standard deviation is state-dependent. Otherwise it is one learned parameter
            per action dimension.
    """

    def __init__(
        self, obs_size: int, action_size: int, *, std: float = 1.0, std_by_state: bool = True, **layers: Any
    ) -> None:
        super().__init__(obs_size, action_size * (1 + std_by_state), **layers)
        self.log_std = nn.Parameter(torch.full((action_size,), math.log(std)))

    def forward(self, obs: Tensor) -> Tensor:
        outputs, size = self.head(self.body(obs)), len(self.log_std)
        mean, log_std = outputs[:, :size], self.log_std
        if outputs.shape[1] > size:
            log_std = log_std + outputs[:, size:]
        return torch.cat([mean, log_std.clamp(*LOG_STD_RANGE).expand_as(mean)], dim=1)

    def build_mean_network(self) -> nn.Module:
        """Maps observations to the means alone, for export."""
        size = len(self.log_std)
        with torch.random.fork_rng(devices=[]):  # the meta device would import SymPy, which is slow
            head = nn.Linear(self.head.in_features, size)
        head.load_state_dict({key: rows[:size] for key, rows in self.head.state_dict().items()}, assign=True)
        return nn.Sequential(self.body, head)


class Value(Actor):
    """A state-value network, which maps observations to `[rows]` values. Takes `Actor`'s arguments."""

    def __init__(self, obs_size: int, action_size: int = 0, **layers: Any) -> None:
        super().__init__(obs_size, 1, **layers)

    def forward(self, obs: Tensor) -> Tensor:
        return self.head(self.body(obs)).squeeze(-1)


class Critic(nn.Module):
    """A Q-network, which maps observations and actions to `[rows]` values. Also takes `Actor`'s arguments.

    Args:
        action_layer: The index of the hidden layer whose input is concatenated with the action, from 0.
        action_scale: Multiplies the action input. With a higher value, the critic responds to actions sooner.
        atoms: The number of logits per row, for a categorical (distributional) critic.
    """

    def __init__(
        self,
        obs_size: int,
        action_size: int,
        *,
        hidden: Sequence[int] = (256, 128),
        activation: str = "relu",
        norm: Norm | Sequence[Norm] = None,
        input_norm: Norm = None,
        residual_blocks: int = 0,
        action_layer: int = 1,
        action_scale: float = 1.0,
        atoms: int = 1,
    ) -> None:
        super().__init__()
        if not 0 <= action_layer < len(hidden):
            raise ValueError(f"action_layer must be in [0, {len(hidden) - 1}], got {action_layer}.")
        layers = _build_hidden_layers(obs_size, hidden, activation, norm, residual_blocks)
        before = [module for layer in layers[:action_layer] for module in layer]
        _, *after = (module for layer in layers[action_layer:] for module in layer)
        self.features = nn.Sequential(*_build_norm(input_norm, obs_size), *before)
        self.join = ConcatLinear((obs_size, *hidden)[action_layer], action_size, hidden[action_layer])
        self.body = nn.Sequential(*after)
        self.head = _build_head(hidden[-1], atoms)
        self.action_scale = action_scale

    def forward(self, obs: Tensor, action: Tensor) -> Tensor:
        return self.head(self.body(self.join(self.features(obs), self.action_scale * action))).squeeze(-1)


class ConcatLinear(nn.Module):
    """A linear layer over `[features, action]`, split so that the actor's backward pass skips `features`."""

    def __init__(self, feature_size: int, action_size: int, width: int) -> None:
        super().__init__()
        self.features = FusedBiasLinear(feature_size, width)
        self.action = Float32Linear(action_size, width, bias=False)
        _initialize_uniform(self, (feature_size + action_size) ** -0.5)

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        return self.features(features) + self.action(action)


class Residual(nn.Module):
    """x + W₂ f(W₁ x)"""

    def __init__(self, width: int, activation: str, norm: Norm) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            FusedBiasLinear(width, width),
            *_build_norm(norm, width),
            getattr(nn, ACTIVATIONS[activation])(),
            FusedBiasLinear(width, width),
        )

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs + self.branch(inputs)


def _build_head(width: int, output_size: int) -> nn.Linear:
    """The output layer is initialized near zero. bfloat16 would be too imprecise for its output."""
    head = Float32Linear(width, output_size)
    _initialize_uniform(head, 3e-3)
    return head


def _build_hidden_layers(
    input_size: int, hidden: Sequence[int], activation: str, norm: Norm | Sequence[Norm], residual_blocks: int
) -> list[list[nn.Module]]:
    """Returns each layer's modules. `nn.Linear` initializes to U(±1/√fan-in), as in the DDPG paper."""
    norms = [norm] * len(hidden) if norm is None or isinstance(norm, str) else norm
    if len(norms) != len(hidden):
        raise ValueError(f"norm must have one entry per hidden layer ({len(hidden)}), got {len(norms)}.")
    layers = [
        [
            FusedBiasLinear(fan_in, width),
            *_build_norm(norm_type, width),
            getattr(nn, ACTIVATIONS[activation])(),
        ]
        for fan_in, width, norm_type in zip((input_size, *hidden), hidden, norms, strict=False)
    ]
    layers[-1] += [Residual(hidden[-1], activation, norms[-1]) for _ in range(residual_blocks)]
    return layers


def _build_norm(norm_type: Norm, width: int) -> list[nn.Module]:
    return [] if norm_type is None else [NORMS[norm_type](width)]


@torch.no_grad()
def _initialize_uniform(module: nn.Module, bound: float) -> None:
    for parameter in module.parameters():
        parameter.uniform_(-bound, bound)
