"""Enumerates the architectures that match a state dict, which does not record its `forward`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import nn

from lit_rl.errors import InputError
from lit_rl.importers.discovery import ActorWeights, ModuleState
from lit_rl.networks import Actor
from lit_rl.networks.fusion import Affine, LinearWeights

MAX_PLACEMENTS, MAX_PLACEMENTS_TRIED = 12, 10_000


class NormPosition(NamedTuple):
    """Position of a normalization layer: before or after a layer's activation. Layer 0 is the observation."""

    layer: int
    after: bool

    def __str__(self) -> str:
        side = "after" if self.after else "before"
        return "on the observation" if self.layer == 0 else f"{side} activation {self.layer}"


@dataclass(frozen=True)
class ArchitectureCandidate:
    activation: str
    positions: tuple[NormPosition | None, ...]
    """One per normalization layer. None if the layer is declared but never called."""

    def describe(self, network: ActorWeights) -> str:
        norms = (
            f"{name} {position or 'unused'}"
            for name, position in zip(network.norms, self.positions, strict=True)
        )
        return ", ".join([self.activation, *norms])

    def build(self, network: ActorWeights) -> tuple[dict[str, Any], Actor]:
        """Returns the actor's config and the actor. Batch norms are fused into the linear layers."""
        layers = [
            LinearWeights(layer["weight"], layer.get("bias", torch.zeros(len(layer["weight"]))))
            for layer in network.layers
        ]
        layer_norms: dict[int, ModuleState] = {}
        for norm, position in zip(network.norms.values(), self.positions, strict=True):
            if position is None:
                continue
            index = position.layer
            if not _is_batch_norm(norm):
                layer_norms[index] = norm
            elif position.after:
                layers[index] = layers[index].fuse_input_affine(Affine.from_batch_norm(norm))
            else:
                layers[index - 1] = layers[index - 1].fuse_output_affine(Affine.from_batch_norm(norm))
        obs_size, *hidden, action_size = _get_widths(network)
        input_norm, *norms = ("layer" if layer in layer_norms else None for layer in range(len(layers)))
        config: dict[str, Any] = {"hidden": hidden, "activation": self.activation, "input_norm": input_norm}
        config |= {"norm": norms if any(norms) else None, "residual_blocks": 0}
        actor = Actor(obs_size, action_size, **config)
        states_by_type = {
            nn.Linear: [layer._asdict() for layer in layers],
            nn.LayerNorm: [layer_norms[layer] for layer in sorted(layer_norms)],
        }
        for module_type, state_dicts in states_by_type.items():
            modules = [module for module in actor.modules() if isinstance(module, module_type)]
            for module, state in zip(modules, state_dicts, strict=True):
                module.load_state_dict(state)
        return config, actor


def list_candidates(
    network: ActorWeights, activation: str | None, batch_norm: str | None
) -> list[ArchitectureCandidate]:
    """Candidates, most plausible first. `activation` and `batch_norm` restrict them."""
    if len(network.layers) < 2:
        raise InputError(f"{network.source} has no hidden layer; an actor needs at least one.")
    norms = list(network.norms.values())
    options = [_list_positions(norm, _get_widths(network), batch_norm) for norm in norms]
    placements = list(islice(_enumerate_placements(options), MAX_PLACEMENTS_TRIED))
    placements.sort(key=lambda positions: _rank_placement(norms, positions))
    activations = [activation] if activation else ["relu", "leaky_relu"]
    if batch_norm is not None:  # an explicit position means that every norm that fits is used
        placements = [
            positions for positions in placements if positions.count(None) == placements[0].count(None)
        ]
    del placements[MAX_PLACEMENTS:-1]  # keep the last, in which every norm is unused
    return [ArchitectureCandidate(name, positions) for positions in placements for name in activations]


def _get_widths(network: ActorWeights) -> list[int]:
    return [network.layers[0]["weight"].shape[1], *(len(layer["weight"]) for layer in network.layers)]


def _is_batch_norm(norm: ModuleState) -> bool:
    return "running_mean" in norm


def _list_positions(norm: ModuleState, widths: list[int], batch_norm: str | None) -> list[NormPosition]:
    if not _is_batch_norm(norm):  # `Actor` supports layer norm on the input and before activations
        return [
            NormPosition(layer, layer == 0)
            for layer, width in enumerate(widths[:-1])
            if width == len(norm["weight"])
        ]
    # `weight` cannot show whether it was trained: torch before 1.2 initialized it randomly.
    initial_values = {"running_mean": 0, "running_var": 1, "bias": 0}
    if batch_norm == "unused" or all(
        norm[name].eq(initial_values[name]).all() for name in norm.keys() & initial_values
    ):
        return []
    sides = [False, True] if batch_norm is None else [batch_norm == "after"]
    positions = [NormPosition(layer, after) for layer in range(1, len(widths) - 1) for after in sides]
    positions = [NormPosition(0, after=True), *positions, NormPosition(len(widths) - 1, after=False)]
    return [position for position in positions if widths[position.layer] == len(norm["running_mean"])]


def _enumerate_placements(options: Sequence[list[NormPosition]]) -> Iterator[tuple[NormPosition | None, ...]]:
    """Yields a position or None for each norm. Norms of equal width are applied in declaration order."""
    if not options:
        yield ()
        return
    for position in options[0]:
        remaining_options = [
            [other for other in choices if choices != options[0] or other.layer > position.layer]
            for choices in options[1:]
        ]
        yield from ((position, *positions) for positions in _enumerate_placements(remaining_options))
    yield from ((None, *positions) for positions in _enumerate_placements(options[1:]))


def _rank_placement(norms: list[ModuleState], positions: tuple[NormPosition | None, ...]) -> tuple[int, int]:
    """Lower is more plausible: a trained norm was used, and means after an activation are barely negative."""
    mismatch_count = sum(
        position.after != bool(norm["running_mean"].min() > -0.1 * norm["running_mean"].max())
        for norm, position in zip(norms, positions, strict=True)
        if position is not None and position.layer > 0 and _is_batch_norm(norm)
    )
    return positions.count(None), mismatch_count
