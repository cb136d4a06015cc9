"""The interface between the training loop and a datamodule."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import repeat
from typing import Any

import torch
from lightning.pytorch import LightningDataModule

from lit_rl.data.batch import TrainingData
from lit_rl.data.transitions import Transitions
from lit_rl.progress import Progress
from lit_rl.specs import EnvSpec
from lit_rl.utils.introspection import reject_renamed_members
from lit_rl.utils.state_dict import State

ITERATIONS_PER_EPOCH = 1000


class ExperienceDataModule(LightningDataModule, ABC):
    """Stores each iteration's transitions, and samples the batches of the next. Each rank has its own."""

    is_on_policy = False
    needs_td_errors = False

    def __init__(self, obs_size: int, action_size: int) -> None:
        super().__init__()
        self.obs_size, self.action_size = obs_size, action_size

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        reject_renamed_members(cls, {"store": "add_transitions", "next_batches": "sample_batches"})

    @abstractmethod
    def estimate_memory_bytes(self, env_spec: EnvSpec, seats: int) -> int:
        """An upper bound, for the learner's device."""

    @abstractmethod
    def allocate(
        self, env_spec: EnvSpec, seats: int, device: torch.device, rank: int, world_size: int
    ) -> None:
        """Called before any of the methods below. `seats` rows of an arena must stay together in a batch."""

    @abstractmethod
    def get_env_step_count(self, progress: Progress) -> int:
        """The number of environment steps in this iteration."""

    @abstractmethod
    def add_transitions(self, transitions: Transitions, gamma: float) -> None: ...

    @abstractmethod
    def sample_batches(self, progress: Progress, gamma: float) -> TrainingData:
        """Every rank must return the same number of batches."""

    @abstractmethod
    def make_example_batch(self) -> Any:
        """A batch with the shapes and strides of the real ones, to compile for."""

    def update_priorities(self, td_errors: list[torch.Tensor]) -> None:
        """If `needs_td_errors`, takes the `[rows]` errors of each batch that was sampled last."""

    @abstractmethod
    def rank_state(self) -> State:
        """All that an exact resume needs, like a callback's hook of this name."""

    @abstractmethod
    def load_rank_state(self, state: State) -> None: ...

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch

    def train_dataloader(self) -> Any:
        """Lightning fetches a batch before its hooks run, so this is a placeholder, and the loop samples."""
        return _PlaceholderLoader()


def count_iteration_transitions(env_steps: int, slots: int, max_steps: int | None) -> int:
    """The maximum that one iteration collects. The step that reaches `max_steps` may exceed it."""
    return min(env_steps * slots, max_steps + slots) if max_steps else env_steps * slots


class _PlaceholderLoader:
    def __len__(self) -> int:
        return ITERATIONS_PER_EPOCH

    def __iter__(self) -> Iterator[torch.Tensor]:
        return repeat(torch.zeros(1), ITERATIONS_PER_EPOCH)  # `self.log` infers a batch size from it

    def state_dict(self) -> dict[str, Any]:
        """The datamodule has all the state. This pair tells Lightning that resuming in mid-epoch is exact."""
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        pass
