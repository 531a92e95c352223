"""A library as its callers see it: the C interface, the header, and the files' manners."""

import ctypes
import io
import platform
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

import prejit
from tests.compiler.native import support
from tests.compiler.native.support import INVALID_ARGUMENT, MISMATCH, OK, OVERLAP, aligned, tensors

X86 = platform.machine() == "x86_64"
STRICT = "-Wall", "-Wextra", "-Werror", "-pedantic"
RANDOM = np.random.default_rng(0)
W, B = (RANDOM.normal(size=shape).astype(np.float32) for shape in ((3, 40), (40,)))
NAMES = "int", "errno", "a b", "a_b", "a_b_2", "*/ #error\n", "\\", "??/", "é", "", "%s%n"


def affine(params, x):
    return x * params["w"] + params["b"]


def listed():
    params, state = {"b": B, "w": W}, np.zeros((512, 512), np.float32)
    return [
        *(prejit.Program.from_jax(affine, params, np.ones((n, 3, 40), "f")) for n in (10, 2)),
        prejit.Program.from_jax(
            lambda state, x: (jnp.tanh(state) + x, x * x),
            state,
            np.float32(0),
            donate_argnums=0,
            name="step",
        ),
        prejit.Program.from_jax(lambda d: d, dict.fromkeys(NAMES, B), name='class "é" ??/'),
        prejit.Program.from_jax(lambda: (), name="nothing"),
    ]


@pytest.fixture(scope="module")
def lowered():
    return prejit.Compiler(support.LEVELS[-1]).compile(listed())


@pytest.fixture(scope="module")
def library(tmp_path_factory, lowered):
    folder = tmp_path_factory.mktemp("library")
    return support.Library(prejit.build_native(lowered, output=folder / "libmodel.so"))


@pytest.fixture
def session(library):
    with support.Session(library, 2) as opened:
        yield opened


def x_and_y(rows=2):
    x = RANDOM.normal(size=(rows, 3, 40)).astype(np.float32)
    return aligned(x), aligned(np.zeros_like(x))


@pytest.mark.parametrize("rows", [2, 10])
def test_shapes_pick_the_signature(session, rows):
    x, _ = x_and_y(rows)
    support.assert_close(session.run("affine", B, W, x), [x * W + B])


def test_description(library):
    described = library.description
    assert (described["abi"], described["prefix"]) == (1, "model")
    first = described["signatures"][0]
    assert first["function"] == "model_call_affine_0"
    assert [(each["path"], each["shape"], each["dtype"]) for each in first["arguments"]] == [
        ("params['b']", [40], "float32"),
        ("params['w']", [3, 40], "float32"),
        ("x", [2, 3, 40], "float32"),
    ]
    assert [each["result"] for each in described["signatures"][-1]["arguments"]] == [0, -1]


def view_of(array, random):
    """The same elements, somewhere in a larger buffer, with any order and sign of strides."""
    order, steps = random.permutation(array.ndim), random.choice([1, 1, 2, -1, -3], array.ndim)
    shape = [array.shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
    whole = aligned(np.full(shape, 7, array.dtype), random.choice([0, 1, 4, 32]))
    view = whole[tuple(slice(None, None, step) for step in steps)].transpose(np.argsort(order))
    view[...] = array
    return view, whole


def test_misaligned_and_strided_tensors_are_copied(session):
    for seed in range(200):
        random, (x, y) = np.random.default_rng(seed), x_and_y(10)
        views = [view_of(each, random) for each in (B, W, x, y)]
        *arguments, result = (view for view, _ in views)
        assert session.call("affine", arguments, [result]) == OK, session.error
        support.assert_close([result], [x * W + B])
        assert (views[-1][1] == 7).sum() == views[-1][1].size - y.size


def test_broadcast_arguments_and_byte_offsets(session):
    x, y = x_and_y()
    arguments = tensors([B, np.broadcast_to(W[0], W.shape), x])
    arguments[2].data -= 24
    arguments[2].byte_offset, arguments[2].strides = 24, None
    assert session.call("affine", arguments, [y]) == OK, session.error
    support.assert_close([y], [x * W[0] + B])


@pytest.mark.parametrize(
    ("field", "value", "status", "message"),
    [
        ("data", None, INVALID_ARGUMENT, "affine: argument params['w'] has NULL for its data"),
        ("device_type", 2, INVALID_ARGUMENT, "is on another device"),
        ("bits", 16, MISMATCH, "is float16[3,40], but the library was built for float32[3,40]"),
        ("code", 200, MISMATCH, "{code 200, 32 bits, 1 lanes}[3,40]"),
        ("lanes", 4, MISMATCH, "4 lanes"),
        ("ndim", 1, MISMATCH, "is float32[3], but"),
        ("ndim", -1, MISMATCH, "-1 dimensions"),
        ("shape", None, MISMATCH, "a NULL shape"),
        ("strides", (ctypes.c_int64 * 2)(1 << 62, 1), INVALID_ARGUMENT, "reach outside memory"),
    ],
)
def test_a_bad_tensor_is_a_status_and_a_message(session, field, value, status, message):
    x, y = x_and_y()
    arguments = tensors([B, W, x])
    setattr(arguments[1], field, value)
    assert session.call("affine", arguments, [y]) == status
    assert message in session.error
    assert not y.any()
    assert session.call("affine", [B, W, x], [y]) == OK


def test_a_bad_call_is_a_status_and_a_message(session):
    x, y = x_and_y()
    for call, status, message in [
        (("afine", [B, W, x], [y]), support.UNKNOWN_ENTRY, "The library has: affine, class"),
        (("affine", [B, W], [y]), MISMATCH, "arguments is 2, but it takes 3"),
        (("affine", [B, W, x], [y, y]), MISMATCH, "results is 2, but it returns 1"),
        (("affine", [B, W, x[:1]], [y]), MISMATCH, "the nearest of 2 signatures"),
        (("affine", [B, W, x], [y[0]]), MISMATCH, "is float32[3,40], but"),
        (("affine", [B, W, x], [x]), OVERLAP, "overlaps argument x"),
        (("affine", [y[1, 2], W, x], [y]), OVERLAP, "overlaps argument params['b']"),
        (("affine", [B, W, x], [np.broadcast_to(y[0], y.shape)]), OVERLAP, "its elements overlap"),
    ]:
        assert session.call(*call) == status
        assert message in session.error
    assert not y.any()


def test_overlap_is_found_exactly(session):
    memory, count, seen = aligned(np.zeros(40 * 100, np.float32)), len(NAMES), set()
    for seed in range(300):
        random = np.random.default_rng(seed)
        starts = random.permutation(99)[: 2 * count] * 40 + (random.random(2 * count) < 0.3)
        views = [memory[start : start + 40] for start in starts]
        pairs = ((a, b) for at, b in enumerate(starts) if at >= count for a in starts[:at])
        want = OVERLAP if any(abs(a - b) < 40 for a, b in pairs) else OK
        assert session.call('class "é" ??/', views[:count], views[count:]) == want
        seen.add(want)
    assert seen == {OK, OVERLAP}


def test_a_donated_argument_may_be_its_result_and_no_more(session):
    memory, x, y = aligned(np.ones((513, 512), np.float32)), np.float32([3]), np.float32([0])
    x, y = x.reshape(()), y.reshape(())
    assert session.call("step", [memory[:-1], x], [memory[1:], y]) == OVERLAP
    assert session.call("step", [memory[:-1], x], [memory[:-1], y]) == OK
    np.testing.assert_allclose(memory[:-1], np.tanh(1) + 3, rtol=1e-6)


def test_bind_copies_leading_leaves_for_every_signature(library, session):
    b, w = B.copy(), np.asfortranarray(W)
    assert session.bind("affine", [b, w]) == OK
    b[:], w[:] = 0, 0
    assert session.bind("affine", [W]) == MISMATCH
    assert "params['b']" in session.error
    for rows in 2, 10:
        x, _ = x_and_y(rows)
        support.assert_close(session.run("affine", x), [x * W + B])
    x, y = x_and_y()
    assert session.call("affine", [B, W, x], [y]) == MISMATCH
    assert "takes 1 after those that are bound" in session.error
    support.assert_close(library("affine", B, W, x), [x * W + B])
    assert session.bind("affine", [B, W, x]) == OK
    support.assert_close(session.run("affine"), [x * W + B])
    assert session.bind("affine", []) == OK
    assert session.call("affine", [B, W, x], [y]) == OK


def test_a_bound_leaf_is_not_written_though_it_is_donated(session):
    assert session.bind("step", [np.zeros((512, 512), np.float32)]) == OK
    for _ in range(2):
        assert (session.run("step", np.float32(2))[0] == 2).all()


def test_it_is_an_ordinary_library(library):
    elf = ELFFile(io.BytesIO(library.path.read_bytes()))
    tags = list(elf.get_section_by_name(".dynamic").iter_tags())
    needed = {tag.needed for tag in tags if tag["d_tag"] == "DT_NEEDED"}
    assert needed <= {"libc.so.6", "libm.so.6", "libpthread.so.0"}
    assert not any(tag["d_tag"] == "DT_TEXTREL" for tag in tags)
    assert not any(each["p_flags"] & 3 == 3 for each in elf.iter_segments())  # Write and execute.
    symbols = elf.get_section_by_name(".dynsym").iter_symbols()
    exported = {each.name for each in symbols if each["st_shndx"] != "SHN_UNDEF"}
    header = library.made.header.read_text()
    assert "model_open" in exported
    assert all(f" {name}(" in header for name in exported)
    assert all(name.startswith("model_") for name in exported)


@pytest.mark.parametrize("compiler", ["gcc -xc -std=c99", "g++ -xc++ -std=c++11"])
def test_the_header_is_valid_whatever_the_names(library, compiler):
    text = b'#include <errno.h>\n#include "model.h"\n#include "model.h"\n'
    flags = *STRICT, "-fsyntax-only", f"-I{library.path.parent}"
    support.run(*compiler.split(), *flags, "-", input=text)


@pytest.mark.parametrize("sanitizers", ["", "address,undefined", "thread"])
def test_from_c_with_two_libraries_in_one_program(tmp_path, lowered, sanitizers):
    other = prejit.Program.from_jax(lambda x: x + 1, np.float32(0), name="step")
    second = prejit.build_native(other, support.LEVELS[-1], tmp_path / "libother.a")
    if sanitizers:
        first = support.build_sanitized(lowered, tmp_path / "libmodel.a", sanitizers)
        flags = support.sanitizer_flags(sanitizers)
    else:
        first, flags = prejit.build_native(lowered, output=tmp_path / "libmodel.a"), STRICT
    files = support.HERE / "caller.c", first.path, second.path, "-o", tmp_path / "caller"
    support.run("gcc", *flags, f"-I{tmp_path}", *files, "-lm", "-lpthread")
    assert support.run(*support.without_randomization(tmp_path / "caller")) == b"done\n"
    names = support.run("nm", "-gj", "--defined-only", second.path).decode().split()
    assert "other_open" in names
    assert all(name.startswith("other_") or name.endswith(".o:") for name in names)


def test_a_program_may_fork_after_unloading_it(library, tmp_path):
    support.run("gcc", *STRICT, support.HERE / "unloader.c", "-ldl", "-o", tmp_path / "unloader")
    assert support.run(tmp_path / "unloader", library.path) == b"done\n"


@pytest.mark.skipif(not X86 or not shutil.which("qemu-x86_64"), reason="needs qemu-x86_64")
def test_open_picks_the_best_level_that_the_processor_has(tmp_path):
    levels = ["cpu:x86-64-v3", "cpu:x86-64-v4"] if len(support.LEVELS) == 3 else ["cpu:x86-64-v3"]
    program = prejit.Program.from_jax(lambda x: jnp.tanh(x) * x, W)
    prejit.build_native(program, levels, tmp_path / "libmodel.a")
    files = support.HERE / "piped.c", tmp_path / "libmodel.a", "-o", tmp_path / "piped"
    support.run("gcc", f"-I{tmp_path}", *files, "-lm", "-lpthread")

    def on(processor):
        emulator = ("qemu-x86_64", "-cpu", processor) if processor else ()
        command = *emulator, tmp_path / "piped", 0, 1, W.nbytes, W.nbytes
        return support.attempt(*command, input=W.tobytes())

    for processor, level in (None, levels[-1]), ("Haswell", levels[0]):
        done = on(processor)
        assert done.stderr.decode().endswith(f"{level}\n")
        got = np.frombuffer(done.stdout, np.float32).reshape(W.shape)
        support.assert_close([got], support.plain(jax.jit(lambda x: jnp.tanh(x) * x)(W)))
    for processor in "qemu64", "IvyBridge", "Haswell,-xsave", "Haswell,-fma":
        done = on(processor)
        assert done.returncode == support.UNSUPPORTED_CPU
        assert b"Build it for a lower level too" in done.stderr
