"""Validates a config against the schema."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from lit_rl.configuration import schema
from lit_rl.configuration.config import Config, KeyPath, Reference, get_value, iterate_leaves, replace_values
from lit_rl.configuration.migrations import FORMAT_VERSION, require_known_format
from lit_rl.errors import InputError, format_suggestion


def validate_config(config: dict[str, Any]) -> dict[str, Any]:
    """Returns `config` with counts converted to int. Raises `InputError` for the first invalid setting."""
    require_known_format(config.get("format_version", FORMAT_VERSION), "The config")
    validated = validate_fields(config, schema.TOP_LEVEL, "")
    if missing := [key for key in schema.TOP_LEVEL if key not in validated]:
        raise InputError(
            f"The config is missing {', '.join(missing)}. "
            "To extend a recipe, start the file with: defaults: [reacher, _self_]"
        )
    for key in validated["trainer"]:
        if replacement := schema.UNSUPPORTED_TRAINER_OPTIONS.get(key):
            raise InputError(f"trainer.{key} is not supported: {replacement}.")
    validated["trainer"] = validate_fields(validated["trainer"], schema.TRAINER, "trainer.")
    validated["wandb"] = validate_fields({"mode": "disabled"} | validated["wandb"], schema.WANDB, "wandb.")
    callbacks = validated["callbacks"]
    valid_names = [
        name for name, callback in callbacks.items() if isinstance(callback, dict) and "_target_" in callback
    ]
    for name in callbacks.keys() - valid_names:
        if isinstance(callbacks[name], dict):
            raise InputError(
                f"Unknown callback '{name}'; a new callback needs a _target_. "
                f"{format_suggestion(name, valid_names)}"
            )
    validated["callbacks"] = validate_fields(
        callbacks, dict.fromkeys(callbacks, schema.Component(optional=True)), "callbacks."
    )
    if validated["callbacks"].get("collector") is None:
        raise InputError("callbacks.collector is required, got null.")
    return config | validated | {"format_version": FORMAT_VERSION}


def validate_for_training(config: dict[str, Any]) -> dict[str, Any]:
    """Adds the checks for a new run. A saved run can receive its opponent at evaluation time."""
    config = validate_config(config)
    env = config["env"]
    for path in (config["run_dir"], config["init_from"], env.get("path")):
        # In a double-quoted YAML string, the backslashes of a Windows path become newlines and tabs.
        if isinstance(path, str) and re.search(r"[\x00-\x1f]", path):
            raise InputError(f"The path {path!r} has a control character. In YAML, use single quotes.")
    callbacks = {callback["_target_"] for callback in config["callbacks"].values() if callback}
    are_all_builtin = callbacks <= schema.COMPONENTS.keys()  # a custom callback may set an opponent
    if env["_target_"] == schema.MATCH and schema.SELF_PLAY not in callbacks and are_all_builtin:
        raise InputError(
            "A match needs an opponent. --config tennis_competitive.yaml gets one from callbacks.self_play."
        )
    return config


def filter_references(config: Config, validated: dict[str, Any]) -> Config:
    """`config` with its `validated` values, and with only the references that are to be saved."""
    result = config | validated
    result.references = {
        key: replace(reference, value=get_value(validated, key))
        for key, reference in config.references.items()
        if not reference.is_private or not _is_hyperparameter(validated, key, reference)
    }
    return result


def _is_hyperparameter(config: dict[str, Any], key: KeyPath, reference: Reference) -> bool:
    """A class, or a number or choice in the schema. It is not secret, so its value is saved."""
    value = get_value(config, key)
    if not reference.is_resolved:
        return False
    if key[-1] == "_target_":
        return True
    if isinstance(value, dict | list) and any(isinstance(leaf, str) for _, leaf in iterate_leaves(value)):
        return False
    try:
        validate_config(replace_values(config, {key: reference.expression}))
    except InputError:
        return True
    return False


def validate_fields(
    settings: Mapping[str, Any], field_types: Mapping[str, Any], prefix: str
) -> dict[str, Any]:
    validated = {}
    for key, value in settings.items():
        if key not in field_types:
            raise InputError(
                f"Unknown setting '{prefix}{key}'. {_suggest_key(str(key), field_types, prefix, settings)}"
            )
        if isinstance(field_types[key], schema.Component):
            validated[key] = _validate_component(value, field_types[key], prefix + key)
            continue
        try:
            validated[key] = TypeAdapter(field_types[key]).validate_python(value)
        except ValidationError as error:
            reason = error.errors()[0]["msg"].partition(" after validation")[0]
            _, separator, constraint = reason.partition(" should ")
            requirement = f"must {constraint}" if separator else f"is invalid ({reason})"
            raise InputError(f"{prefix}{key} {requirement}, got {value!r}.") from None
    return validated


def _validate_component(value: Any, field_type: schema.Component, key: str) -> dict[str, Any] | None:
    if value is None and field_type.optional:
        return None
    if isinstance(value, str) and value.isidentifier() and key in ("env", "algorithm"):
        raise InputError(
            f"{key} must be a mapping, got {value!r}. Select it in the defaults list: "
            f"defaults: [reacher, override {key}: NAME, _self_]"
        )
    if not isinstance(value, dict) or not isinstance(value.get("_target_"), str):
        raise InputError(f"{key} must name a class with _target_, got {value!r}.")
    settings = dict(value)
    target = settings.pop("_target_")
    if target in schema.ON_POLICY and (names := settings.keys() & schema.OFF_POLICY_ONLY):
        raise InputError(
            f"{key}.{min(names)} is for off-policy algorithms. PPO has no replay and no Q critics."
        )
    if target in schema.COMPONENTS:
        settings = validate_fields(settings, schema.COMPONENTS[target], f"{key}.")
    else:  # a custom class is validated on instantiation, but it may contain built-in components
        for name, child in settings.items():
            if isinstance(child, dict) and "_target_" in child:
                settings[name] = _validate_component(child, field_type, f"{key}.{name}")
    return {"_target_": target, **settings}


def _suggest_key(key: str, field_types: Mapping[str, Any], prefix: str, settings: Mapping[str, Any]) -> str:
    """Also searches nested keys, since `tau` for `callbacks.soft_update.tau` is a common mistake."""
    nested_keys = [
        path
        for path in _iterate_dotted_keys(settings, prefix)
        if path.endswith(f".{key}") and path != prefix + key
    ]
    return f"Did you mean '{nested_keys[0]}'?" if nested_keys else format_suggestion(key, field_types, prefix)


def _iterate_dotted_keys(settings: Mapping[str, Any], prefix: str) -> Iterator[str]:
    for key, value in settings.items():
        yield f"{prefix}{key}"
        if isinstance(value, dict):
            yield from _iterate_dotted_keys(value, f"{prefix}{key}.")
