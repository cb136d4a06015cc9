"""Converts a setting given in Python to the types that `config.yaml` can store."""

import os
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np

from lit_rl.configuration.yaml_io import MAX_DEPTH, MAX_VALUES, escape_interpolations
from lit_rl.errors import InputError

# Each converts an instance of a subclass, such as an enum member, to the base type.
SCALARS: dict[type, Any] = {bool: bool, int: int.__int__, float: float.__float__, str: str.__str__}


def convert_value(setting: Any, name: str) -> Any:
    """Sequences and arrays become lists, and NumPy scalars Python's, as a resumed run will read them."""
    value_count = count(1)

    def convert(value: Any, key: str, depth: int) -> Any:
        if depth > MAX_DEPTH or next(value_count) > MAX_VALUES:
            raise InputError(
                f"{name} is too large: a config may have {MAX_VALUES:,} values, nested {MAX_DEPTH} deep."
            )
        if isinstance(value, np.generic | np.ndarray):
            value = value.tolist()
        if isinstance(value, os.PathLike):
            return escape_interpolations(os.fsdecode(value))
        if isinstance(value, Mapping):
            return {
                _convert_scalar(child_key, f"a key of {key}"): convert(child, f"{key}.{child_key}", depth + 1)
                for child_key, child in value.items()
            }
        if isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray):
            return [convert(child, f"{key}.{index}", depth + 1) for index, child in enumerate(value)]
        return None if value is None else _convert_scalar(value, key)

    return convert(setting, name, name.count(".") + 1)


def _convert_scalar(value: Any, description: str) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    for scalar_type, convert in SCALARS.items():
        if isinstance(value, scalar_type):
            return convert(value)
    raise InputError(
        f"Cannot store {description} in config.yaml: its type is {type(value).__name__}. Use numbers, "
        "strings, paths, None, lists and dicts, or name a class or function with _target_."
    )
