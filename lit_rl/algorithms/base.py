"""The base class of every algorithm."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable
from itertools import chain
from typing import Any, Literal

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn

from lit_rl.algorithms.agent_networks import AgentNetworks
from lit_rl.algorithms.migrations import migrate_checkpoint, stack_optimizer_state
from lit_rl.configuration.migrations import FORMAT_VERSION
from lit_rl.data.batch import Metrics, TrainingData
from lit_rl.data.transitions import Transitions
from lit_rl.distributed import collectives
from lit_rl.errors import InputError, NotFiniteError
from lit_rl.networks import Normalizer
from lit_rl.networks.distributions import Distribution, Gaussian, make_distribution
from lit_rl.networks.normalizer import RewardNormalizer
from lit_rl.networks.per_agent import get_group_size
from lit_rl.networks.vmap_probe import stack_if_equivalent
from lit_rl.optim.utils import (
    apply_hyperparameter_overrides,
    clip_and_step,
    get_hyperparameters,
    get_trainable_parameters,
)
from lit_rl.progress import Progress
from lit_rl.specs import EnvSpec
from lit_rl.utils.introspection import reject_renamed_members

RENAMED_MEMBERS = {
    "target_pairs": "get_target_pairs",
    "prepared": "preprocess_batch",
    "sampling": "action_distribution",
    "central_critic": "has_centralized_critic",
    "ranges": "min_max_buffers",
}


class Agent(AgentNetworks, LightningModule):
    """A subclass has an `actor`, and defines `update` and `configure_optimizers`.

    Compilation, precision and averaging over ranks are shared, so that no algorithm mentions them.

    Args:
        gamma: The discount factor. Raising it lengthens the horizon and slows learning.
        reward_scale: Multiplies rewards for learning. With "auto", their running root mean square becomes 1,
            so that their unit does not matter. Scores are not scaled.
        normalizer: Applied to every observation before a network sees it.
        compile: Whether each update runs as one compiled graph. Otherwise the same code runs eagerly. With
            "cuda_graph", a GPU also replays that graph's kernels in one launch.
    """

    is_on_policy = False
    has_centralized_critic = False
    """Whether a recipe's critic is built to take a whole arena."""
    action_distribution: type[Gaussian] | None = None
    """For a stochastic actor, which returns distribution parameters: the class of the continuous part."""
    policy_delay = 1
    """The number of updates per step of the actor and the target networks."""
    min_max_buffers: tuple[str, ...] = ()
    """The names of buffers that hold `[low, high]`. Ranks take their union, and not the average."""

    def __init__(
        self,
        *,
        gamma: float = 0.99,
        reward_scale: float | Literal["auto"] = 1.0,
        normalizer: Normalizer | None = None,
        compile: bool | Literal["cuda_graph"] = True,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.gamma, self.normalizer, self.compile_mode = gamma, normalizer, compile
        self.reward_scale = 1.0 if reward_scale == "auto" else reward_scale
        self.reward_normalizer = RewardNormalizer() if reward_scale == "auto" else None
        self.progress = Progress()
        self.should_update_actor = True
        self._discrete_branches: tuple[int, ...] = ()
        self._world_size = 1
        self._hyperparameters: list[dict[str, float]] = []
        self._resumed_checkpoint: dict[str, Any] | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        reject_renamed_members(cls, RENAMED_MEMBERS)

    # What an algorithm defines

    def update(self, batch: Any) -> Metrics:
        """One update, in tensor operations only. Returns 0-d tensors for callbacks to log."""
        raise NotImplementedError

    def get_target_pairs(self) -> list[tuple[nn.Module, nn.Module]]:
        """Each network that has a target network, with that target."""
        return []

    @property
    def seats(self) -> int:
        """The number of an arena's rows that must stay together in a batch."""
        return get_group_size(self)

    # What an algorithm calls

    def minimize(
        self, loss: Tensor, optimizer: torch.optim.Optimizer, max_grad_norm: float | None = None
    ) -> None:
        """Takes the gradient of `loss`, averages it over ranks, clips its norm, and steps `optimizer`."""
        self.minimize_together((loss, optimizer, max_grad_norm))

    def minimize_together(self, *steps: tuple[Tensor, torch.optim.Optimizer, float | None]) -> None:
        """`minimize` for losses that do not depend on each other's step, with one all-reduce."""
        with torch.autocast(self.device.type, enabled=False):
            grads = [
                grad
                for loss, optimizer, _ in steps
                for grad in torch.autograd.grad(
                    loss, get_trainable_parameters(optimizer), materialize_grads=True
                )
            ]
            averaged = iter(collectives.all_reduce_mean(grads, self._world_size))
            for _, optimizer, max_grad_norm in steps:
                clip_and_step(
                    optimizer, [next(averaged) for _ in get_trainable_parameters(optimizer)], max_grad_norm
                )

    def get_distribution(self, obs: Tensor, action_mask: Tensor | None = None) -> Distribution:
        """π(·|s) of a stochastic actor, for normalized observations."""
        assert self.action_distribution is not None
        return make_distribution(
            self.action_distribution, self._discrete_branches, self.actor(obs), action_mask
        )

    def normalize_obs(self, obs: Tensor) -> Tensor:
        return obs if self.normalizer is None else self.normalizer(obs)

    @property
    def running_reward_scale(self) -> Tensor | float:
        """The factor that `reward_scale="auto"` has applied to a batch's rewards."""
        return 1.0 if self.reward_normalizer is None else self.reward_normalizer.scale

    # What the training loop calls, in its order. Every rank makes the same calls

    def bind_env_spec(self, env_spec: EnvSpec) -> None:
        """Sets the spec that the agent acts in, which its checkpoints store."""
        if env_spec.action.discrete_branches and not self.is_on_policy:
            raise InputError(f"{type(self).__name__} supports only continuous actions.")
        self.env_spec, self._discrete_branches = env_spec, env_spec.action.discrete_branches
        self._stack_custom_networks()

    def prepare_updates(self, data: TrainingData) -> None:
        """Takes any statistics of an iteration's data that its updates need."""

    def begin_update(self, update_number: int) -> None:
        if self.policy_delay > 1:  # setting an attribute of a module is slow
            self.should_update_actor = update_number % self.policy_delay == 0

    def preprocess_batch(self, batch: Any) -> Any:
        """From a stored batch to the one that `update` gets."""
        obs, next_obs = self.normalize_obs(batch.obs), self.normalize_obs(batch.next_obs)
        reward = self.reward_scale * self.running_reward_scale * batch.reward
        return batch._replace(obs=obs, next_obs=next_obs, reward=reward)

    def synchronize_buffers(self) -> None:
        """Batch norm's running statistics follow each rank's batches, and DDP does not merge them."""
        buffers = dict(self.named_buffers())
        for limits in map(buffers.pop, self.min_max_buffers):
            lows, highs = zip(*collectives.all_gather_object(limits.tolist(), self._world_size), strict=True)
            limits.copy_(limits.new_tensor([min(lows), max(highs)]))
        if statistics := [buffer for buffer in buffers.values() if buffer.is_floating_point()]:
            means = collectives.all_reduce_mean(statistics, self._world_size)
            for statistic, mean in zip(statistics, means, strict=True):
                statistic.copy_(mean)

    def annotate_transitions(self, transitions: Transitions) -> Transitions:
        """Adds any extras that the datamodule needs from the current weights."""
        return transitions

    def update_normalizers(self, transitions: Transitions) -> None:
        if self.normalizer is not None and not self.normalizer.frozen:
            self._update_over_ranks(self.normalizer, torch.from_numpy(transitions.obs))
        if self.reward_normalizer is not None:
            self._update_over_ranks(self.reward_normalizer, torch.from_numpy(transitions.reward))

    # What callbacks and exporters use

    def sync_target_networks(self) -> None:
        for network, target in self.get_target_pairs():
            target.load_state_dict(network.state_dict())

    def disable_autocast(self) -> torch.autocast:
        """Lightning's autocast would also cover acting and the optimizers."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=False, cache_enabled=False)

    # Lightning's hooks

    def setup(self, stage: str) -> None:
        get_iteration_runner(self.trainer)
        self._world_size = self.trainer.world_size
        if self._world_size > 1:  # Lightning seeds all ranks alike, so dropout would be equal on each
            torch.manual_seed(int(torch.randint(2**62, ())) + self.global_rank)

    def on_fit_start(self) -> None:
        """Runs before the optimizers are restored, which would undo an overridden learning rate."""
        self._hyperparameters = get_hyperparameters(self.trainer.optimizers)
        if (checkpoint := self._resumed_checkpoint) is not None and "optimizer_states" in checkpoint:
            saved = checkpoint["lit_rl"].get("optimizer_settings", self._hyperparameters)
            apply_hyperparameter_overrides(checkpoint["optimizer_states"], saved, self._hyperparameters)
            for state, optimizer in zip(checkpoint["optimizer_states"], self.trainer.optimizers, strict=True):
                stack_optimizer_state(state, optimizer, self)
        self._resumed_checkpoint = None

    def training_step(self, *_: Any) -> Metrics:
        """A Lightning batch is an iteration, which `lit_rl/training/loop.py` shows."""
        with self.disable_autocast():
            return get_iteration_runner(self.trainer).run_iteration(self.trainer, self)

    def on_train_batch_end(self, *_: Any) -> None:
        """Lightning calls this after the ordinary callbacks, and before those that save checkpoints."""
        get_iteration_runner(self.trainer).synchronize_stop(self.trainer)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._require_finite_state()
        checkpoint["lit_rl"] = {
            "format_version": FORMAT_VERSION,
            "env_spec": self.env_spec.to_dict(),
            "progress": self.progress.state_dict(),
            "optimizer_settings": self._hyperparameters,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        migrate_checkpoint(checkpoint)
        self.progress.load_state_dict(checkpoint["lit_rl"]["progress"])
        self._resumed_checkpoint = checkpoint

    def _stack_custom_networks(self) -> None:
        """Unlike the constructors of `Ensemble` and `PerSeat`, the agent knows the shapes of their inputs."""
        row_count, sizes = 2 * self.seats, (self.env_spec.obs_size, self.env_spec.action_size)
        agent_count = self.seats if self.has_centralized_critic else 1
        critic_sizes = [agent_count * size for size in sizes[: 1 if self.is_on_policy else 2]]
        use_counts = Counter(param for _, param in self.named_parameters(remove_duplicate=False))
        for name, input_sizes in (("actor", sizes[:1]), ("critic", critic_sizes)):
            network = self._modules.get(name)
            # Stacking would untie a parameter that the actor and the critic share.
            if network is not None and all(use_counts[param] == 1 for param in network.parameters()):
                targets = [target for online, target in self.get_target_pairs() if online is network]
                stack_if_equivalent(network, [(row_count, size) for size in input_sizes], targets)

    def _require_finite_state(self) -> None:
        """A finite loss can have an infinite gradient, which shows in no loss until the next update."""
        optimizers = self.trainer.optimizers if self._trainer is not None else []
        tensors = {
            name: [
                param,
                *(value for optimizer in optimizers for value in optimizer.state.get(param, {}).values()),
            ]
            for name, param in self.named_parameters()
        }
        if not _are_finite(chain(*tensors.values())):
            name = next(name for name, values in tensors.items() if not _are_finite(values))
            raise NotFiniteError(
                f"{name} or its gradient is NaN or infinite after {self.progress.updates:,} updates."
            )

    def _update_over_ranks(self, normalizer: Normalizer | RewardNormalizer, rows: Tensor) -> None:
        moments = collectives.all_gather_object(normalizer.compute_moments(rows), self._world_size)
        normalizer.add_moments(torch.stack(moments).sum(0))


class IterationRunner(ABC):
    """What an agent needs of the callback that runs the training loop."""

    @abstractmethod
    def run_iteration(self, trainer: Trainer, agent: Agent) -> Metrics: ...

    @abstractmethod
    def synchronize_stop(self, trainer: Trainer) -> None:
        """Makes every rank stop if one has been asked to."""


def _are_finite(values: Iterable[Any]) -> bool:
    """The extremes show any NaN or infinity, without the masks that `isfinite` allocates."""
    tensors = [
        value for value in values if isinstance(value, Tensor) and value.is_floating_point() and value.numel()
    ]
    return all(math.isfinite(extreme) for tensor in tensors for extreme in tensor.detach().aminmax())


def get_iteration_runner(trainer: Trainer) -> IterationRunner:
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, IterationRunner):
            return callback
    raise InputError("trainer.callbacks must include a Collector.")
