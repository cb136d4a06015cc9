"""Decides whether an untrusted config may be used. `docs/trust.md` states the rules."""

import logging
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from lit_rl.configuration import trust_store
from lit_rl.configuration.config import (
    Config,
    KeyPath,
    Reference,
    format_key,
    get_references,
    get_value,
    keys_overlap,
)
from lit_rl.configuration.permissions import Permission, find_permissions
from lit_rl.configuration.portable_paths import make_absolute
from lit_rl.configuration.yaml_io import export_config
from lit_rl.errors import InputError, NotAllowedError
from lit_rl.utils.imports import find_module_locations
from lit_rl.utils.run_detection import is_run_directory

log = logging.getLogger("lit_rl")


def expand_allowed(allow: Collection[str]) -> set[str]:
    """With the absolute form of each name, which is how a build is compared."""
    names = {os.fspath(allow)} if isinstance(allow, str | os.PathLike) else set(map(os.fspath, allow))
    return names | set(map(make_absolute, names))


def require_allowed(
    source: object, config: Config, allow: Collection[str], sections: Sequence[str] | None = None
) -> None:
    """Raises unless the `sections` of `config`, or all, are safe to build. Records what `allow` permits."""
    allowed = expand_allowed(allow)
    require_resolved(source, config, allow, sections)
    if rejected := _list_rejected_names(config, allowed, sections):
        raise NotAllowedError(source, rejected)
    for permission, directory in _find_untrusted(config, sections):
        if permission.name in allowed:
            _record_permission(permission, config, directory)
    for key, reference in _select_references(config, sections).items():
        scope = str(config.untrusted.get(key)), key, reference.expression
        if trust_store.has_record(scope) and not trust_store.has_record((scope, reference.value)):
            # Not an error, since a token may have been replaced.
            log.warning(
                "%s=%s has a different value than in training.", format_key(key), reference.expression
            )


def require_resolved(
    source: object, config: Config, allow: Collection[str], sections: Sequence[str] | None = None
) -> None:
    references = _select_references(config, sections)
    if rejected := {reference.expression for reference in references.values() if not reference.is_allowed}:
        raise NotAllowedError(
            source, [*sorted(rejected), *_list_rejected_names(config, expand_allowed(allow), sections)]
        )
    for key, reference in references.items():
        if reference.error is not None:
            raise InputError(
                f"Cannot resolve {format_key(key)}={reference.expression} in {source}: {reference.error}. "
                "Set the environment variable, or override the setting."
            )


def record_config(config: dict[str, Any], directory: Path | None = None) -> None:
    """Records an approved `config` as trusted. Only the copy in `directory` may go online."""
    for permission in find_permissions(config):
        _record_permission(permission, config, directory)
    if references := _select_references(config):
        content = export_config(config)
        for key, reference in references.items():
            if reference.is_resolved:
                trust_store.add_record(get_reference_scope(content, key))
            if reference.is_resolved and directory is not None:  # to detect a changed variable later
                scope = str(directory.resolve()), key, reference.expression
                trust_store.add_record(scope)
                trust_store.add_record((scope, reference.value))


def list_unsaved_names(config: Config, sections: Sequence[str] | None = None) -> list[str]:
    """The names that this process trusts and a later one would not, because the store is read-only."""
    content, names = export_config(config), set()
    for key, reference in _select_references(config, sections).items():
        if reference.is_allowed and not trust_store.has_saved_record(get_reference_scope(content, key)):
            names.add(reference.expression)
    for permission, directory in _find_untrusted(config, sections):
        scope = _get_required_scope(permission, config, directory)
        if trust_store.has_record(scope) and not trust_store.has_saved_record(scope):
            names.add(permission.name)
    return sorted(names)


def get_reference_scope(content: dict[str, Any], key: KeyPath) -> object:
    """Includes the component that receives the value, so that another run cannot send it somewhere else."""
    parents = (get_value(content, key[:length]) for length in range(len(key) - 1, 0, -1))
    component = next((parent for parent in parents if isinstance(parent, dict) and "_target_" in parent), {})
    # The saved `path` depends on the run's location, and has its own record.
    return key, get_value(content, key), {name: value for name, value in component.items() if name != "path"}


def _select_references(
    config: dict[str, Any], sections: Sequence[str] | None = None
) -> dict[KeyPath, Reference]:
    return {
        key: reference
        for key, reference in get_references(config).items()
        if reference.is_private and (sections is None or key[0] in sections)
    }


def _find_untrusted(config: Config, sections: Sequence[str] | None) -> Iterator[tuple[Permission, Path]]:
    """The permissions that an untrusted file requests, rather than the user, each with its base directory."""
    unresolved = [key for key, reference in get_references(config).items() if not reference.is_resolved]
    for permission in find_permissions({section: config.get(section) for section in sections or config}):
        if any(keys_overlap(key, other) for key in permission.keys for other in unresolved):
            continue  # the reference is rejected first, and its value is checked once it is known
        for untrusted_key, directory in config.untrusted.items():
            if any(keys_overlap(key, untrusted_key) for key in permission.keys):
                yield permission, directory
                break


def _list_rejected_names(
    config: Config, allowed: Collection[str], sections: Sequence[str] | None
) -> list[str]:
    return sorted(
        {
            permission.name
            for permission, directory in _find_untrusted(config, sections)
            if permission.name not in allowed and not _is_recorded(permission, config, directory)
        }
    )


def _is_recorded(permission: Permission, config: Config, directory: Path) -> bool:
    if permission.is_online and trust_store.is_inherited(_get_scope(permission)):
        return True
    return trust_store.has_record(_get_required_scope(permission, config, directory))


def _record_permission(permission: Permission, config: dict[str, Any], directory: Path | None) -> None:
    if not permission.is_online:
        trust_store.add_record(_get_scope(permission))
        trust_store.add_record(_get_scope(permission, _find_locations(permission)))
    elif directory is None:  # as for the runs of a comparison, whose directories are chosen later
        trust_store.delegate_record(_get_scope(permission))
    else:
        trust_store.add_record(_get_required_scope(permission, config, directory))


def _get_required_scope(permission: Permission, config: dict[str, Any], directory: Path) -> object:
    """A record of the name alone is not enough to go online, or for a module that came with a run."""
    locations, directory = _find_locations(permission), directory.resolve()
    if permission.is_online:
        return _get_scope(permission, [*locations, directory]), config.get("seed")
    parents = {parent for location in locations for parent in location.parents}
    is_bundled = directory in parents or any(map(is_run_directory, parents))
    return _get_scope(permission, locations if is_bundled else ())


def _get_scope(permission: Permission, locations: Sequence[Path] = ()) -> object:
    return permission.name, permission.arguments, list(map(str, locations))


def _find_locations(permission: Permission) -> list[Path]:
    return [] if permission.module is None else find_module_locations(permission.module)
