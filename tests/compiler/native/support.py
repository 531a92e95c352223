"""Builds several functions into one library, and calls them through ctypes or from C."""

import ctypes
import json
import subprocess
from pathlib import Path
from unittest import mock

import jax
import numpy as np

import prejit
from prejit.compiler.native import build as native_build
from prejit.compiler.native import dtypes, toolchain
from prejit.compiler.target import catalogue
from prejit.runtime.devices.cpu_features import has_feature

LEVELS = [
    f"cpu:{chip.name}"
    for chip in catalogue.chips("cpu")
    if chip.architecture == catalogue.host_architecture()
    and chip.features
    and all(map(has_feature, chip.features))
]
"""Those that this machine runs, the best last."""

OK, INVALID_ARGUMENT, UNKNOWN_ENTRY, MISMATCH, OVERLAP, UNSUPPORTED_CPU = range(6)
HERE = Path(__file__).parent


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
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


def aligned(array, offset=0):
    """A copy that starts `offset` bytes after a multiple of 64."""
    array = np.asarray(array)
    raw = np.empty(array.nbytes + 64 + offset, np.uint8)
    start = -raw.ctypes.data % 64 + offset
    copy = raw[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def tensors(arrays):
    """An array of tensors that are views of numpy's arrays."""
    made = (Tensor * len(arrays))()
    made.arrays = list(arrays)
    for tensor, array in zip(made, arrays, strict=True):
        dtype, numbers = dtypes.BY_NAME[array.dtype.name], ctypes.c_int64 * array.ndim
        tensor.data, tensor.device_type, tensor.ndim = array.ctypes.data, 1, array.ndim
        tensor.code, tensor.bits, tensor.lanes = dtype.code, dtype.bits, 1
        tensor.shape = numbers(*array.shape)
        tensor.strides = numbers(*(stride // array.itemsize for stride in array.strides))
    return made


def plain(tree):
    """The leaves as numpy arrays, with random keys as their data."""

    def convert(leaf):
        if getattr(leaf, "dtype", None) == jax.dtypes.float0:
            return np.zeros(leaf.shape, bool)
        is_key = jax.dtypes.issubdtype(getattr(leaf, "dtype", float), jax.dtypes.prng_key)
        return np.array(jax.random.key_data(leaf) if is_key else jax.numpy.asarray(leaf))

    return [convert(leaf) for leaf in jax.tree.leaves(tree)]


def _packed(array):
    """An aligned array of the same type, whose memory starts with the elements as C has them."""
    copy = aligned(array)
    data = dtypes.pack(array.tobytes(), dtypes.BY_NAME[array.dtype.name].bits)
    copy.reshape(-1).view(np.uint8)[: len(data)] = np.frombuffer(data, np.uint8)
    return copy


def _unpacked(data, like):
    bits = dtypes.BY_NAME[like.dtype.name].bits
    raw = np.frombuffer(data, np.uint8)
    if bits < 8:
        spread = np.unpackbits(raw, count=like.size * bits, bitorder="little").reshape(-1, bits)
        raw = np.packbits(spread, axis=1, bitorder="little")
    return raw.view(like.dtype).reshape(like.shape)


def assert_close(got, want, name="", rtol=1e-5, atol=1e-5):
    assert [(x.dtype, x.shape) for x in got] == [(x.dtype, x.shape) for x in want], name
    for x, y in zip(got, want, strict=True):
        if jax.numpy.issubdtype(y.dtype, jax.numpy.inexact):
            wide = np.complex128 if y.dtype.kind == "c" else np.float64
            np.testing.assert_allclose(x.astype(wide), y.astype(wide), rtol, atol, err_msg=name)
        else:
            np.testing.assert_array_equal(x, y, err_msg=name)


class Session:
    """Each method returns the status."""

    def __init__(self, library, threads=1):
        self.library, self.handle = library, ctypes.c_void_p()
        status = library.function("open")(threads, ctypes.byref(self.handle))
        assert status == OK, self.error

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.library.function("close", None)(self.handle)

    @property
    def error(self):
        return self.library.function("error", ctypes.c_char_p)(self.handle).decode()

    def call(self, entry, arguments, results, function="call"):
        ins, outs = (tensors(e) if isinstance(e, list) else e for e in (arguments, results))
        call = self.library.function(function)
        return call(self.handle, entry.encode(), ins, len(ins), outs, len(outs))

    def bind(self, entry, arrays):
        bind = self.library.function("bind")
        return bind(self.handle, entry.encode(), tensors(arrays), len(arrays))

    def run(self, entry, *args):
        """The leaves of the results."""
        arguments = tensors(list(map(_packed, plain(args))))
        own = (s for s in self.library.description["signatures"] if s["entry"] == entry)
        shapes = (Tensor * len(next(own)["results"]))()
        assert self.call(entry, arguments, shapes, "result_shapes") == OK, self.error
        names = {(each.code, each.bits): name for name, each in dtypes.BY_NAME.items()}
        results = [aligned(np.ones(t.shape[: t.ndim], names[t.code, t.bits])) for t in shapes]
        assert self.call(entry, arguments, results) == OK, self.error
        return [_unpacked(each.tobytes(), each) for each in results]


class Library:
    def __init__(self, made, cases=None):
        self.made, self.path, self.cases = made, made.path, cases
        self._library = ctypes.CDLL(str(made.path))
        self.description = json.loads(self.function("describe", ctypes.c_char_p)())

    def function(self, name, returns=ctypes.c_int):
        function = self._library[f"{self.made.prefix}_{name}"]
        function.restype = returns
        return function

    def __call__(self, entry, *args, threads=2):
        with Session(self, threads) as session:
            return session.run(entry, *args)

    def check(self, entry, **tolerances):
        """Compares with jax.jit, on the example arguments."""
        function, *args = self.cases[entry]
        assert_close(self(entry, *args), plain(jax.jit(function)(*args)), entry, **tolerances)


def programs(cases):
    return [
        case if isinstance(case, prejit.Program) else prejit.Program.from_jax(*case, name=name)
        for name, case in cases.items()
    ]


def build(folder, cases, targets=None, **settings):
    """`cases` has (function, *example arguments) or a Program for each entry point."""
    output = Path(folder, f"libmodel{len(list(Path(folder).glob('*.so')))}.so")
    made = prejit.build_native(programs(cases), targets or LEVELS[-1], output, **settings)
    return Library(made, cases)


def attempt(*command, **more):
    listed = list(map(str, command))
    return subprocess.run(listed, capture_output=True, timeout=120, check=False, **more)


def run(*command, **more):
    done = attempt(*command, **more)
    assert done.returncode == 0, (done.stdout[-2000:] + done.stderr).decode(errors="replace")
    return done.stdout


def sanitizer_flags(sanitizers):
    return "-g", "-Wall", "-Wextra", "-Werror", f"-fsanitize={sanitizers}", "-fno-sanitize-recover"


def build_sanitized(listed, output, sanitizers, targets=None, **settings):
    """A static library, all of whose C is compiled by gcc with some sanitizers."""

    class Sanitizing(toolchain.Toolchain):
        def compile(self, source, *flags):
            options = [*toolchain.FLAGS, *flags, "-O1", *sanitizer_flags(sanitizers)]

            def make():
                path = self.folder / f"{id(options)}.gcc"
                files = f"-iquote{toolchain.SOURCES}", "-xc", "-", "-o", path
                run("gcc", "-c", *options, *files, input=source.encode())
                return path.read_bytes()

            return self.cached(("gcc", toolchain.sources_digest(), options, source), make)

        def missing(self, symbols):
            return []

    with mock.patch.object(native_build, "Toolchain", Sanitizing):
        return prejit.build_native(listed, targets or LEVELS[-1], output, **settings)


def without_randomization(program):
    """gcc 12's sanitizers fail to start in some of the address spaces of newer kernels."""
    can = (
        subprocess.run(["setarch", "-R", "true"], capture_output=True, check=False).returncode == 0
    )
    return ("setarch", "-R", program) if can else (program,)


def run_sanitized(folder, cases, sanitizers, targets=None, **tolerances):
    """Calls each entry point from C with three threads, and compares with jax.jit."""
    folder = Path(folder)
    made = build_sanitized(programs(cases), folder / "libmodel.a", sanitizers, targets)
    flags = *sanitizer_flags(sanitizers), f"-I{folder}", "-lm", "-lpthread"
    run("gcc", HERE / "piped.c", made.path, *flags, "-o", folder / "piped")
    command = without_randomization(folder / "piped")
    for number, (name, (function, *args)) in enumerate(sorted(cases.items())):
        given, want = plain(args), plain(jax.jit(function)(*args))
        sizes = [dtypes.BY_NAME[x.dtype.name].size(x.size) for x in (*given, *want)]
        data = b"".join(_packed(x).tobytes()[:size] for x, size in zip(given, sizes, strict=False))
        output, got = run(*command, number, len(given), *sizes, input=data), []
        for like, size in zip(want, sizes[len(given) :], strict=True):
            got.append(_unpacked(output[:size], like))
            output = output[size:]
        assert_close(got, want, name, **tolerances)
