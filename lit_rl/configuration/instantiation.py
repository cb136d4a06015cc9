"""Instantiates the objects that a config describes."""

import logging
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

from lit_rl.configuration import schema
from lit_rl.configuration.defaults import NOT_INHERITED, get_effective_value
from lit_rl.configuration.permissions import find_permissions
from lit_rl.configuration.validation import validate_fields
from lit_rl.errors import InputError, format_suggestion
from lit_rl.utils.imports import import_name
from lit_rl.utils.introspection import get_signature

log = logging.getLogger("lit_rl")


@dataclass(frozen=True)
class Deferred:
    """An injected argument that is created only if a constructor declares it."""

    get: Callable[[], Any]


def instantiate(config: Any, key: str, injected: Mapping[str, Any], expected: type = object) -> Any:
    """Calls every `_target_` in `config`, innermost first.

    A class also receives each `injected` argument that its constructor declares, such as `env` or `seed`.
    Unlike Hydra's `instantiate`, this evaluates no `${...}`, so only the `_target_`s are executed.
    """
    if isinstance(config, list):
        return [instantiate(item, key, injected) for item in config]
    if not isinstance(config, dict):
        return config
    settings = {name: value for name, value in config.items() if name != "_target_"}
    factory = import_target(config["_target_"], key) if "_target_" in config else dict
    if config.get("_target_") not in (None, *schema.COMPONENTS):
        settings = _adapt_settings(factory, config, key, injected)
        settings |= _validate_inherited_settings(factory, settings, key)
    arguments = {name: instantiate(value, f"{key}.{name}", injected) for name, value in settings.items()}
    if factory is dict:
        return arguments
    accepted = set(get_parameter_names(factory))
    for name in (injected.keys() & accepted) - arguments.keys():
        arguments[name] = value.get() if isinstance(value := injected[name], Deferred) else value
    try:
        instance = factory(**arguments)
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        hint = ""
        if isinstance(error, TypeError) and (unknown := [name for name in settings if name not in accepted]):
            hint = f". To remove a setting of the replaced class, add '~{key}.{unknown[0]}'."
        raise InputError(f"Cannot build {key} ({config['_target_']}): {error}{hint}") from error
    if not isinstance(instance, expected):
        raise InputError(f"{key} must be a subclass of {expected.__name__}, got {config['_target_']}.")
    return instance


def find_untrusted_targets(config: Any) -> Iterator[str]:
    """Yields what instantiating `config` would import, call or start, except built-in classes."""
    return (permission.name for permission in find_permissions(config))


def is_unity_env(env_config: Mapping[str, Any]) -> bool:
    """Also for a subclass of `Unity`. It imports a custom class, so the config must be trusted."""
    if (target := env_config["_target_"]) in schema.COMPONENTS:
        return target == schema.UNITY
    return any(
        cls.__name__ == "Unity" and cls.__module__.startswith("lit_rl.")
        for cls in getattr(import_target(target, "env"), "__mro__", ())
    )


def import_target(target: str, key: str) -> Callable[..., Any]:
    try:
        return import_name(target, key)
    except InputError as error:
        if not target.startswith("lit_rl."):
            raise
        raise InputError(f"{error} {format_suggestion(target, schema.COMPONENTS)}") from error.__cause__


def _adapt_settings(
    factory: Callable[..., Any], config: dict[str, Any], key: str, injected: Collection[str]
) -> dict[str, Any]:
    """A custom class gets a `NOT_INHERITED` setting if it requires it, and never if it cannot accept it."""
    settings, accepted = (
        {name: config[name] for name in config if name != "_target_"},
        {*get_parameter_names(factory)},
    )
    parameters = get_signature(factory).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    for name in sorted(NOT_INHERITED):
        if name in settings and name not in accepted and not takes_any:
            log.warning("Ignoring %s.%s, which %s does not accept.", key, name, config["_target_"])
            del settings[name]
        elif name in parameters and parameters[name].default is Parameter.empty and name not in injected:
            settings[name] = get_effective_value(config, name)
    return settings


def _validate_inherited_settings(
    factory: Callable[..., Any], settings: dict[str, Any], key: str
) -> dict[str, Any]:
    """Validates the settings that a custom class inherits from a built-in one."""
    for base in getattr(factory, "__mro__", ()):
        for target, field_types in schema.COMPONENTS.items():
            # A base class is already imported, so this imports nothing.
            module_name, _, class_name = target.rpartition(".")
            if (
                class_name == base.__name__
                and getattr(sys.modules.get(module_name), class_name, None) is base
            ):
                inherited = {name: value for name, value in settings.items() if name in field_types}
                return validate_fields(inherited, field_types, f"{key}.")
    return {}


def get_parameter_names(factory: Callable[..., Any]) -> Iterator[str]:
    """Yields the parameter names of `factory`, following `**kwargs` up to its base classes."""
    constructors = [
        vars(cls)["__init__"] for cls in getattr(factory, "__mro__", ()) if "__init__" in vars(cls)
    ]
    for constructor in constructors or [factory]:
        parameters = get_signature(constructor).parameters
        yield from parameters
        if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values()):
            return
