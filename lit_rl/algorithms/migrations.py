"""Migrates a checkpoint from an earlier format version to the current one, in memory."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from lit_rl.networks.network_list import NetworkList, find_network_lists
from lit_rl.networks.normalizer import exceeds_rounding, shift_sums
from lit_rl.specs import EnvSpec, ObservationSpec

ACCUMULATION_ERROR = 1e-9  # the relative error of a float64 sum of squares over a long run


def migrate_checkpoint(checkpoint: dict[str, Any]) -> None:
    if (metadata := checkpoint["lit_rl"])["format_version"] >= 5:
        return
    _migrate_weights(checkpoint.get("state_dict", {}))
    if "cycles" in metadata["progress"]:
        metadata["progress"]["iterations"] = metadata["progress"].pop("cycles")
    if "spaces" in metadata:
        metadata["env_spec"] = _migrate_spaces(metadata.pop("spaces")).to_dict()
    if "records" in metadata:
        (_, rolling_mean), rating = metadata.pop("records")
        monitor = "evaluation" if metadata["progress"].get("elo") is None else "elo"
        monitor, score = ("rolling_mean", rolling_mean) if rating == -math.inf else (monitor, rating)
        metadata["selection"] = {"monitor": monitor, "score": score if math.isfinite(score) else None}
    states = checkpoint.get("callbacks", {})
    if unwritten := states.get("BestCheckpoint", {}).get("unwritten"):
        migrate_checkpoint(unwritten)
    if self_play := states.get("SelfPlay"):
        for weights, _ in self_play["pool"]:
            _migrate_weights(weights)
        for snapshot in self_play["unwritten"].values():
            migrate_checkpoint(snapshot)
    if "Evaluation" in states:
        states["Evaluation"]["expect_endless"] = False
    metadata["format_version"] = 5


def stack_optimizer_state(saved: dict[str, Any], optimizer: torch.optim.Optimizer, agent: nn.Module) -> None:
    """Formats 1 to 4 have an entry in `saved` for each member of a parameter that is now stacked."""
    stacked_lists = [members for members in find_network_lists(agent) if members.is_stacked]
    # Reversed, so that the outermost list owns a parameter.
    owners: dict[Tensor, nn.Module] = {
        param: members for members in reversed(stacked_lists) for param in members.parameters()
    }
    for saved_group, group in zip(saved["param_groups"], optimizer.param_groups, strict=True):
        if len(saved_group["params"]) == len(group["params"]):
            continue
        keys: dict[Tensor, list[int]] = {param: [] for param in group["params"]}
        saved_order = [
            param
            for owner in dict.fromkeys(owners.get(param, param) for param in keys)
            for param in ([owner] if isinstance(owner, Tensor) else _list_member_parameters(owner))
            if param in keys
        ]
        if len(saved_order) != len(saved_group["params"]):
            continue  # the optimizer reports the mismatch
        for param, key in zip(saved_order, saved_group["params"], strict=True):
            keys[param].append(key)
        saved_group["params"] = [member_keys[0] for member_keys in keys.values()]
        for param, member_keys in keys.items():
            if member_keys[0] in saved["state"]:
                states = [saved["state"].pop(key) for key in member_keys]
                saved["state"][member_keys[0]] = states[0] | {
                    name: torch.stack([state[name] for state in states]).view_as(param)
                    for name, value in states[0].items()
                    if name != "step"
                    and torch.is_tensor(value)
                    and value.numel() * len(states) == param.numel()
                }


def _list_member_parameters(module: nn.Module) -> list[nn.Parameter]:
    """Each stacked parameter once for each of its members, in the order of an unstacked `module`."""
    if isinstance(module, NetworkList) and module.is_stacked:
        return _list_member_parameters(module.stacked) * len(module)
    nested = [param for child in module.children() for param in _list_member_parameters(child)]
    return [*module.parameters(recurse=False), *nested]


def _migrate_spaces(spaces: dict[str, Any]) -> EnvSpec:
    spec = EnvSpec.from_sizes(
        *(spaces[key] for key in ("obs_size", "action_size", "arena_size", "action_bounds"))
    )
    if "sensor_shapes" not in spaces:
        return spec
    sensors = tuple(ObservationSpec("", shape) for shape in spaces["sensor_shapes"])
    return replace(spec, observations=sensors, has_sensor_inputs=True)


def _migrate_weights(weights: dict[str, Any]) -> None:
    for key in weights:
        prefix = key.removesuffix("_extra_state")
        if prefix != key and {f"{prefix}mean", f"{prefix}scale"} <= weights.keys():
            _migrate_normalizer(weights, prefix)


def _migrate_normalizer(weights: dict[str, Any], prefix: str) -> None:
    """Formats 1 to 4 summed raw values, and multiplied a constant feature by 1e4, which now maps to 0.

    The other features keep their stored scale, so actions on the training observations are unchanged.
    """
    sums, origin = weights[f"{prefix}_extra_state"], weights[f"{prefix}mean"].double()
    sums = shift_sums(sums, origin)
    count, total, squares = sums[:3]
    variance = (squares / count).clamp(min=0)
    # Equal float32 values have an exact float64 sum, but their squares do not.
    is_exact = (total == 0) & (variance <= ACCUMULATION_ERROR * origin.square())
    is_constant = (count > 1) & (is_exact | ~exceeds_rounding(variance.sqrt(), origin))
    weights[f"{prefix}scale"] = weights[f"{prefix}scale"].masked_fill(is_constant, 0)
    sums[:, is_constant] = 0
    if (whitening := weights.get(f"{prefix}whitening")) is not None:
        sums[3:][is_constant] = 0
        weights[f"{prefix}whitening"] = torch.where(is_constant[:, None], torch.eye(len(origin)), whitening)
    weights[f"{prefix}_extra_state"] = torch.cat([sums, origin[None]])
