"""Creates one Gymnasium sub-environment, in this process or in a worker."""

import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

from lit_rl.envs.farama import has_version
from lit_rl.envs.spaces import get_observation_size, get_observation_specs, validate_action_space
from lit_rl.errors import STOP_SIGNALS, InputError
from lit_rl.utils.imports import import_name
from lit_rl.utils.seeding import seed_global_generators, seed_temporarily

log = logging.getLogger("lit_rl")

Wrapper = str | Mapping[str, Any]
TASK_REWARD = "task_reward"

_worker_contexts = ExitStack()  # stay open until the process exits


def is_mujoco(id: str) -> bool:
    return "envs.mujoco" in str(getattr(gymnasium.registry.get(id), "entry_point", ""))


def make_env(
    id: str, kwargs: Mapping[str, Any], wrappers: Sequence[Wrapper], parent_pid: int, seed: int
) -> gymnasium.Env:
    if is_worker := os.getpid() != parent_pid:
        # Stop signals also reach the workers, which must survive until the current iteration ends.
        for signal_number in STOP_SIGNALS:
            signal.signal(signal_number, signal.SIG_IGN)
        _worker_contexts.enter_context(seed_temporarily(seed))
    factory = _find_factory(id)  # before seeding: a module samples only on its first import
    with seed_temporarily(seed):
        return _apply_wrappers(factory(**kwargs), id, wrappers, is_worker)


def _apply_wrappers(env: Any, id: str, wrappers: Sequence[Wrapper], is_worker: bool) -> gymnasium.Env:
    recorder = None
    if isinstance(env, gymnasium.Env) and env.spec and env.spec.reward_threshold is not None:
        if _is_importable_name(id) and isinstance(env, gymnasium.Wrapper):  # a factory may add wrappers
            *_, innermost = (layer for layer in _get_layers(env) if isinstance(layer, gymnasium.Wrapper))
            innermost.env = recorder = _RewardRecorder(innermost.env)
        elif wrappers:
            env = recorder = _RewardRecorder(env)
    for wrapper in wrappers:
        wrapper_kwargs = {"name": wrapper} if isinstance(wrapper, str) else dict(wrapper)
        env = import_name(str(wrapper_kwargs.pop("name", None)), "env.wrappers")(env, **wrapper_kwargs)
    if not isinstance(env, gymnasium.Env):
        raise InputError(f"env.id={id} must create a gymnasium.Env, got {type(env).__name__}.")
    try:
        return _FlattenWrapper(env, id, recorder, is_worker)
    except InputError:
        env.close()
        raise


def _get_layers(env: gymnasium.Env) -> Iterator[gymnasium.Env]:
    """Yields the wrappers, outermost first, and then the unwrapped environment."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env
    yield env


class _RewardRecorder(gymnasium.Wrapper):
    """Accumulates the reward before the user's wrappers change it, as `reward_threshold` assumes."""

    total_reward = 0.0

    def step(self, action: Any) -> Any:
        result: Any = self.env.step(action)
        self.total_reward += float(np.squeeze(result[1]))
        return result


class _FlattenWrapper(gymnasium.Wrapper):
    """Flattens observations, casts rewards to float, and drops `info`, which can break vector environments.

    Observations are copied because a final observation outlives `reset`, which may reuse its array.
    """

    def __init__(
        self, env: gymnasium.Env, name: str, recorder: _RewardRecorder | None, is_worker: bool
    ) -> None:
        super().__init__(env)
        self.name, self._recorder, self._is_worker = name, recorder, is_worker
        for inner in _get_layers(env):
            for space in (inner.observation_space, inner.action_space):
                space.seed()  # reseed from `np.random`: a class-level space may have been sampled already
            if isinstance(inner, NormalizeObservation | NormalizeReward):
                raise InputError(
                    f"{type(inner).__name__}'s statistics would not be saved with the policy. Remove "
                    "the wrapper and use algorithm.normalizer and algorithm.reward_scale."
                )
        hint = " Actions are clipped already, so ClipAction is not needed." * (
            env.action_space != inner.action_space
        )
        validate_action_space(env.action_space, name, hint)
        self.observation_space = spaces.Box(
            -np.inf, np.inf, (get_observation_size(env.observation_space, name),)
        )
        self.observation_specs = get_observation_specs(env.observation_space)
        self.solved_score = env.spec and env.spec.reward_threshold

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        seed_global_generators(seed, include_torch=self._is_worker)  # the learner owns the main torch RNG
        obs, _ = self._validate_result(self.env.reset(seed=seed, options=options), "reset", 2)
        return self._flatten_obs(obs), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, _ = self._validate_result(self.env.step(action), "step", 5)
        info = {}
        if self._recorder is not None:
            info[TASK_REWARD], self._recorder.total_reward = self._recorder.total_reward, 0.0
        return self._flatten_obs(obs), float(np.squeeze(reward)), bool(terminated), bool(truncated), info

    def _flatten_obs(self, obs: Any) -> np.ndarray:
        flat_obs = np.array(spaces.flatten(self.env.observation_space, obs), np.float32)
        if flat_obs.shape != self.observation_space.shape:
            raise InputError(
                f"{self.name} returned an observation of size {flat_obs.size} that does not match its space."
            )
        return flat_obs

    def _validate_result(self, result: Any, method: str, expected_length: int) -> Any:
        if not isinstance(result, tuple) or len(result) != expected_length:
            raise InputError(
                f"{self.name}.{method}() must return {expected_length} values, as in the Gymnasium API."
            )
        return result


def _is_importable_name(id: str) -> bool:
    return ":" not in id and "." in id and not has_version(id)


def _find_factory(id: str) -> Callable[..., Any]:
    if _is_importable_name(id):
        factory = import_name(id, "env.id")
        _redirect_mujoco_warnings()
        return factory
    if module := id.rpartition(":")[0]:
        import_name(module, "env.id")
    return partial(_make_registered, id)


def _make_registered(id: str, /, **kwargs: Any) -> Any:
    name = id.rpartition(":")[2]
    try:
        if is_mujoco(name):
            import_module("gymnasium.envs.mujoco")
        _redirect_mujoco_warnings()
        return gymnasium.make(name, **kwargs)
    except (gymnasium.error.Error, ImportError) as error:
        if isinstance(error, gymnasium.error.DependencyNotInstalled) and "mujoco" in str(error).lower():
            raise InputError(
                f'{id} requires MuJoCo. Install it with: pip install "gymnasium[mujoco]"'
            ) from None
        raise InputError(f"Failed to create env.id={id}: {error}") from None


def _redirect_mujoco_warnings() -> None:
    """Routes warnings to the logger. By default MuJoCo writes MUJOCO_LOG.TXT to the working directory."""

    def log_warning(message: str) -> None:
        if "'settotalmass' is deprecated" not in message:  # triggered by Gymnasium's HalfCheetah
            log.warning("MuJoCo: %s", message)

    if (mujoco := sys.modules.get("mujoco")) and mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(log_warning)
