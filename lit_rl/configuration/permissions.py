"""Finds what a config would import, start or connect to, other than the built-in components."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from lit_rl.configuration import schema
from lit_rl.configuration.config import KeyPath, get_value
from lit_rl.configuration.portable_paths import make_absolute
from lit_rl.utils.imports import get_top_level_module

LOGGER = ("trainer", "logger")
LOCAL_LOGGERS = ("CSVLogger", "TensorBoardLogger")
LIGHTNING_PACKAGES = ("lightning", "pytorch_lightning")  # whose loggers and callbacks take output paths
# Arguments with which a subclass of a built-in component would import, start or write something.
SENSITIVE_ARGUMENTS = ("id", "wrappers", "path", "args", "run_dir", "run_config")


@dataclass(frozen=True)
class Permission:
    """Something that an untrusted config needs a trust record or `--allow` for.

    Attributes:
        name: The value of `--allow`.
        keys: The settings that request it.
        arguments: The values that a record covers, in addition to `name`.
        module: The top-level module that would be imported.
        is_online: If true, a record is valid for one run only.
    """

    name: str
    keys: tuple[KeyPath, ...]
    arguments: Any = None
    module: str | None = None
    is_online: bool = False


def find_permissions(config: Any, key: KeyPath = ()) -> Iterator[Permission]:
    if isinstance(config, dict):
        if "_target_" in config:
            yield from _find_in_component(config, key)
        if not key and get_value(config, ("wandb", "mode")) == "online":
            destination = [config["wandb"].get(name) for name in ("project", "entity")]
            yield Permission("wandb", (("wandb", "mode"),), destination, is_online=True)
    if isinstance(config, dict | list):
        for name, child in config.items() if isinstance(config, dict) else enumerate(config):
            yield from find_permissions(child, (*key, name))


def _find_in_component(component: dict[str, Any], key: KeyPath) -> Iterator[Permission]:
    target = str(component["_target_"])
    # The schema does not check a built-in component inside `env.kwargs` or a list.
    if target not in schema.COMPONENTS or component.keys() - {"_target_", *schema.COMPONENTS[target]}:
        module = get_top_level_module(target)
        covers_all = key == LOGGER or module in LIGHTNING_PACKAGES or target in schema.COMPONENTS
        covered = {
            name: value for name, value in component.items() if covers_all or name in SENSITIVE_ARGUMENTS
        }
        keys = tuple((*key, name) for name in ("_target_", *covered))
        is_online = key == LOGGER and not target.endswith(LOCAL_LOGGERS)
        yield Permission(target, keys, covered or None, module, is_online)
    env_id = str(component.get("id"))
    # Any other Gymnasium id is only looked up. A PettingZoo id always counts: nothing checks its kwargs.
    if target == schema.PETTINGZOO or (target == schema.GYM and re.search(r"[.:]|^GymV", env_id)):
        module = "mpe2" if env_id.startswith("mpe/") else get_top_level_module(env_id)
        yield Permission(env_id, ((*key, "id"),), module=module)
    if target == schema.GYM and isinstance(wrappers := component.get("wrappers"), list | dict | str):
        for index, wrapper in enumerate(wrappers):
            arguments = dict(wrapper) if isinstance(wrapper, dict) else {"name": wrapper}
            is_well_formed = isinstance(wrappers, list) and isinstance(arguments.get("name"), str)
            wrapper_key = (*key, "wrappers", index) if is_well_formed else key
            name = str(arguments.pop("name", None))
            yield Permission(name, (wrapper_key,), arguments or None, get_top_level_module(name))
    if target == schema.UNITY and component.get("path") is not None:
        keys = (*key, "path"), (*key, "args")
        yield Permission(make_absolute(str(component["path"])), keys, component.get("args") or [])
