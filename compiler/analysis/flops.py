"""Counts arithmetic in optimized HLO.

XLA's own count is missing from some compile-only executables, and takes each loop once. This one
keeps its conventions: a multiply-add is two operations, and a transcendental function is none.
"""

import math
import re

from prejit.compiler.analysis import loops
from prejit.compiler.analysis.hlo import ArrayType, Computation, Instruction, arrays, numbers

_ELEMENTWISE = re.compile(
    "abs|add|and|ceil|clamp|compare|convert|divide|floor|maximum|minimum|multiply|negate|not|or"
    "|remainder|round-.*|select|shift-.*|sign|subtract|xor"
)


def count(computation: Computation, once: bool = False) -> int:
    """The operations of one run, on one device. A conditional counts as its longest branch.

    With `once`, a loop counts as one of its turns.
    """
    return sum(_instruction(each, once) for each in computation.instructions)


def _instruction(instruction: Instruction, once: bool) -> int:
    opcode = instruction.operation
    if _ELEMENTWISE.fullmatch(opcode):
        return _result(instruction).count
    if opcode == "dot":
        return _matmul(instruction, instruction.find(r"lhs_contracting_dims=\{([^}]*)"))
    if opcode == "convolution":
        image, kernel, *_ = _operands(instruction)
        return _convolution(instruction, image, kernel, _result(instruction))
    if opcode == "custom-call":
        return _library_call(instruction)
    inner = [count(callee, once) for callee in instruction.callees]
    if opcode == "conditional":
        return max(inner)
    if opcode == "while" and once:
        return sum(inner)
    return sum(inner) * _applications(instruction) if inner else 0


def _applications(instruction: Instruction) -> int:
    """How many times an instruction applies the computation that it calls."""
    if instruction.opcode == "reduce":
        return max(0, _operands(instruction)[0].count - _result(instruction).count)
    if instruction.opcode == "reduce-window":
        return _result(instruction).count * (math.prod(numbers(_window(instruction, "size"))) - 1)
    if instruction.opcode == "scatter":
        return _operands(instruction)[-1].count
    return loops.trips(instruction)


def _library_call(call: Instruction) -> int:
    """cuBLAS and cuDNN calls by their shapes, and a Pallas kernel by its author's estimate."""
    if call.target.startswith("__cublas") and (
        contracted := call.find(r'"lhs_contracting_dimensions":\[([^\]]*)')
    ):
        return _matmul(call, contracted)
    if call.target.startswith("__cudnn$conv"):
        (first, second, *_), result = _operands(call), _result(call)
        if call.target.endswith("BackwardInput"):
            return _convolution(call, result, second, first)
        if call.target.endswith("BackwardFilter"):
            return _convolution(call, first, result, second)
        return _convolution(call, first, second, result)
    return int(call.find(r'"cost_estimate":\s*\{[^}]*"flops":\s*"?(\d+)') or 0)


def _matmul(instruction: Instruction, contracted: str) -> int:
    depth = math.prod(_operands(instruction)[0].shape[axis] for axis in numbers(contracted))
    return 2 * _result(instruction).count * depth


def _convolution(
    instruction: Instruction, image: ArrayType, kernel: ArrayType, result: ArrayType
) -> int:
    """Leaves out padding and holes, which a TPU uses to write a batched matmul as a convolution."""
    of_image, of_kernel, of_result = re.split("_|->", instruction.find(r"dim_labels=([\w?>-]+)"))
    total = 2 * kernel.shape[of_kernel.index("i")]
    total *= result.shape[of_result.index("b")] * result.shape[of_result.index("f")]
    for axis in range(len(of_kernel) - 2):
        stride, low, spread, gap = (
            int(parts.split("x")[axis].split("_")[0])
            if (parts := _window(instruction, name))
            else default
            for name, default in (("stride", 1), ("pad", 0), ("lhs_dilate", 1), ("rhs_dilate", 1))
        )
        label = str(axis)
        last = (image.shape[of_image.index(label)] - 1) * spread
        outputs = result.shape[of_result.index(label)]
        total *= sum(
            _hits(range(first, first + outputs * stride, stride), last, spread)
            for first in range(-low, -low + kernel.shape[of_kernel.index(label)] * gap, gap)
        )
    return total


def _hits(positions: range, last: int, spread: int) -> int:
    """How many of the positions are multiples of `spread` from 0 to `last`."""
    before = len(range(positions.start, 0, positions.step))
    inside = range(positions.start, min(positions.stop, last + 1), positions.step)[before:]
    period = spread // math.gcd(spread, positions.step)
    first = next((at for at, value in enumerate(inside[:period]) if value % spread == 0), None)
    return 0 if first is None else len(inside[first::period])


def _window(instruction: Instruction, name: str) -> str:
    return instruction.find(rf"window=\{{[^}}]*\b{name}=([^ }}]+)")


def _result(instruction: Instruction) -> ArrayType:
    kind = instruction.type
    if instruction.opcode != instruction.operation and isinstance(kind, tuple):
        kind = kind[1]  # It holds the operands, then the results.
    return arrays(kind)[0]


def _operands(instruction: Instruction) -> list[ArrayType]:
    return [array for operand in instruction.operands for array in arrays(operand.type)]
