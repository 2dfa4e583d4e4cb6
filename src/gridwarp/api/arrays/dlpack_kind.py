"""Arrays of any other library, through DLPack. On a GPU they use the default stream."""

import ctypes
import sys
from typing import Any

from gridwarp.api.arrays.kind import Allocate, ArrayInfo, ArrayKind, Key, storable
from gridwarp.api.arrays.numpy_kind import NumpyKind
from gridwarp.api.arrays.views import address_view
from gridwarp.backends import cuda_device
from gridwarp.ir.dtypes import U8
from gridwarp.ir.storage import alignment_of, dense_strides

_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED = 1, 2, 3, 13
_DEFAULT_STREAM = 1
_TYPE_CODES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_READ_ONLY = 1


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (("header", ctypes.c_uint64 * 3), ("flags", ctypes.c_uint64), ("tensor", _Tensor))


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _open_capsule(capsule: object) -> tuple[_Tensor, bool]:
    """The tensor, and whether it is known to be writable. The capsule still owns it."""
    name = _capsule_name(capsule)
    pointer = _capsule_pointer(capsule, name)
    if name == b"dltensor":
        return _Tensor.from_address(pointer), False
    managed = _Versioned.from_address(pointer)
    return managed.tensor, not managed.flags & _READ_ONLY


class DLPackArray:
    """Memory that is borrowed from another library, or offered to one."""

    def __init__(self, info: ArrayInfo, address: int, owner: object, writable: bool = True) -> None:
        self.info, self.address, self.owner, self.writable = info, address, owner, writable

    def __dlpack_device__(self) -> tuple[int, int]:
        kind, _, ordinal = self.info.device.partition(":")
        return (_CPU, 0) if kind == "cpu" else (_CUDA, int(ordinal))

    def __dlpack__(
        self, *, stream: int | None = None, max_version: Any = None, **_: object
    ) -> object:
        if stream not in (None, -1, 0, _DEFAULT_STREAM):
            cuda_device(self.info.device).order_streams(0, stream)
        # NumPy's capsule keeps the memory alive. It only has the wrong device and type.
        capsule = address_view(self.info, self.address, self).__dlpack__(max_version=max_version)
        tensor = _open_capsule(capsule)[0]
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        family = self.info.dtype.name.rstrip("0123456789")
        tensor.code = next(code for code, name in _TYPE_CODES.items() if name == family)
        return capsule


def borrow(array: Any, name: str) -> DLPackArray:
    device_type, ordinal = array.__dlpack_device__()
    if device_type not in (_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED):
        raise ValueError(f"{name} must be on the CPU or a CUDA device, got type {device_type}")
    on_host = device_type in (_CPU, _CUDA_HOST)
    stream = None if on_host else _DEFAULT_STREAM
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # The protocol's way of saying that the library predates version 1.
        capsule = array.__dlpack__(stream=stream)
    tensor, writable = _open_capsule(capsule)
    family = _TYPE_CODES.get(tensor.code, "unknown") if tensor.lanes == 1 else "vector"
    dtype = storable(family if family == "bool" else f"{family}{tensor.bits}", name)
    rank, address = tensor.ndim, tensor.data + tensor.byte_offset
    shape = tuple(tensor.shape[:rank])
    strides = tensor.strides[:rank] if tensor.strides else dense_strides(shape, range(rank)[::-1])
    if address % dtype.size:
        raise ValueError(f"{name} must be aligned to its type, got the address {address:#x}")
    device = "cpu" if on_host else f"cuda:{ordinal}"
    info = ArrayInfo(shape, tuple(strides), dtype, device, alignment_of(address))
    return DLPackArray(info, address, capsule, writable)


def hand_over(result: DLPackArray, original: Any) -> Any:
    """Give a result to the library that `original` came from, if it takes DLPack arrays."""
    if hasattr(original, "__array_namespace__"):
        library = original.__array_namespace__()
    else:
        library = sys.modules.get(type(original).__module__.partition(".")[0])
    if hasattr(library, "from_dlpack"):
        return library.from_dlpack(result)
    return result


class DLPackKind(ArrayKind):
    def inspect(self, array: DLPackArray, addresses: list[int]) -> Key:
        addresses.append(array.address)
        return (array.info,)

    def describe(self, array: DLPackArray, name: str) -> ArrayInfo:
        return array.info

    def allocator(self, info: ArrayInfo) -> Allocate:
        size = max(info.byte_range[1], 1)

        on_host = NumpyKind().allocator(ArrayInfo((size,), (1,), U8, "cpu", info.alignment))

        def allocate(addresses: list[int]) -> Any:
            if info.device == "cpu":
                memory = on_host(addresses)
            else:
                memory = cuda_device(info.device).allocator.allocate(size)
                addresses.append(memory.address)
            return DLPackArray(info, addresses[-1], memory)

        return allocate

    def before_write(self, array: DLPackArray) -> None:
        if not array.writable:
            raise ValueError("out must be writable, got an array that does not say so over DLPack")
