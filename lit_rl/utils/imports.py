"""Imports the modules and objects that a config references."""

import pkgutil
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from lit_rl.errors import InputError
from lit_rl.utils.run_detection import is_run_directory


def import_name(name: str, key: str, hint: str = "") -> Any:
    """Imports the module or object `name`. `key` is the config key that referenced it, for error messages."""
    if not name.startswith("lit_rl.") and str(Path.cwd()) not in sys.path:
        should_skip_cwd = is_run_directory(Path.cwd()) and _find_on_path(get_top_level_module(name))
        if not should_skip_cwd:
            # As under `python -m`, so that `lit-rl` also finds the user's modules.
            sys.path.append(str(Path.cwd()))
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot import {name}, named by {key}: {error}. {hint}".strip()) from error


def make_lazy_exports(
    namespace: dict[str, Any], modules: Mapping[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`. `modules` maps each name to its module within lit_rl."""

    def import_attribute(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module '{namespace['__name__']}' has no attribute '{name}'")
        return getattr(import_module(f"lit_rl.{modules[name]}"), name)

    return import_attribute, lambda: [*namespace, *modules]


def get_top_level_module(name: str) -> str:
    return name.partition(":")[0].partition(".")[0]


def find_module_locations(module: str) -> list[Path]:
    """Where `import_name` would load the top-level `module` from. Nothing is imported."""
    locations = _find_on_path(module)
    is_regular_module = any(map(Path.is_file, locations))  # namespace packages have the lowest priority
    if (
        not is_regular_module
        and module.isidentifier()
        and (spec := PathFinder.find_spec(module, [str(Path.cwd())]))
    ):
        locations.append(Path(spec.origin or module).resolve())
    return sorted(set(locations))


def deprioritize_run_directory() -> None:
    """`python -m` puts the working directory first in `sys.path`, so a run's files could shadow modules."""
    if sys.path[0] == str(Path.cwd()) and is_run_directory(Path.cwd()):
        sys.path.append(sys.path.pop(0))


def _find_on_path(module: str) -> list[Path]:
    try:
        spec = find_spec(module) if module.isidentifier() else None
    except ValueError:  # imported without a spec, as a script's `__main__` is
        return []
    if spec is None:
        return []
    locations = [spec.origin] if spec.origin and spec.has_location else spec.submodule_search_locations
    return [Path(location).resolve() for location in locations or ()]
