"""The rewriting of LLVM IR as text. tests/compiler/native/arm_test.py runs what comes of it."""

import re

import ml_dtypes
import numpy as np
import pytest

from prejit.compat.llvm_ir import UnknownIrError, portable

TYPES = {
    "half": np.float16,
    "bfloat": ml_dtypes.bfloat16,
    "float": np.float32,
    "double": np.float64,
}


def bits(kind, number):
    line = portable(f"  ret {kind} {number}")
    width, value = re.fullmatch(
        rf"  ret {kind} bitcast \(i(\d+) (\d+) to {kind}\)\n", line
    ).groups()
    assert int(width) == 8 * np.dtype(TYPES[kind]).itemsize
    return int(value)


@pytest.mark.parametrize("kind", TYPES)
def test_a_decimal_gives_the_bits_that_it_was_printed_from(kind):
    dtype, limits = np.dtype(TYPES[kind]), ml_dtypes.finfo(TYPES[kind])
    edges = [0.0, -0.0, 1, limits.max, limits.tiny, limits.smallest_subnormal]
    drawn = np.frombuffer(np.random.default_rng(0).bytes(4000), dtype)
    for value in [*np.array(edges, dtype), *drawn]:
        if np.isfinite(float(value)):
            text = f"{float(value):.{limits.precision + 3}e}"
            assert bits(kind, text) == value.view(f"u{dtype.itemsize}"), text


@pytest.mark.parametrize(
    ("kind", "number", "expected"),
    [
        ("float", "7.038531e-26", 0x15AE43FD),  # By way of a double, it ends in FE.
        ("float", "f0x4D800000", 0x4D800000),
        ("float", "-qnan", 0xFFC00000),
        ("float", "+nan(0x2A)", 0x7FC0002A),
        ("double", "+snan(0x1)", 0x7FF0000000000001),
        ("half", "-inf", 0xFC00),
        ("bfloat", "+inf", 0x7F80),
    ],
)
def test_each_spelling_of_a_number(kind, number, expected):
    assert bits(kind, number) == expected


def test_a_number_takes_the_type_that_was_named_last():
    line = portable("%double = call double @f(half 1.0, <2 x float> splat (float 1.0))")
    assert re.findall(r"bitcast \((.*?)\)", line) == [
        "i16 15360 to half",
        "i32 1065353216 to float",
    ]


@pytest.mark.parametrize(
    "line",
    [
        "  %x86_a.1.5 = fadd float %1.0.half, %f0x10",
        '@"a; 1.5 #0, !b !1 asm" = constant [4 x i8] c"+inf"',
        "asm.1.5:",
    ],
)
def test_names_and_strings_stay_as_they_are(line):
    assert portable(line) == line + "\n"


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("declare <4 x float> @llvm.x86.sse.rsqrt.ps(<4 x float>)", "llvm.x86.sse.rsqrt.ps"),
        ("  %1 = call i32 @llvm.abs.new.i32(i32 %0)", "llvm.abs.new.i32"),
        ('attributes #0 = { nounwind "denormal-fp-math"="ieee" }', "denormal-fp-math"),
        ("attributes #0 = { strictfp }", "strictfp"),
        ("  %1 = fpext double %0 to x86_fp80", "x86_fp80"),
        ('  call void asm "pause", ""()', "pause"),
        ('target triple = "x86_64-apple-darwin"', "darwin"),
        ("  %1 = add i32 %0, 1.5", "1.5"),
    ],
)
def test_what_is_not_known_is_refused_by_name(line, named):
    with pytest.raises(UnknownIrError, match=f"(?s){re.escape(named)}.*Build on an Arm machine"):
        portable(line)
