"""Converts a rank's resume state from formats 3 and 4, whose rows had no indices, masks or stored layout."""

from functools import partial
from typing import Any

import numpy as np
import torch

from lit_rl.algorithms.base import Agent
from lit_rl.data.layout import Field, RowLayout, get_batch_fields
from lit_rl.data.n_step import NStepAccumulator
from lit_rl.data.rollout import make_rollout_layouts
from lit_rl.networks.utils import in_eval_mode
from lit_rl.specs import EnvSpec
from lit_rl.utils.state_dict import LazyShard, State


def migrate_rank_state(state: State, agent: Agent) -> None:
    """In place. `agent` has the checkpoint's weights."""
    collector = next(
        (part for part in state.values() if isinstance(part, dict) and part.keys() >= {"player", "rng"}), None
    )
    if collector is None:
        return
    player, datamodule, spec = collector.pop("player"), state["datamodule"], agent.env_spec
    collector["runner"] = _migrate_player(player, agent)
    # What follows a slot's saved transitions: its open episode, if that has begun.
    next_obs = np.where(player["lengths"][:, None] > 0, player["seen"], np.nan)
    waiting = player["pending"] & (False if player["deciding"] is None else ~player["deciding"])
    next_obs[waiting] = player["obs"][waiting]
    if "chunks" in datamodule:
        _migrate_replay(datamodule, spec, agent.seats, player["lengths"], next_obs)
    elif "played" in datamodule:
        _migrate_rollout(datamodule, spec, agent.seats, player["lengths"], next_obs)


def _migrate_player(player: State, agent: Agent) -> State:
    slot_count, spec = len(player["obs"]), agent.env_spec
    slots, extras = np.arange(slot_count), {}
    mask = _make_mask(spec, slots, masks_padding=False)
    if agent.is_on_policy:  # those formats recomputed it when the transition was complete
        obs, action = (torch.from_numpy(player[key]).to(agent.device) for key in ("obs", "action"))
        with torch.no_grad(), in_eval_mode(agent):
            action_mask = None if mask is None else torch.from_numpy(mask).to(agent.device)
            log_prob = agent.get_distribution(agent.normalize_obs(obs), action_mask).log_prob(action)
        extras["log_prob"] = log_prob.cpu().numpy()
    pending = {
        "is_pending": player["pending"],
        "obs": player["obs"],
        "action": player["action"],
        "indices": np.column_stack([slots, np.zeros_like(slots), player["lengths"]]),
        "extras": extras,
        "action_mask": mask,
        "hidden_states": None,
    }
    unchanged = {key: player[key] for key in ("env", "noise", "returns", "lengths")}
    return unchanged | {"pending": pending, "step": (player["seen"], player["deciding"], None)}


def _migrate_replay(
    state: State, spec: EnvSpec, seats: int, lengths: np.ndarray, next_obs: np.ndarray
) -> None:
    layout = RowLayout(get_batch_fields(spec))
    old_layout = RowLayout(layout.fields | {"action_mask": None, "next_action_mask": None})

    def unpack_groups(groups: np.ndarray) -> dict[str, Any]:
        mask = _make_mask(spec, np.arange(seats), masks_padding=seats > 1)
        return old_layout.unpack(groups) | {"action_mask": mask, "next_action_mask": mask}

    def load_chunk(chunk: LazyShard) -> torch.Tensor:
        return torch.from_numpy(layout.pack(unpack_groups(chunk.content().numpy())))

    state["layout"] = layout.to_dict()
    state["chunks"] = [LazyShard(chunk.name, partial(load_chunk, chunk)) for chunk in state["chunks"]]
    held, state["returns"] = state["returns"]["held"], {"pending": ()}
    if held:
        groups, arena, done = held
        fields = unpack_groups(groups) | {"done": done[:, None]}
        is_present = fields["weight"] > 0
        slot = (seats * arena[:, None] + np.arange(seats))[is_present]
        indices = _infer_indices(
            slot,
            fields["obs"][is_present],
            fields["next_obs"][is_present],
            done=np.zeros(len(slot), bool),
            lengths=lengths,
            following_obs=next_obs,
        )
        fields |= _scatter(indices, is_present)
        state["returns"]["pending"] = (NStepAccumulator(1, layout).layout.pack(fields),)


def _migrate_rollout(
    state: State, spec: EnvSpec, seats: int, lengths: np.ndarray, next_obs: np.ndarray
) -> None:
    layout, (played, assessed) = make_rollout_layouts(spec)[0], (state.pop("played"), state.pop("assessed"))
    state |= {"layout": layout.to_dict(), "fragments": [], "transition_count": 0}
    if not played:
        return
    obs, _, _, played_next_obs, terminated, truncated, slot, _ = map(
        np.concatenate, zip(*played, strict=True)
    )
    scalars = dict.fromkeys(("log_prob", "td_error", "value", "weight"), Field())
    old_layout = RowLayout({"obs": Field((spec.obs_size,)), "action": Field((spec.action_size,))} | scalars)
    fields = old_layout.unpack(torch.cat(assessed).unflatten(0, (-1, seats)).numpy())
    indices = _infer_indices(slot, obs, played_next_obs, terminated | truncated, lengths, next_obs)
    fields |= _scatter(indices, fields["weight"] > 0) | {
        "action_mask": _make_mask(spec, np.arange(seats), masks_padding=False)
    }
    state |= {"fragments": [layout.pack(fields)], "transition_count": len(slot)}


def _infer_indices(
    slot: np.ndarray,
    obs: np.ndarray,
    next_obs: np.ndarray,
    done: np.ndarray,
    lengths: np.ndarray,
    following_obs: np.ndarray,
) -> dict[str, np.ndarray]:
    """Counts back from each slot's open episode, which has index 0. Those formats compared observations."""
    episode, step, following_obs = np.zeros_like(lengths), lengths.copy(), following_obs.copy()
    episode_index, step_index = np.zeros((2, len(slot)), int)
    for row, index in reversed(list(enumerate(slot))):
        episode[index] -= bool(done[row] or (next_obs[row] != following_obs[index]).any())
        step[index] -= 1
        episode_index[row], step_index[row], following_obs[index] = episode[index], step[index], obs[row]
    return {"slot": slot, "episode_index": episode_index, "step_index": step_index}


def _scatter(columns: dict[str, np.ndarray], is_present: np.ndarray) -> dict[str, np.ndarray]:
    scattered = {name: np.zeros(is_present.shape, int) for name in columns}
    for name, column in columns.items():
        scattered[name][is_present] = column
    return scattered


def _make_mask(spec: EnvSpec, slots: np.ndarray, masks_padding: bool) -> np.ndarray | None:
    """Those formats masked padding only in replay batches of whole arenas."""
    mask = spec.action.make_default_mask()
    return None if mask is None else mask[slots % len(mask)] | (not masks_padding)
