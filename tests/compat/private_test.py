"""Private use of jax and jaxlib stays in compat/, and the start-up check lists all of it."""

import ast
import os
import re
from pathlib import Path

import pytest

import prejit
from prejit.compat import names, releases
from tests.support import process

PACKAGE = Path(prejit.__file__).parent
SOURCES = {
    str(path.relative_to(PACKAGE)): path.read_text(encoding="utf-8")
    for folder, _, files in os.walk(PACKAGE, followlinks=True)
    for path in (Path(folder, file) for file in files if file.endswith(".py"))
}
INSIDE = sorted(name for name in SOURCES if name.startswith("compat/"))
OUTSIDE = sorted(SOURCES.keys() - INSIDE)
LISTED = {f"{module}.{name}" for module, text in names.PRIVATE.items() for name in text.split()}

PYTHONS = {"_asdict", "_exit", "_field_defaults", "_fields", "_getframe", "_make", "_replace"}
UNCHECKED = {
    # Only some releases have these.
    "jaxlib._jax.DeviceTopology.deserialize",
    "_to_np_array_did_copy",
    # Only instances have these, so there is nothing to look at before they are made.
    "_base_array",
    "_fun",
    "_impl",
    "_jit_info",
    "_to_xla_hlo_sharding",
}


def is_private(dotted):
    package, *parts = dotted.split(".")
    hidden = any(re.match("_[^_]", part) for part in parts)
    if package == "jaxlib":
        return hidden or (bool(parts) and parts[0] != "mlir")
    return package == "jax_plugins" or (package == "jax" and hidden)


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def trespasses(source):
    """What a file outside compat/ must not have."""
    tree = ast.parse(source)
    found = list(imports(tree))
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            found += re.findall(r"^[\w.]+", ast.unparse(node))
        elif isinstance(node, ast.Constant) and re.fullmatch(r"[\w.]+", str(node.value)):
            found.append(str(node.value))
    gates = "prejit.compat.names", "prejit.compat.releases.TESTED"
    return {name for name in found if is_private(name) or name.startswith(gates)}


def unlisted(source):
    """What a file in compat/ uses and the check would not look for."""
    tree = ast.parse(source)
    aliases = {}

    def resolve(node):
        match node:
            case ast.Call(ast.Name("private"), [ast.Constant(module)]):
                return module
            case ast.Attribute(value, name) if resolve(value):
                return f"{resolve(value)}.{name}"
            case ast.Name(name):
                return aliases.get(name)

    for node in ast.walk(tree):
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                pairs = zip(targets, values, strict=False)
            case ast.Assign([target], value) | ast.AnnAssign(target, _, value):
                pairs = [(target, value)]
            case ast.NamedExpr(target, value):
                pairs = [(target, value)]
            case _:
                pairs = []
        aliases |= {t.id: resolve(v) for t, v in pairs if isinstance(t, ast.Name) and resolve(v)}

    found = set(filter(is_private, imports(tree)))  # An import statement is never checked.
    known = {part for name in LISTED for part in name.split(".")} | PYTHONS
    for node in ast.walk(tree):
        match node:
            case ast.Call(function, [ast.Constant(str(module))]) if is_private(module):
                if ast.unparse(function).endswith("import_module"):
                    found.add(module)
            case ast.Attribute(value, name) if re.match("_[^_]", name):
                if name not in known and ast.unparse(value) != "self":
                    found.add(name)
        if (dotted := resolve(node)) and not any(f"{n}.".startswith(f"{dotted}.") for n in LISTED):
            found.add(dotted)
    return found - UNCHECKED


def test_nothing_outside_compat_is_private():
    assert {"compiler/compiler.py", "runtime/model.py", "cli/main.py"} <= set(OUTSIDE)
    assert not {name: found for name in OUTSIDE if (found := trespasses(SOURCES[name]))}


def test_the_check_lists_every_private_name():
    assert "compat/xla.py" in INSIDE
    assert not {name: found for name in INSIDE if (found := unlisted(SOURCES[name]))}


def test_the_check_lists_nothing_that_is_no_longer_used():
    words = set(
        re.findall(r"\w+", " ".join(s for n, s in SOURCES.items() if n != "compat/names.py"))
    )
    assert not {name for name in LISTED if name.rpartition(".")[2] not in words}


@pytest.mark.parametrize(
    "source",
    [
        "from jax._src import core",
        "import jaxlib.xla_client",
        "from jaxlib import _jax",
        "from jaxlib.mlir._mlir_libs import _mlirHlo",
        "jax._src.core.typeof(x)",
        "importlib.import_module('jaxlib.lapack')",
        "from prejit.compat.names import private",
    ],
)
def test_each_way_around_compat_is_seen(source):
    assert trespasses(source)


@pytest.mark.parametrize(
    "source",
    [
        "from jax._src import core",
        "private('jaxlib._jax').novel",
        "private('jax._src.novel')",
        "_jax = private('jaxlib._jax'); jit = _jax.jax_jit; jit.novel()",
        "importlib.import_module('jaxlib._jax')",
        "array._novel",
    ],
)
def test_each_way_around_the_check_is_seen(source):
    assert unlisted(source)


def test_this_release_is_tested_and_has_every_name():
    assert releases.is_tested()
    assert not names.missing_names(names.PRIVATE)


@pytest.mark.parametrize(
    ("use", "private"),
    [
        ("runtime.load('absent')", "jaxlib._jax.pjit"),
        ("build", "jaxlib._jax.CompileOptions"),
        ("Program.from_jax(abs, 1)", "jax._src.pjit.const_args_shardings"),
    ],
)
def test_another_release_that_lacks_a_name_is_refused(use, private):
    script = f"""
        import {private.rpartition(".")[0]}, jaxlib, prejit
        jaxlib.__version__ = "0.12.99"
        del {private}
        try:
            prejit.{use}
        except prejit.Error as error:
            print(error)
        """
    assert f"cannot use jaxlib 0.12.99, which has no {private}" in process.python(script).stdout


def test_a_release_out_of_range_gets_one_warning_and_the_check_imports_no_jax():
    script = """
        import sys, jaxlib
        jaxlib.__version__ = "0.99.0"
        from prejit.compat import xla
        assert "jax" not in sys.modules
        """
    assert process.python(script).stderr.count("not been tested with jaxlib 0.99.0") == 1
