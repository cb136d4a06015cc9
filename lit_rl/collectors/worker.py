"""Runs an iteration's environment steps, after its updates or on a thread during them."""

from concurrent.futures import Executor, Future
from contextlib import ExitStack
from functools import partial

import torch

from lit_rl.collectors.env_runner import EnvRunner, RolloutFragment
from lit_rl.collectors.inference import InferencePolicy
from lit_rl.data.noise import Noise
from lit_rl.envs import Environment
from lit_rl.utils.seeding import seed_temporarily


class RolloutWorker:
    """Call `start` before the updates and `finish` after them. Results never depend on timing.

    Args:
        executor: If given, `start` begins to collect there, with the weights from before the updates.
            Otherwise `finish` collects, with the new weights.
    """

    def __init__(
        self,
        env: Environment,
        policy: InferencePolicy,
        noise: Noise | None,
        seed: int,
        executor: Executor | None,
    ) -> None:
        self._policy = policy
        self._future: Future[RolloutFragment] | None = None
        torch_state = torch.get_rng_state()
        with ExitStack() as stack:
            stack.enter_context(seed_temporarily(seed, include_torch=False))
            self.runner = EnvRunner(env, policy, seed, noise)
            self._restore_generators = stack.pop_all().close
        self._env_uses_torch = None if torch_state.equal(torch.get_rng_state()) else True
        self._executor = executor

    def start(self, env_steps: int, max_episodes: float, max_steps: float) -> None:
        self._collect = partial(self.runner.collect, env_steps, max_episodes, max_steps)
        if self._executor is None:
            return
        self._policy.sync_weights()
        # An environment that shares torch's generator would race the learner. The first iteration finds out.
        torch_state = None if self._env_uses_torch is False else torch.get_rng_state()
        self._future = self._executor.submit(self._collect)
        if torch_state is not None:
            self.wait()
            self._env_uses_torch = self._env_uses_torch or not torch_state.equal(torch.get_rng_state())

    def wait(self) -> None:
        if self._future is not None:
            self._future.exception()  # `finish` raises it

    def finish(self) -> RolloutFragment:
        if self._future is None:
            self._policy.sync_weights()
            return self._collect()
        fragment, self._future = self._future.result(), None
        return fragment

    def close(self) -> None:
        """Leaves the environment open."""
        if self._future is not None:
            self.runner.env.interrupt()
            self.wait()
        self._future = None
        self._restore_generators()
