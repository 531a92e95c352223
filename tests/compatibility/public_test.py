"""Every released name still imports, and still takes the calls that it took.

`public_names.txt` has a line for each: `module:name(parameters)`, where `=` marks a default. Add a
line when a name is documented, and never remove one. Bazel's labels are pinned in tests/bazel.
"""

import inspect
import pkgutil
from pathlib import Path

import pytest

LINES = Path(__file__).with_name("public_names.txt").read_text().splitlines()


def parameters(function):
    found = inspect.signature(function).parameters
    return {name: each for name, each in found.items() if name not in ("self", "cls")}


@pytest.mark.parametrize("module", sorted({line.partition(":")[0] for line in LINES}))
def test_released_names_and_parameters_remain(module):
    for line in (line for line in LINES if line.startswith(f"{module}:")):
        name, called, listed = line.removesuffix(")").partition("(")
        found = pkgutil.resolve_name(name)
        if not called:
            continue
        now, released = parameters(found), listed.split(", ") if listed else []
        by_position = [each.rstrip("=") for each in listed.partition("*")[0].split(", ") if each]
        assert list(now)[: len(by_position)] == by_position, line
        assert all(now[each].kind != now[each].KEYWORD_ONLY for each in by_position), line
        assert {each.strip("*=") for each in released} - {""} <= now.keys(), line
        required = {key for key, each in now.items() if each.default is each.empty}
        assert required <= {each.lstrip("*") for each in released}, line
