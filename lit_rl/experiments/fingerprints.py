"""Fingerprints of the code and the input files that a run depends on.

They hold content hashes and versions, so they are equal on machines that have the same code.
"""

import hashlib
import importlib.metadata
import re
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from lit_rl.configuration import schema
from lit_rl.experiments.build_files import list_build_files
from lit_rl.experiments.imports import (
    Module,
    find_imported_modules,
    find_referenced_modules,
    find_site_directory,
    read_imports,
    resolve_modules,
)
from lit_rl.utils.paths import as_path

Dependencies = tuple[tuple[str, str], ...]
"""What a config references: pairs of a type ("module", "file", "data", "build" or "editor") and a name."""
Fingerprint = dict[str, str]
"""A hash or a version for each module, library and file."""

NUMERICAL_LIBRARIES = ("gymnasium", "lightning", "numba", "numpy", "tensordict", "torch", "torchrl")
# Other paths among an environment's settings may be its logs, which change while it runs.
INPUT_SUFFIXES = (
    ".json",
    ".npy",
    ".npz",
    ".onnx",
    ".pt",
    ".pth",
    ".py",
    ".toml",
    ".urdf",
    ".xml",
    ".yaml",
    ".yml",
)
HASH_LENGTH, MISSING = 16, "missing"
PACKAGE_DIRECTORY = Path(__file__).parent.parent
NON_TRAINING_PACKAGES = ("cli", "configs", "experiments")
_IMPORT_STATEMENT = re.compile(rb"^[ \t]*(?:from|import) (\w+)", re.MULTILINE)
_lock = threading.Lock()  # `importlib.invalidate_caches` and `warnings.catch_warnings` are not thread-safe


def get_dependencies(config: dict[str, Any]) -> Dependencies:
    env = config["env"]
    components = [value for key, value in config.items() if key not in ("wandb", "run_dir", "init_from")]
    dependencies = {
        ("module", name)
        for text in _iterate_strings(components)
        for name in find_referenced_modules(text, separators=".:")
    }
    dependencies |= {("data", text) for text in _iterate_strings(env) if text.endswith(INPUT_SUFFIXES)}
    if env["_target_"] == schema.PETTINGZOO and env["id"].isidentifier():
        dependencies.add(("module", env["id"]))
    if env["_target_"] == schema.UNITY:
        dependencies.add(
            ("build", env["path"]) if env.get("path") else ("editor", "the Unity Editor's scene")
        )
    if config["init_from"] is not None:
        dependencies.add(("file", config["init_from"]))
    return tuple(sorted(pair for pair in dependencies if not pair[1].startswith("lit_rl.")))


def compute_fingerprint(dependencies: Dependencies, editor_token: str = "") -> Fingerprint:
    """`editor_token` substitutes for the scene in the Unity Editor, which cannot be hashed."""
    fingerprint = {"python": "{}.{}".format(*sys.version_info)}
    fingerprint |= {name: _get_version(name) for name in NUMERICAL_LIBRARIES}
    sources = _list_package_sources()
    fingerprint["lit_rl"] = _hash_files(sources)
    with _lock:
        importlib.invalidate_caches()
        names = [name for dependency_type, name in dependencies if dependency_type == "module"]
        names += _find_local_imports(sources.values())
        modules = find_imported_modules(names, excluded=("lit_rl", *NUMERICAL_LIBRARIES))
    for name, origin in modules.items():
        fingerprint |= {name: _hash_file(origin)} if isinstance(origin, Path) else _get_versions(origin)
    for dependency_type, name in dependencies:
        if dependency_type in ("file", "data"):
            fingerprint[name] = _hash_file(as_path(name))
        elif dependency_type == "build":
            fingerprint[name] = _hash_files(list_build_files(name))
        elif dependency_type == "editor":
            fingerprint[name] = editor_token
    return fingerprint


def list_changes(old: Fingerprint, new: Fingerprint) -> list[str]:
    return sorted(name for name in old | new if old.get(name) != new.get(name))


def _iterate_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iterate_strings(item)


def _list_package_sources() -> dict[str, Path]:
    """Keyed by installed path: in a checkout, `callbacks/` is a sibling of the package."""
    roots = {PACKAGE_DIRECTORY: PACKAGE_DIRECTORY}
    if not (PACKAGE_DIRECTORY / "callbacks").is_dir():
        roots[PACKAGE_DIRECTORY.parent / "callbacks"] = PACKAGE_DIRECTORY.parent
    files = {
        file.relative_to(root).as_posix(): file
        for directory, root in roots.items()
        for file in directory.rglob("[!.]*.py")
    }
    return {name: file for name, file in files.items() if name.partition("/")[0] not in NON_TRAINING_PACKAGES}


def _find_local_imports(sources: Iterable[Path]) -> Iterator[str]:
    """User modules that edited lit_rl source imports. Parsing every file would slow down startup."""

    @cache
    def is_local(name: str) -> bool:
        module = None if name == "lit_rl" else next(resolve_modules(name), None)
        locations = (module.search_path or [str(module.file)]) if module else []
        return any(find_site_directory(Path(location)) is None for location in locations)

    for file in sources:
        imported = {name.decode() for name in _IMPORT_STATEMENT.findall(file.read_bytes())}
        if local := set(filter(is_local, imported - set(NUMERICAL_LIBRARIES))):
            names = read_imports(Module("lit_rl", file, None))
            yield from (name for name in names if name.partition(".")[0] in local)


def _get_versions(distribution: importlib.metadata.Distribution) -> Fingerprint:
    """Versions of `distribution` and its direct requirements, which often include the simulator."""
    requirements = (re.split(r"[^\w.-]", line)[0] for line in distribution.requires or () if ";" not in line)
    versions = {name.lower(): _get_version(name) for name in requirements}
    version = distribution.version.partition("+")[0]
    if distribution.read_text("direct_url.json"):  # `pip install .` changes the code and keeps the version
        rows = sorted(re.findall(r"^\w.*\.py,.*", distribution.read_text("RECORD") or "", re.MULTILINE))
        versions[f"{distribution.name} source"] = _hash_bytes("".join(rows).encode())
    return versions | {distribution.name.lower(): version}


def _get_version(name: str) -> str:
    """Without the local label, such as torch's `+cpu`, which differs between machines."""
    with suppress(importlib.metadata.PackageNotFoundError):
        metadata = importlib.metadata.distribution(name).read_text("METADATA") or ""
        if match := re.search(r"^Version: ([^+\s]+)", metadata, re.MULTILINE):  # parsing it all is slow
            return match[1]
        return importlib.metadata.version(name)
    return MISSING


def _hash_files(files: Mapping[str, Path]) -> str:
    return _hash_bytes(repr([(name, _hash_file(files[name])) for name in sorted(files)]).encode())


def _hash_file(path: Path) -> str:
    try:
        status = path.stat()
        return _hash_content(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    except OSError:
        return MISSING


@lru_cache(maxsize=65_536)
def _hash_content(path: Path, file_status: tuple[int, ...]) -> str:
    """`file_status` is the cache key, so that a build is read once however often it is verified."""
    if path.suffix == ".py":  # Git changes line endings on Windows
        return _hash_bytes(path.read_bytes().replace(b"\r\n", b"\n"))
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:HASH_LENGTH]


def _hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:HASH_LENGTH]
