"""Exports a policy as a state dict with a fixed layout. `docs/policies.md` has a standalone loader."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lit_rl.errors import InputError
from lit_rl.networks import Actor, GaussianActor, Normalizer
from lit_rl.networks.action_heads import DeterministicAction, RescaleAction
from lit_rl.networks.fusion import Affine, LinearWeights
from lit_rl.networks.mlp import Residual
from lit_rl.runs.checkpoints import mark_state_dict
from lit_rl.specs import EnvSpec
from lit_rl.utils.activations import ACTIVATIONS

ACTIVATION_TYPES = [getattr(nn, class_name) for class_name in ACTIVATIONS.values()]


def write(network: nn.Module, spec: EnvSpec, path: Path) -> Callable[[np.ndarray], np.ndarray]:
    """Returns a function that runs the written file."""
    obs_size, action_size = spec.obs_size, spec.action_size
    weights = {"obs_mean": torch.zeros(obs_size), "obs_scale": torch.ones(obs_size)}
    weights |= {"obs_limit": torch.tensor(torch.inf), "tanh": torch.tensor(True)}
    weights |= {"action_center": torch.zeros(action_size), "action_radius": torch.ones(action_size)}
    whitening = None
    for module in _flatten_sequential(network):
        if type(module) is Normalizer:
            whitening = module.whitening
            weights |= {
                "obs_mean": module.mean,
                "obs_scale": module.scale,
                "obs_limit": torch.tensor(module.limit),
            }
        elif type(module) is RescaleAction:
            weights |= {
                "action_center": module.high / 2 + module.low / 2,
                "action_radius": module.high / 2 - module.low / 2,
            }
        elif type(module) in (Actor, GaussianActor):
            weights |= _get_actor_weights(cast(Actor, module), action_size, whitening)
        elif type(module) is DeterministicAction:
            weights["tanh"] = torch.tensor(isinstance(module.gaussian_class.squash, nn.Tanh))
        else:
            raise InputError(
                f"The pth format supports only built-in networks, got {type(module).__name__}. Use onnx."
            )
    torch.save(mark_state_dict({name: value.clone() for name, value in weights.items()}), path)
    return partial(_compute_actions, torch.load(path, weights_only=True))


def _flatten_sequential(network: nn.Module) -> Iterator[nn.Module]:
    if type(network) is nn.Sequential:
        for module in network:
            yield from _flatten_sequential(module)
    else:
        yield network


def _get_actor_weights(actor: Actor, action_size: int, whitening: Tensor | None) -> dict[str, Tensor]:
    layers = {"head": LinearWeights(actor.head.weight[:action_size], actor.head.bias[:action_size])}
    depth, input_affine = 0, None
    for block in actor.body:
        for index, module in enumerate(block.branch if isinstance(block, Residual) else [block]):
            if isinstance(module, nn.Linear):
                depth += index == 0
                layers[f"{'hidden' if index == 0 else 'residual'}.{depth - 1}"] = LinearWeights(
                    module.weight, module.bias
                )
            elif isinstance(module, nn.LayerNorm):
                layers[f"norm.{depth - 1}" if depth else "input_norm"] = LinearWeights(
                    module.weight, module.bias
                )
            elif isinstance(module, nn.BatchNorm1d) and depth:
                name = f"hidden.{depth - 1}"
                layers[name] = layers[name].fuse_output_affine(Affine.from_batch_norm(module.state_dict()))
            elif isinstance(module, nn.BatchNorm1d):
                input_affine = Affine.from_batch_norm(module.state_dict())
            else:
                activation = ACTIVATION_TYPES.index(type(module))
    if input_affine is not None:
        layers["hidden.0"] = layers["hidden.0"].fuse_input_affine(input_affine)
    if whitening is not None:
        if "input_norm" in layers:
            raise InputError("The pth format does not support whitening before a layer norm. Use onnx.")
        layers["hidden.0"] = LinearWeights(
            layers["hidden.0"].weight.float() @ whitening.T, layers["hidden.0"].bias
        )
    return {"depth": torch.tensor(depth), "activation": torch.tensor(activation)} | {
        f"{name}.{parameter_name}": value.float()
        for name, layer in layers.items()
        for parameter_name, value in layer._asdict().items()
    }


def _compute_actions(weights: dict[str, Tensor], obs: np.ndarray) -> np.ndarray:
    def linear(name: str, x: Tensor) -> Tensor:
        return F.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def norm(name: str, x: Tensor) -> Tensor:
        weight = weights.get(f"{name}.weight")
        return x if weight is None else F.layer_norm(x, weight.shape, weight, weights[f"{name}.bias"])

    activation, limit = ACTIVATION_TYPES[weights["activation"]](), weights["obs_limit"]
    x = ((torch.from_numpy(obs) - weights["obs_mean"]) * weights["obs_scale"]).clamp(-limit, limit)
    x = norm("input_norm", x)
    for layer in range(weights["depth"]):
        y = activation(norm(f"norm.{layer}", linear(f"hidden.{layer}", x)))
        x = x + linear(f"residual.{layer}", y) if f"residual.{layer}.weight" in weights else y
    x = linear("head", x).tanh() if weights["tanh"] else linear("head", x).clamp(-1, 1)
    return (weights["action_center"] + weights["action_radius"] * x).numpy()
