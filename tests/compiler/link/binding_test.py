"""The arguments and results of an extern are bound as a call of its definition would bind them."""

import typing

import jax
import numpy as np
import pytest

import prejit
from prejit import Program, runtime
from tests.support.bundles import assert_same

A, B = np.float32([1, 2]), np.float32([10, 30])


class Moments(typing.NamedTuple):
    var: object
    mean: object


@jax.tree_util.register_static
class Mode(str):
    pass


def linked(call, results, *definitions):
    main = Program.from_jax(lambda a, b: call(prejit.extern("f", results), a, b), A, B, name="main")
    return runtime.load(prejit.build([main, *definitions], "cpu"))(A, B)


def f(value, key, scale=2.0, mode="add"):
    return value * scale + key * (1 if mode == "add" else -1)


def test_keywords_defaults_and_static_arguments():
    def call(f, a, b):
        return [
            f(key=b, value=a),
            f(a, scale=3.0, key=b),
            f(a, b, mode="subtract"),
            f(b, a, a[0], "add"),
            jax.vmap(lambda a: f(key=b, value=a))(a[None]),
        ]

    modes = [Program.from_jax(f, A, B, 1.0, m, static_argnums=3) for m in ("add", "subtract")]
    assert_same(linked(call, A, *modes), call(f, A, B))


def test_results_are_paired_by_name():
    definition = Program.from_jax(lambda a, b: Moments(var=a, mean=b), A, B, name="f")
    result = linked(lambda f, a, b: f(a, b), {"mean": A, "var": A}, definition)
    assert_same(result, {"mean": B, "var": A})
    definition = Program.from_jax(lambda a, b: {"var": a, "mean": b}, A, B, name="f")
    assert_same(linked(lambda f, a, b: f(a, b), Moments(A, A), definition), Moments(A, B))


def test_pytrees_that_differ_are_flattened_where_nothing_can_be_swapped():
    definition = Program.from_jax(lambda pair: [pair[0] - pair[1], pair[0].sum()], [A, B], name="f")
    result = linked(lambda f, a, b: f(a, b), {"difference": A, "sum": A[0]}, definition)
    assert_same(result, {"difference": A - B, "sum": A.sum()})


@pytest.mark.parametrize(
    ("call", "results", "definition", "args"),
    [
        (lambda f, a, b: f(y=a, z=b), A, lambda x, y: x - y, (A, B)),
        (lambda f, a, b: f({"p": a, "q": b}), A, lambda d: d["q"], ({"q": A, "r": B},)),
        (lambda f, a, b: f(a, b), {"out": A, "lse": A}, lambda x, y: (x, y), (A, B)),
        (lambda f, a, b: f(a, b), {"p": A, "q": A}, lambda x, y: {"q": x, "r": y}, (A, B)),
        (lambda f, a, b: f(a, Mode("b")), A, lambda x, mode: x, (A, Mode("a"))),
        (lambda f, a, b: f(a, scale=3), A, lambda x, scale=2: x * scale, (A,)),
    ],
)
def test_a_call_that_could_be_misread_does_not_link(call, results, definition, args):
    with pytest.raises(prejit.BuildError, match="mismatched symbol 'f'"):
        linked(call, results, Program.from_jax(definition, *args, name="f"))
