"""Reads and writes arrays in .npy, .npz and .safetensors files, with every dtype that XLA has.

The three layouts are handled here because `numpy.load` maps no member of an archive and refuses
float8_e5m2, and the numpy side of `safetensors` maps nothing and lacks the narrow types. A file is
known by its content. Nothing is ever unpickled.
"""

import ast
import io
import json
import math
import mmap
import os
import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Mapping
from typing import IO, Any

import numpy as np

from prejit.errors import Error, UsageError
from prejit.runtime.calls.dtypes import numpy_dtype
from prejit.runtime.errors import IncompatibleError
from prejit.runtime.io.files import write_atomically

Array = np.ndarray[Any, Any]

_NPY = b"\x93NUMPY"
_ALIGNMENT = 64
_LONGEST_NPY_HEADER = 1 << 16
_SAFETENSORS = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
# Older readers lack the codes for these two, and would refuse the whole file.
_CODES = {name: code for code, name in _SAFETENSORS.items() if "FNUZ" not in code}
_TRUE_DTYPE = "prejit.dtype:"


class ArrayFileError(Error):
    """A file of arrays is missing or damaged."""


def read(path: str) -> Array | dict[str, Array]:
    """Returns the array of a .npy file, or the arrays of the other two kinds by key.

    They are read-only, and mapped into memory unless they are compressed or come from a pipe.
    """
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size and file.seekable():
                data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
                source: IO[bytes] = file
            else:
                source = io.BytesIO(content := file.read())
                data = memoryview(content)
            start = bytes(data[:9])
            if start.startswith(_NPY):
                return _read_npy(data)
            if start[6:] == b"\0\0{":  # The end of a 64-bit length, and then JSON.
                return _read_safetensors(data)
            if start.startswith(b"PK"):
                return _read_npz(source, data)
    except OSError as error:
        raise ArrayFileError(f"Cannot read {path}: {error.strerror or error}.") from None
    except IncompatibleError:
        raise ArrayFileError(
            f"Cannot read {path}: it names a dtype that is unknown here."
        ) from None
    except (ValueError, zipfile.BadZipFile) as error:
        raise ArrayFileError(f"Cannot read {path}: {error}.") from None
    except (
        ArithmeticError,
        AttributeError,
        EOFError,
        LookupError,
        RuntimeError,
        SyntaxError,
        TypeError,
        struct.error,
        zlib.error,
    ) as error:
        raise ArrayFileError(f"Cannot read {path}: it is damaged ({error}).") from None
    raise ArrayFileError(
        f"{path} is not a .npy, .npz or .safetensors file. Write one with numpy.savez."
    )


def check_writable(path: str, count: int = 1) -> None:
    """Raises `UsageError` unless `path` names a kind of file that can hold `count` arrays."""
    if _suffix(path) not in _WRITERS:
        raise UsageError(f"The name of the output, {path}, must end in .npz, .npy or .safetensors.")
    if _suffix(path) == ".npy" and count != 1:
        raise UsageError(
            f"A .npy file holds one array, but there are {count} results. Use .npz or .safetensors."
        )


def write(path: str, arrays: Mapping[str, Array]) -> None:
    """Writes the kind of file that `path` ends in, atomically. Equal arrays give equal bytes."""
    check_writable(path, len(arrays))
    with write_atomically(path) as file:
        _WRITERS[_suffix(path)](file, arrays)


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def _view(data: memoryview, kind: np.dtype[Any], shape: Any, order: Any = "C") -> Array:
    if not all(type(size) is int and size >= 0 for size in shape):
        raise ValueError(f"{shape} is not a shape")
    needed = math.prod(shape) * kind.itemsize
    if len(data) < needed:
        raise ValueError(f"it is cut short: an array of {needed} bytes has only {len(data)}")
    return np.ndarray(shape, kind, data, order=order)


def _bytes(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _read_npy(data: memoryview) -> Array:
    start = 10 if data[6] == 1 else 12
    size = int.from_bytes(data[8:start], "little")
    if size > min(_LONGEST_NPY_HEADER, len(data) - start):
        raise ValueError("its header is cut short or too long")
    text = bytes(data[start : start + size]).decode("latin-1").strip()
    header = ast.literal_eval(text)
    if noted := re.search(r"\} # (\w+)$", text):
        kind = numpy_dtype(noted[1])
    elif header["descr"] in ("<f1", "|f1"):
        kind = numpy_dtype("float8_e5m2")
    else:
        kind = np.lib.format.descr_to_dtype(header["descr"])
    if kind.hasobject:
        raise ValueError("it holds pickled objects, which are never loaded. Save each array by key")
    order = "F" if header["fortran_order"] else "C"
    return _view(data[start + size :], kind, header["shape"], order)


def _write_npy(file: IO[bytes], array: Array) -> None:
    """numpy stores ml_dtypes' types as nameless bytes, so the header names them in a comment."""
    native = array.dtype.type.__module__ == "numpy"
    descr = array.dtype.str if native else f"|V{array.itemsize}"
    text = repr({"descr": descr, "fortran_order": False, "shape": array.shape})
    text += "" if native else f" # {array.dtype.name}"
    text += " " * (-(len(text) + 11) % _ALIGNMENT) + "\n"
    file.write(_NPY + struct.pack("<BBH", 1, 0, len(text)) + text.encode())
    file.write(_bytes(array))


def _read_npz(file: IO[bytes], data: memoryview) -> dict[str, Array]:
    arrays = {}
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            key = member.filename.removesuffix(".npy")
            if member.is_dir() or key.startswith("__MACOSX/"):
                continue
            if member.compress_type == zipfile.ZIP_STORED:
                extras = struct.unpack_from("<HH", data, member.header_offset + 26)
                content = data[member.header_offset + 30 + sum(extras) :][: member.file_size]
                if zlib.crc32(content) != member.CRC:
                    raise ValueError(f"{key!r} is damaged: its checksum is wrong")
            else:
                content = memoryview(archive.read(member))
            if content[: len(_NPY)] != _NPY:
                raise ValueError(f"it is a zip file, but {member.filename!r} in it is not an array")
            if key in arrays:
                raise ValueError(f"it has two arrays named {key!r}")
            arrays[key] = _read_npy(content)
    return arrays


def _write_npz(file: IO[bytes], arrays: Mapping[str, Array]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for key, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{key}.npy"), "w", force_zip64=True) as member:
                _write_npy(member, array)


def _read_safetensors(data: memoryview) -> dict[str, Array]:
    end = 8 + int.from_bytes(data[:8], "little")
    if end > len(data):
        raise ValueError("its header is cut short")
    header = json.loads(bytes(data[8:end]))
    notes = header.pop("__metadata__", None) or {}
    arrays = {}
    for key, entry in header.items():
        if entry["dtype"] not in _SAFETENSORS:
            raise ValueError(f"{key!r} is {entry['dtype']}, not one of {', '.join(_SAFETENSORS)}")
        first, last = entry["data_offsets"]
        array = _view(
            data[end:][first:last], numpy_dtype(_SAFETENSORS[entry["dtype"]]), entry["shape"]
        )
        if first < 0 or array.nbytes != last - first:
            raise ValueError(f"the offsets of {key!r} do not agree with its shape")
        if (name := notes.get(_TRUE_DTYPE + key)) == "complex128":
            array = array.view(name).squeeze(-1)
        elif name:
            array = array.astype(numpy_dtype(name))
        arrays[key] = array
    return arrays


def _write_safetensors(file: IO[bytes], arrays: Mapping[str, Array]) -> None:
    """A dtype that the format lacks is widened without loss, and named in the metadata."""
    stored = {key: _widen(array) for key, array in arrays.items()}
    notes = {_TRUE_DTYPE + k: a.dtype.name for k, a in arrays.items() if a.dtype.name not in _CODES}
    header: dict[str, Any] = {"__metadata__": notes} if notes else {}
    keys = sorted(stored, key=lambda key: -stored[key].itemsize)  # So that each is aligned.
    offset = 0
    for key in keys:
        array = stored[key]
        span = [offset, offset := offset + array.nbytes]
        header[key] = {
            "dtype": _CODES[array.dtype.name],
            "shape": array.shape,
            "data_offsets": span,
        }
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(len(text) + 8) % _ALIGNMENT)
    file.write(struct.pack("<Q", len(text)) + text)
    for key in keys:
        file.write(_bytes(stored[key]))


def _widen(array: Array) -> Array:
    name = array.dtype.name
    if name in _CODES:
        return array
    if name == "complex128":
        return np.stack([array.real, array.imag], axis=-1)
    return array.astype("int8" if "int" in name else "float32")


_WRITERS: Mapping[str, Callable[[IO[bytes], Mapping[str, Array]], None]] = {
    ".npy": lambda file, arrays: _write_npy(file, *arrays.values()),
    ".npz": _write_npz,
    ".safetensors": _write_safetensors,
}
