"""Reads a saved config. It may be another user's, so it is data: only allowed references are evaluated."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lit_rl.configuration import trust_store
from lit_rl.configuration.config import KeyPath, Reference, follows_limit, iterate_leaves, replace_values
from lit_rl.configuration.interpolation import (
    Constant,
    ConstantTable,
    evaluate_key,
    has_interpolation,
    unescape_text,
)
from lit_rl.configuration.migrations import migrate_config
from lit_rl.configuration.portable_paths import INIT_FROM, get_paths, locate_path
from lit_rl.configuration.trust import get_reference_scope
from lit_rl.configuration.yaml_io import BUILTIN_CONFIG_DIRECTORY, escape_interpolations, shorten_message
from lit_rl.utils.run_detection import BEST, CONFIG, get_base_directory, is_run_directory


def is_packaged(file: Path) -> bool:
    return file.resolve().is_relative_to(BUILTIN_CONFIG_DIRECTORY.resolve())


def is_saved_config(file: Path, content: DictConfig) -> bool:
    is_in_run = file.name.lower() == CONFIG and is_run_directory(get_base_directory(file))
    return is_in_run or ("format_version" in content.keys() and not is_packaged(file))  # noqa: SIM118


def load_saved(file: Path, content: DictConfig, allowed: Collection[str], table: ConstantTable) -> DictConfig:
    """`content` in the current format, with each string replaced by a placeholder from `table`."""
    stored: Any = OmegaConf.to_container(content, resolve=False)
    defaults = {"defaults": stored.pop("defaults")} if "defaults" in stored else {}
    if "run_dir" in stored:
        stored["run_dir"] = None  # the file must not select the output directory
    tree, directory = migrate_config(stored), get_base_directory(file)
    strings = {
        key: str(leaf)  # YAML tags can also give paths and bytes, which must also be untrusted
        for key, leaf in iterate_leaves(tree)
        if not isinstance(leaf, int | float | None) and not follows_limit(key, leaf)
    }
    expressions = {key: text for key, text in strings.items() if has_interpolation(text)}
    references = _resolve_references(tree, expressions, allowed)
    values = {key: unescape_text(text) for key, text in strings.items()}
    values |= {key: reference.value for key, reference in references.items()}
    for key, path in get_paths(replace_values(tree, values)).items():
        if key in values:
            values[key] = path = locate_path(path, Path.cwd() if key in references else directory)
            if key == INIT_FROM and Path(path).is_absolute() and is_run_directory(Path(path)):
                values[key] = str(Path(path, BEST))  # as training resolves it
    placeholders = {
        key: table.add(Constant(value, directory, references.get(key))) for key, value in values.items()
    }
    return OmegaConf.create(defaults | replace_values(tree, placeholders))


def _resolve_references(
    tree: dict[str, Any], expressions: dict[KeyPath, str], allowed: Collection[str]
) -> dict[KeyPath, Reference]:
    """Raises nothing, since the caller may not need these settings, or may override them."""
    references = {}
    for key, text in expressions.items():
        if text in allowed:
            trust_store.add_record(get_reference_scope(tree, key))
        elif not trust_store.has_record(get_reference_scope(tree, key)):
            references[key] = Reference(text, text, is_allowed=False)
    if trusted_keys := [key for key in expressions if key not in references]:
        root = OmegaConf.create(
            replace_values(tree, {key: escape_interpolations(expressions[key]) for key in references})
        )
        for key in trusted_keys:
            try:
                references[key] = Reference(expressions[key], evaluate_key(root, key))
            except (OmegaConfBaseException, RecursionError) as error:
                reason = shorten_message(
                    str(error).partition("\n")[0].rpartition("interpolation: ")[2]
                ).strip('"')
                references[key] = Reference(expressions[key], expressions[key], error=reason)
    return references
