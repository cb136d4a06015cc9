"""Resolves `${...}`, and traces which values depend on environment variables or on untrusted files."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lit_rl.configuration import schema
from lit_rl.configuration.config import (
    LIMIT_EXPRESSIONS,
    Config,
    KeyPath,
    Reference,
    follows_limit,
    format_key,
    iterate_leaves,
    replace_values,
)
from lit_rl.configuration.yaml_io import escape_interpolations
from lit_rl.errors import InputError

_INTERPOLATION = re.compile(r"(?<!\\)(?:\\\\)*\$\{")
_ENVIRONMENT_RESOLVER = re.compile(r"\$\{\s*oc\.env\s*:")


@dataclass(frozen=True)
class Constant:
    """A value that is never evaluated. `directory` is set if it comes from an untrusted file."""

    value: Any
    directory: Path | None = None
    reference: Reference | None = None


class ConstantTable:
    """Constants pass through Hydra as placeholders, so the merged config shows where each value came from."""

    def __init__(self) -> None:
        self._constants: dict[str, Constant] = {}

    def add(self, constant: Constant) -> str:
        placeholder = f"\0constant {len(self._constants)}"
        self._constants[placeholder] = constant
        return placeholder

    def find(self, tree: Any) -> dict[KeyPath, Constant]:
        leaves = iterate_leaves(tree)
        return {key: self._constants[leaf] for key, leaf in leaves if leaf in self._constants}

    def get_values(self, tree: Any) -> Any:
        """`tree` with each placeholder replaced by its value."""
        root = {"root": tree}
        values = {key: constant.value for key, constant in self.find(root).items()}
        return replace_values(root, values)["root"]


def resolve_config(tree: dict[str, Any], table: ConstantTable) -> Config:
    """The merged `tree` with its placeholders and interpolations replaced by values."""
    constants, leaves = table.find(tree), dict(iterate_leaves(tree))
    for key, leaf in leaves.items():
        if leaf == MISSING:  # before resolving, which would report the first key that refers to this one
            name = format_key(key)
            raise InputError(
                f"{name} needs a value. Add {name}=... to the overrides, or set it in the recipe."
            )
    expressions = {key: leaf for key, leaf in leaves.items() if isinstance(leaf, str) and "${" in leaf}
    escaped = replace_values(
        tree, {key: escape_interpolations(constant.value) for key, constant in constants.items()}
    )
    root = OmegaConf.create(escaped if expressions else {})
    values = {key: evaluate_key(root, key) for key in expressions}
    config = Config(
        replace_values(tree, {key: constant.value for key, constant in constants.items()} | values)
    )

    untrusted = {key: constant.directory for key, constant in constants.items() if constant.directory}
    for directory in set(untrusted.values()):
        sources = [key for key in untrusted if untrusted[key] == directory]
        untrusted |= dict.fromkeys(_find_dependents(escaped, sources, values), directory)
    config.untrusted = untrusted

    references = {key: constant.reference for key, constant in constants.items() if constant.reference}
    private = {key: reference.expression for key, reference in references.items() if reference.is_resolved}
    private |= {key: text for key, text in expressions.items() if _reads_environment(text)}
    private |= {key: expressions[key] for key in _find_dependents(escaped, private, values)}
    # A saved config has no `run_dir` to refer to.
    run_dir = private.get(("run_dir",), str(tree.get("run_dir")))
    for key, text in expressions.items():
        if follows_limit(key, text) or (key in private and text not in LIMIT_EXPRESSIONS):
            references[key] = Reference(text.replace("${run_dir}", run_dir), values[key])
    config.references = references
    return config


def evaluate_key(root: DictConfig, key: KeyPath) -> Any:
    _register_resolvers()
    node: Any = root
    for name in key:
        node = node[name]
    return OmegaConf.to_container(node, resolve=True) if OmegaConf.is_config(node) else node


def has_interpolation(text: str) -> bool:
    return _INTERPOLATION.search(text) is not None


def unescape_text(text: str) -> str:
    """The inverse of `escape_interpolations`."""
    return re.sub(r"(\\*)\1\\\$\{", r"\1${", text)


def _reads_environment(text: str) -> bool:
    return has_interpolation(text) and _ENVIRONMENT_RESOLVER.search(text) is not None


def _find_dependents(
    tree: dict[str, Any], sources: Collection[KeyPath], values: dict[KeyPath, Any]
) -> list[KeyPath]:
    """The keys of `values` whose value changes when those at `sources` do."""
    if not sources or not values:
        return []
    masked = OmegaConf.create(replace_values(tree, dict.fromkeys(sources, "masked")))

    def has_changed(key: KeyPath) -> bool:
        try:
            return repr(evaluate_key(masked, key)) != repr(values[key])
        except OmegaConfBaseException:
            return True

    return list(filter(has_changed, values))


def _select_if_env(class_names: Collection[str], value: Any, *, _root_: DictConfig) -> Any:
    """`${lit_rl.if_env:[Reacher,Unity],40}` is 40 for those built-in environments, and null for any other."""
    target = str(OmegaConf.select(_root_, "env._target_"))
    return value if target in schema.COMPONENTS and target.rpartition(".")[2] in class_names else None


def _select_if_equal(left: Any, right: Any, value: Any, default: Any) -> Any:
    """`${lit_rl.if_equal:${env.arms},1,50,40}` is 50 with one arm, and otherwise 40."""
    return value if left == right else default


def _register_resolvers() -> None:
    if not OmegaConf.has_resolver("lit_rl.if_env"):  # the caller may have cleared OmegaConf's registry
        OmegaConf.register_new_resolver("lit_rl.if_env", _select_if_env, replace=True)
        OmegaConf.register_new_resolver("lit_rl.if_equal", _select_if_equal, replace=True)
