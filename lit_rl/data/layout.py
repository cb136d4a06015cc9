"""Named fields packed into one row, since gathering one tensor is several times faster than a TensorDict."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_rl.errors import InputError
from lit_rl.specs import EnvSpec
from lit_rl.utils.nested import map_leaves

DTYPES = ("float32", "uint8", "bool", "int32")  # the order of the blocks in a row
WORD_BYTES = 4


@dataclass(frozen=True)
class Field:
    shape: tuple[int, ...] = ()
    dtype: Literal["float32", "uint8", "bool", "int32"] = "float32"


Fields = dict[str, Any]
"""By name, a `Field` or a dict of them. None is a field that this environment does not need."""

INDEX_FIELDS: Fields = dict.fromkeys(("slot", "episode_index", "step_index"), Field((), "int32"))


class RowLayout:
    """A row is a block for each dtype, side by side, each padded to whole float32 words.

    So one float32 array carries every dtype, and an image takes a byte per value. Only copy such rows: do
    arithmetic on the views that `unpack` returns. Appending int32 fields moves no other field.
    """

    def __init__(self, fields: Fields) -> None:
        self.fields = {name: field for name, field in fields.items() if field is not None}
        sizes = dict.fromkeys(DTYPES, 0)
        self._locations: list[_Location] = []
        for name, value in self.fields.items():
            for key, field in value.items() if isinstance(value, dict) else [(None, value)]:
                start = sizes[field.dtype]
                sizes[field.dtype] += math.prod(field.shape)
                index = slice(start, sizes[field.dtype]) if field.shape else start
                self._locations.append(_Location(name, key, field.dtype, (..., index), field.shape))
        self._blocks: dict[str, slice] = {}
        self.width = 0
        """In float32 words."""
        for dtype, size in sizes.items():
            if size:
                start = self.width
                self.width += math.ceil(size * np.dtype(dtype).itemsize / WORD_BYTES)
                self._blocks[dtype] = slice(start, self.width)

    @property
    def row_bytes(self) -> int:
        return WORD_BYTES * self.width

    def to_dict(self) -> dict[str, Any]:
        """Plain values, which are stored with the rows."""
        return map_leaves(lambda field: f"{field.dtype}{list(field.shape)}", self.fields)

    def require_stored(self, stored: dict[str, Any]) -> None:
        if list(stored.items()) != list(self.to_dict().items()):
            raise InputError(f"Cannot resume: the saved rows have the fields {stored}, not {self.to_dict()}.")

    def pack(self, columns: Mapping[str, Any]) -> np.ndarray:
        """Rows from a column or a scalar for each field. The `action` column gives the leading dimensions."""
        rows = np.zeros((*columns["action"].shape[:-1], self.width), np.float32)
        blocks = self._get_blocks(rows)
        for name, key, dtype, subscript, shape in self._locations:
            column = columns[name] if key is None else columns[name][key]
            blocks[dtype][subscript] = (
                column.reshape(*rows.shape[:-1], math.prod(shape)) if len(shape) > 1 else column
            )
        return rows

    def unpack(self, rows: np.ndarray | Tensor) -> dict[str, Any]:
        """A `[..., *shape]` view of each field of `[..., width]` rows."""
        blocks = self._get_blocks(rows)
        views: dict[str, Any] = {}
        for name, key, dtype, subscript, shape in self._locations:
            view = blocks[dtype][subscript]
            view = view.reshape(*view.shape[:-1], *shape) if len(shape) > 1 else view
            views[name] = view if key is None else views.get(name, {}) | {key: view}
        return views

    def unpack_batches(self, groups: Tensor, batch_size: int) -> dict[str, Any]:
        """`[batches, rows, *shape]` views of `[groups, seats, width]`, with `batch_size` groups a batch."""
        return self.unpack(groups.view(-1, batch_size * groups.shape[1], self.width))

    def _get_blocks(self, rows: Any) -> dict[str, Any]:
        library: Any = torch if isinstance(rows, Tensor) else np
        return {
            dtype: rows if dtype == "float32" else rows[..., block].view(getattr(library, dtype))
            for dtype, block in self._blocks.items()
        }


class _Location(NamedTuple):
    name: str
    key: str | None  # within a dict of fields
    dtype: str
    subscript: Any  # into the block of its dtype
    shape: tuple[int, ...]


def get_spec_fields(spec: EnvSpec) -> tuple[Any, Field, Field | None]:
    """The fields of an observation, an action and an action mask."""
    obs = map_leaves(lambda array: Field(array.shape, array.dtype), spec.get_obs_arrays())
    mask = None if spec.action.make_default_mask() is None else Field((spec.action.mask_size,), "bool")
    return obs, Field((spec.action_size,)), mask


def get_batch_fields(spec: EnvSpec) -> Fields:
    """Those of a `Batch`."""
    obs, action, mask = get_spec_fields(spec)
    fields = {"obs": obs, "action": action, "reward": Field(), "discount": Field(), "next_obs": obs}
    return fields | {"weight": Field(), "action_mask": mask, "next_action_mask": mask}
