"""Files that a release wrote open in every later one, and other releases of JAX are noticed."""

import platform
import shutil
from pathlib import Path

import jax
import jaxlib
import numpy as np
import pytest

import prejit
from prejit import runtime
from prejit.reports import text
from tests.compatibility import frozen
from tests.support import process
from tests.support.bundles import assert_same

HERE = Path(__file__).parent
BUNDLES = {version: HERE / f"format1-jax{version}.bundle" for version in ("0.10.2", "0.12.1")}
LATER = {version: HERE / f"format2-jax{version}.bundle" for version in ("0.10.2", "0.12.1")}

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the files are for x86-64")


def assert_runs(bundle):
    model, (args, kwargs) = runtime.load(bundle), frozen.step_arguments()
    assert_same(model["step"](*args, **kwargs), jax.jit(frozen.step)(*args, **kwargs))
    for rows in (2, 4):
        x = np.arange(rows * 3, dtype="f4").reshape(rows, 3) / 10
        assert_same(model["factor"](x), jax.jit(frozen.factor)(x))


@pytest.mark.parametrize("version", BUNDLES)
def test_a_format_1_bundle_opens_whole(version, tmp_path):
    bundle = prejit.Bundle.open(BUNDLES[version])
    assert "batch['ids']" in text.describe(bundle)
    assert not prejit.check(bundle, forbid=["all-reduce"]).ok
    bundle.save(tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == BUNDLES[version].read_bytes()


@on_x86
def test_a_format_1_bundle_runs_on_its_own_jaxlib():
    if jaxlib.__version__ not in BUNDLES:
        pytest.skip("no frozen bundle is for this jaxlib")
    assert_runs(BUNDLES[jaxlib.__version__])


@on_x86
@pytest.mark.skipif(jaxlib.__version__ == "0.10.2", reason="needs a later jaxlib")
def test_a_bundle_from_an_older_jaxlib_is_refused_and_then_rebuilt(tmp_path):
    path = shutil.copyfile(BUNDLES["0.10.2"], tmp_path / "old.prejit")
    with pytest.raises(runtime.IncompatibleError, match=f"0.10.2.*{jaxlib.__version__}.*rebuild"):
        runtime.load(path)
    process.command("rebuild", path)
    assert_runs(path)


@on_x86
def test_a_format_1_object_links():
    compiled = prejit.Object.load(HERE / "format1.object")
    assert_runs(prejit.Compiler(compiled.targets).link(compiled))


@on_x86
def test_a_format_1_variant_links_with_a_later_one():
    old = prejit.Object.load(HERE / "format1.object")
    compiler = prejit.Compiler([*old.targets, "cpu:x86-64-v2:2"])
    bundle = compiler.link([old, compiler.compile(frozen.programs(), ["cpu:x86-64-v2:2"])])
    assert len(bundle.targets) == 2
    assert_runs(bundle)


@on_x86
@pytest.mark.parametrize("kind", ["bundle", "object"])
def test_format_2_runs_and_checks_its_calls(kind):
    if kind == "object":
        compiled = prejit.Object.load(HERE / "format2.object")
        bundle = prejit.Compiler(compiled.targets).link(compiled)
    elif not (bundle := LATER.get(jaxlib.__version__)):
        pytest.skip("no frozen bundle is for this jaxlib")
    assert_runs(bundle)
    apply, w = runtime.load(bundle)["apply"], np.arange(4, dtype="int8")
    layer = frozen.Layer(w, frozen.clipped(5))
    assert_same(apply(layer, 3), jax.jit(frozen.apply)(layer, 3))
    with pytest.raises(runtime.ArgumentError, match="closure limit is 6"):
        apply(frozen.Layer(w, frozen.clipped(6)), 3)
    with pytest.raises(runtime.ArgumentError, match="weakly typed"):
        apply(layer, np.int32(3))
