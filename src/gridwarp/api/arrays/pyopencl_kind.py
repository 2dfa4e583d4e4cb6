"""pyopencl's arrays. Each queue is a device, so that work stays on the queue of its arrays."""

from typing import Any, cast

import pyopencl as cl
import pyopencl.array

from gridwarp.api.arrays.kind import Allocate, ArrayInfo, ArrayKind, Key, numpy_dtype, storable
from gridwarp.api.arrays.numpy_kind import type_name
from gridwarp.backends import adopt_device, open_device
from gridwarp.backends.bound.device import ADDRESS_BITS
from gridwarp.backends.memory import Address
from gridwarp.backends.opencl.device import OpenCLDevice
from gridwarp.ir.storage import alignment_of


class PyOpenCLKind(ArrayKind):
    def inspect(self, array: Any, addresses: list[int]) -> Key:
        if array.queue is None or not _is_in_buffer(array):
            return (None,)  # `describe` refuses it.
        addresses.append(_address(array))
        placement = (array.offset, _is_host_memory(array), _device_name(array.queue))
        return array.shape, array.strides, array.dtype, *placement

    def describe(self, array: Any, name: str) -> ArrayInfo:
        if array.queue is None:
            raise ValueError(f"{name} must have a queue, got none: give it one by with_queue")
        if not _is_in_buffer(array):
            held = type(array.base_data).__name__
            raise TypeError(f"{name} must lie in an OpenCL buffer, got {held}")
        dtype = storable(type_name(array.dtype), name)
        if any(n % dtype.size for n in (array.offset, *array.strides)) or not array.dtype.isnative:
            raise ValueError(f"{name} must be aligned and in native byte order, got {array.dtype}")
        strides = tuple(int(stride) // dtype.size for stride in array.strides)
        shape, offset = tuple(map(int, array.shape)), int(array.offset)
        device = _device_name(array.queue)
        alignment = dtype.size if _is_host_memory(array) else alignment_of(offset)
        return ArrayInfo(shape, strides, dtype, device, alignment, offset=offset)

    def allocator(self, info: ArrayInfo) -> Allocate:
        queue, dtype = cast(OpenCLDevice, open_device(info.device)).queue, numpy_dtype(info.dtype)
        strides = tuple(stride * dtype.itemsize for stride in info.strides)

        def allocate(addresses: list[int]) -> Any:
            owners = (getattr(address, "owner", None) for address in addresses)
            allocator = next((each.allocator for each in owners if each is not None), None)
            array = cl.array.Array(queue, info.shape, dtype, allocator=allocator, strides=strides)
            addresses.append(_address(array))
            return array

        return allocate


def _is_in_buffer(array: Any) -> bool:
    return array.base_data is None or isinstance(array.base_data, cl.MemoryObjectHolder)


def _is_host_memory(array: Any) -> bool:
    """Its alignment is then the host array's, not the driver's."""
    memory = array.base_data
    return memory is not None and bool(memory.flags & cl.mem_flags.USE_HOST_PTR)


def _address(array: Any) -> Address:
    """A sub-buffer is numbered within its parent, so that overlaps show."""
    memory = array.base_data
    if memory is None:
        return Address(0, memory, array)
    parent = memory.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT) or memory
    offset = memory.get_info(cl.mem_info.OFFSET) + int(array.offset)
    return Address((parent.int_ptr << ADDRESS_BITS) + offset, memory, array)


def _device_name(queue: Any) -> str:
    name = f"opencl:queue@{queue.int_ptr:#x}"
    adopt_device(name, lambda: OpenCLDevice(name, queue))
    return name
