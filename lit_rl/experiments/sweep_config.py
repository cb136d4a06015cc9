"""Reads a sweep's arguments from a YAML file (`--plan`)."""

from typing import Any, Literal

from omegaconf import OmegaConf
from pydantic import StrictStr

from lit_rl.configuration import schema
from lit_rl.configuration.validation import validate_fields
from lit_rl.configuration.yaml_io import BUILTIN_CONFIG_DIRECTORY, read_yaml
from lit_rl.errors import InputError, format_suggestion
from lit_rl.utils.paths import as_path

SWEEP_CONFIG_DIRECTORY = BUILTIN_CONFIG_DIRECTORY / "sweeps"
FIELD_TYPES: dict[str, Any] = {
    "config": schema.TEXT,
    "trials": schema.COUNT,
    "seeds": schema.COUNT,
    "objective": Literal["mean", "final"],
    "overrides": list[StrictStr],
}


def read_sweep_config(name: str) -> dict[str, Any]:
    """`name` is a path or a built-in sweep config. A file in the working directory takes precedence."""
    for path in (as_path(name), SWEEP_CONFIG_DIRECTORY / name):
        if path.is_file():
            content: Any = OmegaConf.to_container(read_yaml(path))
            try:
                return validate_fields(content, FIELD_TYPES, "")
            except InputError as error:
                raise InputError(f"In {path}: {error}") from None
    builtin_names = (file.name for file in SWEEP_CONFIG_DIRECTORY.glob("*.yaml"))
    raise InputError(f"Sweep config '{name}' not found. {format_suggestion(name, builtin_names)}")
