"""ONNX export. Each writer returns a function that runs the written file in ONNX's reference evaluator.

Both formats use torch's deprecated TorchScript exporter, because the dynamo exporter needs `onnxscript`, an
extra dependency, and cannot target Unity's opset 9.
"""

import copy
import math
import warnings
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx.reference import ReferenceEvaluator
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from lit_rl.errors import InputError
from lit_rl.networks.action_heads import DeterministicAction
from lit_rl.networks.fusion import Affine
from lit_rl.networks.mlp import GaussianActor
from lit_rl.networks.network_list import unstack_all
from lit_rl.networks.per_agent import PerSeat, get_group_size
from lit_rl.specs import EnvSpec

OPSET = 17
UNITY_OPSET, UNITY_MODEL_VERSION = 9, 3
UNITY_ACTIONS = ("continuous_actions", "deterministic_continuous_actions")
UNITY_CONSTANTS = ("version_number", "memory_size", "continuous_action_output_shape")

PolicyFunction = Callable[[np.ndarray], np.ndarray]


def write(network: nn.Module, spec: EnvSpec, path: Path) -> PolicyFunction:
    inputs = {"obs": torch.zeros(2 * get_group_size(network), spec.obs_size)}
    model = _export(network, inputs, ("actions",), (), OPSET, path)
    return lambda obs: model(["actions"], {"obs": obs})[0]


def write_for_unity(network: nn.Module, spec: EnvSpec, path: Path) -> PolicyFunction:
    shapes = [sensor.shape for sensor in spec.observations] if spec.has_sensor_inputs else [(spec.obs_size,)]
    inputs = {f"obs_{index}": torch.zeros(2, *shape) for index, shape in enumerate(shapes)}
    wrapped = _UnityModel(network, spec.action_size).eval()
    model = _export(wrapped, inputs, UNITY_ACTIONS, UNITY_CONSTANTS, UNITY_OPSET, path)

    def run_model(obs: np.ndarray) -> np.ndarray:
        sensors = np.split(obs, list(accumulate(map(math.prod, shapes)))[:-1], axis=1)
        feeds = {
            name: sensor.reshape(len(obs), *shape)
            for name, sensor, shape in zip(inputs, sensors, shapes, strict=True)
        }
        return np.stack(model(list(UNITY_ACTIONS), feeds))

    return run_model


class _UnityModel(nn.Module):
    """The ML-Agents model interface: one input per sensor, and constants as outputs."""

    def __init__(self, network: nn.Module, action_size: int) -> None:
        super().__init__()
        self.network = network
        constants = (torch.tensor([float(value)]) for value in (UNITY_MODEL_VERSION, 0, action_size))
        self.constants = nn.ParameterList(constants).requires_grad_(False)  # as in the ML-Agents exporter

    def forward(self, *sensors: Tensor) -> tuple[Tensor, ...]:
        vectors = [sensor if sensor.ndim == 2 else sensor.flatten(1) for sensor in sensors]
        actions = self.network(torch.cat(vectors, dim=1) if len(vectors) > 1 else vectors[0])
        return actions, actions.clone(), *self.constants


class _FrozenBatchNorm(nn.Module):
    """Batch norm as Mul and Add. ONNX's reference evaluator runs opset 9's batch norm in training mode."""

    def __init__(self, norm: nn.Module) -> None:
        super().__init__()
        self.scale, self.shift = (tensor.float() for tensor in Affine.from_batch_norm(norm.state_dict()))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.scale * inputs + self.shift


class _ConcatRecorder(TorchFunctionMode):
    """Records the first operand and the result of the most recent concatenation."""

    first_operand: Tensor
    result: Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in (torch.cat, torch.concat, torch.concatenate, torch.hstack) and args:
            self.first_operand, self.result = args[0][0], result
        return result


class _CustomActorMean(nn.Module):
    """If the actor ends in `cat([mean, log_std])`, returns `mean` itself, so that tracing drops the rest."""

    def __init__(self, actor: nn.Module, action_size: int) -> None:
        super().__init__()
        self.actor, self.action_size = actor, action_size

    def forward(self, obs: Tensor) -> Tensor:
        with _ConcatRecorder() as recorder:
            outputs = self.actor(obs)
        if outputs is recorder.result and recorder.first_operand.shape[1] == self.action_size:
            return recorder.first_operand
        return outputs[:, : self.action_size]


def _build_mean_network(network: nn.Module, action_size: int) -> nn.Module:
    """Computes only the means of a network that outputs means and log standard deviations."""
    if type(network) is nn.Sequential:
        *leading, last = network
        return nn.Sequential(*leading, _build_mean_network(last, action_size))
    if isinstance(network, PerSeat):
        return PerSeat((_build_mean_network(actor, action_size) for actor in network), stack=False)
    if type(network) is GaussianActor:
        return network.build_mean_network()
    return _CustomActorMean(network, action_size)


def _remove_log_std(network: nn.Module) -> None:
    """Broadcasting log_std exports as Shape and Expand, which Unity's Barracuda folds at batch size 1."""
    for module in list(network.modules()):
        if (
            type(module) is nn.Sequential
            and len(module) == 2
            and isinstance(action := module[1], DeterministicAction)
        ):
            module[0], module[1] = (
                _build_mean_network(module[0], action.spec.size),
                action.gaussian_class.squash,
            )


def _export(
    network: nn.Module,
    inputs: dict[str, Tensor],
    output_names: tuple[str, ...],
    constant_names: tuple[str, ...],
    opset: int,
    path: Path,
) -> Callable[..., Any]:
    network = copy.deepcopy(network)
    unstack_all(network)  # the TorchScript exporter cannot trace vmap
    _remove_log_std(network)
    for name, module in list(network.named_modules()):
        if isinstance(module, nn.BatchNorm1d) and module.track_running_stats:
            network.set_submodule(name, _FrozenBatchNorm(module))
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                network,
                tuple(inputs.values()),
                path,
                input_names=list(inputs),
                output_names=[*output_names, *constant_names],
                dynamic_axes={name: {0: "batch"} for name in (*inputs, *output_names)},
                opset_version=opset,
                dynamo=False,  # the dynamo exporter writes a later opset than requested, and a second file
            )
    except RuntimeError as error:
        raise InputError(f"Failed to export the actor to ONNX opset {opset}: {error}") from None
    model = onnx.load_from_string(path.read_bytes())
    onnx.checker.check_model(model, full_check=True)
    return ReferenceEvaluator(model).run
