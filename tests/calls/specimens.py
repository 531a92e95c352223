"""Static values of every kind. `pairs()` gives two of each, which differ in one place.

It stays in this folder because the frozen `format2.fingerprints` records its name.
"""

import abc
import collections
import dataclasses
import decimal
import enum
import fractions
import functools
import logging
import operator
import pathlib
import re
import threading
import types
import typing

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, AxisType

LOG = logging.getLogger(__name__)
MISSING = object()
MARKERS = FIRST, SECOND = object(), object()


@dataclasses.dataclass(frozen=True)
class Absolute:
    weight: float

    def __call__(self, x):
        return self.weight * abs(x)


@dataclasses.dataclass(frozen=True)
class Square:
    weight: float

    def __call__(self, x):
        return self.weight * x * x


@dataclasses.dataclass(frozen=True)
class Sloppy:
    scale: float = dataclasses.field(compare=False)

    def __call__(self, x):
        return self.scale * x


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    size: int
    names: tuple = dataclasses.field(default_factory=tuple)


class Base(abc.ABC):
    @abc.abstractmethod
    def apply(self, x): ...


class Private(Base):
    def __init__(self, buckets):
        self._hash_buckets, self._hash, self._lock = buckets, None, threading.Lock()

    def __hash__(self):
        self._hash = self._hash or hash(("private", self._hash_buckets))
        return self._hash

    @functools.cached_property
    def table(self):
        return [n * n for n in range(self._hash_buckets)]

    def apply(self, x, default=MISSING):
        LOG.debug(f"{x!r:>{self._hash_buckets}} in {super().__repr__()}")
        try:
            return x % self._hash_buckets if default is MISSING else default
        except ZeroDivisionError:
            return {name: value for name, value in vars(self).items() if name and value}


class Side:
    pass


LEFT, RIGHT = Side(), Side()


class Mode(enum.Enum):
    FAST = 1
    EXACT = 2


class Speed(enum.IntEnum):
    FAST = 1


class Point(typing.NamedTuple):
    x: int
    y: int = 0

    def norm(self):
        return abs(self.x) + abs(self.y)


def after(activation):
    return lambda x: activation(x)  # noqa: PLW0108


def scaled(by):
    def scale(x, by=by):
        return x * by

    return scale


def decorated(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def layer(power):
    class Layer:
        def __call__(self, x):
            return x**power

    return Layer


def reading(source, **names):
    """A function with no file, and with globals of its own."""
    exec(source, names)
    return names["f"]


def in_module(**names):
    module = types.ModuleType("settings")
    vars(module).update(names)
    return module


def cycle(n):
    node = types.SimpleNamespace(n=n)
    node.next = [node] * 8
    return node


def pairs():
    # fmt: off
    return {
        "int and float": (1, 1.0),
        "int and bool": (1, True),
        "zeros": (0.0, -0.0),
        "python and numpy": (2.0, np.float32(2)),
        "tuple and list": ((1, 2), [1, 2]),
        "long text": ("a" * 5000 + "b", "a" * 5000 + "c"),
        "long tuple": ((*range(5000), 1), (*range(5000), 2)),
        "huge int": (10**5000, 10**5000 + 1),
        "set": ({"a", "b", Mode.FAST}, {"a", "b", Mode.EXACT}),
        "dict": ({"a": 1, (1, 2): None}, {"a": 1, (1, 3): None}),
        "order": (collections.OrderedDict(a=1, b=2), collections.OrderedDict(b=2, a=1)),
        "factory": (collections.defaultdict(int, a=1), collections.defaultdict(float, a=1)),
        "deque": (collections.deque([1]), collections.deque([2])),
        "proxy": (types.MappingProxyType({"n": 1}), types.MappingProxyType({"n": 2})),
        "slice": (slice(1), slice(2)),
        "range": (range(1), range(2)),
        "array": (np.arange(5000) == 2500, np.arange(5000) == 2501),
        "array's dtype": (np.zeros(2, "i4"), np.zeros(2, "f4")),
        "jax array": (jnp.float32(1), jnp.float32(2)),
        "key": (jax.random.key(1), jax.random.key(2)),
        "dtype": (jnp.bfloat16, np.dtype("float16")),
        "class": (Absolute(0.5), Square(0.5)),
        "field": (Absolute(1), Absolute(2)),
        "field that == skips": (Sloppy(1), Sloppy(2)),
        "slots": (Slotted(1), Slotted(2)),
        "private state": (Private(3), Private(4)),
        "enum": (Mode.FAST, Speed.FAST),
        "named tuple": (Point(1), (1, 0)),
        "classes of one name": (layer(2), layer(3)),
        "their instances": (layer(2)(), layer(3)()),
        "method": (Private(3).apply, Private(4).apply),
        "closure": (after(jax.nn.relu), after(jnp.tanh)),
        "closed-over array": (after(np.ones(3).dot), after(np.zeros(3).dot)),
        "default": (scaled(2), scaled(3)),
        "operand order": (lambda x, y: x - y, lambda x, y: y - x),
        "branches": (lambda x: 1 if x else 2, lambda x: 1 if not x else 2),
        "inner lambda": (lambda: lambda x: x and 1, lambda: lambda x: x or 1),
        "decorated": (decorated(scaled(2)), decorated(scaled(3))),
        "partial": (functools.partial(max, 1), functools.partial(max, 2)),
        "cached": (functools.cache(scaled(2)), functools.cache(scaled(3))),
        "jitted": (jax.jit(scaled(2)), jax.jit(scaled(3))),
        "global": (reading("f = lambda x: x * K", K=2), reading("f = lambda x: x * K", K=3)),
        "module's attribute": tuple(
            reading("f = lambda x: x * s.K", s=in_module(K=k, other=iter(()))) for k in (2, 3)
        ),
        "module": (reading("f = lambda: xp.e", xp=np), reading("f = lambda: xp.e", xp=jnp)),
        "libraries' namesakes": (jnp.tanh, jax.lax.tanh),
        "ufunc": (np.tanh, jnp.tanh),
        "library's closure": (jax.nn.initializers.normal(1.0), jax.nn.initializers.normal(2.0)),
        "library's enum": (jax.lax.Precision.HIGH, jax.lax.Precision.HIGHEST),
        "getter": (operator.itemgetter(0), operator.itemgetter(1)),
        "pattern": (re.compile("a"), re.compile("b")),
        "fraction": (fractions.Fraction(1, 3), fractions.Fraction(2, 3)),
        "decimal": (decimal.Decimal(1), decimal.Decimal(2)),
        "path": (pathlib.Path("a"), pathlib.Path("b")),
        "generator": (np.random.default_rng(1), np.random.default_rng(2)),
        "spec": (jax.P("a"), jax.P(None, "a")),
        "mesh": tuple(AbstractMesh((n,), ("a",), (AxisType.Auto,)) for n in (2, 4)),
        "treedef": (jax.tree.structure({"a": 0}), jax.tree.structure({"b": 0})),
        "marker": MARKERS,
        "cycle": (cycle(1), cycle(2)),
        "constants of one class": (LEFT, RIGHT),
    }
    # fmt: on
