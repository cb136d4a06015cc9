"""Pairs each action with its outcome, although agents appear, leave and decide at different times."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lit_rl.collectors.policy import Policy
from lit_rl.data.noise import Noise
from lit_rl.data.transitions import Transitions
from lit_rl.envs.base import Step
from lit_rl.errors import InputError, NotFiniteError
from lit_rl.specs import EnvSpec, count_rows, get_vector_obs
from lit_rl.utils.nested import list_leaves, map_leaves
from lit_rl.utils.state_dict import State, Stateful

Slots = slice | np.ndarray
"""Indices, or `ALL`, which spares environments whose slots always decide together the cost of indexing."""
ALL = slice(None)
# NumPy would convert a Python number on every call.
LOW, ONE = np.array(-1, np.float32), np.array(1)
MAX_BLOCK_STEPS, MAX_BLOCK_BYTES = 256, 2**20
SLOT, EPISODE, STEP = range(3)
OBSERVATION, ACTION = "An observation from the environment", "An action from the policy"


class PendingTransitions(Stateful):
    """One transition for each slot of one behavior, from its action until the slot next returns a step."""

    state_attributes = (
        "is_pending",
        "_obs",
        "_action",
        "_indices",
        "_extras",
        "_action_mask",
        "_hidden_states",
    )

    def __init__(self, spec: EnvSpec, slot_count: int, policy: Policy, noise: Noise | None) -> None:
        self._policy, self._noise, self._arena_size = policy, noise, spec.arena_size
        self.is_pending = np.zeros(slot_count, bool)
        self._obs = spec.make_zero_obs(slot_count)
        self._action = np.zeros((slot_count, spec.action_size), np.float32)
        self._indices = np.zeros((slot_count, 3), np.int64)
        self._indices[:, SLOT], self._step_index = np.arange(slot_count), self._indices[:, STEP]
        self._extras: dict[str, np.ndarray] = {}  # allocated at the policy's first step
        self._default_mask = spec.make_default_masks(slot_count)
        self._action_mask = map_leaves(np.copy, self._default_mask)
        # Before and after the pending decision.
        self._hidden_states = (
            np.zeros((2, slot_count, policy.hidden_size), np.float32) if policy.hidden_size else None
        )
        high = [1] * spec.action.continuous_size + [size - 1 for size in spec.action.discrete_branches]
        self._high = np.array(high if spec.action.discrete_branches else 1, np.float32)
        self._obs_keys = list(self._obs) if isinstance(self._obs, dict) else None
        obs_bytes = sum(array.nbytes for array in list_leaves(self._obs))
        self.block_size = min(MAX_BLOCK_STEPS, MAX_BLOCK_BYTES // max(obs_bytes, 1))
        self._reward_block = np.empty((self.block_size, slot_count))
        self._reward_rows = list(self._reward_block)
        self._flatten_arrays()

    def act(self, step: Step) -> np.ndarray:
        """Starts a transition in each slot that requests a decision. Returns every slot's latest action."""
        if step.deciding is None:
            self._decide(step, ALL, ALL, ALL)
        elif len(slots := np.flatnonzero(step.deciding)):
            policy_rows, size = slots, self._arena_size
            deciding_rows: Slots = ALL
            if size > 1:  # whole arenas, since separate actors are chosen by a row's index
                policy_rows = (size * np.unique(slots // size)[:, None] + np.arange(size)).ravel()
                deciding_rows = step.deciding[policy_rows]
            self._decide(step, slots, policy_rows, deciding_rows)
        # PPO learns from the unclipped action. One with noise is stored clipped.
        return self._clip_actions(self._action) if self._noise is None else self._action.copy()

    def complete(self, step: Step, slots: Slots, done: np.ndarray | None) -> list[np.ndarray]:
        """Copies of the transitions of `slots`, for `concatenate`. `done` is None if no episode has ended."""
        arrays = [*self._decision_arrays, step.reward, step.terminated, step.truncated]
        next_obs_index = len(arrays)
        arrays += self._list_obs_arrays(step.obs)
        if self._default_mask is not None:
            arrays.append(self._get_mask(step))
        columns = list(map(np.array, arrays)) if slots is ALL else [array[slots] for array in arrays]
        add_to_slots(self._step_index, slots, ONE)
        if done is not None:
            done = done[slots]
            columns[next_obs_index] = columns[next_obs_index].astype(np.float32)
            if step.final_obs is None:
                columns[next_obs_index][done] = np.nan
            else:
                for index, array in enumerate(self._list_obs_arrays(step.final_obs), next_obs_index):
                    columns[index][done] = array[slots][done]
            if self._default_mask is not None:
                columns[-1][done] = self._default_mask[slots][done]  # the step's is for the next episode
        return columns

    def add_to_block(self, index: int, reward: np.ndarray) -> None:
        """Keeps every slot's transition of a step that ends no episode, and after which all slots decide."""
        self._reward_rows[index][...] = reward
        for rows, array in self._block_copies:
            rows[index][...] = array

    def complete_block(self, step_count: int) -> tuple[list[np.ndarray], np.ndarray]:
        """Call it after the next `act`. Returns columns, as `complete` does, and rewards by step."""
        # Each step's decisions are followed by the next ones, which have its next observations and masks.
        blocks = []
        for block, array in zip(self._blocks, self._decision_arrays, strict=True):
            block[step_count] = array
            blocks.append(block[: step_count + 1].copy())
        obs_count, rewards = len(self._list_obs_arrays(self._obs)), self._reward_block[:step_count]
        indices = blocks[obs_count + 1]
        indices[:] = self._indices
        indices[..., STEP] += np.arange(step_count + 1)[:, None]
        self._step_index += step_count
        columns = [block[:-1] for block in blocks]
        columns += [rewards.astype(np.float32), *np.zeros((2, *rewards.shape), bool)]
        columns += [block[1:] for block in blocks[:obs_count]]
        if self._default_mask is not None:
            columns.append(blocks[obs_count + 2 + len(self._extras)][1:])
        return [column.reshape(rewards.size, *column.shape[2:]) for column in columns], rewards

    def concatenate(self, parts: list[list[np.ndarray]], counts: list[int]) -> Transitions:
        """Joins and validates the columns of steps and blocks. `counts` has each step's row count."""
        parts = [columns for columns in parts if len(columns[0])] or parts[-1:]
        columns = iter(parts[0]) if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))

        def take_column(like: np.ndarray) -> np.ndarray:
            return next(columns).astype(like.dtype, copy=False)

        obs, action, indices = map_leaves(take_column, self._obs), next(columns), next(columns)
        extras = {name: next(columns) for name in self._extras}
        mask = None if self._default_mask is None else next(columns)
        hidden_state = None if self._hidden_states is None else next(columns)
        reward, terminated, truncated = (
            next(columns).astype(np.float32, copy=False),
            next(columns),
            next(columns),
        )
        next_obs, next_mask = map_leaves(take_column, self._obs), next(columns, None)
        env_step = np.arange(len(counts)).repeat(counts)
        positions = indices[:, SLOT], env_step, indices[:, EPISODE], indices[:, STEP]
        return _validate_transitions(
            Transitions(
                obs,
                action,
                reward,
                next_obs,
                terminated,
                truncated,
                *positions,
                extras,
                mask,
                next_mask,
                hidden_state,
            )
        )

    def end_episodes(self, slot_mask: np.ndarray) -> None:
        self.is_pending[slot_mask], self._step_index[slot_mask] = False, 0
        self._indices[slot_mask, EPISODE] += 1
        if self._hidden_states is not None:
            self._hidden_states[:, slot_mask] = 0
        if self._noise is not None:
            self._noise.reset(slot_mask)

    def start_after(self, state: State) -> None:
        """Numbers new episodes so that none continues one of `state`."""
        self._indices[:, EPISODE] = state["indices"][:, EPISODE].max()
        self.end_episodes(np.ones(len(self.is_pending), bool))

    def load_state_dict(self, state_dict: State) -> None:
        super().load_state_dict(state_dict)
        self._flatten_arrays()

    def _flatten_arrays(self) -> None:
        """Lists the arrays that a decision fills, observations first, so that a step walks no tree."""
        hidden_state = None if self._hidden_states is None else self._hidden_states[0]
        self._decision_arrays = list_leaves(
            (self._obs, self._action, self._indices, self._extras, self._action_mask, hidden_state)
        )
        arrays = self._decision_arrays
        self._blocks = [np.empty((self.block_size + 1, *array.shape), array.dtype) for array in arrays]
        # Lists of views, since indexing a block costs more than copying a step.
        self._block_copies = [
            (list(block), array)
            for block, array in zip(self._blocks, arrays, strict=True)
            if array is not self._indices
        ]

    def _list_obs_arrays(self, obs: Any) -> Sequence[np.ndarray]:
        """The vector observation comes first."""
        return (obs,) if self._obs_keys is None else [obs[key] for key in self._obs_keys]

    def _decide(self, step: Step, slots: Slots, policy_rows: Slots, deciding_rows: Slots) -> None:
        if self._obs_keys is None:
            self._obs[slots] = step.obs if slots is ALL else step.obs[slots]
        else:
            for key, array in self._obs.items():
                array[slots] = step.obs[key][slots]
        obs = self._obs if policy_rows is ALL else map_leaves(lambda array: array[policy_rows], self._obs)
        action_mask = hidden_state = None
        if self._action_mask is not None:
            self._action_mask[slots] = self._get_mask(step)[slots]
            action_mask = self._action_mask[policy_rows]
        if self._hidden_states is not None:
            self._hidden_states[0, slots] = self._hidden_states[1, slots]
            hidden_state = self._hidden_states[0, policy_rows]

        action, extras, hidden_state = self._policy.step(obs, action_mask, hidden_state)
        if action.shape != (
            shape := self._action.shape if policy_rows is ALL else (count_rows(obs), self._action.shape[1])
        ):
            raise InputError(f"Expected actions of shape {shape}, got {action.shape}.")
        action = action if deciding_rows is ALL else action[deciding_rows]
        if math.isnan(action.item(action.argmax())):  # one cheap test before every step
            _require_finite(get_vector_obs(self._obs)[slots], OBSERVATION)
            _require_finite(action, ACTION)
        if self._noise is not None:
            action = self._clip_actions(action + self._noise.sample(slots))
        self._action[slots] = action
        if slots is ALL:
            self.is_pending.fill(True)
        else:
            self.is_pending[slots] = True
        for name, values in extras.items():
            if name not in self._extras:
                self._extras[name] = np.zeros((len(self._action), *values.shape[1:]), values.dtype)
                self._flatten_arrays()
            self._extras[name][slots] = values[deciding_rows]
        if self._hidden_states is not None and hidden_state is not None:
            self._hidden_states[1, slots] = hidden_state[deciding_rows]

    def _get_mask(self, step: Step) -> Any:
        return self._default_mask if step.action_mask is None else step.action_mask

    def _clip_actions(self, action: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(action, LOW), self._high)  # faster than `clip` on small arrays


def add_to_slots(array: np.ndarray, slots: Slots, values: np.ndarray) -> None:
    if slots is ALL:
        array += values
    else:
        array[slots] += values


def _validate_transitions(transitions: Transitions) -> Transitions:
    """Handles final observations that are unknown, and rejects any other value that is not finite."""
    if not np.isfinite(next_obs := get_vector_obs(transitions.next_obs)).all():
        is_unknown = np.isnan(next_obs).all(1) & (transitions.terminated | transitions.truncated)
        # After a termination the final observation has no value. After a truncation it has one that cannot be
        # estimated, so that transition is dropped.
        next_obs[is_unknown] = get_vector_obs(transitions.obs)[is_unknown]
        is_kept = ~is_unknown | transitions.terminated
        transitions = map_leaves(lambda column: column[is_kept], transitions)
        _require_finite(get_vector_obs(transitions.next_obs), OBSERVATION)
    _require_finite(get_vector_obs(transitions.obs), OBSERVATION)
    _require_finite(transitions.action, ACTION)
    _require_finite(transitions.reward, "A reward from the environment")
    return transitions


def _require_finite(values: np.ndarray, source: str) -> None:
    if not np.isfinite(values).all():
        raise NotFiniteError(f"{source} is NaN or infinite.")
