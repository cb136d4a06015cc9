"""Binds a matrix product to a C function in torch's library."""

import ctypes
import sys
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor


def bind_matmul(out: Tensor, left: Tensor, right: Tensor) -> tuple[int, list[int], np.ndarray]:
    """For `out = left @ right`: a function's address, its arguments, and the memory that they point to.

    BLAS is called directly where possible, since ATen's dispatch takes as long as a policy's products.
    """
    library = _load_torch_library()
    layouts = [layout for matrix in (right, left, out) if (layout := _get_blas_layout(matrix))]
    if len(layouts) < 3 or layouts[2][0] != "N" or not hasattr(library, "sgemm_"):
        # ATen's handle is the address of a tensor, which is one pointer to its implementation.
        tensors = np.array([tensor._cdata for tensor in (out, left, right)], np.int64)
        name = f"aoti_torch_cpu_{'bmm' if out.ndim == 3 else 'mm'}_out"
        return get_address(library[name]), _list_addresses(tensors), tensors
    # BLAS is column-major, so it computes the transpose, rightᵀ leftᵀ. It takes numbers by reference.
    orders, strides = zip(*layouts, strict=True)
    one, zero = np.array([1, 0], np.float32).view(np.int32)
    numbers = np.array(
        [*map(ord, orders[:2]), out.shape[1], len(out), len(right), one, *strides, zero], np.int64
    )
    *header, right_stride, left_stride, out_stride, beta = _list_addresses(numbers)
    matrices = right.data_ptr(), right_stride, left.data_ptr(), left_stride, beta, out.data_ptr(), out_stride
    return get_address(library.sgemm_), [*header, *matrices], numbers


def get_address(function: object) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0  # type: ignore[arg-type]


@cache
def _load_torch_library() -> ctypes.CDLL:
    name = {"win32": "torch_cpu.dll", "darwin": "libtorch_cpu.dylib"}.get(sys.platform, "libtorch_cpu.so")
    return ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / name))


def _get_blas_layout(matrix: Tensor) -> tuple[str, int] | None:
    """Whether the rows ("N") or the columns ("T") are contiguous, and the distance between them."""
    if matrix.ndim == 2 and matrix.dtype == torch.float32 and matrix.numel():
        for order, view in (("N", matrix), ("T", matrix.T)):
            if view.stride(1) == 1 and view.stride(0) >= view.shape[1]:
                return order, view.stride(0)
    return None


def _list_addresses(array: np.ndarray) -> list[int]:
    return [array.ctypes.data + array.itemsize * index for index in range(len(array))]
