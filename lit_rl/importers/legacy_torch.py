"""Reads the format of torch before 1.6, as used in Udacity's Deep RL Nanodegree.

Torch 2.16 loads it only with `weights_only=False`, which runs arbitrary code. The file is five pickles: the
fourth is the content and the fifth lists the storage keys. Each storage's length and bytes follow.
"""

import math
import mmap
import pickle
import pickletools
from collections import OrderedDict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, cast

import torch
from torch import Tensor

MAGIC, PICKLE_COUNT = 0x1950A86A20F9469CFC6C, 5
DTYPES = {"Float": torch.float32, "Double": torch.float64, "Half": torch.float16, "Long": torch.int64}
DTYPES |= {"Int": torch.int32, "Byte": torch.uint8, "Bool": torch.bool, "BFloat16": torch.bfloat16}


def is_legacy_format(path: Path) -> bool:
    with path.open("rb") as file:
        return MAGIC.to_bytes(10, "little") in file.read(32)


def load_legacy_checkpoint(path: Path, class_stubs: Mapping[str, Callable[..., Any]]) -> Any:
    """The file may reference only tensors, `OrderedDict` and the keys of `class_stubs`."""
    with path.open("rb") as file:
        _validate_pickles(file)
        storages = _Storages(path.stat().st_size)
        *_, content, storage_keys = [
            _RestrictedUnpickler(file, class_stubs, storages).load() for _ in range(PICKLE_COUNT)
        ]
        for key in storage_keys:
            buffer = storages[key].view(torch.uint8).numpy() if len(storages[key]) else bytearray()
            length = int.from_bytes(file.read(8), "little")
            if length != len(storages[key]) or file.readinto(buffer) != len(buffer):
                raise EOFError
    if {*storage_keys} != storages.keys():
        raise EOFError
    return content


def _validate_pickles(file: BinaryIO) -> None:
    """The unpickler allocates for any frame length or memo index, so one corrupt byte can cost 32 GB."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for _ in range(PICKLE_COUNT):
            for count, (opcode, argument, _) in enumerate(pickletools.genops(cast(BinaryIO, content))):
                limit = len(content) if opcode.name == "FRAME" else count
                if opcode.name.endswith(("PUT", "FRAME")) and cast(int, argument) > limit:
                    raise pickle.UnpicklingError


class _Storages(dict[str, Tensor]):
    def __init__(self, bytes_left: int) -> None:
        self.bytes_left = bytes_left

    def reserve(self, key: str, dtype: torch.dtype, length: int) -> Tensor:
        if key not in self:
            self.bytes_left -= length * dtype.itemsize
            if self.bytes_left < 0:
                raise EOFError
            self[key] = torch.zeros(length, dtype=dtype)
        return self[key]


class _RestrictedUnpickler(pickle.Unpickler):
    def __init__(
        self, file: BinaryIO, class_stubs: Mapping[str, Callable[..., Any]], storages: _Storages
    ) -> None:
        super().__init__(file, encoding="latin-1")
        self.storages = storages
        self.allowed_globals: dict[str, Any] = {
            "collections.OrderedDict": OrderedDict,
            "torch._utils._rebuild_tensor": _rebuild_tensor,
            "torch._utils._rebuild_tensor_v2": _rebuild_tensor,
            "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
            "_codecs.encode": lambda text, *_: text,  # protocol 2's encoding of bytes
            **class_stubs,
        }
        for package in ("torch", "torch.cuda"):
            self.allowed_globals |= {f"{package}.{name}Storage": dtype for name, dtype in DTYPES.items()}

    def find_class(self, module: str, name: str) -> Any:
        if (key := f"{module.replace('__builtin__', 'builtins')}.{name}") not in self.allowed_globals:
            raise pickle.UnpicklingError(key)
        return self.allowed_globals[key]

    def persistent_load(self, persistent_id: Any) -> Tensor:
        _, dtype, key, _device, length, *_ = persistent_id
        return self.storages.reserve(key, dtype, length)


def _rebuild_tensor(
    storage: Tensor, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: Any
) -> Tensor:
    if math.prod(torch.Size(shape)) > len(storage):
        raise EOFError
    return storage.as_strided(shape, strides, offset)
