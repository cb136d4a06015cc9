"""Finds the modules that other modules import, by parsing their source. It imports none of them."""

import ast
import importlib.metadata
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

import gymnasium

# Libraries that an environment loads by itself, by the prefix of its id or entry point.
SIMULATORS = {
    "gymnasium.envs.mujoco": ("mujoco",),
    "gymnasium.envs.box2d": ("Box2D",),
    "lit_rl.envs.pettingzoo": ("pettingzoo",),
    "lit_rl.envs.unity": ("mlagents_envs",),
    "mpe/": ("mpe2",),
    "sisl/": ("Box2D", "pymunk"),
    "butterfly/": ("pymunk",),
}
DYNAMIC_IMPORTERS = ("import_module", "__import__", "resolve_name", "spec_from_file_location", "run_path")
_MODULE_PREFIX = re.compile(r"[^\W\d]\w*(\.\w+)*(?=$|:[^\W\d])")


@dataclass(frozen=True)
class Module:
    name: str
    file: Path | None
    """None for a namespace package."""
    search_path: tuple[str, ...] | None
    """None unless it is a package."""


def find_imported_modules(
    names: Iterable[str], excluded: Iterable[str]
) -> dict[str, Path | importlib.metadata.Distribution]:
    """The transitive imports of `names`: each local module's file, and each installed one's distribution.

    Args:
        names: Dotted names. They may end in an attribute, or in `*` for every module of a package.
        excluded: Top-level packages to skip.
    """
    skipped = {*excluded, *sys.builtin_module_names, "__main__"}
    found: dict[str, Path | importlib.metadata.Distribution] = {}
    pending: list[tuple[str, Path | None]] = [(name, None) for name in names]
    visited = set()
    while pending:
        if (request := pending.pop()) in visited:
            continue
        visited.add(request)
        name, importer_directory = request
        if name.partition(".")[0] in skipped:
            continue
        for module in resolve_modules(name, importer_directory):
            if module.file is None:
                continue
            if distribution := _find_distribution(module.file):
                found[module.name] = distribution
                break
            if module.name not in found:
                found[module.name] = module.file
                pending += [(imported, module.file.parent) for imported in read_imports(module)]
    return found


def find_referenced_modules(text: str, separators: str) -> Iterator[str]:
    """The modules that `text` refers to: as an environment id, or as a name with one of the `separators`."""
    if any(separator in text for separator in separators) and (match := _MODULE_PREFIX.match(text)):
        yield match[0]
    entry_point = _get_gymnasium_entry_points().get(text, text)
    for prefix, libraries in SIMULATORS.items():
        if entry_point.startswith(prefix):
            yield from libraries


def resolve_modules(name: str, importer_directory: Path | None = None) -> Iterator[Module]:
    """The modules that importing `name` would execute, outermost first, except the standard library's."""
    top_level, *parts = name.split(".")
    module = _find_top_level(top_level, importer_directory)
    while module is not None:
        yield module
        if not parts or module.search_path is None:
            return
        if (part := parts.pop(0)) == "*":
            for directory in module.search_path:
                for file in sorted(Path(directory).rglob("*.py")):
                    relative = file.relative_to(directory).with_suffix("").parts
                    yield from resolve_modules(".".join([module.name, *relative]), importer_directory)
            return
        module = _find_in_directories(f"{module.name}.{part}", module.search_path)


def read_imports(module: Module) -> Iterator[str]:
    """Every name that `module` may import, including inside functions and through `importlib`."""
    if module.file is None or module.file.suffix != ".py":
        return
    package = module.name if module.search_path is not None else module.name.rpartition(".")[0]
    for name in _parse_imports(module.file.read_bytes()):
        if name == "*":  # a name that is computed at run time could be any sibling
            name = ".*"
            yield from (file.stem for file in module.file.parent.glob("*.py") if not package)
        if level := len(name) - len(name.lstrip(".")):
            name = f"{package.rsplit('.', level - 1)[0]}.{name[level:]}"
        yield name


@lru_cache(maxsize=4096)
def _parse_imports(source: bytes) -> frozenset[str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (SyntaxError, ValueError):  # the run reports it
        return frozenset()
    names: set[str] = set()
    for node in ast.walk(tree):
        match node:
            case ast.Import():
                names.update(alias.name for alias in node.names)
            case ast.ImportFrom():
                prefix = "." * node.level + (f"{node.module}." if node.module else "")
                names.update(prefix + alias.name for alias in node.names)
            case ast.Constant(value=str(text)):  # such as entry_point="tasks.homing:Homing"
                names.update(find_referenced_modules(text, separators=":"))
            case ast.Call(func=ast.Name(id=function) | ast.Attribute(attr=function)):
                if function in DYNAMIC_IMPORTERS:
                    names.add(_get_dynamic_import(function, node))
    return frozenset(names)


def _get_dynamic_import(function: str, call: ast.Call) -> str:
    match call.args:
        case [ast.Constant(value=str(name)), *_] if function in ("import_module", "__import__"):
            return name
        case [ast.JoinedStr(values=[ast.Constant(value=str(prefix)), *_]), *_] if "." in prefix:
            return f"{prefix.rpartition('.')[0]}.*"
    return "*"


def _find_top_level(name: str, importer_directory: Path | None) -> Module | None:
    """Searches like a run, then in `importer_directory`, which the importer may add to `sys.path`."""
    if not name.isidentifier():
        return None
    # Not `importlib.util.find_spec`, whose result depends on what this process has imported.
    spec = next(filter(None, (finder.find_spec(name, None) for finder in sys.meta_path)), None)
    if spec is None:
        return _find_in_directories(name, [str(path) for path in (Path.cwd(), importer_directory) if path])
    module = _to_module(name, spec)
    is_standard = module.file is None or module.file.is_relative_to(sys.base_prefix)
    return None if name in sys.stdlib_module_names and is_standard else module


def _find_in_directories(name: str, directories: Iterable[str]) -> Module | None:
    # Looks up the last component: a nested namespace package's spec needs its parent to be imported.
    spec = PathFinder.find_spec(name.rpartition(".")[2], list(directories))
    return None if spec is None else _to_module(name, spec)


def _to_module(name: str, spec: ModuleSpec) -> Module:
    file = Path(spec.origin) if spec.origin and spec.has_location else None
    locations = spec.submodule_search_locations
    return Module(name, file, None if locations is None else tuple(locations))


def find_site_directory(path: Path) -> Path | None:
    return next(
        (parent for parent in path.parents if parent.name in ("site-packages", "dist-packages")), None
    )


def _find_distribution(file: Path) -> importlib.metadata.Distribution | None:
    if (site_directory := find_site_directory(file)) is None:
        return None
    relative_path = file.relative_to(site_directory).as_posix()
    return _find_owner(site_directory, relative_path, site_directory.stat().st_mtime_ns)


@cache
def _find_owner(
    site_directory: Path, relative_path: str, modified_at: int
) -> importlib.metadata.Distribution | None:
    """Far faster than `packages_distributions`. `modified_at` expires the cache after an installation."""
    for record in site_directory.glob("*.dist-info/RECORD"):
        if f"\n{relative_path},".encode() in b"\n" + record.read_bytes():
            return importlib.metadata.Distribution.at(record.parent)
    return None


@cache
def _get_gymnasium_entry_points() -> dict[str, str]:
    """Built-in environments only: the rest of the registry depends on what this process has imported."""
    return {
        name: spec.entry_point
        for spec in gymnasium.registry.values()
        if isinstance(spec.entry_point, str) and spec.entry_point.startswith("gymnasium.envs.")
        for name in (spec.id, spec.name)
    }
