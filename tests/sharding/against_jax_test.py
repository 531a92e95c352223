"""Random meshes, specs and device orders, compared with JAX in a process that has 12 devices."""

import math
import random

import jax
import numpy as np
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from prejit.ir import mlir
from prejit.sharding import Sharding, collect, gspmd
from tests.support import process

SIZE = 24


def test_slices_agree_with_jax():
    done = process.run(__file__, env={"JAX_NUM_CPU_DEVICES": "12"})
    assert done.stdout.split() == ["72", "agree"]


def random_sharding(rng, rank):
    shape = rng.choice([(2,), (12,), (2, 3), (4, 2), (3, 1, 4), (2, 2, 2), (2, 3, 2)])
    names = "xyz"[: len(shape)]
    devices = rng.sample(jax.devices()[: math.prod(shape)], math.prod(shape))
    dimensions = [[] for _ in range(rank)]
    for name in rng.sample(names, rng.randint(0, len(names)) if rank else 0):
        rng.choice(dimensions).append(name)
    mesh = jax.sharding.Mesh(np.reshape(devices, shape), tuple(names))
    return NamedSharding(mesh, P(*(tuple(axes) or None for axes in dimensions)))


def jax_slices(sharding, shape, devices):
    indices = sharding.devices_indices_map(shape)
    return tuple(tuple(slice(*s.indices(SIZE)[:2]) for s in indices[d]) for d in devices)


def module(shape, attribute):
    kind = f"tensor<{'x'.join([*map(str, shape), 'f32'])}>"
    return mlir.parse(f"func.func @main(%x: {kind} {{{attribute}}}) {{ return }}", trusted=True)


def check(rng, compile_it):
    shape = (SIZE,) * rng.randint(0, 3)
    theirs = random_sharding(rng, len(shape))
    in_mesh = list(theirs.mesh.devices.flat)
    by_id = sorted(in_mesh, key=lambda device: device.id)

    # JAX's own module numbers devices in the order of the mesh.
    value = jax.ShapeDtypeStruct(shape, "float32", sharding=theirs)
    lowered = jax.jit(lambda x: x + 1, out_shardings=theirs).lower(value)
    ours = collect(lowered).arguments[0].sharding
    assert ours.slices(shape) == jax_slices(theirs, shape, in_mesh)
    assert ours.shard_shape(shape) == theirs.shard_shape(shape)
    assert ours == Sharding.from_jax(theirs, len(shape))
    assert ours.is_replicated or eval(str(ours)) == theirs.spec

    # The same in GSPMD's words, as XLA prints them, and as an executable reports them.
    hlo = theirs._to_xla_hlo_sharding(len(shape))
    assert gspmd.read(str(hlo).encode())[0].resolve(len(shape), len(by_id)) == ours
    assert gspmd.from_op_sharding(hlo, len(shape), len(by_id)) == ours
    if compile_it:
        (final,) = lowered.compile().runtime_executable().get_output_shardings()
        assert gspmd.from_op_sharding(final, len(shape), len(by_id)) == ours

    # Numbered by id, the mesh has explicit device ids.
    ours = Sharding.from_jax(theirs, len(shape), by_id)
    assert ours.slices(shape) == jax_slices(theirs, shape, by_id)
    axes = ", ".join(f'"{name}"={size}' for name, size in theirs.mesh.shape.items())
    ids = [device.id for device in in_mesh]
    order = "" if ids == sorted(ids) else f", device_ids={ids}"
    spec = ", ".join("{" + ", ".join(f'"{a}"' for a in names) + "}" for names in ours.spec)
    inline = f"sdy.sharding = #sdy.sharding<mesh<[{axes}]{order}>, [{spec}]>"
    assert collect(module(shape, inline)).arguments[0].sharding == ours
    assert gspmd.read(gspmd.write(ours).encode())[0].resolve(len(shape), len(by_id)) == ours

    assert ours.to_jax(by_id).is_equivalent_to(theirs, len(shape))
    nameless = Sharding(ours.tiles, ours.holdings).to_jax(by_id)
    assert jax_slices(nameless, shape, by_id) == ours.slices(shape)


def check_one_device():
    devices = jax.devices()[:4]
    theirs = Sharding.maximal(2, 3, 4).to_jax()
    assert theirs == jax.sharding.SingleDeviceSharding(devices[3])
    assert Sharding.from_jax(theirs, 2, devices) == Sharding.maximal(2, 3, 4)
    assert Sharding.from_jax(theirs, 2) == Sharding.replicated(2)


if __name__ == "__main__":
    check_one_device()
    for seed in range(72):
        check(random.Random(seed), compile_it=seed % 24 == 0)
    print(seed + 1, "agree")
