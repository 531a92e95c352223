"""The text of static values, which format 1 compares, is the same in every process."""

import dataclasses
import functools
import types

import jax
import numpy as np

from prejit.runtime.statics.static_text import static_text
from tests.support import process


@dataclasses.dataclass(frozen=True)
class Layer:
    width: int

    def apply(self, x):
        return x


class Hidden:
    def __init__(self, value):
        self._value, self._hash = value, id(self)

    def __eq__(self, other):
        return self._value == other._value

    def __hash__(self):
        return self._hash


def adding(amount):
    calls = []
    return lambda x: calls.append(x) or x + amount


def values(n):
    """One of each kind, which all depend on `n`."""
    cycle = types.SimpleNamespace(n=n)
    cycle.next = [cycle] * 8
    return [
        n,
        float(n),
        str(n),
        (None, n),
        {"a", "b", "c", str(n)},
        types.MappingProxyType({"n": n}),
        slice(n),
        np.arange(5000) == 2500 + n,
        np.dtype(f"int{8 * n}"),
        Layer(n),
        Layer(n).apply,
        Hidden(n),
        adding(n),
        functools.partial(max, n),
        [jax.nn.relu, jax.nn.gelu][n - 1],
        jax.P(*["data"] * n),
        jax.tree.structure({"a": [0] * n}),
        cycle,
        (*range(100), n),
    ]


def test_values_that_differ_are_spelt_differently():
    texts = [static_text(value) for n in (1, 2) for value in values(n)]
    assert len(set(texts)) == len(texts)


def test_lambdas_differ_by_their_operators_and_literals():
    functions = [lambda x: x + 1, lambda x: x - 1, lambda x: x > 1, lambda x: -x, lambda x: x]
    functions += [lambda x: x["a"], lambda x: x["b"]]
    assert len(set(map(static_text, functions))) == len(functions)
    assert static_text(lambda x: x * 2 if x < 0.5 else 3) == "<lambda>(0.5, '<', 2, '*', 3)"


def test_calling_a_function_does_not_change_its_spelling():
    function = adding(1)
    function(0)
    assert static_text(function) == static_text(adding(1))


def test_another_process_spells_them_alike():
    script = """
        from tests.compiler.frontend.function_static_text_test import static_text, values
        print(*map(static_text, values(1)), sep="\\n")
    """
    done = process.python(script, env={"PYTHONHASHSEED": "7"})
    assert done.stdout.splitlines() == [static_text(value) for value in values(1)]
