"""A composed config, with the provenance of its values."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

KeyPath = tuple[Any, ...]
"""The keys and list indices from the root to a value. Unlike a dotted name, it can hold any key."""

LIMIT_EXPRESSIONS = ("${max_steps}", "${max_episodes}")
# Settings that can follow a limit when a run resumes. Others, such as `datamodule.capacity`, must not change.
SCHEDULE_KEYS = (("callbacks",), ("datamodule", "schedule"), ("datamodule", "importance_steps"))


@dataclass(frozen=True)
class Reference:
    """An interpolation that is saved in place of its value."""

    expression: str
    value: Any
    is_allowed: bool = True
    error: str | None = None

    @property
    def is_private(self) -> bool:
        return not self.is_resolved or self.expression not in LIMIT_EXPRESSIONS

    @property
    def is_resolved(self) -> bool:
        """If not, `value` is the text of `expression`."""
        return self.is_allowed and self.error is None


class Config(dict[str, Any]):
    """Resolved settings. The `|` operator keeps the attributes.

    Attributes:
        references: The values that came from environment variables, or that follow a limit.
        untrusted: The strings that came from an untrusted file, each with that file's base directory.
    """

    references: Mapping[KeyPath, Reference] = {}
    untrusted: Mapping[KeyPath, Path] = {}

    def __or__(self, other: Mapping[str, Any]) -> "Config":  # type: ignore[override]
        merged = copy.copy(self)
        merged.update(other)
        return merged


def get_references(config: dict[str, Any]) -> dict[KeyPath, Reference]:
    """The references of `config`, except those whose value has since been replaced."""
    references = config.references if isinstance(config, Config) else {}
    return {
        key: reference
        for key, reference in references.items()
        if repr(get_value(config, key, ...)) == repr(reference.value)  # repr, so that NaN equals itself
    }


def normalize_value(config: dict[str, Any], key: KeyPath, value: Any) -> dict[str, Any]:
    """A copy with an equivalent `value` at `key`, such as an absolute path. Any reference there is kept."""
    references, normalized = get_references(config), copy.deepcopy(config)
    set_value(normalized, key, value)
    if isinstance(normalized, Config) and key in references:
        normalized.references = references | {key: replace(references[key], value=value)}
    return normalized


def follows_limit(key: KeyPath, expression: object) -> bool:
    return expression in LIMIT_EXPRESSIONS and any(key[: len(prefix)] == prefix for prefix in SCHEDULE_KEYS)


def iterate_leaves(tree: Any, key: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    if isinstance(tree, dict | list):
        for name, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from iterate_leaves(child, (*key, name))
    else:
        yield key, tree


def get_value(tree: Any, key: KeyPath, default: Any = None) -> Any:
    for name in key:
        if not isinstance(tree, dict | list):
            return default
        try:
            tree = tree[name]
        except (LookupError, TypeError):
            return default
    return tree


def set_value(tree: Any, key: KeyPath, value: Any) -> None:
    get_value(tree, key[:-1])[key[-1]] = value


def replace_values(tree: dict[str, Any], values: Mapping[KeyPath, Any]) -> dict[str, Any]:
    """A deep copy of `tree`, as a plain dict, with `values` at their keys."""
    replaced = copy.deepcopy(dict(tree))
    for key, value in values.items():
        set_value(replaced, key, value)
    return replaced


def keys_overlap(first: KeyPath, second: KeyPath) -> bool:
    """Whether the keys are equal, or one contains the other."""
    return first[: len(second)] == second[: len(first)]


def format_key(key: KeyPath) -> str:
    return ".".join(map(str, key))
