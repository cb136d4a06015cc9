"""The hooks that lit_rl adds to Lightning's. `docs/extending.md` gives their order."""

import difflib
from collections.abc import Callable, Sequence
from typing import Any, Concatenate

from lightning.pytorch import Callback, Trainer

from lit_rl.algorithms.base import Agent
from lit_rl.data.base import ExperienceDataModule
from lit_rl.data.transitions import Transitions
from lit_rl.errors import InputError, format_suggestion
from lit_rl.progress import Episode, Progress
from lit_rl.utils.introspection import get_signature
from lit_rl.utils.state_dict import State


class RLCallback(Callback):
    """A Lightning callback with lit_rl's hooks. A plain `Callback` may define them too."""

    def validate_components(self, agent: Agent, datamodule: ExperienceDataModule) -> None:
        """May reject them with an `InputError`, before a run writes anything."""

    def validate_overrides(
        self, key: str, changes: Sequence[tuple[str, Any, Any]], progress: Progress
    ) -> None:
        """May reject a resume's `(key, old, new)` changes. `key` is this callback's section of the config."""

    def on_compile_start(self, trainer: Trainer, agent: Agent) -> None:
        """Called once, also with `compile=false`, during the collector's `on_train_start`."""

    def on_compiled(self, trainer: Trainer, agent: Agent) -> None:
        """Called once, if the update has compiled."""

    def on_compile_end(self, trainer: Trainer, agent: Agent) -> None:
        """Called once, whatever the outcome."""

    def on_updates_start(self, trainer: Trainer, agent: Agent) -> None:
        """Called before an iteration's updates. With `policy_lag=1`, the environment is stepping."""

    def on_update(self, agent: Agent) -> None:
        """Called within every update, without gradients. It is compiled, so use tensor operations only."""

    def on_updates_end(self, trainer: Trainer, agent: Agent) -> None:
        """Called after an iteration's updates."""

    def on_collected(self, trainer: Trainer, agent: Agent, transitions: Transitions) -> None:
        """Called once an iteration, with what this rank has collected."""

    def on_episode_end(self, trainer: Trainer, agent: Agent, episode: Episode) -> None:
        """Called on every rank for every rank's episodes, in the same order."""

    def rank_state(self) -> State:
        """Like `state_dict`, which only rank 0 saves, but for each rank. It may hold NumPy arrays."""
        return {}

    def load_rank_state(self, state: State) -> None:
        """Called on resume, after the other callbacks' `on_train_start`."""


HOOK_NAMES = tuple(name for name in vars(RLCallback) if not name.startswith("_"))


class CallbackList:
    """Calls a hook, given as `RLCallback.on_collected`, on the callbacks that define it, in their order."""

    def __init__(self, callbacks: Sequence[Callback]) -> None:
        for callback in callbacks:
            _validate_hooks(callback)
        self._methods = {
            name: [getattr(callback, name) for callback in callbacks if defines_hook(callback, name)]
            for name in HOOK_NAMES
        }

    def get_methods[**P](self, hook: Callable[Concatenate[RLCallback, P], None]) -> list[Callable[P, None]]:
        return self._methods[hook.__name__]

    def call[**P](
        self, hook: Callable[Concatenate[RLCallback, P], None], *args: P.args, **kwargs: P.kwargs
    ) -> None:
        for method in self._methods[hook.__name__]:
            method(*args, **kwargs)


def defines_hook(callback: Callback, name: str) -> bool:
    method = getattr(callback, name, None)
    return method is not None and getattr(method, "__func__", None) is not getattr(RLCallback, name)


def _validate_hooks(callback: Callback) -> None:
    """A misspelt hook would never be called."""
    known = {name for name in dir(RLCallback) if not name.startswith("_")}
    for cls in type(callback).__mro__:
        for name, member in vars(cls).items():
            if name in known or not callable(member) or cls.__module__.startswith("lightning."):
                continue
            if name.startswith("on_") or (
                name[0] != "_" and difflib.get_close_matches(name, HOOK_NAMES, 1, 0.9)
            ):
                raise InputError(
                    f"{cls.__name__}.{name} is not a hook of Lightning or lit_rl, so it would never run. "
                    f"If it is a helper, name it _{name}. {format_suggestion(name, known)}"
                )
    for name in HOOK_NAMES:
        expected = list(get_signature(getattr(RLCallback, name)).parameters)[1:]
        try:
            if defines_hook(callback, name):
                get_signature(getattr(callback, name)).bind(*expected)
        except TypeError:
            raise InputError(f"{type(callback).__name__}.{name} must take ({', '.join(expected)}).") from None
    if defines_hook(callback, "rank_state") != defines_hook(callback, "load_rank_state"):
        raise InputError(f"{type(callback).__name__} must define both rank_state and load_rank_state.")
