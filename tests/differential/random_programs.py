"""Seeded programs with random pytrees, operations, shardings, donation and placements."""

import collections
import contextlib
import dataclasses
import random
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import PartitionSpec as P

import prejit

SIDE = 8
Pair = collections.namedtuple("Pair", "left right")
TABLE = np.sin(np.arange(4096 * SIDE, dtype=np.float32)).reshape(-1, SIDE)


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Box:
    content: Any
    label: str = dataclasses.field(default="box", metadata={"static": True})


@jax.jit
def block(x, y):
    return jnp.tanh(x @ y / SIDE) + x / 2


# Each is smooth and keeps values small, so that the order of a sum cannot change much.
OPERATIONS = [
    lambda x, y: (x + y) / 2,
    lambda x, y: jnp.sin(x * y),
    lambda x, y: x.T - y.mean(0),
    lambda x, y: jnp.sort(x, axis=0) * jax.nn.softmax(y),
    lambda x, y: jnp.roll(x, 3, 0).at[2:4].set(y[::4]),
    lambda x, y: jnp.cumsum(x, 1) / SIDE,
    lambda x, y: x * jnp.asarray(TABLE)[:: len(TABLE) // SIDE],
    lambda x, y: lax.scan(lambda c, row: (jnp.cos(c + row), c), x[0], y)[1],
    lambda x, y: lax.cond(x.max() > -9, lambda: jnp.cos(x), lambda: y),
    lambda x, y: jax.grad(lambda x: block(x, y).sum())(x),
    lambda x, y: block(block(block(block(x, y), y), y), y),
    lambda x, y: jnp.linalg.solve(x / 4 + SIDE * jnp.eye(SIDE), y),
    lambda x, y: jnp.fft.ifft(x + 1j * y).real,
    block,
    lambda x, y: x,
]
MESHES = [None, {"a": -1}, {"a": 2, "b": -1}, {"b": -1, "a": 1}, {"a": 2, "b": 2}]
DTYPES = ["float32"] * 4 + ["bfloat16", "int8", "bool", "float16"]
SHAPES = [(SIDE, SIDE)] * 4 + [(SIDE,), (), (1, SIDE)]


def random_tree(generator, items):
    """Nests the items, and some empty nodes, in containers of every kind."""
    if len(items) == 1 and generator.random() < 0.6:
        return items[0]
    if not items:
        return generator.choice([None, (), {}, []])
    cut = generator.randint(0, len(items))
    left, right = random_tree(generator, items[:cut]), random_tree(generator, items[cut:])
    return generator.choice(
        [
            (left, right),
            [left, right],
            {"z": left, "a b": right},
            {3: left, -1: right},
            {(1, "x"): left, (0, "y"): right},
            collections.OrderedDict(z=left, a=right),
            Pair(left, right),
            Box((left, right)),
        ]
    )


def random_spec(generator, mesh, shape):
    dimensions = [[] for _ in shape]
    for axis in generator.sample(list(mesh), len(mesh)):
        options = [dimensions[n] for n, size in enumerate(shape) if size == SIDE]
        generator.choice([*options, []]).append(axis)
    return P(*(tuple(axes) or None for axes in dimensions))


class RandomProgram:
    """`function(*arguments)` is the reference, and `program` is the same, for `target`.

    `spread` is "sharded", "placed", or "whole" for a program on one device.
    """

    def __init__(self, seed, spread):
        generator, numbers = random.Random(seed), np.random.default_rng(seed)
        placed = spread == "placed"
        mesh = None if spread == "whole" else generator.choice(MESHES)
        self.target = "cpu:4+cpu:native:2" if placed else "cpu:4"
        self.fold = generator.choice([None, True])

        def array():
            values = numbers.uniform(-1.9, 1.9, generator.choice(SHAPES))
            return np.asarray(values).astype(generator.choice(DTYPES))

        def spec(shape=(SIDE, SIDE)):
            return (
                random_spec(generator, mesh, shape) if mesh and generator.random() < 0.7 else None
            )

        def region():
            if not placed or generator.random() < 0.3:
                return contextlib.nullcontext()
            target, count = generator.choice([("cpu:4", 4), ("cpu:native:2", 2)])
            return prejit.on_device(target, generator.randrange(count))

        self.arguments = [
            random_tree(generator, [array() for _ in range(generator.randint(1, 3))])
            for _ in range(generator.randint(1, 3))
        ]
        leaves = jax.tree.leaves(self.arguments)
        self._steps = [
            (
                generator.choice(OPERATIONS),
                generator.choices(range(-min(n, 4), 0), k=2),
                region(),
                spec(),
            )
            for n in range(len(leaves), len(leaves) + generator.randint(4, 9))
        ]
        # Results may repeat, and may be arguments as they came.
        picks = generator.choices(range(2 * len(leaves) + len(self._steps)), k=3)
        self._results = random_tree(generator, [-1, *picks])
        shapes = [leaf.shape for leaf in leaves] + [(SIDE, SIDE)] * (len(leaves) + len(self._steps))
        self.donated = [n for n in range(len(self.arguments)) if generator.random() < 0.3]

        def built(*arguments):
            return self.function(*arguments, constrain=not placed)

        self.program = prejit.Program.from_jax(
            built,
            *self.arguments,
            mesh=mesh,
            in_shardings=tuple(jax.tree.map(lambda x: spec(x.shape), self.arguments)),
            out_shardings=jax.tree.map(lambda n: spec(shapes[n]), self._results),
            donate_argnums=self.donated,
        )

    def function(self, *arguments, constrain=False):
        leaves = jax.tree.leaves(arguments)
        values = [jnp.broadcast_to(leaf, (SIDE, SIDE)).astype("float32") for leaf in leaves]
        for operation, (first, second), region, spec in self._steps:
            with region:
                value = operation(values[first], values[second])
            values.append(
                lax.with_sharding_constraint(value, spec) if constrain and spec else value
            )
        return jax.tree.map(lambda n: (*leaves, *values)[n], self._results)
