"""Experience replay, in a TorchRL buffer."""

import logging
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchrl.data import LazyTensorStorage, ReplayBuffer

from lit_rl.data.base import ExperienceDataModule, count_iteration_transitions
from lit_rl.data.batch import Batch, StackedBatches, TrainingData
from lit_rl.data.grouping import compute_discount, pack_transitions
from lit_rl.data.layout import RowLayout, get_batch_fields
from lit_rl.data.n_step import NStepAccumulator
from lit_rl.data.schedule import Schedule
from lit_rl.data.transitions import Transitions
from lit_rl.distributed import collectives
from lit_rl.envs import Environment
from lit_rl.errors import InputError
from lit_rl.progress import Progress
from lit_rl.specs import EnvSpec
from lit_rl.utils.seeding import derive_seed
from lit_rl.utils.state_dict import LazyShard, State, get_state, load_state

ITERATION_COPIES = 3  # as single steps, joined, and packed
CHUNK_BYTES = 2**24  # replay is saved in pieces of this size, and only those that have changed

# TorchRL prints a line whenever it allocates storage.
logging.getLogger("torchrl").addFilter(lambda record: not record.getMessage().startswith("Initialized Lazy"))


class _RowStorage(LazyTensorStorage):
    """Copies sampled rows whole. Plain indexing copies them number by number, ten times slower."""

    def get(self, index: Any) -> Tensor:
        if isinstance(index, Tensor) and index.ndim == 1:
            return self._storage.index_select(0, index)
        return super().get(index)

    def _init(self, data: Tensor) -> None:
        super()._init(data)
        if data.is_cpu:  # NumPy asks for huge pages, without which page faults cost more than the copies
            self._storage: Tensor = torch.from_numpy(np.empty(self._storage.shape, data.numpy().dtype))


class ReplayDataModule(ExperienceDataModule):
    """A replay buffer of the latest transitions, each one packed row.

    For an agent with several `seats`, an arena's transitions of one step are stored and sampled together.

    Args:
        capacity: The maximum number of transitions. Raising it keeps older behavior for longer.
        batch_size: The number of samples in an update, on each rank. Raising it gives steadier and slower
            updates.
        n_step: The number of rewards summed before the bootstrap. Raising it propagates rewards sooner, with
            more bias.
        store_probability: The probability that a transition is stored.
        priority_exponent: The α of prioritized replay. Above 0, transitions are sampled in proportion to
            their latest absolute TD error to this power.
        importance_exponent: The initial β of the importance weights, which correct that fraction of the bias.
        importance_steps: The number of transitions over which β rises to 1. By default it is the run's
            `max_steps`, or else a million.
    """

    def __init__(
        self,
        obs_size: int,
        action_size: int,
        *,
        schedule: Schedule = Schedule(),  # noqa: B008 - frozen
        capacity: int = 1_000_000,
        batch_size: int = 128,
        n_step: int = 1,
        store_probability: float = 1.0,
        priority_exponent: float = 0.0,
        importance_exponent: float = 0.4,
        importance_steps: int | None = None,
        max_steps: int | None = None,
        env: Environment | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(obs_size, action_size)
        if capacity < batch_size:
            raise ValueError(f"capacity ({capacity}) must be at least batch_size ({batch_size}).")
        self.schedule, self.capacity, self.batch_size = schedule, capacity, batch_size
        self.n_step, self.store_probability, self.seed = n_step, store_probability, seed
        self.priority_exponent, self.importance_exponent = priority_exponent, importance_exponent
        self.importance_steps = importance_steps or max_steps or 1_000_000
        self.needs_td_errors = bool(priority_exponent)
        self._max_steps, self._slots = max_steps, 1 if env is None else env.slots
        self._max_rows = max_steps + env.slots if max_steps and env else capacity  # that the run can fill

    def estimate_memory_bytes(self, env_spec: EnvSpec, seats: int) -> int:
        sampled = seats * self.batch_size * max(self.schedule.updates, self.schedule.slow_updates)
        env_steps = max(self.schedule.env_steps, self.schedule.slow_env_steps or 0)
        collected = ITERATION_COPIES * count_iteration_transitions(env_steps, self._slots, self._max_steps)
        stored = min(self.capacity, seats * self._max_rows)
        priority_bytes = 32 * stored if self.priority_exponent else 0
        return (
            RowLayout(get_batch_fields(env_spec)).row_bytes * (stored + sampled + collected) + priority_bytes
        )

    def allocate(
        self, env_spec: EnvSpec, seats: int, device: torch.device, rank: int, world_size: int
    ) -> None:
        self._seats, self._device, self._rank, self._world_size = seats, device, rank, world_size
        self._keep_rng = np.random.default_rng(derive_seed(self.seed, "keep", rank))
        self.layout = RowLayout(get_batch_fields(env_spec))
        self._returns = NStepAccumulator(self.n_step, self.layout)
        self._has_batch = False
        self._make_buffer(self._max_rows)

    def get_env_step_count(self, progress: Progress) -> int:
        return self.schedule.get_env_step_count(progress)

    def add_transitions(self, transitions: Transitions, gamma: float) -> None:
        layout = self._returns.layout if self.n_step > 1 else self.layout
        groups = pack_transitions(
            transitions, layout, self._seats, discount=compute_discount(transitions, gamma)
        )
        if self.n_step > 1:
            groups = self._returns(groups)
        if self.store_probability < 1:
            groups = groups[self._keep_rng.random(len(groups)) < self.store_probability]
        if len(groups):
            self.buffer.extend(torch.from_numpy(groups[-self._size :]).to(self._device))

    def sample_batches(self, progress: Progress, gamma: float) -> TrainingData:
        if not self._has_batch:
            has_batch = len(self.buffer) >= self.batch_size
            self._has_batch = all(collectives.all_gather_object(has_batch, self._world_size))
        update_count = self.schedule.get_update_count(progress) if self._has_batch else 0
        if not update_count:
            return TrainingData()
        # One call for the whole iteration. The buffer's own `sample` would double the time of a small one.
        index, info = self.buffer.sampler.sample(self.buffer.storage, update_count * self.batch_size)
        groups = self.buffer.storage.get(index)
        if self._priorities is not None:
            fraction = min(progress.steps / self.importance_steps, 1)
            beta = self.importance_exponent + (1 - self.importance_exponent) * fraction
            priority, weight = (
                info["priority"].reshape(update_count, -1),
                self.layout.unpack(groups)["weight"],
            )
            # (N P)^-β over the batch's maximum, which cancels N and the sum of priorities.
            weight *= groups.new_tensor((priority.min(1, keepdims=True) / priority) ** beta).view(-1, 1)
            self._sampled = info["sampled_index"], weight > 0
        return TrainingData(self._split_batches(groups))

    def update_priorities(self, td_errors: list[Tensor]) -> None:
        assert self._priorities is not None
        if not td_errors:
            raise InputError(
                "Prioritized replay needs each row's TD error, and the algorithm reports none. "
                "Its critic loss should end in self.mean_over_samples(batch, loss, error)."
            )
        index, is_present = self._sampled
        max_error = (torch.cat(td_errors).view(-1, self._seats) * is_present).amax(1)  # of an arena's agents
        self._priorities.update_errors(index, max_error.cpu().numpy())

    def make_example_batch(self) -> Batch:
        shape = self.batch_size, self._seats, self.layout.width
        return self._split_batches(torch.zeros(shape, device=self._device))[0]

    def rank_state(self) -> State:
        row_count, write_count, width = len(self.buffer), self.buffer.write_count, self.layout.width
        chunk_size, chunks = max(CHUNK_BYTES // (self._seats * self.layout.row_bytes), 1), []
        for start in range(0, row_count, chunk_size):
            end = min(start + chunk_size, row_count)
            # The write count just after the latest row that went into this chunk.
            has_cursor = start < write_count % self._size < end
            version = write_count - (0 if has_cursor else (write_count - end) % self._size)
            chunks.append(
                LazyShard(f"replay-{start}-{version}-{width}", partial(self._copy_rows, start, end))
            )
        return get_state(self, "_keep_rng", "_returns", "_priorities") | {
            "layout": self.layout.to_dict(),
            "chunks": chunks,
            "written": write_count,
            "generator": {self._device.type: self._generator.get_state()},
        }

    def load_rank_state(self, state: State) -> None:
        self.layout.require_stored(state["layout"])
        if (write_count := state["written"]) > self._max_rows:  # max_steps has been lowered
            self._make_buffer(write_count)
        for chunk in state["chunks"]:
            self.buffer.extend(chunk.content().to(self._device))
        self.buffer.writer.load_state_dict({"_cursor": write_count % self._size, "_write_count": write_count})
        load_state(self, state, "_keep_rng", "_returns", "_priorities")
        if self._device.type in state["generator"]:
            self._generator.set_state(state["generator"][self._device.type])

    def _make_buffer(self, max_rows: int) -> None:
        self._size = max(min(self.capacity // self._seats, max_rows), self.batch_size)
        self._priorities = None
        if self.priority_exponent:
            from lit_rl.data.samplers import PrioritizedSampler  # only now, since it loads numba

            rng = np.random.default_rng(derive_seed(self.seed, "priorities", self._rank))
            self._priorities = PrioritizedSampler(self._size, self.priority_exponent, rng)
        self._generator = torch.Generator(self._device).manual_seed(
            derive_seed(self.seed, "sample", self._rank)
        )
        # `compilable` gives up sharing between processes, whose locks would start a resource tracker.
        storage = _RowStorage(self._size, device=self._device, compilable=True)
        self.buffer = ReplayBuffer(
            sampler=self._priorities, storage=storage, generator=self._generator, compilable=True
        )

    def _copy_rows(self, start: int, end: int) -> Tensor:
        return self.buffer.storage.get(slice(start, end)).to("cpu", copy=True)

    def _split_batches(self, groups: Tensor) -> StackedBatches:
        return StackedBatches(Batch(**self.layout.unpack_batches(groups, self.batch_size)))
