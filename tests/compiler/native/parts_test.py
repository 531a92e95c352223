"""The parts that need no XLA: relocations, the builtins, copies, and C's syntax."""

import ctypes
import platform

import ml_dtypes
import numpy as np
import pytest

from prejit.compiler.codegen.cache import Cache
from prejit.compiler.native import copying, relocation, syntax
from prejit.compiler.native.executable import UnsupportedError, strides
from prejit.compiler.native.levels import Level
from prejit.compiler.native.toolchain import Toolchain

x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="runs x86-64 code")
EXPORTING = "-fvisibility=default", "-O2"


@pytest.fixture
def tools(tmp_path):
    return Toolchain(platform.machine(), Cache.default(), tmp_path)


def load(tools, *objects):
    paths = [tools.folder / f"{at}.o" for at in range(len(objects))]
    for path, data in zip(paths, objects, strict=True):
        path.write_bytes(data)
    return ctypes.CDLL(str(tools.link(paths, "test.so")))


@x86
def test_jump_tables_constants_and_calls_of_the_large_model_are_relocated(tools):
    cases = "".join(f"case {n}: return {f}(x) + {n}.25;" for n, f in enumerate(["sin", "exp"] * 4))
    source = (
        f"#include <math.h>\ndouble f(int n, double x) {{ switch (n) {{ {cases} }} return 0; }}"
    )
    data = tools.compile(source, *EXPORTING, "-fno-pic", "-mcmodel=large")
    with pytest.raises(Exception, match="R_X86_64_64"):
        load(tools, data)
    function = load(tools, relocation.position_independent(data)).f
    function.restype = ctypes.c_double
    got = [function(n, ctypes.c_double(0.5)) for n in range(8)]
    np.testing.assert_allclose(got, [f(0.5) + n + 0.25 for n, f in enumerate([np.sin, np.exp] * 4)])


@x86
@pytest.mark.parametrize(
    ("instruction", "message"),
    [
        ("movl $table, %eax", "relocation of type 10"),
        ("movabsq table, %rax", "other than movabs"),
        ("movabsq $table + 8, %rax", "offset from an external symbol"),
    ],
)
def test_an_unknown_relocation_is_refused(tools, instruction, message):
    with pytest.raises(UnsupportedError, match=message):
        relocation.position_independent(tools.compile(f'__asm__("{instruction}");'))


def test_conversions_round_as_numpy_does(tools):
    loops = "".join(
        f"void each{name}({to}* to, {source}* from, long n) {{"
        f"  while (n--) to[n] = __{name}(from[n]); }}"
        for name, source, to in [
            ("truncsfhf2", "float", "_Float16"),
            ("truncdfhf2", "double", "_Float16"),
            ("truncsfbf2", "float", "_Float16"),
            ("truncdfbf2", "double", "_Float16"),
            ("extendhfsf2", "_Float16", "float"),
        ]
    )
    library = load(tools, tools.compile(f'#include "builtins.c"\n{loops}', *EXPORTING))

    def check(name, values, dtype, want=None):
        got = np.empty(len(values), dtype)
        library[f"each{name}"](got.ctypes, values.ctypes, ctypes.c_long(len(values)))
        want = values.astype(dtype) if want is None else want
        np.testing.assert_array_equal(got.astype(np.float64), want.astype(np.float64))
        np.testing.assert_array_equal(np.signbit(got), np.signbit(want))

    every = np.arange(1 << 16, dtype=np.uint32)
    # Each bfloat16, and each float32 that is near a tie in either format.
    ends = np.array([0, 1, 0xFFF, 0x1000, 0x1001, 0x3000, 0x7FFF, 0x8000, 0x8001], np.uint32)
    floats = (every[:, None] << 16 | ends).reshape(-1).view(np.float32)
    with np.errstate(all="ignore"):
        check("extendhfsf2", every.astype(np.uint16).view(np.float16), np.float32)
        check("truncsfhf2", floats, np.float16)
        check("truncsfbf2", floats, ml_dtypes.bfloat16)
        doubles = floats.astype(np.float64)
        check("truncdfbf2", doubles, ml_dtypes.bfloat16, floats.astype(ml_dtypes.bfloat16))
        for scale in 1, 1 + 2**-50, 1 - 2**-50, 1e-290, 1e290:
            check("truncdfhf2", doubles * scale, np.float16)
    power = library["__powidf2"]
    power.restype = ctypes.c_double
    assert [power(ctypes.c_double(2), n) for n in (0, 5, -3, -(2**31))] == [1, 32, 0.125, 0]


def test_copies_between_any_two_layouts(tools):
    random, cases, functions = np.random.default_rng(0), [], []
    for at in range(60):
        shape = [int(n) for n in random.choice([1, 2, 3, 35], random.integers(0, 5))]
        dtype = str(random.choice(["uint8", "int16", "float32", "int64", "complex128"]))
        to, source = (strides(shape, random.permutation(len(shape))) for _ in range(2))
        text = copying.statement(dtype, shape, ("to", to), ("from", source))
        functions.append(f"void f{at}(prejit_run* run, char* to, char* from) {{ {text} }}")
        cases.append((np.dtype(dtype), shape, to, source))
    text = "\n".join(['#include "pool.c"\n#include "run.c"', *functions])
    library = load(tools, tools.compile(text, *EXPORTING), tools.compile('#include "unload.c"'))
    library.prejit_pool_open.restype = ctypes.c_void_p
    pool = ctypes.c_void_p(library.prejit_pool_open(3))
    for at, (dtype, shape, *sides) in enumerate(cases):
        given = random.integers(1, 100, int(np.prod(shape))).astype(dtype)
        got = np.zeros_like(given)
        library[f"f{at}"](ctypes.byref(pool), got.ctypes, given.ctypes)
        views = (
            np.lib.stride_tricks.as_strided(array, shape, [s * dtype.itemsize for s in steps])
            for array, steps in zip((got, given), sides, strict=True)
        )
        np.testing.assert_array_equal(*views)
    library.prejit_pool_close(pool)


def test_any_text_survives_as_a_string_and_stays_in_a_comment(tools):
    random = np.random.default_rng(0)
    texts = ["".join(random.choice(list('"\\?/*\n\r\t07aé😀 %'), 12)) for _ in range(200)]
    lines = (f"{syntax.comment(text)}\n{syntax.string(text)}," for text in texts)
    source = "const char* texts[] = {" + "\n".join(lines) + "};"
    library = load(tools, tools.compile(source, *EXPORTING, "-trigraphs", "-Wall", "-Werror"))
    assert [each.decode() for each in (ctypes.c_char_p * 200).in_dll(library, "texts")] == texts


def test_names_are_made_distinct_and_the_first_of_each_is_kept():
    assert syntax.distinct(["a", "a", "a_2", "a", "a_2"]) == ["a", "a_3", "a_2", "a_4", "a_2_2"]


def test_a_feature_that_cannot_be_checked_is_refused():
    assert Level.of("cpu:native", "x86_64", ["aes", "sse2"]).march == "x86-64"
    with pytest.raises(UnsupportedError, match="egpr"):
        Level.of("cpu:native", "x86_64", ["avx", "egpr"])
