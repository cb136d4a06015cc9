"""Composes a recipe, its groups and the overrides into one validated config."""

import threading
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lit_rl.configuration import schema, trust
from lit_rl.configuration.config import Config, format_key, get_value, replace_values
from lit_rl.configuration.defaults import NOT_INHERITED, fill_defaults
from lit_rl.configuration.env_swap import swap_env
from lit_rl.configuration.interpolation import Constant, ConstantTable, resolve_config
from lit_rl.configuration.overrides import (
    apply_override,
    format_override_value,
    get_override_key,
    selects_group,
    to_hydra_override,
)
from lit_rl.configuration.search_path import Loader, build_search_path
from lit_rl.configuration.validation import filter_references, validate_config, validate_for_training
from lit_rl.configuration.yaml_io import BUILTIN_CONFIG_DIRECTORY, SUFFIXES, read_yaml, shorten_message
from lit_rl.errors import InputError, format_suggestion
from lit_rl.utils.run_detection import is_run_directory

_PRIMARY_CONFIG_NAME = "lit_rl_recipe"
_GROUP_HINTS = {
    "algorithm": "For a custom class, write algorithm._target_={name}",
    "env": "For a Gymnasium or PettingZoo task, write env=gym or env=pettingzoo, with env.id={name}. "
    "A subclass of Environment goes in env._target_.",
}
_hydra_lock = threading.Lock()


def compose_config(recipe: Path, overrides: Sequence[str] = (), allow: Collection[str] = ()) -> Config:
    """Composes a run's config. Groups and `defaults` are searched beside the recipe, then in the package.

    Args:
        allow: Names that a saved config may use, whether it is `recipe` or is in its `defaults`.
    """
    loader = Loader(trust.expand_allowed(allow))
    content = loader.load_primary(recipe, read_yaml(recipe))
    if recipe.parent == BUILTIN_CONFIG_DIRECTORY:
        directories = [BUILTIN_CONFIG_DIRECTORY, Path.cwd()]
    elif isinstance(content.get("defaults"), Sequence) and recipe.stem in content.defaults:
        # For example, a user's reacher.yaml that extends the built-in one.
        directories = [BUILTIN_CONFIG_DIRECTORY, recipe.parent]
    else:
        directories = [recipe.parent, BUILTIN_CONFIG_DIRECTORY]
    directories = [directory for directory in directories if not is_run_directory(directory)]
    config = _merge_and_resolve(content, overrides, str(recipe), directories, loader)
    trust.require_resolved(recipe, config, allow)
    try:
        config = filter_references(config, validate_for_training(config))
    except InputError as error:
        if recipe.parent == BUILTIN_CONFIG_DIRECTORY:
            raise
        raise InputError(f"In {recipe}{' or the overrides' if overrides else ''}: {error}") from None
    trust.require_allowed(recipe, config, allow)
    return config


def load_run_config(saved: Path, overrides: Sequence[str] = (), allow: Collection[str] = ()) -> Config:
    """Loads the config of an existing run. Call `trust.require_allowed` before instantiating it."""
    loader, content = Loader(trust.expand_allowed(allow)), read_yaml(saved)
    if "defaults" in content:
        raise InputError(f"{saved} has a defaults list, so it is a recipe and not a run's config.")
    config = _merge_and_resolve(
        loader.load_primary(saved, content, is_untrusted=True), overrides, str(saved), [], loader
    )
    try:
        return filter_references(config, validate_config(config))
    except InputError:
        trust.require_resolved(saved, config, allow)  # the text of a reference may be the invalid value
        raise


def _merge_and_resolve(
    content: DictConfig, overrides: Sequence[str], source: str, directories: Sequence[Path], loader: Loader
) -> Config:
    groups = [override for override in overrides if selects_group(override, directories)]
    value_overrides = [override for override in overrides if not selects_group(override, directories)]
    try:
        if "defaults" in content:
            content = _compose_defaults(content, groups, directories, loader)
        else:
            value_overrides = _select_groups(content, groups, value_overrides, source, loader.table)
        return resolve_config(
            _apply_defaults_and_overrides(content, value_overrides, loader.table), loader.table
        )
    except InputError:
        raise
    except (HydraException, OmegaConfBaseException, OSError, ValueError, RecursionError) as error:
        reason = shorten_message(f"{error} {error.__cause__ or ''}".replace(_PRIMARY_CONFIG_NAME, source))
        raise InputError(f"Failed to compose {source}: {reason}") from None


def _apply_defaults_and_overrides(
    content: DictConfig, overrides: Sequence[str], table: ConstantTable
) -> dict[str, Any]:
    """Fills in the constructor defaults first, so that an override can delete or refer to them."""
    tree: Any = OmegaConf.to_container(content)
    # A placeholder that remains after the overrides identifies a default that the user did not set.
    placeholders = {
        key: table.add(Constant(get_value(tree, key)))
        for key in fill_defaults(tree)
        if key[-1] in NOT_INHERITED
    }
    content = OmegaConf.create(replace_values(tree, placeholders))
    for override in overrides:
        apply_override(content, override, table)
    tree = OmegaConf.to_container(content)
    for key, placeholder in placeholders.items():
        if get_value(tree, key) == placeholder:
            settings = get_value(tree, key[:-1])
            if key[-1] not in schema.COMPONENTS.get(str(table.get_values(settings.get("_target_"))), ()):
                del settings[key[-1]]
    return tree


def _compose_defaults(
    content: DictConfig, groups: Sequence[str], directories: Sequence[Path], loader: Loader
) -> DictConfig:
    search_override = f"hydra.searchpath={format_override_value(build_search_path(directories))}"
    try:
        with _isolate_hydra(), hydra.initialize(None, version_base="1.3"), loader.activate():
            # Stored under a fixed name, so that the recipe's file may have any name and suffix.
            ConfigStore.instance().store(_PRIMARY_CONFIG_NAME, content)
            with warnings.catch_warnings():
                # Without `_self_` the file overrides its defaults list, as users expect.
                warnings.filterwarnings("ignore", ".*Defaults list is missing `_self_`")
                composed = hydra.compose(
                    _PRIMARY_CONFIG_NAME, [search_override, *map(to_hydra_override, groups)]
                )
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        if group.startswith("env/"):  # an id such as mpe/simple_spread-v4
            group, name = "env", f"{group.removeprefix('env/')}/{name}"
        files = (file for directory in directories for file in (directory / group).glob("*"))
        options = {file.stem for file in files if file.suffix in SUFFIXES}
        raise _make_unknown_option_error(group or "recipe", name, options) from None
    OmegaConf.set_struct(composed, False)
    return composed


def _select_groups(
    content: DictConfig, groups: Sequence[str], value_overrides: list[str], source: str, table: ConstantTable
) -> list[str]:
    """Applies `groups` to a config without `defaults`. Returns the `value_overrides` left to apply."""
    for override in map(to_hydra_override, groups):
        if not override.startswith("env="):
            raise InputError(
                f"Cannot select another {get_override_key(override)}: {source} has no defaults list. "
                "Start from a recipe instead."
            )
    if not groups:
        return value_overrides
    name = groups[-1].partition("=")[2]
    if name not in (options := {file.stem for file in (BUILTIN_CONFIG_DIRECTORY / "env").glob("*.yaml")}):
        raise _make_unknown_option_error("env", name, options)
    deleted = [get_override_key(override) for override in value_overrides if override.startswith("~")]
    values, dropped = swap_env(table.get_values(OmegaConf.to_container(content)), name, deleted)
    for key, value in values.items():
        OmegaConf.update(content, format_key(key), value, merge=False)
    return [
        override
        for override in value_overrides
        if not (override.startswith("~") and get_override_key(override) in dropped)
    ]


def _make_unknown_option_error(group: str, name: str, options: Collection[str]) -> InputError:
    """A `name` with a dot, dash or colon is probably a class path or an environment id."""
    hint = "" if name.isidentifier() else _GROUP_HINTS.get(group, "").format(name=name)
    return InputError(f"Unknown {group} '{name}'. {format_suggestion(name, options)} {hint}".rstrip())


@contextmanager
def _isolate_hydra() -> Iterator[None]:
    """Locks and swaps Hydra's singleton, since the caller may be multithreaded or use Hydra itself."""
    with _hydra_lock:
        singleton = GlobalHydra.instance()
        previous, singleton.hydra = singleton.hydra, None
        try:
            yield
        finally:
            GlobalHydra.instance().hydra = previous
