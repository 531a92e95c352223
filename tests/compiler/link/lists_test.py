"""`compile`, `link` and `build` over lists of targets, and merging what was built apart."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import prejit
from prejit import Program, runtime
from prejit.compiler.options import OptionSet
from tests.support import process

X = np.ones((4, 8), "f4")
ONE, TWO, THREE = (str(prejit.Target.parse(f"cpu:{count}")) for count in (1, 2, 3))
SIN, COS = (
    Program.from_jax(f, X, mesh={"d": -1}, in_shardings=P("d"), name=f.__name__)
    for f in (jnp.sin, jnp.cos)
)


@pytest.fixture
def saved(tmp_path):
    numbers = itertools.count()

    def save(bundle):
        bundle.save(path := tmp_path / f"{next(numbers)}.prejit")
        return path

    return save


def test_no_list_means_all_and_a_stranger_is_an_error():
    compiler = prejit.Compiler(["cpu:1", "cpu:2", "CPU:2"])
    assert compiler.compile(SIN).targets == compiler.compile(SIN, []).targets == (ONE, TWO)
    assert compiler.link(compiler.compile(SIN), ["cpu:2"]).targets == (TWO,)
    for step in (compiler.compile, compiler.build, compiler.link):
        with pytest.raises(prejit.UsageError, match=f"{THREE} is not one of .* {ONE}, {TWO}"):
            step([] if step == compiler.link else SIN, targets=["cpu:3"])


def test_each_target_has_its_own_options_status_log_and_binary():
    options = {"cpu": {"xla_cpu_enable_fast_math": True}, "cpu:2": {"xla_no_such_option": 1}}
    with pytest.raises(prejit.BuildError) as caught:
        prejit.build(SIN, [ONE, TWO, THREE], options=options)
    results, bundle = caught.value.results, caught.value.bundle
    assert {name: each.ok for name, each in results.items()} == {
        ONE: True,
        TWO: False,
        THREE: False,
    }
    assert "xla_no_such_option" in results[TWO].log
    assert "argument x (float32[4,8])" in results[THREE].log
    (kernel,) = bundle.plan(bundle.manifest.variants[0], 0).kernels
    assert kernel.options == (("xla_cpu_enable_fast_math", True),)
    assert results[ONE].binaries == (bundle.read(kernel.code),)
    np.testing.assert_allclose(runtime.load(bundle)(X), np.sin(X), rtol=1e-4)


def test_the_most_specific_option_wins():
    options = OptionSet.parse(["cuda:h100:8/a=4", "gpu:h100/a=3", "gpu/a=2", "a=1", "b=true"])
    found = [
        dict(options(prejit.Target.parse(t)))
        for t in ("cpu", "cuda:l4", "cuda:h100:2", "cuda:h100:8")
    ]
    assert found == [{"a": a, "b": True} for a in (1, 2, 3, 4)]


def test_an_unchanged_rebuild_generates_nothing(tmp_path):
    compiler = prejit.Compiler([ONE], cache=tmp_path)
    for programs, generated in (([SIN], 1), ([SIN], 0), ([SIN, COS], 1)):
        compiler.build(programs)
        assert compiler.results[ONE].generated == generated


def test_merging_and_cutting_give_the_bytes_of_one_build(saved, tmp_path):
    compiler = prejit.Compiler([ONE, TWO], cache=tmp_path / "cache")
    whole = saved(compiler.build([SIN, COS]))
    apart = [saved(compiler.build(p, [t])) for p in (COS, SIN) for t in (TWO, ONE)]
    linker = prejit.Compiler([TWO, ONE], cache=None)
    assert saved(linker.link(apart)).read_bytes() == whole.read_bytes()
    assert not any(result.binaries for result in linker.results.values())
    assert (
        saved(compiler.link([*apart[:2], compiler.compile(SIN)])).read_bytes() == whole.read_bytes()
    )
    process.command("link", whole, "--target=cpu:2", "-o", tmp_path / "cut")
    assert (tmp_path / "cut").read_bytes() == saved(compiler.build([SIN, COS], [TWO])).read_bytes()
    with pytest.raises(prejit.Error, match=f"{ONE} lacks a signature of 'cos'"):
        linker.link([apart[0], *apart[2:]])
    impostor = Program.from_jax(jnp.cos, X, mesh={"d": -1}, in_shardings=P("d"), name="sin")
    with pytest.raises(prejit.Error, match="'sin' has different code"):
        linker.link([whole, compiler.build(impostor)])
