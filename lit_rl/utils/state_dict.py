"""Saves and restores the state of a run's components, for resuming."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lit_rl.utils.introspection import reject_renamed_members

State = dict[str, Any]


class Stateful:
    """Saves its `state_attributes`: plain values, arrays, NumPy generators, or other stateful objects."""

    state_attributes: tuple[str, ...] = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        reject_renamed_members(cls, {"kept": "state_attributes"})

    def state_dict(self) -> State:
        return get_state(self, *self.state_attributes)

    def load_state_dict(self, state_dict: State) -> None:
        load_state(self, state_dict, *self.state_attributes)


@dataclass(frozen=True)
class LazyShard:
    """A large part of a state, saved in a separate file. It is rewritten only if `name` changes."""

    name: str
    content: Callable[[], Any]


def get_state(owner: object, *names: str) -> State:
    """Arrays are not copied, so the result must be saved before the run continues."""
    state = {}
    for name in names:
        value = getattr(owner, name)
        if isinstance(value, np.random.Generator):
            value = value.bit_generator.state
        elif isinstance(value, np.ndarray):
            value = _view_unstructured(value)
        elif hasattr(value, "state_dict"):
            value = value.state_dict()
        state[name.lstrip("_")] = value
    return state


def load_state(owner: object, state: State, *names: str) -> None:
    """Arrays are filled in place, so that no file can change a shape that a kernel relies on."""
    for name in names:
        value, saved = getattr(owner, name), state[name.lstrip("_")]
        if isinstance(value, np.random.Generator):
            value.bit_generator.state = saved
        elif isinstance(value, np.ndarray):
            _view_unstructured(value)[...] = saved
        elif hasattr(value, "load_state_dict"):
            value.load_state_dict(saved)
        else:
            setattr(owner, name, saved)


def _view_unstructured(array: np.ndarray) -> np.ndarray:
    return array.view(np.uint8) if array.dtype.names else array  # torch has no structured dtypes
