"""`key=value` overrides: Hydra's grammar, except that a path or a name is read literally."""

import os
import re
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import MISSING, DictConfig, OmegaConf

from lit_rl.configuration.config import KeyPath, format_key, iterate_leaves, replace_values
from lit_rl.configuration.interpolation import Constant, ConstantTable
from lit_rl.configuration.python_values import convert_value
from lit_rl.configuration.yaml_io import MAX_DEPTH, escape_interpolations
from lit_rl.errors import InputError

MAX_LENGTH = 10_000
GROUPS = ("env", "algorithm")
TEXT_KEYS = (  # `007` and `a,b` are valid names
    *("run_dir", "init_from", "env.path", "env.behavior", "env.args"),
    *("wandb.project", "wandb.entity", "wandb.group", "wandb.name"),
)
_OVERRIDE = re.compile(r"(?P<prefix>\+{0,2}|~)(?P<key>[\w.@/-]+)(=(?P<value>.*))?", re.ASCII | re.DOTALL)


class KeywordOverride(str):
    """An override from Python. Its text is for messages, and only `value` is applied."""

    key: KeyPath
    value: Any


def selects_group(override: str, directories: Sequence[Path]) -> bool:
    """Whether `override` changes the defaults list, rather than a value."""
    key = get_override_key(override)
    reject_hydra_key(key)
    if isinstance(override, KeywordOverride):
        return False
    if override.startswith("~") and any(os.path.isdir(directory / key) for directory in directories):  # noqa: PTH112
        return True
    return key in GROUPS or "@" in key or "/" in key


def reject_hydra_key(key: str) -> None:
    if re.match(r"((override|optional) +)*/?hydra([./@]|$)", key):
        raise InputError(
            f"{key} is not supported: Hydra only composes the config, so its own settings have no effect. "
            "Use run_dir for the output directory, and the compare or sweep command for several runs."
        )


def apply_override(config: DictConfig, override: str, table: ConstantTable) -> None:
    """Applied here, not by Hydra, so that text and Python overrides take effect in the order given."""
    if isinstance(override, KeywordOverride):
        return _apply_keyword(config, override, table)
    parsed = OverridesParser.create().parse_override(to_hydra_override(override))
    key, value = parsed.key_or_group, parsed.value()
    if not parsed.is_delete():
        return OmegaConf.update(config, key, value, force_add=True)
    parent_key, _, name = key.rpartition(".")
    parent = OmegaConf.select(config, parent_key) if parent_key else config
    children: Any = OmegaConf.to_container(parent) if OmegaConf.is_config(parent) else {}
    children = table.get_values(dict(enumerate(children)) if isinstance(children, list) else children)
    matches = [child for child in children if str(child) == name and value in (None, children[child])]
    if not matches:
        raise InputError(f"Cannot apply '{override}': the config has no {override.removeprefix('~')}.")
    del parent[matches[0]]


def _apply_keyword(config: DictConfig, override: KeywordOverride, table: ConstantTable) -> None:
    root = {"value": override.value}
    missing = [key for key, leaf in iterate_leaves(root) if leaf == MISSING]  # from Python, "???" is a string
    value = replace_values(root, {key: table.add(Constant(MISSING)) for key in missing})["value"]
    node: Any = config
    for depth, name in enumerate(override.key, 1):
        if OmegaConf.is_list(node):
            if not str(name).isdecimal() or int(name) >= len(node):
                raise InputError(
                    f"Cannot set {get_override_key(override)}: {name!r} is not an index of that list."
                )
            name = int(name)
        if depth == len(override.key) and value != {}:
            node[name] = value
            return
        child = node[name] if OmegaConf.is_list(node) else node.get(name)
        is_traversed = OmegaConf.is_list(child) and depth < len(override.key)
        if not (OmegaConf.is_dict(child) or is_traversed):  # an empty dict leaves an existing one as it is
            node[name] = {}
        node = node[name]


def to_hydra_override(override: str) -> str:
    """Rewrites `override` in Hydra's grammar. Any key may be set, since the schema rejects unknown keys."""
    require_within_limits(override)
    match = _OVERRIDE.fullmatch(override)
    if match is None or (match["value"] is None and match["prefix"] != "~"):
        raise InputError(f"An override must have the form key=value, as in seed=1, got '{override}'.")
    key, value = match["key"], match["value"]
    if match["prefix"] == "~":
        return override
    try:
        parsed = OverridesParser.create().parse_override(f"key={value}")
    except (HydraException, ValueError):
        parsed = None
    is_sweep = parsed is not None and parsed.is_sweep_override()
    if is_sweep and key not in TEXT_KEYS and "\\" not in value:
        raise InputError(
            f"'{override}' has several values, but a run accepts only one. Write a list as [a,b]."
        )
    if key in GROUPS:
        return override
    is_quoted = parsed is not None and not is_sweep and value.startswith(("'", '"'))
    if is_quoted or (value == "null" and key != "run_dir"):
        return f"++{key}={value}"
    if parsed is None or key in TEXT_KEYS or "\\" in value:
        return f"++{key}={_quote_text(escape_interpolations(value) if key == 'env.path' else value)}"
    return f"++{key}={value}"


def require_within_limits(override: str) -> None:
    if len(override) > MAX_LENGTH or _measure_depth(override) > MAX_DEPTH:
        raise InputError(
            f"Override '{override[:40]}...' exceeds the limit of "
            f"{MAX_LENGTH:,} characters, nested {MAX_DEPTH} deep."
        )


def _measure_depth(override: str) -> int:
    key, _, value = override.partition("=")
    brackets = accumulate((character in "[{(") - (character in "]})") for character in value)
    return key.count(".") + max(brackets, default=0)


def get_override_key(override: str) -> str:
    return override.lstrip("+~").partition("=")[0]


def kwargs_to_overrides(settings: Mapping[str, Any]) -> list[str]:
    """Converts keyword arguments such as `seed=1` to overrides. A dict sets its nested keys."""
    overrides: list[str] = []
    for name, setting in settings.items():
        if name in GROUPS and isinstance(setting, str):
            overrides.append(f"{name}={setting}")
        elif name != "run_dir" or setting is not None:
            for key, value in _flatten_keyword((), {name: convert_value(setting, name)}):
                is_scalar = not isinstance(value, str | list | dict)
                # Quoted, so that `compare` and `sweep` never read it as several values.
                text = format_override_value(
                    value if is_scalar else value[:100] if isinstance(value, str) else reprlib.repr(value)
                )
                override = KeywordOverride(f"{format_key(key)}={text}")
                override.key, override.value = key, value
                overrides.append(override)
    return overrides


def _flatten_keyword(key: KeyPath, value: Any) -> Iterator[tuple[KeyPath, Any]]:
    if isinstance(value, dict) and (value or len(key) == 1):
        for name, child in value.items():
            # The first two levels name settings, so a dot separates keys. Deeper keys may be user data.
            names = name.split(".") if isinstance(name, str) and len(key) < 2 else [name]
            yield from _flatten_keyword((*key, *names), child)
    else:
        yield key, value


def format_override_value(value: Any) -> str:
    """Formats a scalar or a list in Hydra's grammar."""
    if isinstance(value, str):
        return _quote_text(value)
    if isinstance(value, list | tuple):
        return f"[{','.join(map(format_override_value, value))}]"
    return "null" if value is None else str(value)


def _quote_text(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()
