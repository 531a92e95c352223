import random

import pytest

from prejit.runtime.format import codec
from prejit.sharding import Mesh, Sharding, ShardingError
from tests.support import process

MESH = Mesh((("data", 2), ("model", 4)))


@pytest.mark.parametrize(
    ("sharding", "text"),
    [
        (Sharding.from_spec(MESH, (("data",), ())), "P('data', None)"),
        (Sharding.from_spec(MESH, ((), ("model", "data"))), "P(None, ('model', 'data'))"),
        (Sharding.from_spec(MESH, ((), ())), "P()"),
        (Sharding.replicated(0, 8), "P()"),
        (Sharding.maximal(2, 3, 8), "device 3"),
        (Sharding.from_tiles((2, 1), range(8)), "tiles 2x1, 4 copies"),
        (Sharding.from_tiles((2, 2), (0, 2, 1, 3)), "tiles 2x2, devices 0,2,1,3"),
        (Sharding.from_tiles((10,), range(9, -1, -1)), "tiles 10, devices 9,8,7,6,5,4,3,2,..."),
    ],
)
def test_prints_and_survives_a_bundle(sharding, text):
    decoded = codec.decode(Sharding, codec.encode(sharding))
    assert (str(sharding), str(decoded), decoded) == (text, text, sharding)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Mesh((("a", 2), ("a", 2))), "two axes named 'a'"),
        (lambda: Mesh((("a", 0),)), "size 0"),
        (lambda: Mesh((("a", 10**12),)), "not 1000000000000"),
        (lambda: Mesh((("a", 2),), (0, 1, 2)), "lists 3 device ids"),
        (lambda: Mesh((("a", 2),), (1, 1)), "device 0 is missing"),
        (lambda: Sharding((0,), (0,)), "at least one tile"),
        (lambda: Sharding((), ()), "tiles 0 to 0"),
        (lambda: Sharding((2,), (0, 2)), "tiles 0 to 1"),
        (lambda: Sharding((2,), (-2, 1)), "tiles 0 to 1"),
        (lambda: Sharding((10**15,), (0, 1)), "tiles 0 to"),
        (lambda: Sharding((2,), (0, 0, 1)), "same number of devices"),
        (lambda: Sharding((2,), (0, 1), MESH), "8 devices, not 2"),
        (lambda: Sharding((2,), (0, 1), None, (("a",),)), "no mesh"),
        (lambda: Sharding((2,), (0, 1) * 4, MESH, (("data",),)), "does not give the tiles"),
        (lambda: Sharding.from_spec(MESH, (("modle",),)), "Did you mean 'model'"),
        (lambda: Sharding.from_spec(MESH, (("data",), ("data",))), "'data' is used twice"),
        (lambda: Sharding.from_tiles((3,), range(8)), "cannot share 3 tiles"),
        (lambda: Sharding.from_tiles((2,), (0, -1)), "device 1 is missing"),
        (lambda: Sharding.maximal(1, 8, 8), "no device 8"),
        (lambda: Sharding.replicated(1).slices((2, 2)), "but the array has 2"),
        (lambda: Sharding.from_spec(MESH, (("model",),)).check_divides((6,)), "Pad it to 8"),
    ],
)
def test_refuses_the_impossible(make, message):
    with pytest.raises(ShardingError, match=message):
        make()


def test_on_recovers_any_spec_from_its_tiles_alone():
    rng = random.Random(0)
    for _ in range(300):
        axes = tuple((name, rng.randint(2, 3)) for name in "abcd"[: rng.randint(1, 4)])
        size = Mesh(axes).size
        mesh = Mesh(axes, tuple(rng.sample(range(size), size)))
        dimensions = [[] for _ in range(rng.randint(1, 3))]
        for name in rng.sample(mesh.names, rng.randint(0, len(axes))):
            rng.choice(dimensions).append(name)
        named = Sharding.from_spec(mesh, tuple(map(tuple, dimensions)))
        bare = Sharding.from_tiles(named.tiles, named.tile_assignment())
        assert (bare, bare.spec) == (named, None)
        assert bare.on(mesh).spec == named.spec


@pytest.mark.parametrize(
    "sharding",
    [
        Sharding.from_tiles((8,), (0, 1, 2, 3, 4, 5, 7, 6)),
        Sharding.from_tiles((4,), range(8)),
        Sharding.from_tiles((2,), range(2)),
        Sharding.maximal(1, 0, 8),
    ],
    ids=str,
)
def test_on_leaves_alone_what_no_spec_can_say(sharding):
    assert sharding.on(MESH) is sharding


def test_the_values_need_only_the_standard_library():
    process.python("""
        import sys
        from prejit.sharding import Sharding
        str(Sharding.replicated(2, 8))
        assert not {"numpy", "jax", "jaxlib"} & sys.modules.keys()
    """)
