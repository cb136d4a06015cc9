"""Inspects a Unity build without training on it."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lit_rl.configuration import instantiation, schema
from lit_rl.configuration.composition import compose_config
from lit_rl.configuration.config import normalize_value
from lit_rl.configuration.overrides import get_override_key, kwargs_to_overrides
from lit_rl.configuration.portable_paths import BUILD_PATH, make_absolute
from lit_rl.configuration.query import get_world_size, has_periodic_evaluation
from lit_rl.configuration.yaml_io import BUILTIN_CONFIG_DIRECTORY, escape_interpolations
from lit_rl.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from lit_rl.envs.unity.session import BehaviorSpec


MAX_INSPECT_STEPS, MAX_INSPECT_SECONDS = 500, 3.0  # some behaviors and agents appear late
MAX_FIDELITY_STEPS = 1_000_000


@dataclass(frozen=True)
class InspectionResult:
    executable: Path
    protocol: str
    behaviors: "dict[str, BehaviorSpec]"
    agent_counts: dict[str, int]
    """The number of distinct agents seen, by behavior."""
    parameters: dict[str, float] | None
    steps: int


def resolve_executable_path(config: dict[str, Any]) -> dict[str, Any]:
    """Checks a Unity build, and makes its path absolute."""
    if config["env"]["_target_"] != schema.UNITY:
        return config
    if config["env"].get("path") is None:
        if get_world_size(config) > 1:
            raise InputError("The Editor serves one rank. To use trainer.devices, set env.path to a build.")
        if has_periodic_evaluation(config):
            raise InputError("Periodic evaluation needs a separate player. Set env.path to a build.")
        return config
    from lit_rl.envs.unity.executable import find_executable

    find_executable(config["env"]["path"])
    return normalize_value(config, BUILD_PATH, make_absolute(config["env"]["path"]))


def compose_unity_settings(build: str, overrides: Sequence[str]) -> dict[str, Any]:
    """The `env` config of `unity.yaml` for this build."""
    for override in overrides:
        if not get_override_key(override).startswith("env."):
            raise InputError(f"Only env.* overrides apply to a build, got '{override}'.")
    return compose_config(
        BUILTIN_CONFIG_DIRECTORY / "unity.yaml",
        [*overrides, *kwargs_to_overrides({"env.path": escape_interpolations(build)})],
    )["env"]


def inspect_build(build: str, overrides: Sequence[str] = ()) -> InspectionResult:
    """Steps the scene briefly with zero actions, to discover its behaviors and agents."""
    from lit_rl.envs.unity.connection import Connection, LaunchConfig
    from lit_rl.envs.unity.handshake import open_session

    env_config = compose_unity_settings(build, overrides)
    launch_config = LaunchConfig(**{field.name: env_config[field.name] for field in fields(LaunchConfig)})
    assert launch_config.executable is not None
    with closing(Connection(launch_config)) as connection:
        session, seen_agents, steps = open_session(connection, seed=0), set(), 0
        deadline = time.monotonic() + MAX_INSPECT_SECONDS
        while True:
            seen_agents |= {
                (name, agent) for name in session.behaviors for agent in session.get_agent_ids(name)
            }
            if steps == MAX_INSPECT_STEPS or time.monotonic() > deadline:
                break
            session.send({})
            session.receive()
            steps += 1
    agent_counts = Counter(name for name, _ in seen_agents)
    return InspectionResult(
        launch_config.executable, session.protocol, session.behaviors, agent_counts, session.parameters, steps
    )


def measure_fidelity(build: str, steps: int, overrides: Sequence[str] = ()) -> "dict[str, np.ndarray]":
    """The errors of the built-in simulator against a Reacher or Tennis build."""
    if not 1 <= steps <= MAX_FIDELITY_STEPS:
        raise InputError(f"steps must be in [1, {MAX_FIDELITY_STEPS}], got {steps}.")
    env_config = compose_unity_settings(build, [*overrides, "env.players=1", "env.restarts=0"])
    with closing(instantiation.instantiate(env_config, "env", {})) as env:
        from lit_rl.evaluation.fidelity import compute_one_step_errors  # deferred: numba loads slowly

        return compute_one_step_errors(env, steps, goal_size=env_config["parameters"].get("goal_size", 5.0))
