"""The training loop. Lightning calls `run_iteration` once per batch, through `Agent.training_step`."""

import math
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

import torch
from lightning.pytorch import Trainer

from lit_rl.algorithms.base import Agent, IterationRunner, get_iteration_runner
from lit_rl.collectors.inference import InferencePolicy
from lit_rl.compilation.failures import report_failure, summarize_error
from lit_rl.compilation.policy_forward import CompiledPolicyForward, prefetch_forward
from lit_rl.compilation.runtime.executor import Helper
from lit_rl.data.base import ExperienceDataModule
from lit_rl.data.batch import Metrics
from lit_rl.data.transitions import Transitions
from lit_rl.distributed import collectives
from lit_rl.errors import InputError
from lit_rl.progress import Episode
from lit_rl.specs import EnvSpec
from lit_rl.training.hooks import CallbackList, RLCallback
from lit_rl.training.trainer_checks import validate_trainer
from lit_rl.training.updater import Updater
from lit_rl.utils.memory import require_memory
from lit_rl.utils.threads import has_spare_core

DYNAMIC_BLOCK_ROWS = 32  # of a compiled policy, when the number of deciding agents varies


class TrainingLoop(RLCallback, IterationRunner):
    """Moves data between the agent and the datamodule, compiles, and decides when to stop.

    By itself it collects nothing. The `Collector` callback is the subclass that steps an environment.

    Attributes:
        stop_signal: The signal that has asked the run to stop. At the end of an iteration every rank has it.
        env_stopped: Whether the environment has ended the run early.
    """

    stop_signal: int | None = None
    env_stopped = False
    policy_lag, has_dynamic_agents, slot_count = 0, False, 0
    _policy: InferencePolicy | None = None
    _can_compile_policy = True
    _updater: Updater | None = None
    _second_thread: ThreadPoolExecutor | None = None
    """Collects if `policy_lag` is 1, and then helps with the updates, so a rank needs at most two cores."""

    def __init__(self, env_spec: EnvSpec) -> None:
        self.env_spec = env_spec

    def run_iteration(self, trainer: Trainer, agent: Agent) -> Metrics:
        """Samples, updates, collects and stores. Returns the latest metrics, if there were updates."""
        datamodule, callbacks, progress = self._datamodule, self._callbacks, agent.progress
        assert self._updater is not None

        data = datamodule.sample_batches(progress, agent.gamma)
        agent.prepare_updates(data)

        self.start_collection(trainer, agent, datamodule.get_env_step_count(progress))
        callbacks.call(RLCallback.on_updates_start, trainer, agent)
        metrics, td_errors = self._updater.run_updates(data.batches)
        if data.batches and datamodule.needs_td_errors:
            datamodule.update_priorities(td_errors)
        self.wait_for_collection()
        callbacks.call(RLCallback.on_updates_end, trainer, agent)
        transitions, episodes = self.finish_collection(trainer, agent)

        if transitions is not None:
            # Values are estimated before the normalizer moves on from the state in which the policy acted.
            datamodule.add_transitions(agent.annotate_transitions(transitions), agent.gamma)
            agent.update_normalizers(transitions)
            callbacks.call(RLCallback.on_collected, trainer, agent, transitions)
        for episode in episodes:
            for logger in trainer.loggers:
                logger.log_metrics(asdict(episode), step=episode.steps)
            callbacks.call(RLCallback.on_episode_end, trainer, agent, episode)
        progress.iterations += 1
        return metrics

    def start_collection(self, trainer: Trainer, agent: Agent, env_steps: int) -> None:
        """Announces the iteration's environment steps, which may then overlap its updates."""

    def wait_for_collection(self) -> None:
        """Returns once no environment step is in flight."""

    def finish_collection(
        self, trainer: Trainer, agent: Agent
    ) -> tuple[Transitions | None, Iterable[Episode]]:
        """Returns this rank's transitions, and every rank's episodes."""
        return None, ()

    def compile_policy(self, policy: InferencePolicy, row_count: int) -> None:
        """Compiles a policy for steps of up to `row_count` agents, unless the update runs eagerly."""
        if self.is_compiled and self._can_compile_policy:
            try:
                policy.compile(CompiledPolicyForward, self.env_spec, self._get_block_rows(row_count))
            except Exception as error:
                self._can_compile_policy = False
                report_failure("policy", summarize_error(error))

    def synchronize_stop(self, trainer: Trainer) -> None:
        request = trainer.should_stop, self.stop_signal
        for should_stop, signal_number in collectives.all_gather_object(request, trainer.world_size):
            if signal_number is not None:
                self.stop_signal = signal_number
            if should_stop or signal_number is not None:
                trainer.should_stop = True

    @property
    def is_compiled(self) -> bool:
        return self._updater is not None and self._updater.is_compiled

    def setup(self, trainer: Trainer, agent: Agent, stage: str) -> None:
        validate_trainer(trainer)
        datamodule = trainer.datamodule  # type: ignore[attr-defined]
        if not isinstance(datamodule, ExperienceDataModule):
            raise InputError("fit() needs a datamodule that stores experience, such as ReplayDataModule.")
        self._datamodule, self._callbacks = datamodule, CallbackList(trainer.callbacks)  # type: ignore[attr-defined]
        self.stop_signal, self.env_stopped = None, False
        # The limit is thread-local. More intra-op threads would spin on the learner's cores.
        self._second_thread = ThreadPoolExecutor(1, "lit_rl", torch.set_num_threads, (1,))
        agent.bind_env_spec(self.env_spec)
        self._callbacks.call(RLCallback.validate_components, agent, datamodule)
        device, byte_count = (
            trainer.strategy.root_device,
            datamodule.estimate_memory_bytes(self.env_spec, agent.seats),
        )
        require_memory({"experience (datamodule)": byte_count}, device.type, trainer.num_devices)
        datamodule.allocate(self.env_spec, agent.seats, device, trainer.global_rank, trainer.world_size)

    def on_train_start(self, trainer: Trainer, agent: Agent) -> None:
        """Compiles the update and the policy. The optimizers have been restored by now."""
        update_hooks = self._callbacks.get_methods(RLCallback.on_update)
        helper = None
        if self._second_thread is not None and has_spare_core(trainer.num_devices):
            helper = Helper(self._second_thread, is_dedicated=not self.policy_lag)
        self._updater = updater = Updater(agent, update_hooks, self._datamodule.needs_td_errors, helper)
        self._callbacks.call(RLCallback.on_compile_start, trainer, agent)
        if agent.compile_mode:
            if self._policy is not None:  # so that both compile at once
                self._policy.compile(prefetch_forward, self.env_spec, self._get_block_rows(self.slot_count))
            with agent.disable_autocast():
                updater.compile(self._datamodule.make_example_batch())
        if updater.is_compiled:
            if self._policy is not None:
                self.compile_policy(self._policy, self.slot_count)
            self._callbacks.call(RLCallback.on_compiled, trainer, agent)
        self._callbacks.call(RLCallback.on_compile_end, trainer, agent)
        updater.report_failure()

    def on_exception(self, *_: Any) -> None:
        self.close()

    def teardown(self, *_: Any, **__: Any) -> None:
        self.close()

    def close(self) -> None:
        if self._updater is not None:
            self._updater.release()
        if self._second_thread is not None:
            self._second_thread.shutdown()

    def _get_block_rows(self, row_count: int) -> int:
        """The rows of one call of a compiled policy. A few more calls are cheaper than another build."""
        if self.has_dynamic_agents:
            arena_size = self.env_spec.arena_size
            return min(math.ceil(DYNAMIC_BLOCK_ROWS / arena_size) * arena_size, self.slot_count)
        return self.slot_count if self.slot_count <= row_count <= 4 * self.slot_count else row_count


def get_training_loop(trainer: Trainer) -> TrainingLoop:
    loop = get_iteration_runner(trainer)
    assert isinstance(loop, TrainingLoop)
    return loop
