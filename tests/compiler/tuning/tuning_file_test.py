"""Reading and writing tuning files, and what builds make of them."""

import random

import jax.numpy as jnp
import pytest

import prejit
from prejit.compiler.options import OptionSet
from prejit.compiler.tuning import Tuning, TuningError
from prejit.compiler.tuning.candidates import Candidate, combine

TEXT = """# Café
version = 1

[cpu]
xla_cpu_prefer_vector_width = 512

["cpu:avx2"]
xla_cpu_enable_fast_math = true
"""
WIDE, FAST = ("xla_cpu_prefer_vector_width", 512), ("xla_cpu_enable_fast_math", True)
TUNING = Tuning((("cpu", (WIDE,)), ("cpu:avx2", (FAST,))))


def read(folder, data):
    (folder / "tuning.toml").write_bytes(data)
    return Tuning.of(folder / "tuning.toml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_from_any_editor(tmp_path, encoding, newline):
    assert read(tmp_path, TEXT.replace("\n", newline).encode(encoding)) == TUNING


def test_any_value_survives_a_round_trip(tmp_path):
    rng = random.Random(0)
    for _ in range(200):
        text = "".join(rng.choices("a '\"\\\n\n\r\t\x7f#é😀", k=rng.randrange(8)))
        values = [text, rng.random() * 1e-9, -rng.randrange(99), rng.random() < 0.5]
        tuning = Tuning((("cuda:h100", tuple(zip(["a", "b.c", "d", "e"], values, strict=True))),))
        tuning.save(tmp_path / "tuning.toml")
        assert Tuning.of(tmp_path / "tuning.toml") == tuning


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "version = 1"),
        ("version = true", "version = 1"),
        ("version = 2", "has version 2"),
        ("version = 1\n[cpu\n", "line 2"),
        ("version = 1\nxla_flag = 3", r"xla_flag must come under .* \[cpu\]"),
        ("version = 1\n[cpu]\nxla_flag = [3]", "xla_flag in .* a bool, a number or a string"),
        ("version = 1\n[cpuu]", "cpuu"),
        ("version = 1\n[gpu]\n[cuda]", "the same target"),
        ("PK\x03\x04\0", "line 1"),
    ],
)
def test_bad_files_are_explained(tmp_path, text, message):
    with pytest.raises(TuningError, match=f"tuning.toml .*{message}.*prejit tune"):
        read(tmp_path, text.encode())


def test_a_missing_file_is_explained(tmp_path):
    with pytest.raises(TuningError, match="Cannot read"):
        Tuning.of(tmp_path / "absent.toml")


def test_options_reach_their_targets_and_yield_to_explicit_ones():
    avx2, avx512, gpu = map(prejit.Target.parse, ("cpu:avx2:4", "cpu:avx512", "cuda:h100"))
    assert list(map(TUNING.options, (avx2, avx512, gpu))) == [(FAST, WIDE), (WIDE,), ()]
    explicit = OptionSet.of({WIDE[0]: 128, "cpu": {FAST[0]: False}})
    assert (TUNING.options | explicit)(avx2) == ((FAST[0], False), (WIDE[0], 128))
    assert (TUNING.options | OptionSet.of({"cuda": {FAST[0]: False}}))(avx2) == (FAST, WIDE)


def test_a_new_table_replaces_the_one_for_its_target():
    merged = TUNING | Tuning((("cpu:x86-64-v3", ()), ("cuda", (WIDE,))))
    assert merged.tables == (("cpu", (WIDE,)), ("cpu:x86-64-v3", ()), ("cuda", (WIDE,)))


def test_lists_of_backend_options_are_joined():
    listed = [Candidate.of(name, {"xla_backend_extra_options": name}) for name in "ba"]
    assert combine(listed) == (("xla_backend_extra_options", "a,b"),)


def test_a_build_uses_the_file(tmp_path):
    Tuning((("cpu", (WIDE,)),)).save(tmp_path / "tuning.toml")
    program = prejit.Program.from_jax(jnp.sin, 1.0)
    (unit,) = prejit.Compiler("cpu", tuning=tmp_path / "tuning.toml").compile(program).units
    assert unit.modules[0].options == (WIDE,)
