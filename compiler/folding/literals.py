"""Reads a constant's value, so that blocks which differ only in it can take it as an operand."""

import re
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from prejit.ir import functions
from prejit.runtime.calls.dtypes import numpy_dtype

_PASSED = re.compile(r"bf16|f(16|32|64)|i1|u?i(8|16|32|64)")


def can_pass(type_: ir.Type) -> bool:
    """Whether `to_numpy` reads constants of this type."""
    return bool(_PASSED.fullmatch(str(getattr(type_, "element_type", ""))))


def to_numpy(attribute: Any) -> np.ndarray[Any, Any]:
    """The value of a dense attribute, to the bit."""
    shape, name = functions.array_type(attribute.type) or ((), "")
    dtype = numpy_dtype(name)
    if name not in ("bfloat16", "bool"):
        return np.array(attribute, dtype).reshape(shape)
    if name == "bool":
        return np.array([attribute[at] for at in range(len(attribute))], dtype).reshape(shape)
    # MLIR's bindings give bfloat16 only as text: one hexadecimal string, or a list of numbers
    # in which those with no exact decimal form are hexadecimal.
    text = str(attribute).partition("<")[2].partition(">")[0]
    if text.startswith('"'):
        flat = np.frombuffer(bytes.fromhex(text[3:-1]), dtype)
    else:
        bits = [
            int(word, 16) if word.startswith("0x") else np.array(float(word), dtype).view(np.uint16)
            for word in re.findall(r"[^\s\[\],]+", text)
        ]
        flat = np.array(bits, np.uint16).view(dtype)
    return np.full(shape, flat[0]) if flat.size == 1 else flat.reshape(shape)
