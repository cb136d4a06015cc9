"""The search path in which Hydra finds a recipe's groups and `defaults`."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import DictConfig, OmegaConf

from lit_rl.configuration.config import format_key, iterate_leaves
from lit_rl.configuration.defaults import mark_builtin_targets
from lit_rl.configuration.interpolation import ConstantTable
from lit_rl.configuration.overrides import reject_hydra_key
from lit_rl.configuration.saved import is_packaged, is_saved_config, load_saved
from lit_rl.configuration.yaml_io import BUILTIN_CONFIG_DIRECTORY, SUFFIXES, parse_yaml, read_text
from lit_rl.errors import InputError

TUNED_DIRECTORY = "tuned/"
FALLBACKS_FILE = BUILTIN_CONFIG_DIRECTORY / TUNED_DIRECTORY / "fallbacks.yaml"

_active_loader: ContextVar["Loader"] = ContextVar("loader")


class Loader:
    """Checks each file of one composition, and converts the untrusted ones to data."""

    def __init__(self, allowed: Collection[str]) -> None:
        self.table, self._allowed = ConstantTable(), allowed
        self._is_primary_untrusted = False

    def load_primary(self, file: Path, content: DictConfig, is_untrusted: bool = False) -> DictConfig:
        self._is_primary_untrusted = is_untrusted or is_saved_config(file, content)
        content = self.load_file(file, content)
        return _mark_packaged(content) if is_packaged(file) else content

    def load_file(self, file: Path, content: DictConfig) -> DictConfig:
        """Every file that an untrusted file includes is untrusted too."""
        leaves = list(iterate_leaves(OmegaConf.to_container(content)))
        defaults = [(key, str(leaf)) for key, leaf in leaves if key[0] == "defaults"]
        for key, leaf in leaves:
            reject_hydra_key(format_key(key) if key[0] != "defaults" else str(key[2] if key[2:] else leaf))
        if not (self._is_primary_untrusted or is_saved_config(file, content)):
            return content
        if defaults and not self._is_primary_untrusted:
            raise InputError(
                f"{file} is a saved config, so it cannot have a defaults list when it is included."
            )
        if any(re.search(r"\$\{(?!(env|algorithm)\})", f"{key} {entry}") for key, entry in defaults):
            raise InputError(f"{file} is a saved config, so its defaults list cannot have interpolations.")
        return load_saved(file, content, self._allowed, self.table)

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Hydra constructs the sources itself, so they cannot be given the loader as an argument."""
        token = _active_loader.set(self)
        try:
            yield
        finally:
            _active_loader.reset(token)


def build_search_path(directories: Sequence[Path]) -> list[str]:
    """The value of `hydra.searchpath`, in which the first match wins."""
    sources = [f"{_DirectorySource.scheme()}://{directory.resolve()}" for directory in directories]
    return [*sources, f"{_FallbackSource.scheme()}://{BUILTIN_CONFIG_DIRECTORY}"]


class _DirectorySource(ConfigSource):
    """Replaces Hydra's file source, which misses `# @package` after a BOM and `.yml`, and has no limits."""

    @staticmethod
    def scheme() -> str:
        return "lit-rl-directory"

    def load_config(self, config_path: str) -> ConfigResult:
        file = self._get_file(config_path)
        text = read_text(file)
        if is_packaged(file):
            content = _mark_packaged(OmegaConf.create(text))
        else:
            content = _active_loader.get().load_file(file, parse_yaml(text, file))
        package = re.match(r"(?:\s*#.*\n)*?\s*#\s*@package +(\S+)", text)
        reject_hydra_key(package[1] if package else "")
        return ConfigResult(self.provider, self.full_path(), content, {"package": package and package[1]})

    def available(self) -> bool:
        return self.is_group("")

    def is_group(self, config_path: str) -> bool:
        return Path(self.path, config_path).is_dir()

    def is_config(self, config_path: str) -> bool:
        return self._get_file(config_path).is_file()

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        return sorted(file.stem for file in Path(self.path, config_path).iterdir() if file.suffix in SUFFIXES)

    def _get_file(self, name: str) -> Path:
        """As for `--config`, a name without a suffix means `.yml` only if there is no such `.yaml`."""
        if name.endswith(SUFFIXES):
            return Path(self.path, name)
        is_yaml = any(
            Path(directory, f"{name}.yaml").is_file() for directory in (self.path, BUILTIN_CONFIG_DIRECTORY)
        )
        return Path(self.path, f"{name}.yaml" if is_yaml else f"{name}.yml")


class _FallbackSource(_DirectorySource):
    """Serves a missing tuned file as a defaults list that includes its fallback."""

    @staticmethod
    def scheme() -> str:
        return "lit-rl-fallback"

    def load_config(self, config_path: str) -> ConfigResult:
        content = OmegaConf.create({"defaults": [f"/{find_fallback(config_path)}"]})
        return ConfigResult(self.provider, self.full_path(), content, {"package": "_global_"})

    def is_config(self, config_path: str) -> bool:
        fallback = find_fallback(config_path)
        return fallback is not None and (super().is_config(fallback) or self.is_config(fallback))


def _mark_packaged(content: Any) -> DictConfig:
    tree: Any = OmegaConf.to_container(content)
    return OmegaConf.create(mark_builtin_targets(tree))


def find_fallback(config_path: str) -> str | None:
    """Returns the config that `FALLBACKS_FILE` substitutes for a missing `tuned/RECIPE/ALGORITHM`."""
    if not config_path.startswith(TUNED_DIRECTORY):
        return None
    recipe, _, algorithm = config_path.removeprefix(TUNED_DIRECTORY).partition("/")
    fallbacks = read_fallbacks().get(recipe, {})
    if algorithm in fallbacks:
        return f"{TUNED_DIRECTORY}{recipe}/{fallbacks[algorithm]}"
    return f"{TUNED_DIRECTORY}{fallbacks['_recipe_']}/{algorithm}" if "_recipe_" in fallbacks else None


@cache
def read_fallbacks() -> dict[str, dict[str, str]]:
    return yaml.safe_load(read_text(FALLBACKS_FILE))


for _source in (_DirectorySource, _FallbackSource):
    Plugins.instance().register(_source)
