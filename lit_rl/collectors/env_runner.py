"""Steps an environment with a policy, and scores its episodes. No torch."""

import math
from typing import NamedTuple

import numpy as np

from lit_rl.collectors.pending import ALL, ONE, PendingTransitions, Slots, add_to_slots
from lit_rl.collectors.policy import FunctionPolicy, Policy, PolicyLike
from lit_rl.data.noise import Noise
from lit_rl.data.transitions import Transitions
from lit_rl.envs.base import Environment, Step
from lit_rl.errors import NotFiniteError, convert_exit, reject_exit
from lit_rl.utils.state_dict import State, Stateful


class EpisodeResult(NamedTuple):
    env_step: int
    """The environment step that ended the episode, counted from 0 in its fragment."""
    group: int
    """The index of the group of slots that shared the episode."""
    score: float
    length: int


class RolloutFragment(NamedTuple):
    """The result of some consecutive environment steps."""

    transitions: Transitions
    episodes: list[EpisodeResult]
    transition_counts: list[int]
    """For each environment step."""
    error: Exception | None = None
    """Why the environment cannot continue. The earlier data is valid."""


class EnvRunner(Stateful):
    """Resets `env` with `seed`. Training, evaluation and videos all step environments through this."""

    state_attributes = ("env", "noise", "pending", "_returns", "_lengths")

    def __init__(
        self, env: Environment, policy: PolicyLike, seed: int | None, noise: Noise | None = None
    ) -> None:
        self.env, self.noise = env, noise
        policy = policy if isinstance(policy, Policy) else FunctionPolicy(policy)
        self.pending = PendingTransitions(env.env_spec, env.slots, policy, noise)
        self._returns, self._lengths = np.zeros(env.slots), np.zeros(env.slots, int)
        with reject_exit():
            self._step = env.reset(seed)
        self.has_dynamic_agents = self._step.deciding is not None

    def collect(
        self, env_steps: int, max_episodes: float = np.inf, max_steps: float = np.inf
    ) -> RolloutFragment:
        """Takes `env_steps` steps, or stops at the one that completes `max_episodes` or `max_steps`."""
        parts: list[list[np.ndarray]] = []
        counts: list[int] = []
        episodes: list[EpisodeResult] = []
        pending, error = self.pending, None
        while len(counts) < env_steps and len(episodes) < max_episodes and max_steps > 0 and error is None:
            all_decided, slot_count = self._step.deciding is None, self.env.slots
            step_limit = min(env_steps - len(counts), max_steps / slot_count, pending.block_size + 1)
            step, error, plain_count = self._run_block(math.ceil(step_limit) if all_decided else 1)
            if plain_count:
                columns, rewards = pending.complete_block(plain_count)
                parts.append(columns)
                counts += [slot_count] * plain_count
                max_steps -= slot_count * plain_count
                self._returns[:] = np.vstack([self._returns, rewards]).cumsum(0)[-1]  # in the order of steps
                self._lengths += plain_count
            if step.dropped is not None and step.dropped.any():
                pending.end_episodes(step.dropped)
                self._returns[step.dropped], self._lengths[step.dropped] = 0, 0
            done = step.terminated | step.truncated
            any_done = bool(np.count_nonzero(done))
            if all_decided and step.deciding is None and step.dropped is None:
                slots: Slots = ALL
                counts.append(len(done))
            else:
                has_step = done | (True if step.deciding is None else step.deciding)
                counts.append(len(slots := np.flatnonzero(pending.is_pending & has_step)))
            parts.append(pending.complete(step, slots, done if any_done else None))
            max_steps -= counts[-1]
            add_to_slots(
                self._returns, slots, (step.reward if step.task_reward is None else step.task_reward)[slots]
            )
            add_to_slots(self._lengths, slots, ONE)
            if any_done:
                episodes += self._end_episodes(pending.is_pending & done, step.joined, len(counts) - 1)
        return RolloutFragment(pending.concatenate(parts, counts), episodes, counts, error)

    def get_active_groups(self) -> np.ndarray:
        """Whether each group of slots has an unfinished episode."""
        return self.pending.is_pending.reshape(-1, self.env.score_rule.slots_per_episode).max(1)

    def get_open_episodes(self) -> tuple[np.ndarray, np.ndarray]:
        """Each slot's return and length so far. The arrays are reused."""
        return self._returns, self._lengths

    def get_group_lengths(self) -> np.ndarray:
        return self._lengths.reshape(-1, self.env.score_rule.slots_per_episode).max(1)

    def get_score(self, group: int) -> tuple[float, int]:
        """The score and length of a group's episode so far."""
        size = self.env.score_rule.slots_per_episode
        returns, lengths = (array[group * size : (group + 1) * size] for array in self.get_open_episodes())
        return float(self.env.score_rule.combine(returns[lengths > 0])), int(lengths.max())

    def state_dict(self) -> State:
        step = self._step
        return super().state_dict() | {"step": (step.obs, step.deciding, step.action_mask)}

    def load_state_dict(self, state_dict: State) -> None:
        """An environment that saves no state has started new episodes, and so does the runner."""
        if state_dict["env"]:
            super().load_state_dict(state_dict)
            self._step = Step.first(*state_dict["step"])
        else:
            if self.noise is not None:
                self.noise.load_state_dict(state_dict["noise"])
            self.pending.start_after(state_dict["pending"])

    def _run_block(self, step_limit: int) -> tuple[Step, Exception | None, int]:
        """Continues through plain steps, whose bookkeeping can wait: all slots decide, and no episode ends.

        Returns the last step, any error, and the number of plain steps before it. After an error, the step is
        one in which no slot decides.
        """
        env, pending, step, index = self.env, self.pending, self._step, 0
        all_false = bytes(env.slots)  # comparing bytes is ten times faster than any test in NumPy
        while True:
            actions = pending.act(step)
            try:
                env.send(actions)
                self._step = step = env.receive()
            except NotFiniteError:  # such a state must not be saved
                raise
            except (Exception, SystemExit) as error:
                empty_step = Step.first(step.obs, np.zeros(env.slots, bool))
                return empty_step, convert_exit(error) if isinstance(error, SystemExit) else error, index
            if not (
                index + 1 < step_limit
                and step.deciding is step.dropped is step.task_reward is None
                and step.terminated.tobytes() == step.truncated.tobytes() == all_false
            ):
                return step, None, index
            pending.add_to_block(index, step.reward)
            index += 1

    def _end_episodes(
        self, done: np.ndarray, joined: np.ndarray | None, env_step: int
    ) -> list[EpisodeResult]:
        """Frees the `done` slots, and scores each group of slots that has no active agent left."""
        self.pending.end_episodes(done)
        is_pending, size = self.pending.is_pending, self.env.score_rule.slots_per_episode
        if joined is not None:
            is_pending[joined] = True  # ahead of their first action, to keep their episodes open
        results = []
        for group in np.unique(np.flatnonzero(done) // size).tolist():
            slots = slice(group * size, (group + 1) * size)
            if not is_pending[slots].any():
                results.append(EpisodeResult(env_step, group, *self.get_score(group)))
                self._returns[slots], self._lengths[slots] = 0, 0
        return results
