"""A fingerprint proves two values equal, names where they differ, or says that it cannot tell."""

import collections
import math
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from prejit.runtime.format import codec
from prejit.runtime.format.records import Part
from prejit.runtime.statics.fingerprints import Fingerprint, difference, fingerprint, record
from prejit.runtime.statics.reconstruction import revive
from tests.calls import specimens
from tests.support import process

KINDS = list(specimens.pairs())
ADDED = ".__sign__", ".__name__", ".__scale__"
FROZEN = Path(__file__).parents[2] / "compatibility" / "format2.fingerprints"


@pytest.fixture(scope="module")
def twice():
    return specimens.pairs(), specimens.pairs()


@pytest.mark.parametrize("kind", KINDS)
def test_a_value_equals_its_like_and_nothing_else(twice, kind):
    for side in (0, 1):
        stored, again = fingerprint(twice[0][kind][side]), twice[1][kind]
        assert difference(stored, again[side]) is None
        assert difference(stored, fingerprint(again[side])) is None
        found = difference(stored, again[1 - side])
        assert found
        assert not found.unknown
        assert found.given != found.stored
        assert difference(stored, fingerprint(again[1 - side]))


def test_the_fingerprints_that_a_release_stored_hold_on_any_python_and_jax(twice):
    parts, roots = codec.decode(tuple[tuple[Part, ...], tuple[int, ...]], FROZEN.read_bytes())
    assert len(roots) >= 59
    for root, (kind, (same, other)) in zip(roots, twice[0].items(), strict=False):
        assert difference(Fingerprint(parts, root), same) is None, kind
        assert difference(Fingerprint(parts, root), other), kind


def renamed(name):
    def function(x):
        return x

    function.__name__ = name
    return function


def with_dunder(value):
    found = specimens.Private(3)
    found.__scale__ = value
    return found


@pytest.mark.parametrize(
    ("make", "one", "other"),
    [
        (float, "nan", "-nan"),
        (renamed, "relu", "tanh"),
        (with_dunder, 2, 3),
        (lambda scale: type("Layer", (), {"__scale__": scale}), 2, 3),
    ],
)
def test_a_nan_s_sign_a_given_name_and_a_dunder_setting_count(make, one, other):
    stored = fingerprint(make(one))
    assert difference(stored, make(one)) is None
    assert not difference(stored, make(other)).unknown
    earlier = [
        part._replace(fields=tuple(f for f in part.fields if f[0] not in ADDED))
        for part in stored.parts
    ]
    assert difference(Fingerprint(earlier, stored.index), make(one)) is None


def test_a_nan_s_sign_and_a_given_name_are_made_again():
    assert math.copysign(1, revive(fingerprint(-math.nan))) == -1
    assert revive(fingerprint(renamed("relu"))).__name__ == "relu"


def test_paths_line_numbers_and_the_hash_seed_play_no_part(tmp_path):
    script = """
        import sys, specimens
        from prejit.runtime.statics.fingerprints import record
        print(record([value for pair in specimens.pairs().values() for value in pair]))
        """
    found = []
    for seed in (1, 2):
        (folder := tmp_path / str(seed)).mkdir()
        copy = Path(shutil.copyfile(specimens.__file__, folder / "specimens.py"))
        copy.write_text("# A comment.\n" * seed + copy.read_text())
        found.append(process.python(script, cwd=folder, env={"PYTHONHASHSEED": str(seed)}).stdout)
    assert found[0] == found[1]


def test_a_difference_has_the_field_and_both_values():
    stored = fingerprint({"layers": [specimens.after(jax.nn.relu)]})
    assert difference(stored, {"layers": [specimens.after(jnp.tanh)]}).describe("model") == (
        "model['layers'][0] -> closure activation is jax.numpy.tanh, but the bundle was built for "
        "jax.nn.relu"
    )


def nested(depth):
    value = ()
    for _ in range(depth):
        value = (value,)
    return value


@pytest.mark.parametrize(
    "value",
    [object(), (n for n in ()), memoryview(b""), lambda: eval("1"), nested(2000)],
    ids=["marker", "generator", "native", "eval", "deep"],
)
def test_what_cannot_be_read_is_unknown_and_not_even_equal_to_itself(value):
    assert difference(fingerprint([1, value]), [1, value]).unknown


def test_remembered_results_are_no_part_of_a_value():
    used = specimens.Private(3)
    assert hash(used)
    assert used.table
    assert difference(fingerprint(specimens.Private(3)), used) is None


def test_a_dtype_is_equal_however_it_is_spelt():
    for other in (np.float32, np.dtype("f4")):
        assert difference(fingerprint(jnp.float32), other) is None


def test_an_edited_file_does_not_pass_for_the_code_that_was_imported(tmp_path):
    path, functions = tmp_path / "f.py", []
    for result in (1, 2):
        path.write_text(source := f"def f(x):\n    return {result} if x else 0\n")
        functions.append(specimens.reading(compile(source, str(path), "exec")))
    assert difference(fingerprint(functions[1]), functions[0])


def test_equal_values_are_recorded_alike_whatever_they_share():
    shared = [1.5]
    assert record([(shared, shared)]) == record([([1.5], [1.5])])


PLAIN = [
    (None, True, 3, float("inf"), 2j, "é", b"x", ...),
    [{"a": {1, 2}, (1, 2): frozenset("a")}, collections.OrderedDict(b=1, a=2), slice(1, 2)],
    (np.float32(2), np.arange(3), jnp.bfloat16, np.dtype("i4"), jax.nn.relu, jax.P("a")),
    (specimens.Absolute(2), specimens.Slotted(1), specimens.Point(1), specimens.Mode.FAST),
    (specimens.after, specimens.FIRST, jax.tree.structure({"a": (0, None)})),
]


@pytest.mark.parametrize("value", PLAIN)
def test_plain_data_and_imported_names_are_revived(value):
    assert repr(revive(fingerprint(value))) == repr(value)


def test_a_closure_is_revived_unless_it_holds_what_cannot_be():
    assert revive(fingerprint(specimens.after(specimens.scaled(3))))(2) == 6
    with pytest.raises(LookupError):
        revive(fingerprint(specimens.after(np.ones(5000))))
