"""The rollout buffer of on-policy algorithms."""

import math

import numpy as np
import torch
from torch import Tensor

from lit_rl.data.base import ExperienceDataModule, count_iteration_transitions
from lit_rl.data.batch import RolloutBatch, StackedBatches, TrainingData
from lit_rl.data.gae import compute_gae
from lit_rl.data.grouping import pack_transitions
from lit_rl.data.layout import INDEX_FIELDS, Field, RowLayout, get_spec_fields
from lit_rl.data.transitions import Transitions
from lit_rl.distributed import collectives
from lit_rl.envs import Environment
from lit_rl.progress import Progress
from lit_rl.specs import EnvSpec
from lit_rl.utils.seeding import derive_seed
from lit_rl.utils.state_dict import State, get_state, load_state

SHORT_RUN_ROLLOUTS = 4
ITERATION_COPIES = 9  # measured: as collected, joined, packed and normalized, with the critic's activations


class RolloutDataModule(ExperienceDataModule):
    """Accumulates iterations until a rollout is full, and then serves it in shuffled minibatches.

    Transitions must have the extras `log_prob`, `value` and `td_error`.

    Args:
        steps: The minimum number of transitions in a rollout. Raising it gives steadier and rarer updates.
            A run that is too short for one rollout gets four shorter ones.
        env_steps: The number of environment steps in an iteration.
        epochs: The number of passes over a rollout. Raising it moves the policy further from the one that
            collected the rollout.
        batch_size: The number of samples in a minibatch. For an agent with several `seats`, a sample is a
            whole arena.
        gae_lambda: The λ of GAE. Raising it gives less bias and more variance.
    """

    is_on_policy = True

    def __init__(
        self,
        obs_size: int,
        action_size: int,
        *,
        steps: int = 1024,
        env_steps: int = 128,
        epochs: int = 10,
        batch_size: int = 128,
        gae_lambda: float = 0.9,
        max_steps: int | None = None,
        max_episodes: int | None = None,
        env: Environment | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(obs_size, action_size)
        if steps < batch_size:
            raise ValueError(f"steps ({steps}) must be at least batch_size ({batch_size}).")
        self.steps, self.env_steps, self.epochs, self.batch_size = steps, env_steps, epochs, batch_size
        self.gae_lambda, self.seed = gae_lambda, seed
        self._limits, self._slots = (max_steps, max_episodes), 1 if env is None else env.slots
        self._fragments: list[np.ndarray] = []  # each [groups, seats, width], in `layout`
        self._transition_count = 0

    def estimate_memory_bytes(self, env_spec: EnvSpec, seats: int) -> int:
        """The rollout's working copies, and one more for each epoch."""
        new_count = count_iteration_transitions(self.env_steps, self._slots, self._limits[0])
        row_count = (self.steps + new_count) * (self.epochs + 4) + ITERATION_COPIES * new_count
        return row_count * make_rollout_layouts(env_spec)[0].row_bytes

    def allocate(
        self, env_spec: EnvSpec, seats: int, device: torch.device, rank: int, world_size: int
    ) -> None:
        self._seats, self._device, self._world_size = seats, device, world_size
        self._rng = np.random.default_rng(derive_seed(self.seed, "sample", rank))
        self.layout, self._batch_layout = make_rollout_layouts(env_spec)

    def get_env_step_count(self, progress: Progress) -> int:
        return self.env_steps

    def add_transitions(self, transitions: Transitions, gamma: float) -> None:
        if len(transitions.action):
            self._fragments.append(pack_transitions(transitions, self.layout, self._seats))
            self._transition_count += len(transitions.action)

    def sample_batches(self, progress: Progress, gamma: float) -> TrainingData:
        counts = self._transition_count, sum(map(len, self._fragments))
        transition_count, group_count = np.min(
            collectives.all_gather_object(counts, self._world_size), axis=0
        )
        if transition_count < self._get_rollout_length(progress) or group_count < self.batch_size:
            return TrainingData()
        groups, returns = self._finish_rollout(gamma)
        used_count = group_count // self.batch_size * self.batch_size  # each epoch drops another remainder
        order = np.concatenate([self._rng.permutation(len(groups))[:used_count] for _ in range(self.epochs)])
        shuffled = groups.index_select(0, torch.from_numpy(order).to(self._device))
        return TrainingData(self._split_batches(shuffled), returns)

    def make_example_batch(self) -> RolloutBatch:
        shape = self.batch_size, self._seats, self._batch_layout.width
        return self._split_batches(torch.zeros(shape, device=self._device))[0]

    def rank_state(self) -> State:
        return get_state(self, "_rng", "_fragments", "_transition_count") | {"layout": self.layout.to_dict()}

    def load_rank_state(self, state: State) -> None:
        self.layout.require_stored(state["layout"])
        load_state(self, state, "_rng", "_fragments", "_transition_count")

    def _get_rollout_length(self, progress: Progress) -> float:
        """`steps`, unless the run would end before it has learned from a rollout of that length."""
        if not (fraction := progress.get_fraction_done(*self._limits)):
            return self.steps
        run_steps = progress.steps / self._world_size / fraction
        iteration_steps = run_steps * fraction / max(progress.iterations, 1)
        is_too_long = math.ceil(self.steps / iteration_steps) * iteration_steps >= run_steps
        return min(run_steps / SHORT_RUN_ROLLOUTS, self.steps) if is_too_long else self.steps

    def _finish_rollout(self, gamma: float) -> tuple[Tensor, Tensor]:
        """Empties the buffer. Returns its groups with advantages, on the device, and the returns."""
        fields = self.layout.unpack(np.concatenate(self._fragments))
        self._fragments, self._transition_count = [], 0
        is_present = fields["weight"] > 0
        indices = {name: fields[name][is_present] for name in INDEX_FIELDS}
        gae = compute_gae(fields["td_error"][is_present], **indices, decay=gamma * self.gae_lambda)
        advantage, value_target = np.zeros((2, *is_present.shape), np.float32)
        advantage[is_present] = (gae - gae.mean()) / (gae.std(dtype=float) or 1)
        value_target[is_present] = returns = fields["value"][is_present] + gae
        groups = self._batch_layout.pack(fields | {"advantage": advantage, "value_target": value_target})
        return torch.from_numpy(groups).to(self._device), torch.from_numpy(returns)

    def _split_batches(self, groups: Tensor) -> StackedBatches:
        return StackedBatches(RolloutBatch(**self._batch_layout.unpack_batches(groups, self.batch_size)))


def make_rollout_layouts(env_spec: EnvSpec) -> tuple[RowLayout, RowLayout]:
    """Of a stored transition, and of a `RolloutBatch`."""
    obs, action, mask = get_spec_fields(env_spec)
    common = {"obs": obs, "action": action, "log_prob": Field(), "weight": Field(), "action_mask": mask}
    return (
        RowLayout(common | {"value": Field(), "td_error": Field()} | INDEX_FIELDS),
        RowLayout(common | {"advantage": Field(), "value_target": Field()}),
    )
