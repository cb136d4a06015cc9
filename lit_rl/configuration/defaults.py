"""Completes a config with the constructor defaults of the built-in classes.

The defaults are parsed from the source files, since importing the classes would import torch.
"""

import ast
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any, get_origin

from lit_rl.configuration import schema
from lit_rl.configuration.config import KeyPath
from lit_rl.utils.introspection import iterate_assignments, parse_class_hierarchy

# A temporary key beside each `_target_` of a packaged file. It survives the merge if another file
# replaces `_target_`, so that the replacement class inherits the defaults like any other setting.
BUILTIN_TARGET = "_builtin_target_"
# These configure `build_agent`, so no constructor declares them.
BUILDER_DEFAULTS: dict[str, Any] = {"networks": "shared", "critics": 1}
# Defaults that a replacement class does not inherit, because existing custom classes need not accept them.
# Add every new setting of an existing built-in class here.
NOT_INHERITED = {
    *("combine_critics", "critic_share", "limit", "whiten", "seed", "mu", "factor"),
    *("monitor", "evaluation_budget"),
    *("priority_exponent", "importance_exponent", "importance_steps"),
    *("warmup_share", "slow_score", "slow_env_steps"),
}


def get_defaults(target: str) -> dict[str, Any]:
    """Returns the default of each setting of a built-in class that has one, in schema order."""
    nodes = _parse_default_nodes(target.split(".")[1], target.rpartition(".")[2])
    defaults = {}
    for name, field_type in schema.COMPONENTS[target].items():
        if name in BUILDER_DEFAULTS:
            defaults[name] = BUILDER_DEFAULTS[name]
        elif (node := nodes.get(name)) is not None:
            with suppress(ValueError):  # not a literal, as in `schedule=Schedule()`
                value = ast.literal_eval(node)
                if value is None and get_origin(field_type) is dict:
                    value = {}
                defaults[name] = list(value) if isinstance(value, tuple) else value
    return defaults


def get_effective_value(settings: dict[str, Any], name: str) -> Any:
    """Returns `settings[name]`, or the default that applies if it is absent, or None if that is unknown."""
    if name in settings or "_target_" not in settings:
        return settings.get(name)
    target = str(settings["_target_"])
    if target not in schema.COMPONENTS and name in NOT_INHERITED:
        target = next(builtin for builtin, fields in schema.COMPONENTS.items() if name in fields)
    return get_defaults(target).get(name) if target in schema.COMPONENTS else None


def mark_builtin_targets(tree: dict[str, Any]) -> dict[str, Any]:
    """Adds `BUILTIN_TARGET` to each built-in component of a packaged file, in place."""
    for _, settings in _iterate_mappings(tree):
        if settings.get("_target_") in schema.COMPONENTS:
            settings[BUILTIN_TARGET] = settings["_target_"]
    return tree


def fill_defaults(tree: dict[str, Any]) -> list[KeyPath]:
    """Replaces each `BUILTIN_TARGET` with that class's defaults, in place. Returns the added keys."""
    added_keys: list[KeyPath] = []
    for key, settings in _iterate_mappings(tree):
        if (target := str(settings.get(BUILTIN_TARGET))) in schema.COMPONENTS:
            del settings[BUILTIN_TARGET]
            defaults = get_defaults(target)
            added_keys += [(*key, name) for name in defaults if name not in settings]
            merged = defaults | settings
            # A fixed order, since the task digest and the trust records hash the settings in order.
            names = [name for name in ("_target_", *schema.COMPONENTS[target], *merged) if name in merged]
            settings.clear()
            settings.update({name: merged[name] for name in names})
    return added_keys


def _iterate_mappings(tree: dict[str, Any], key: KeyPath = ()) -> Iterator[tuple[KeyPath, dict[str, Any]]]:
    yield key, tree
    for name, child in tree.items():
        if isinstance(child, dict):
            yield from _iterate_mappings(child, (*key, name))


@cache
def _parse_default_nodes(package: str, class_name: str) -> dict[str, ast.expr | None]:
    """Returns the default expression of each parameter, including those of base classes in `package`."""
    nodes: dict[str, ast.expr | None] = {}
    for module, definition in parse_class_hierarchy(package, class_name):
        constants = dict(iterate_assignments([*module.body, *definition.body]))
        for name, node in _iterate_parameters(definition):
            nodes[name] = constants.get(node.id) if isinstance(node, ast.Name) else node
    return nodes


def _iterate_parameters(definition: ast.ClassDef) -> Iterator[tuple[str, ast.expr | None]]:
    if definition.decorator_list:  # a dataclass
        yield from iterate_assignments(definition.body)
    for statement in definition.body:
        if isinstance(statement, ast.FunctionDef) and statement.name == "__init__":
            args = statement.args
            positional = (argument.arg for argument in reversed(args.args))
            yield from zip(positional, reversed(args.defaults), strict=False)
            yield from zip((argument.arg for argument in args.kwonlyargs), args.kw_defaults, strict=True)
