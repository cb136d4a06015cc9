"""Validates what a player sends: sizes, before memory is allocated for them, and values."""

from collections.abc import Mapping, Sized

import numpy as np

from lit_rl.envs.unity.connection import Connection
from lit_rl.envs.unity.session import BehaviorSpec
from lit_rl.errors import NotFiniteError

MAX_BEHAVIORS, MAX_ACTION_VALUES = 1000, 10**7


def check_behavior(connection: Connection, name: str, behavior: BehaviorSpec) -> BehaviorSpec:
    sizes = [behavior.action_size, *(size for sensor in behavior.sensors for size in sensor.shape)]
    if min(sizes) < 0 or not all(sensor.shape for sensor in behavior.sensors):
        raise connection.build_error(f"declared a negative size or a sensor without a shape for {name}.")
    return behavior


def check_step(
    connection: Connection, behaviors: Mapping[str, BehaviorSpec], agents: Mapping[str, Sized]
) -> None:
    """Unselected behaviors count too, since zero actions are allocated for them."""
    if len(behaviors) > MAX_BEHAVIORS:
        raise connection.build_error(f"has {len(behaviors):,} behaviors; the limit is {MAX_BEHAVIORS:,}.")
    value_count = sum(
        len(agents[name]) * (spec.action_size + len(spec.discrete_branches))
        for name, spec in behaviors.items()
    )
    if value_count > MAX_ACTION_VALUES:
        raise connection.build_error(
            f"requested {value_count:,} action values in one step; the limit is {MAX_ACTION_VALUES:,}."
        )


def require_finite_step(behavior: str, obs: np.ndarray, reward: np.ndarray) -> None:
    for label, values in (("An observation", obs), ("A reward", reward)):
        if not np.isfinite(values).all():
            raise NotFiniteError(f"{label} from Unity's {behavior} is NaN or infinite.")
