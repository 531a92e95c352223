"""Loading in a fresh process that has never imported jax."""

import dataclasses
import importlib.metadata
import platform
import shutil
import subprocess
import sysconfig
import textwrap
import zipfile

import jax
import jax.numpy as jnp
import jaxlib
import ml_dtypes
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import prejit
from prejit import Program, runtime
from prejit.runtime.pjrt.drivers import cpu
from tests.support import process
from tests.support.bundles import assert_same, with_manifest

RNG = np.random.default_rng(0)
W, X = (RNG.normal(size=shape).astype("f4") for shape in ((64, 64), (8, 64)))
V2, V3, V4 = (f"cpu:x86-64-v{level}" for level in (2, 3, 4))

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 host")

PRELUDE = """
import sys
import numpy as np
from prejit import runtime
data = np.load("data.npz")
w, x, expected = data["w"], data["x"], data["expected"]
def same(a, b): np.testing.assert_allclose(np.asarray(a), b, rtol=1e-4, atol=1e-4)
"""


def layer(w, x):
    return jnp.tanh(x @ w)


def sharded():
    mesh = {"data": -1, "model": 2}
    return Program.from_jax(layer, W, X, mesh=mesh, in_shardings=(P(None, "model"), P("data")))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loading")
    np.savez(folder / "data.npz", w=W, x=X, expected=jax.jit(layer)(W, X))
    prejit.build(sharded(), "cpu:4").save(folder / "sharded.prejit")
    prejit.build(Program.from_jax(layer, W, X), "cpu").save(folder / "single.prejit")
    return folder


def fresh(folder, script, *arguments, **options):
    return process.python(PRELUDE + textwrap.dedent(script), *arguments, cwd=folder, **options)


def test_it_runs_with_no_jax_no_compiler_and_no_output(folder):
    done = fresh(
        folder,
        """
        model = runtime.load("sharded.prejit")
        assert model.target.endswith(":4") and len(model.devices) == 4
        assert [str(leaf.sharding) for leaf in model.signatures[0].inputs] == [
            "P(None, 'model')", "P('data', None)"]
        for _ in range(3):
            y = model(model.put(w), x)
            same(y, expected)
        assert (y.shape, y.dtype, len(y)) == ((8, 64), "float32", 8)
        assert {shard.data.shape for shard in runtime.local_shards(y)} == {(4, 32)}
        same(np.from_dlpack(y), expected)
        same(y[2], expected[2])
        same(model(w, y), np.tanh(expected @ w))
        single = runtime.load("single.prejit")
        same(single(w, y), np.tanh(expected @ w))
        loaded = {name.split(".")[0] for name in sys.modules}
        assert not loaded & {"jax", "scipy", "absl"}
        assert not [name for name in sys.modules if name.startswith("prejit.compiler")]
        """,
    )
    assert done.stdout + done.stderr == ""


def test_without_jax_repeated_calls_still_notice_odd_numpy_arguments(folder):
    script = """
        model = runtime.load("single.prejit")
        placed, swapped = model.put(w), x.astype(">f4")
        for arguments in [(placed, x)] * 3 + [(placed, swapped), (w, x), (w.astype(">f4"), x)] * 3:
            same(model(*arguments), expected)
        bound = model.bind(w)
        for argument in (x, x, x, swapped, model.put(x, 1), x):
            same(bound(argument), expected)
        same(bound(x=x), expected)
        bound(np.ma.masked_less(x, 0))
        """
    assert "is a masked array" in fresh(folder, script, status=1).stderr.splitlines()[-1]


def test_nothing_is_compiled_from_load_to_any_call(folder):
    script = """
        import jax
        compiled = []
        jax.monitoring.register_event_duration_secs_listener(
            lambda event, *_, **__: compiled.append(event) if "backend_compile" in event else None)
        for name in ("sharded.prejit", "single.prejit"):
            model = runtime.load(name, warm_up=True)
            for argument in (x, jax.device_put(x), x.astype(">f4")):
                same(model(w, model(w, argument)), np.tanh(expected @ w))
        import glob
        assert not compiled and not glob.glob("dump/*before_optimizations*")
        jax.jit(lambda x: x + 1)(x)
        assert compiled and glob.glob("dump/*before_optimizations*")
        """
    fresh(folder, script, env={"XLA_FLAGS": "--xla_dump_to=dump"})


@pytest.mark.parametrize("first", ["runtime", "jax", "jax, started"])
def test_it_works_beside_jax_whichever_comes_first(folder, first):
    fresh(
        folder,
        """
        if sys.argv[1] != "runtime":
            import jax
        if sys.argv[1] == "jax, started":
            assert jax.device_count() == 1
        model = runtime.load("sharded.prejit")
        early, placed = [model(w, x) for _ in range(2)][1], model.put(w)
        import jax, jax.numpy as jnp
        assert jnp.ones(1).dtype == "float32" and not jax.config.jax_enable_x64
        for _ in range(3):
            late = model(placed, jnp.asarray(x))
            for y in (early, late):
                same(runtime.to_jax(y) + jnp.ones(64), expected + 1)
                same(y * 2, expected * 2)
        assert jax.device_count() == (1 if sys.argv[1] == "jax, started" else 4)
        """,
        first,
    )


def test_narrow_dtypes_and_classes_need_no_jax(tmp_path):
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class State:
        half: object
        key: object

    def step(state):
        return State(state.half * 2, jax.random.split(state.key)[0])

    state = State(np.ones((4, 2), ml_dtypes.bfloat16), jax.random.key(0))
    program = Program.from_jax(step, state, mesh={"d": 2}, in_shardings=(State(P("d"), P()),))
    prejit.build(program, "cpu").save(tmp_path / "b.prejit")
    done = process.python(
        """
        import sys, ml_dtypes, numpy as np
        from prejit import runtime
        model = runtime.load(sys.argv[1])
        state = {"half": np.ones((4, 2), ml_dtypes.bfloat16), "key": np.zeros(2, "u4")}
        for _ in range(3):
            state = model(state)
        class Foreign:
            __dlpack__, __dlpack_device__ = state.half.__dlpack__, state.half.__dlpack_device__
        state = model(state._replace(half=Foreign()))
        half = np.asarray(state.half)
        print(half.dtype, half.sum(), state.key.tolist(), "jax" in sys.modules)
        """,
        tmp_path / "b.prejit",
    )
    key = jax.random.key_data(step(step(step(step(state)))).key).tolist()
    assert done.stdout == f"bfloat16 128 {key} False\n"


@pytest.fixture(scope="module")
def levels(folder):
    """Bundles for an emulated Haswell, which has AVX2 and no AVX-512."""
    if not shutil.which("qemu-x86_64"):
        pytest.skip("needs qemu-x86_64, from the qemu-user package")
    if jaxlib.__version__.startswith("0.10") and not cpu.has_feature("avx512f"):
        pytest.skip("jax 0.10 cannot build above this machine's level")
    bundle = prejit.build(Program.from_jax(layer, W, X), [V2, V3, V4])
    bundle.save(folder / "all.prejit")
    prejit.Compiler(V4).link(bundle).save(folder / "v4.prejit")
    return folder


@on_x86
def test_a_lesser_cpu_runs_its_own_level_and_refuses_a_higher_one(levels):
    done = fresh(
        levels,
        """
        model = runtime.load("all.prejit")
        same(model(w, x), expected)
        print(model.target)
        try:
            runtime.load("v4.prejit")
        except runtime.IncompatibleError as error:
            print(error)
        """,
        prefix=["qemu-x86_64", "-cpu", "Haswell"],
    )
    assert done.stdout.startswith(f"{V3}\n")
    assert f"{V4}: this CPU lacks avx512" in done.stdout
    assert all(line.startswith("qemu-x86_64: warning") for line in done.stderr.splitlines())


@on_x86
def test_target_forces_a_variant_in_any_spelling(levels):
    path = levels / "all.prejit"
    assert runtime.load(path).target == (V4 if cpu.has_feature("avx512vl") else V3)
    assert runtime.load(path, target="cpu").target == runtime.load(path).target
    for spelling in ("CPU:AVX2", V3, prejit.Target.parse(V3)):
        assert runtime.load(path, target=spelling).target == V3
    with pytest.raises(runtime.IncompatibleError, match=f"no variant 'gpu'.* It has: {V2}"):
        runtime.load(path, target="gpu")


@pytest.mark.parametrize(
    ("mistake", "remedy"),
    [
        (lambda bundle: runtime.load(b"PK\3\4\0"), "Give a str or a Path"),
        (lambda bundle: bundle.save(None), "Give a str or a Path"),
        (lambda bundle: runtime.load(bundle, devices=2), "Give a list"),
        (lambda bundle: runtime.register_handler("mine", print), "Give a capsule"),
    ],
)
def test_an_argument_of_the_wrong_kind_gets_the_remedy(mistake, remedy):
    with pytest.raises(prejit.UsageError, match=remedy):
        mistake(prejit.build(Program.from_jax(layer, W, X), "cpu"))


def test_a_bundle_for_this_machine_runs_on_it():
    model = runtime.load(prejit.build(Program.from_jax(layer, W, X)))
    assert model.target == "cpu:native"
    assert_same(model(W, X), layer(W, X))


def test_another_jaxlib_is_refused_until_the_bundle_is_rebuilt(folder, tmp_path):
    def age(manifest):
        manifest["variants"][0]["requirements"][0]["versions"] = [["jaxlib", "0.4.1"]]

    old = with_manifest(folder / "sharded.prejit", tmp_path / "old.prejit", age)
    installed = importlib.metadata.version("jaxlib")
    with pytest.raises(
        runtime.IncompatibleError, match=f"0.4.1.*{installed}.*prejit rebuild {old}"
    ):
        runtime.load(old)
    process.command("rebuild", old)
    assert_same(runtime.load(old)(W, X), layer(W, X))


def test_a_later_format_asks_for_an_upgrade(folder, tmp_path):
    later = with_manifest(folder / "single.prejit", tmp_path / "b", lambda m: m.update(format=99))
    with pytest.raises(runtime.IncompatibleError, match=r"format 99.*Upgrade prejit"):
        runtime.load(later)


def test_the_file_is_a_plain_zip_with_aligned_members(folder):
    with zipfile.ZipFile(folder / "sharded.prejit") as archive:
        assert archive.testzip() is None
        assert archive.namelist()[0] == "manifest.json"
        whole = (folder / "sharded.prejit").read_bytes()
        large = [each for each in archive.infolist() if each.file_size >= 4096]
        assert large
        assert all(whole.index(archive.read(each)) % 4096 == 0 for each in large)
        stamps = {(each.date_time[0], each.compress_type) for each in archive.infolist()}
        assert stamps == {(1980, zipfile.ZIP_STORED)}


HANDLER = """
#include "xla/ffi/api/c_api.h"
extern "C" XLA_FFI_Error* Triple(XLA_FFI_CallFrame* frame) {
  if (frame->extension_start && frame->extension_start->type == XLA_FFI_Extension_Metadata) {
    XLA_FFI_Metadata* about = ((XLA_FFI_Metadata_Extension*)frame->extension_start)->metadata;
    about->api_version.major_version = XLA_FFI_API_MAJOR;
    about->api_version.minor_version = XLA_FFI_API_MINOR;
    return 0;
  }
  XLA_FFI_Buffer *in = (XLA_FFI_Buffer*)frame->args.args[0];
  XLA_FFI_Buffer *out = (XLA_FFI_Buffer*)frame->rets.rets[0];
  for (int i = 0; i < in->dims[0] * in->dims[1]; ++i)
    ((float*)out->data)[i] = 3 * ((float*)in->data)[i];
  return 0;
}
"""


def test_the_users_handler_is_named_until_it_is_registered(folder):
    compiler = shutil.which("c++") or shutil.which(sysconfig.get_config_var("CXX").split()[0])
    if not compiler:
        pytest.skip("needs a C++ compiler")
    (folder / "triple.cc").write_text(HANDLER)
    flags = ["-shared", "-fPIC", "-std=c++17", "-I", jax.ffi.include_dir()]
    subprocess.run([compiler, *flags, "triple.cc", "-o", "triple.so"], cwd=folder, check=True)
    call = jax.ffi.ffi_call("my_triple", jax.ShapeDtypeStruct(X.shape, X.dtype))
    prejit.build(Program.from_jax(lambda x: call(x) + 1, X), "cpu").save(folder / "ffi.prejit")
    done = fresh(
        folder,
        """
        import ctypes
        try:
            runtime.load("ffi.prejit")
        except runtime.IncompatibleError as error:
            print(error)
        runtime.register_handler("my_triple", ctypes.CDLL("./triple.so").Triple)
        same(runtime.load("ffi.prejit")(x), x * 3 + 1)
        """,
    )
    assert "handler 'my_triple', which is not registered" in done.stdout
