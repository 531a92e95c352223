"""A model keeps no memory that something else can write."""

import ctypes
import mmap
import os

import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import prejit
from prejit import runtime
from tests.support import process
from tests.support.bundles import load


class Unversioned:
    """A DLPack producer that cannot say whether it is writable."""

    def __init__(self, array):
        self.array, self.__dlpack_device__ = array, array.__dlpack_device__

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


def frozen_view(array):
    view = array.view()
    view.flags.writeable = False
    return view


VIEWS = {
    "itself": lambda array: array,
    "read-only view": frozen_view,
    "broadcast": lambda array: np.broadcast_to(array, array.shape),
    "read-only buffer": lambda array: np.frombuffer(memoryview(array).toreadonly(), "f4"),
    "DLPack": Unversioned,
    "callback": lambda array: frozen_view(array).__getitem__,
}


@pytest.mark.parametrize("devices", [1, 2])
@pytest.mark.parametrize("size", [32, 1 << 16])
def test_put_and_bind_copy_what_its_owner_can_write(size, devices):
    owned = np.frombuffer(mmap.mmap(-1, 4 * size), "f4")  # Aligned, so XLA could use it in place.
    model = load(lambda w: w + 1, owned, mesh={"d": devices}, in_shardings=P("d"))
    for name, view in VIEWS.items():
        owned[:] = 0
        bound, placed = model.bind(view(owned)), model.put(view(owned))
        owned[:] = 5
        np.testing.assert_array_equal([bound(), model(placed)], 1, err_msg=name)


@pytest.mark.parametrize("locked", [False, True])
@pytest.mark.parametrize("mode", ["r", "r+", "c"])
def test_put_takes_a_mapped_file(tmp_path, mode, locked):
    w = np.arange(128 * 128, dtype="f4").reshape(128, 128)
    np.save(tmp_path / "w.npy", w)
    mapped = np.load(tmp_path / "w.npy", mmap_mode=mode)
    extent = ctypes.c_void_p(mapped.ctypes.data), ctypes.c_size_t(4096)
    if locked and ctypes.CDLL(None).mlock(*extent):
        pytest.skip("this process may not lock memory")
    model = load(lambda w: w + 1, w, mesh={"d": 2}, in_shardings=P(None, "d"))
    np.testing.assert_array_equal(model(model.put(mapped)), w + 1)
    np.testing.assert_array_equal(mapped, w)


@pytest.mark.parametrize("devices", [1, 2])
def test_a_mapped_file_can_be_rewritten_after_put_and_bind(tmp_path, devices):
    np.save(tmp_path / "w.npy", w := np.zeros((256, 256), "f4"))
    mapped = np.load(tmp_path / "w.npy", mmap_mode="r")
    model = load(lambda w: w + 1, w, mesh={"d": devices}, in_shardings=P("d"))
    bound, placed, read = model.bind(mapped), model.put(mapped), model.put(mapped.__getitem__)
    np.save(tmp_path / "w.npy", w + 5)
    assert mapped[-1, -1] == 5
    np.testing.assert_array_equal([bound(), model(placed), model(read)], 1)


TABLE = np.arange(1 << 16, dtype="f4")


def lookups(table):
    functions = {"a": lambda i: jnp.asarray(table)[i], "b": lambda i: jnp.asarray(-table[1:])[i]}
    return prejit.build(
        [prejit.Program.from_jax(f, 0, name=n) for n, f in functions.items()], "cpu"
    )


@pytest.fixture(scope="module")
def bundles():
    return lookups(TABLE), lookups(TABLE * 2)


def test_a_bundle_that_is_overwritten_in_place_keeps_its_constants(tmp_path, bundles):
    for name, bundle in zip(("old", "new"), bundles, strict=True):
        bundle.save(tmp_path / name)
    script = """
        import os, shutil, pytest, prejit
        from prejit import runtime
        opened = prejit.Bundle.open("old")
        model = runtime.load(opened)
        assert float(model["a"](60000)) == 60000
        for spoil in (lambda: shutil.copyfile("new", "old"), lambda: os.truncate("old", 0)):
            spoil()
            assert (float(model["a"](60000)), float(model["b"](60000))) == (60000, -60001)
            with pytest.raises(runtime.DamagedError):
                runtime.load(opened)
        """
    process.python(script, cwd=tmp_path)


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="reads /proc")
def test_constants_are_mapped_on_request_and_that_is_the_remedy_for_no_room(tmp_path, bundles):
    bundles[0].save(tmp_path / "b.prejit")
    script = """
        import resource, pytest
        from prejit import runtime
        resource.setrlimit(resource.RLIMIT_FSIZE, (100000, 100000))
        with pytest.raises(runtime.FileError, match="map_constants=True"):
            runtime.load("b.prejit")
        model = runtime.load("b.prejit", map_constants=True)
        assert float(model["b"](7)) == -8 and "b.prejit" in open("/proc/self/maps").read()
        """
    process.python(script, cwd=tmp_path)
    assert float(runtime.load(bundles[1])["a"](7)) == 14


def test_paths_are_read_as_a_shell_would(tmp_path, bundles, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    bundles[0].save("~/b.prejit")
    assert os.listdir() == ["home"]
    assert float(runtime.load("~/b.prejit")["a"](7)) == 7
    for use in runtime.load, bundles[0].save:
        with pytest.raises(prejit.Error, match="Expected the path of a file"):
            use("a\0b")
