"""Builds an algorithm and its networks for an environment's spec."""

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from lit_rl.algorithms.metadata import AlgorithmMetadata, inspect_algorithm
from lit_rl.configuration import schema
from lit_rl.configuration.defaults import BUILDER_DEFAULTS
from lit_rl.configuration.instantiation import (
    find_untrusted_targets,
    get_parameter_names,
    import_target,
    instantiate,
)
from lit_rl.configuration.validation import validate_fields
from lit_rl.errors import InputError
from lit_rl.networks import Ensemble, PerSeat
from lit_rl.networks.distributions import get_parameter_count
from lit_rl.networks.utils import in_eval_mode
from lit_rl.specs import EnvSpec
from lit_rl.utils.seeding import derive_seed, seed_global_generators

if TYPE_CHECKING:
    from lit_rl.algorithms.base import Agent

log = logging.getLogger("lit_rl")

PROBE_ROWS = 3
WEIGHT_COPIES = 8  # the weight, its target, its gradient, two Adam moments, and three during a checkpoint
ACTIVATION_COPIES = 2


def build_agent(config: dict[str, Any], injected: Mapping[str, Any]) -> "Agent":
    """`injected` comes from `BuildContext`."""
    from lit_rl.algorithms.base import Agent  # deferred: imports Lightning

    networks = build_networks(
        config, injected, inspect_algorithm(import_target(config["_target_"], "algorithm"))
    )
    settings = {
        key: value for key, value in config.items() if key not in (*BUILDER_DEFAULTS, "actor", "critic")
    }
    agent = instantiate(settings, "algorithm", {**injected, **networks}, Agent)
    agent.bind_env_spec(injected["env_spec"])
    return agent


def build_networks(
    config: dict[str, Any], injected: Mapping[str, Any], algorithm: AlgorithmMetadata
) -> dict[str, nn.Module]:
    """The actor and the critic. Seeds the global RNGs, so all commands build the same weights."""
    seed_global_generators(derive_seed(injected["seed"], "learner"), include_torch=True)
    spec: EnvSpec = injected["env_spec"]
    if spec.action.discrete_branches or any(sensor.kind != "vector" for sensor in spec.observations):
        raise InputError("Recipes support only vector observations and continuous actions.")
    group_size, layout = injected["arena_size"], _get_network_layout(config)
    is_separate, critic_count = layout["networks"] == "separate", layout["critics"]
    atoms = config.get("atoms", algorithm.atoms)

    def build_network(name: str, agent_count: int) -> nn.Module:
        sizes = {size: agent_count * injected[size] for size in ("obs_size", "action_size")}
        obs, action = (torch.zeros(PROBE_ROWS, size) for size in sizes.values())
        expected: list[tuple[int, ...]] = (
            [(PROBE_ROWS, atoms)] if atoms > 1 else [(PROBE_ROWS,), (PROBE_ROWS, 1)]
        )
        inputs = [obs] if name == "actor" or algorithm.is_on_policy else [obs, action]
        if name == "actor":
            output_size = (
                get_parameter_count(spec.action) if algorithm.action_distribution else spec.action_size
            )
            expected = [(PROBE_ROWS, output_size)]
        copies = [
            instantiate(config[name], f"algorithm.{name}", {**injected, **sizes, "atoms": atoms}, nn.Module)
            for _ in range(group_size if is_separate else 1)
        ]
        _validate_output_shape(copies[0], f"algorithm.{name} ({config[name]['_target_']})", inputs, expected)
        return PerSeat(copies) if is_separate else copies[0]

    networks = {"actor": build_network("actor", 1)} if "actor" in config else {}
    if config.get("critic") is not None:
        critic_agents = group_size if algorithm.has_centralized_critic else 1
        members = [build_network("critic", critic_agents) for _ in range(critic_count)]
        networks["critic"] = Ensemble(members) if critic_count > 1 else members[0]
    return networks


def estimate_network_bytes(config: dict[str, Any], injected: Mapping[str, Any], batch_size: int) -> int:
    """Estimates the networks' training memory without allocating any. Custom networks are not counted."""
    float_count = 0
    for name in ("actor", "critic"):
        if (settings := config.get(name)) and not any(find_untrusted_targets(settings)):
            with torch.device("meta"):
                network = instantiate(settings, f"algorithm.{name}", injected, nn.Module)
            weight_count = sum(param.numel() for param in network.parameters())
            unit_count = sum(
                layer.out_features for layer in network.modules() if isinstance(layer, nn.Linear)
            )
            copies = injected["arena_size"] if config.get("networks") == "separate" else 1
            copies *= _get_network_layout(config)["critics"] if name == "critic" else 1
            float_count += copies * (
                WEIGHT_COPIES * weight_count + ACTIVATION_COPIES * batch_size * unit_count
            )
    return float_count * torch.float32.itemsize


def drop_unsupported_arguments(config: dict[str, Any]) -> dict[str, Any]:
    """A custom network replaces a recipe's built-in one, and so inherits arguments that it may not accept."""
    config = dict(config)
    built_in_keys = (
        schema.COMPONENTS["lit_rl.networks.Critic"] | schema.COMPONENTS["lit_rl.networks.GaussianActor"]
    )
    for name in ("actor", "critic"):
        if isinstance(network := config.get(name), dict) and "_target_" in network:
            accepted = set(get_parameter_names(import_target(network["_target_"], f"algorithm.{name}")))
            if unused := [key for key in network if key in built_in_keys and key not in accepted]:
                log.warning(
                    "Ignoring arguments that %s does not accept: %s", network["_target_"], ", ".join(unused)
                )
                config[name] = {key: value for key, value in network.items() if key not in unused}
    return config


def require_deterministic_actor(config: dict[str, Any]) -> None:
    if getattr(import_target(config["_target_"], "algorithm"), "action_distribution", None):
        raise InputError(
            f"{config['_target_'].rpartition('.')[2]} needs a Gaussian actor, but an imported actor is "
            "deterministic. Use algorithm=ddpg, td3 or d4pg."
        )


def _get_network_layout(config: dict[str, Any]) -> dict[str, Any]:
    layout = {key: config.get(key, default) for key, default in BUILDER_DEFAULTS.items()}
    return validate_fields(layout, schema.COMPONENTS["lit_rl.algorithms.DDPG"], "algorithm.")


def _validate_output_shape(
    network: nn.Module, name: str, inputs: list[torch.Tensor], expected: list[tuple[int, ...]]
) -> None:
    """A wrong shape could otherwise broadcast into wrong results."""
    call = f"{name}, called with {' and '.join(str([*x.shape]) for x in inputs)},"
    try:
        with torch.no_grad(), in_eval_mode(network):
            shape = network(*inputs).shape
    except Exception as error:
        raise InputError(f"{call} raised {type(error).__name__}: {error}") from error
    if shape not in expected:
        raise InputError(f"{call} must return shape {[*expected[0]]}, got {[*shape]}.")
