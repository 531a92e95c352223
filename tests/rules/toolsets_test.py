"""Starlark reads from a target's name the same platforms that the compiler does."""

import runpy
from pathlib import Path

import pytest

from prejit.compiler.config import CompilationConfig
from prejit.compiler.target import Target, catalogue
from prejit.runtime import platforms

# That file is Python as well as Starlark.
STARLARK = runpy.run_path(str(Path(__file__).parents[2] / "rules/private/targets.bzl"))


def assert_same_platforms(name):
    expected = {target.platform for target in CompilationConfig(name).primitive_targets} - {"cpu"}
    assert set(STARLARK["TOOLSETS"][STARLARK["toolset"](name)]) == expected, name


@pytest.mark.parametrize("platform", platforms.PLATFORMS)
def test_every_spelling_of_every_chip(platform):
    for chip in catalogue.chips(platform):
        target = Target(platform, chip.name).with_device_count(8)
        for name in str(target), *target.spellings():
            assert_same_platforms(name)


@pytest.mark.parametrize(
    "name",
    [
        *platforms.ALIASES,
        " GPU:H100 ",
        "V5E-256:2",
        "cuda:h100+cpu",
        "cpu + v5p-8",
        "nvidia:l4+v6e-4+cpu+default=cuda",
        "cpu+host=cpu:x86-64-v2",
    ],
)
def test_aliases_and_configs(name):
    assert_same_platforms(name)
