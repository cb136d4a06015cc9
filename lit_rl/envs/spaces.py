"""Validates Gymnasium spaces and converts them to specs."""

import numpy as np
from gymnasium import spaces

from lit_rl.errors import InputError
from lit_rl.specs import ObservationSpec

MAX_OBS_SIZE = 10_000
MAX_ACTION_BOUND = 1e15  # larger bounds, such as the maximum of float32, count as infinite


def validate_action_space(space: spaces.Space, owner_name: object, hint: str = "") -> spaces.Box:
    if not isinstance(space, spaces.Box) or not np.issubdtype(space.low.dtype, np.floating):
        raise InputError(
            f"{owner_name} has the action space {space}; only continuous actions (Box) are supported.{hint}"
        )
    require_finite_bounds(
        np.array([space.low, space.high]), f"{owner_name} has the action space {space}", hint
    )
    return space


def require_finite_bounds(bounds: np.ndarray, description: str, hint: str = "") -> None:
    if not (np.abs(bounds) <= np.float64(MAX_ACTION_BOUND)).all():
        raise InputError(
            f"{description}, whose bounds must be finite, and within ±{MAX_ACTION_BOUND:g}.{hint}"
        )


def get_observation_specs(space: spaces.Space, name: str = "") -> tuple[ObservationSpec, ...]:
    """One spec per leaf of `space`, in the order in which `flatten` concatenates them."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return (
            ObservationSpec(name, space.shape if isinstance(space, spaces.Box) else (spaces.flatdim(space),)),
        )
    children = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
    return tuple(
        spec
        for key, child in children
        for spec in get_observation_specs(child, f"{name}/{key}".removeprefix("/"))
    )


def get_observation_size(space: spaces.Space, owner_name: object) -> int:
    if not space.is_np_flattenable:
        raise InputError(f"{owner_name} has the observation space {space}, which has no fixed size.")
    if (size := spaces.flatdim(space)) > MAX_OBS_SIZE:
        raise InputError(
            f"{owner_name} has obs_size={size:,}; the limit is {MAX_OBS_SIZE:,}. Images are not supported."
        )
    return size
