"""Reads DLPack tensors in host memory, also of the dtypes that `numpy.from_dlpack` refuses."""

import ctypes
from typing import Any

import numpy as np

from prejit.runtime.calls import dtypes

CPU, CUDA = 1, 2
"""DLPack's device types."""

_UNSIGNED = 1
_EXTENDED = {
    4: "bfloat16",
    7: "float8_e3m4",
    8: "float8_e4m3",
    9: "float8_e4m3b11fnuz",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
    14: "float8_e8m0fnu",
}


class _Tensor(ctypes.Structure):
    """The start of a `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


class _Capsule:
    """Offers a capsule to numpy, with an extended dtype relabelled as unsigned integers."""

    def __init__(self, capsule: Any) -> None:
        pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )
        tensor = _Tensor.from_address(pointer(capsule, b"dltensor"))
        self.extended = _EXTENDED.get(tensor.code)
        if self.extended:
            tensor.code = _UNSIGNED
        self._capsule = capsule

    def __dlpack__(self, **_: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return CPU, 0

    def read(self) -> np.ndarray[Any, Any]:
        """The tensor, sharing its memory."""
        array = np.from_dlpack(self)
        return array.view(dtypes.numpy_dtype(self.extended)) if self.extended else array


def read_capsule(capsule: Any, shape: dtypes.Shape, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """A read-only view of a capsule whose type is known."""
    array = _Capsule(capsule).read().view(dtype).reshape(shape)
    array.flags.writeable = False
    return array


def from_producer(producer: Any) -> Any:
    """A numpy view of a DLPack object. One on an accelerator is copied there, by jax.

    Without the copy, `bind` would keep the owner's memory, and a donating call would overwrite it.
    """
    if producer.__dlpack_device__()[0] != CPU:
        import jax.dlpack

        return jax.dlpack.from_dlpack(producer).copy().block_until_ready()
    try:
        return np.from_dlpack(producer)
    except (RuntimeError, BufferError):
        return _Capsule(producer.__dlpack__()).read()
