"""`env=NAME` for a saved config, which has no config groups left for Hydra to select from."""

from collections.abc import Collection
from typing import Any

from omegaconf import OmegaConf

from lit_rl.configuration import schema
from lit_rl.configuration.config import KeyPath, get_value, iterate_leaves
from lit_rl.configuration.defaults import fill_defaults, mark_builtin_targets
from lit_rl.configuration.yaml_io import BUILTIN_CONFIG_DIRECTORY, read_yaml
from lit_rl.errors import InputError

# Maps each built-in simulator's file in `configs/env/` to its directory in `configs/task/`.
SIMULATOR_TASKS = {"reacher": "reacher", "tennis": "tennis", "tennis_match": "tennis"}
# Settings of a built-in simulator that its Unity build has as parameters of the same name.
BUILD_PARAMETERS = {"reacher": ("goal_size", "goal_speed"), "tennis": ()}
NON_TASK_SETTINGS = ("_target_", "path", "behavior", *schema.EXECUTION_KEYS)


def swap_env(
    config: dict[str, Any], name: str, deleted: Collection[str]
) -> tuple[dict[KeyPath, Any], set[str]]:
    """The values that `env=name` changes in `config`, and the keys that it drops as `deleted` requests.

    Between a built-in simulator and a Unity build, a changed task setting is converted or rejected.
    """
    saved = config["env"] if isinstance(config.get("env"), dict) else {}
    env = _read_settings(f"env/{name}")
    if env["_target_"] == saved.get("_target_"):
        return {}, set()
    simulators = {simulator: _read_settings(f"env/{simulator}") for simulator in SIMULATOR_TASKS}
    saved_simulator = next(
        (simulator for simulator in simulators if simulators[simulator]["_target_"] == saved.get("_target_")),
        None,
    )
    if saved_simulator is not None and env["_target_"] == schema.UNITY:
        task = SIMULATOR_TASKS[saved_simulator]
        changed = _find_changed_settings(saved, simulators[saved_simulator])
        env |= _read_settings(f"task/{task}/unity")["env"]
        env["parameters"] = {key: changed.pop(key) for key in BUILD_PARAMETERS[task] if key in changed}
    elif saved.get("_target_") == schema.UNITY and name in SIMULATOR_TASKS:
        task = SIMULATOR_TASKS[name]
        changed = _find_changed_settings(
            saved, _read_settings("env/unity"), _read_settings(f"task/{task}/unity")["env"]
        )
        if isinstance(changed.get("parameters"), dict):
            changed |= {f"parameters.{key}": value for key, value in changed.pop("parameters").items()}
        for key in BUILD_PARAMETERS[task]:
            env[key] = changed.pop(f"parameters.{key}", env[key])
    else:
        return {("env",): env} | _disable_score_schedules(config), set()
    for key, value in changed.items():
        if f"env.{key}" not in deleted:
            raise InputError(
                f"The saved config has env.{key}={value}, which env={name} has no equivalent for. "
                f"To use env={name} without it, add '~env.{key}'."
            )
    return {("env",): env}, {f"env.{key}" for key in changed}


def _disable_score_schedules(config: dict[str, Any]) -> dict[KeyPath, Any]:
    """Clears the score thresholds, which are valid only for the saved task."""
    values: dict[KeyPath, Any] = {}
    if get_value(config, ("datamodule", "schedule", "slow_score")) is not None:
        values |= {("datamodule", "schedule", name): None for name in ("slow_score", "slow_after")}
    for key, leaf in iterate_leaves(config.get("callbacks"), ("callbacks",)):
        if key[2:] == ("per",) and leaf == "score" and get_value(config, (*key[:2], "over")) is not None:
            values[*key[:2], "over"] = None
    return values


def _find_changed_settings(saved: dict[str, Any], *defaults: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in saved.items()
        if key not in NON_TASK_SETTINGS and not any(value == base[key] for base in defaults if key in base)
    }


def _read_settings(name: str) -> Any:
    settings: Any = OmegaConf.to_container(read_yaml(BUILTIN_CONFIG_DIRECTORY / f"{name}.yaml"))
    fill_defaults(mark_builtin_targets(settings))
    return settings
