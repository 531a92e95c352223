"""`build_native` and `prejit native`: what they take, what they refuse, and what they write."""

import os
import re
import sys
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec

import prejit
from prejit.compiler.native import toolchain
from tests.compiler.native import support
from tests.support import process

LEVEL = support.LEVELS[-1]
X = np.linspace(0, 1, 8, dtype=np.float32)


def program(function=lambda x: jnp.tanh(x) + 1, *args, **settings):
    return prejit.Program.from_jax(function, *args or [X], name="f", **settings)


def test_programs_objects_and_bundles_give_the_same_bytes(tmp_path):
    one = program()
    prejit.Compiler(LEVEL).compile(one).save(tmp_path / "object")
    bundle = prejit.build(one, support.LEVELS[0])
    made = [
        prejit.build_native(one, LEVEL, tmp_path / "a" / "libm-1.so", cache=False),
        prejit.build_native(tmp_path / "object", output=tmp_path / "b" / "libm-1.so"),
        prejit.build_native([bundle], [LEVEL], tmp_path / "c" / "libm-1.so", jobs=1),
    ]
    assert len({(each.path.read_bytes(), each.header.read_bytes()) for each in made}) == 1
    assert (made[0].header.name, made[0].targets) == ("m_1.h", (LEVEL,))
    support.assert_close(support.Library(made[0])("f", X), [np.tanh(X) + 1])


def test_a_second_build_compiles_no_c_and_survives_a_damaged_cache(tmp_path):
    def build():
        with mock.patch.object(
            toolchain.Toolchain, "run", autospec=True, side_effect=toolchain.Toolchain.run
        ) as run:
            made = prejit.build_native(program(), LEVEL, tmp_path / "m.a", cache=tmp_path / "cache")
        return made.path.read_bytes(), sum("-xc" in call.args for call in run.call_args_list)

    first, compiled = build()
    assert compiled
    assert build() == (first, 0)
    smallest = min((tmp_path / "cache").glob("*.object"), key=lambda path: path.stat().st_size)
    smallest.write_bytes(smallest.read_bytes()[:-1])
    assert build() == (first, 1)


def test_weights_are_stored_once_and_mapped(tmp_path):
    weight = np.random.default_rng(0).normal(size=(1 << 17, 8)).astype(np.float32)
    cases = {"add": (lambda x: x + weight, X), "scale": (lambda x: x * weight.copy(), X)}
    library = support.build(tmp_path, cases, support.LEVELS[-2:])
    assert weight.nbytes < library.path.stat().st_size < weight.nbytes + 100_000
    library.check("scale")
    with open("/proc/self/maps", encoding="utf-8") as maps:
        rows = [line.split() for line in maps if str(library.path) in line]
    sizes = {-int.__sub__(*(int(x, 16) for x in row[0].split("-"))): row[1] for row in rows}
    assert max(sizes) >= weight.nbytes
    assert sizes[max(sizes)] == "r--p"


def test_equal_kernels_of_different_entry_points_are_stored_once(tmp_path):
    cases = {"one": (jnp.tanh, X), "two": (lambda x, y: (jnp.tanh(x), y), X, X)}
    library = support.build(tmp_path, cases, sources=tmp_path)
    library.check("two")
    (source,) = tmp_path.glob("*_cpu_*.c")
    assert (source.read_text().count("void xla"), source.read_text().count("LAUNCH(")) == (1, 2)


def test_a_handler_of_the_users_is_refused_with_its_line(tmp_path):
    def function(x):
        return jax.ffi.ffi_call("my_handler", jax.ShapeDtypeStruct(x.shape, x.dtype))(x) + 1

    line = function.__code__.co_firstlineno + 1
    message = rf"f: native_build_test.py:{line} \(ffi_call\): .*my_handler.*Build a bundle"
    with pytest.raises(prejit.BuildError, match=message):
        prejit.build_native(program(function), LEVEL, tmp_path / "libm.so")
    assert not os.listdir(tmp_path)


def test_several_devices_are_refused_with_a_line(tmp_path):
    def function(x):
        return x.sum()

    sharded = program(function, mesh={"data": 2}, in_shardings=PartitionSpec("data"))
    line = function.__code__.co_firstlineno + 1
    message = rf"native_build_test.py:{line} .*all-reduce needs 2 devices.*Build a bundle"
    with pytest.raises(prejit.BuildError, match=message):
        prejit.build_native(sharded, LEVEL, tmp_path / "libm.so")


def test_a_region_for_an_accelerator_is_refused_with_its_line(tmp_path):
    def function(x):
        with prejit.on_device("cuda"):
            return x + 1

    with pytest.raises(prejit.BuildError, match=r"(?s)native_build_test.py:\d+.*bundle"):
        prejit.build_native(program(function), LEVEL, tmp_path / "libm.so")


def test_signatures_that_differ_only_in_a_static_argument_are_refused(tmp_path):
    programs = [program(lambda x, n: x * n, X, n, static_argnums=1) for n in (2, 3)]
    with pytest.raises(prejit.UsageError, match=r"f: 2 signatures take \(float32\[8\]\)"):
        prejit.build_native(programs, LEVEL, tmp_path / "libm.so")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"targets": "cuda:h100"}, "cuda:h100 is not one.*Build a bundle"),
        ({"targets": "cpu:avx2:2"}, "one CPU device"),
        ({"targets": ["cpu:avx2", "cpu:armv8-a"]}, "a library for each"),
        ({"output": "model.dll"}, "ends in .so"),
        ({"output": None}, "ends in .so"),
        ({"output": "lib3d.so"}, "cannot start with '3d'"),
        ({"prefix": "a b"}, "cannot start with 'a b'"),
        ({"prefix": "prejit"}, "cannot start with 'prejit'"),
        ({"header": "libm.so"}, "Name another header"),
        ({"programs": jnp.tanh}, "Program.from_jax"),
        ({"programs": []}, "Program.from_jax"),
        ({"jobs": 0}, "jobs"),
    ],
)
def test_wrong_usage_writes_nothing(tmp_path, monkeypatch, settings, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(prejit.UsageError, match=message):
        prejit.build_native(**{"programs": program(), "output": "libm.so", **settings})
    assert not os.listdir(tmp_path)


def test_without_the_toolchain_the_error_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(prejit.Error, match=r"prejit\[native\]"):
        prejit.build_native(program(), LEVEL, tmp_path / "libm.so")


def test_the_command_links_a_source_with_an_object_and_needs_no_compiler(tmp_path):
    prejit.Compiler(LEVEL).compile(program()).save(tmp_path / "f.o")
    (tmp_path / "g.py").write_text(
        "import numpy, prejit\n"
        "g = prejit.Program.from_jax(lambda x: -x, numpy.ones(8, 'f'), name='g')\n"
    )
    flags = f"--target={LEVEL}", "--output=out/libnet.so.1", "--prefix=nn", "--header=inc/net.h"
    done = process.command("native", "g.py:g", "f.o", *flags, cwd=tmp_path, env={"PATH": "/none"})
    assert done.stdout == f"Wrote out/libnet.so.1 and inc/net.h for {LEVEL}.\n"
    assert "nn_call_g(" in (tmp_path / "inc/net.h").read_text()
    library = support.Library(mock.Mock(path=tmp_path / "out/libnet.so.1", prefix="nn"))
    support.assert_close([*library("f", X), *library("g", X)], [np.tanh(X) + 1, -X])


def test_the_manuals_c_program_prints_what_it_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (support.HERE.parents[2] / "docs/native.md").read_text()
    python, c = (re.search(rf"(?s)```{name}\n(.*?)```", page)[1] for name in ("python", "c"))
    exec(python, {})
    (tmp_path / "main.c").write_text(c)
    support.run("sh", "-c", "g" + re.search(r"(?m)^cc .*", page)[0])
    assert support.run("./main") == b"10 1\n"
