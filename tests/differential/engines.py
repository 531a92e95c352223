"""Builds and loads programs for either engine: a bundle on jaxlib, or a native library."""

import tempfile
from pathlib import Path

import jax

import prejit
from prejit import runtime
from tests.differential.comparison import assert_agree

ENGINES = "bundle", "native"


def save(engine, programs, folder, **settings):
    """Builds for the CPU, and returns the file's path."""
    if engine == "bundle":
        prejit.build(programs, "cpu", **settings).save(path := Path(folder, "model.prejit"))
    else:
        prejit.build_native(programs, "cpu", path := Path(folder, "libmodel.so"), **settings)
    return path


def load(engine, programs, **settings):
    """A model for the CPU. A native one has several threads, even where there is one core."""
    if engine == "bundle":
        return runtime.load(prejit.build(programs, "cpu", **settings))
    with tempfile.TemporaryDirectory() as folder:
        return runtime.load(save(engine, programs, folder, **settings), threads=3)


def check(engine, cases, ulps=32):
    """Compares each `name: (function, *arguments)` with `jax.jit`. All make one program."""
    arguments = {name: case[1:] for name, case in cases.items()}

    def every_case(arguments):
        return {name: jax.tree.leaves(case[0](*arguments[name])) for name, case in cases.items()}

    model = load(engine, prejit.Program.from_jax(every_case, arguments))
    expected = jax.jit(every_case)(arguments)
    for _ in range(2):  # The second call finds what the first left in the session.
        assert_agree(model(arguments), expected, ulps)
