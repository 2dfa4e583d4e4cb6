"""PyTorch tensors. This module is imported only once a caller has passed one."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import torch

from gridwarp.api.arrays.kind import (
    Allocate,
    ArrayInfo,
    ArrayKind,
    alignment_of,
    storable,
)
from gridwarp.ir.launch import CACHE_LINE


class TorchKind(ArrayKind):
    def inspect(self, array: torch.Tensor) -> tuple[Hashable, int]:
        try:
            address, strides = array.data_ptr(), array.stride()
        except RuntimeError:
            return None, 0  # `describe` refuses it.
        needs_gradient = array.requires_grad and torch.is_grad_enabled()
        layout = (array.shape, strides, array.dtype, address % CACHE_LINE if address else None)
        return (layout, array.device, needs_gradient, array.is_neg()), address

    def describe(self, array: torch.Tensor, name: str) -> ArrayInfo:
        if array.requires_grad and torch.is_grad_enabled():
            raise ValueError(
                f"{name} must not need a gradient, since gridwarp computes none yet, got a tensor "
                "with requires_grad=True: detach it, or call under torch.no_grad()"
            )
        device = str(array.device) if array.is_cuda else array.device.type
        if not (array.is_cpu or array.is_cuda):
            raise ValueError(f"{name} must be on the CPU or a CUDA device, got {device}")
        key, address = self.inspect(array)
        if key is None or array.is_neg() or (address == 0 and array.numel() > 0):
            raise TypeError(
                f"{name} must be a dense tensor that holds its values, got a sparse, nested, fake, "
                "batched or lazily negated one"
            )
        dtype = storable(str(array.dtype).removeprefix("torch."), name)
        return ArrayInfo(tuple(array.shape), array.stride(), dtype, device, alignment_of(address))

    def allocator(self, info: ArrayInfo) -> Allocate:
        shape, strides, empty = info.shape, info.strides, torch.empty_strided
        dtype, device = getattr(torch, info.dtype.name), torch.device(info.device)

        def allocate() -> tuple[Any, int]:
            array = empty(shape, strides, dtype=dtype, device=device)
            return array, array.data_ptr()

        return allocate

    def stream_getter(self, device: str) -> Callable[[], int]:
        # What torch.compile's own launchers call. `current_stream` costs microseconds.
        return partial(torch._C._cuda_getCurrentRawStream, torch.device(device).index)

    def before_write(self, array: torch.Tensor) -> None:
        torch.autograd.graph.increment_version(array)
