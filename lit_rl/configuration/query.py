"""Read-only queries on a validated config."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

from lit_rl.configuration.defaults import get_effective_value
from lit_rl.configuration.schema import EXECUTION_KEYS


def get_world_size(config: dict[str, Any]) -> int:
    return config["trainer"].get("devices", 1) * config["trainer"].get("num_nodes", 1)


def has_periodic_evaluation(config: dict[str, Any]) -> bool:
    return bool((config["callbacks"].get("evaluation") or {}).get("every_steps"))


def get_task_settings(config: dict[str, Any]) -> dict[str, Any]:
    """The `env` settings that must be equal for two scores to be comparable."""
    return {key: value for key, value in config["env"].items() if key not in EXECUTION_KEYS}


def flatten_config(
    config: dict[str, Any],
    shorten_class: Callable[[str], str],
    skipped: Collection[str] = (),
    prefix: str = "",
) -> Iterator[tuple[str, str]]:
    """The settings that are not null, by dotted name. A `_target_` uses its section's name."""
    for key, value in config.items():
        if (name := f"{prefix}{key}") in skipped or value is None:
            continue
        if isinstance(value, dict):
            yield from flatten_config(value, shorten_class, skipped, f"{name}.")
        else:
            yield (prefix[:-1], shorten_class(str(value))) if key == "_target_" else (name, str(value))


def diff_configs(old: Any, new: Any, prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Yields each dotted key that differs, with both values. An absent key equals its default."""
    for key in old | new:
        if isinstance(old.get(key), dict) and isinstance(new.get(key), dict):
            yield from diff_configs(old[key], new[key], f"{prefix}{key}.")
        elif old.get(key) != new.get(key) and get_effective_value(old, key) != get_effective_value(new, key):
            yield f"{prefix}{key}", old.get(key), new.get(key)
