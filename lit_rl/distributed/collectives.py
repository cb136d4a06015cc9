"""Collective operations. Each is a no-op if `world_size` is 1."""

from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import Tensor


def all_reduce_mean(tensors: Sequence[Tensor], world_size: int) -> Sequence[Tensor]:
    """Averages each tensor across ranks, in one collective call that `torch.compile` can trace."""
    if world_size == 1:
        return tensors
    flattened = torch.cat([tensor.flatten() for tensor in tensors])
    dist.all_reduce(flattened)
    chunks = (flattened / world_size).split([tensor.numel() for tensor in tensors])
    return [chunk.view_as(tensor) for chunk, tensor in zip(chunks, tensors, strict=True)]


def all_gather_object[T](value: T, world_size: int) -> list[T]:
    """Returns every rank's `value`, in rank order."""
    values = [value] * world_size
    if world_size > 1:
        dist.all_gather_object(values, value)
    return values
