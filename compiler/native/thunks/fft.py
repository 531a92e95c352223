"""Fourier transforms, as one call of c/fft.c for each axis."""

import math
from collections.abc import Sequence

from prejit.compat.schemas import Message
from prejit.compiler.native.code import Code, UnsupportedError
from prejit.compiler.native.thunks import batches

_KINDS = "FFT", "IFFT", "RFFT", "IRFFT"  # By XLA's numbers.
_LARGEST_RADIX = 31  # A larger prime factor is left to Bluestein's algorithm.
_CACHE_BYTES = 256 * 1024  # Lines are transformed side by side while their work space fits in this.


def emit_fft(thunk: Message, code: Code) -> None:
    """A transform of the last one, two or three axes."""
    source, result = code.buffer(thunk.input_buffer_shape), code.buffer(thunk.output_buffer_shape)
    if not result.size:
        return
    if not source.size:
        code.line(f"__builtin_memset({result.pointer}, 0, {result.size});")
        return
    kind, lengths = _KINDS[thunk.fft_type], tuple(thunk.fft_length)
    whole = result if kind == "IRFFT" else source
    if whole.shape[-len(lengths) :] != lengths:
        raise UnsupportedError(f"it transforms lengths {lengths} of an array of {whole.shape}")
    if not all(batches.has_order(each, range(len(each.shape))) for each in (source, result)):
        raise UnsupportedError("it transforms an array that is not stored by rows")
    width = 8 if source.dtype in ("float64", "complex128") else 4
    *others, last = range(len(whole.shape) - len(lengths), len(whole.shape))
    if kind == "IRFFT":  # The real axis comes last, and the argument must not be written.
        halfway = source.pointer
        spare = code.scratch(source.size) if others else halfway
        for axis in others:
            _transform("IFFT", source.shape, axis, width, halfway, spare, code)
            halfway = spare
        _transform(kind, whole.shape, last, width, halfway, result.pointer, code)
    else:
        _transform(kind, whole.shape, last, width, source.pointer, result.pointer, code)
        for axis in others:
            rest = kind.removeprefix("R")
            _transform(rest, result.shape, axis, width, result.pointer, result.pointer, code)


def _transform(
    kind: str, shape: Sequence[int], axis: int, width: int, source: str, result: str, code: Code
) -> None:
    """One axis, where a real number takes `width` bytes."""
    outer, length, inner = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    points = length // 2 if "R" in kind and length % 2 == 0 else length
    padded = padded_length(points)
    line = 4 * padded * width
    lanes = min(outer * inner, 16, 1 << max(0, (_CACHE_BYTES // line).bit_length() - 1))
    batches.use("fft.c", f"float{8 * width}", code)
    plan = code.define(
        "prejit_fft_plan",
        f"{{PREJIT_{kind}, .outer = {outer}, .length = {length}, .inner = {inner}, "
        f".points = {points}, .padded = {padded}, .lanes = {lanes}}}",
    )
    reals = 2 * padded + length * (points != length) + 2 * (padded + points) * (padded != points)
    tables = code.state(width * reals, key=("fft", length, points, width))
    reserve = code.scratch if lanes == outer * inner else code.thread_scratch
    work = reserve(-(-line * lanes // 64) * 64)
    code.line(f"prejit_fft_f{8 * width}(run->pool, &{plan}, {source}, {result}, {tables}, {work});")


def padded_length(length: int) -> int:
    """The length itself if its factors are small, or else a quick one for Bluestein's algorithm."""
    if _is_smooth(length, _LARGEST_RADIX):
        return length
    least = 2 * length - 1
    odd_parts = 1, 3, 5, 9, 15, 45
    return min(odd << ((least - 1) // odd).bit_length() for odd in odd_parts)


def _is_smooth(number: int, largest_factor: int) -> bool:
    for factor in range(2, largest_factor + 1):
        while number % factor == 0:
            number //= factor
    return number == 1
