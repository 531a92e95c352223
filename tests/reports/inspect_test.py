import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import prejit
from prejit.reports import grid, plain, text
from prejit.reports.arrays import PlacedArray
from prejit.reports.study import study
from prejit.sharding import Mesh, Sharding
from tests.reports import programs
from tests.support import process

MODULE = """
module attributes {mhlo.num_partitions = 4 : i32} {
  sdy.mesh @mesh = <["a"=2, "b"=2]>
  func.func @main(%x: tensor<8x6xbf16> {sdy.sharding = #sdy.sharding<@mesh, [{"b"}, {"a"}]>})
      -> tensor<8x6xbf16> {
    return %x : tensor<8x6xbf16>
  }
}
"""


def inspect(*arguments, **options):
    return process.command("inspect", *arguments, **options)


def row(output, path):
    return next(re.split(r"\s{2,}", line.strip()) for line in output.splitlines() if path in line)


def test_the_table_shows_each_array_declared_beside_final(good):
    output = inspect(good, "--target=cpu:4").stdout
    spec = "P('model', None)"
    assert row(output, "params['table']")[2:] == [
        *("float32[1024,64]", spec, spec, "[512,64]", "128 KiB", "donated")
    ]
    assert row(output, "result[1]")[3:6] == ["-", "P('data', None)", "[4,16]"]
    assert "mesh {data: 2, model: 2}" in output
    assert "data: 1" not in output


def test_long_pytrees_fold_until_asked(good):
    bundle = prejit.Bundle.open(good)
    assert row(text.describe(bundle), "params['layers']")[1:3] == ["params['layers'][*]['w']", "x8"]
    assert "params['layers'][7]['w']" in text.describe(bundle, unfold=True)


def test_a_list_that_does_not_fold_keeps_its_largest():
    arrays = [PlacedArray("argument", "k" * (n + 1), (n + 1,), "int8") for n in range(50)]
    table = text.array_table(arrays, built=False)
    assert ("int8[50]" in table, "int8[10]" in table) == (True, False)
    assert "and 10 smaller arrays" in table


def test_the_summary_has_a_line_for_each_variant(good, bad):
    bundle = prejit.Bundle.open(good)
    assert [line.split()[0] for line in text.summary(bundle).splitlines()[1:]] == [*bundle.targets]
    assert "1 all-gather" in text.summary(prejit.Bundle.open(bad))


def test_json_adds_up_to_what_xla_allocates_for_arguments(good):
    for variant in json.loads(inspect(good, "--json").stdout)["variants"]:
        (call,) = variant["calls"]
        (memory,) = call["memory"]
        assert sum(array["bytes_per_device"] for array in call["arguments"]) == memory["arguments"]
        assert memory["largest"][0]["what"] == "argument params['table']"


def test_odd_arguments_and_several_signatures(build):
    dtypes = ["bool", "bfloat16", "complex64", "float8_e4m3fn", "int4"]
    constant = np.arange(1 << 18, dtype="float32")

    def odd(values, key, ignored, x):
        return values, jax.random.fold_in(key, 1), x + jnp.dot(constant, constant * x[0])

    values = [jax.ShapeDtypeStruct((6,), dtype) for dtype in dtypes]
    key = jax.eval_shape(lambda: jax.random.key(0))
    both = [prejit.Program.from_jax(odd, values, key, 0.0, programs.f32(n)) for n in (2, 3)]
    found = study(build(both, "cpu"))
    assert {call.label for call in found.calls} == {"odd(x: float32[2])", "odd(x: float32[3])"}
    sizes = [
        array["bytes_per_device"] for array in plain.interface(found.calls[0].arrays)["arguments"]
    ]
    assert sizes[:4] + sizes[5:6] == [6, 12, 48, 6, 8]
    assert found.constants == constant.nbytes
    assert "constant" in row(text.describe(found), "float32[262144]")
    assert "key: key<" in text.grids([("odd", found.calls[0].arrays)], "key")


def test_memory_is_counted_on_each_device_and_freed_at_last_use(relay):
    (call,) = study(relay).calls
    value = programs.Relay.VALUE
    assert (len(call.stages), call.kernel_count, call.transfer_bytes) == (4, 1, 2 * value)
    first, second = call.memory
    # Device 0 keeps the argument through the last stage. Device 1 frees what it has read.
    assert (first.place.devices, first.stage, first.held) == ((0,), 3, value)
    assert (second.place.devices, second.held) == ((1,), 0)
    assert (first.peak // value, second.peak // value) == (3, 2)
    output = text.describe(study(relay))
    assert "4 stages, 1 kernel, 2 transfers of 32.0 KiB" in output
    assert re.search(r"16.0 KiB to cpu\S+ device 1", output)


def test_the_grid_shows_who_holds_each_tile(good):
    output = inspect(good, "--grid=params.table", "--target=cpu:4").stdout
    cells = re.findall(r"(\S+) \|\s*(\S+)\s*\|", output)
    assert cells == [("0:512", "0,2"), ("512:1024", "1,3")]
    assert "x: float32[8,16]" in inspect(good, "--grid").stdout


def test_a_large_grid_of_three_dimensions_is_abridged():
    mesh = Mesh((("a", 2), ("b", 16), ("c", 16)))
    sharding = Sharding.from_spec(mesh, (("a",), ("b",), ("c",)))
    lines = grid.draw(PlacedArray("argument", "x", (2, 32, 16), "int8", sharding)).splitlines()
    assert len(lines) < 20
    assert re.fullmatch(r"1:2, 30:32 \|\s*496\s*\|.*\|\s*511\s*\|", lines[-2])


def test_a_module_is_shown_without_building_it(tmp_path):
    (path := tmp_path / "module.txt").write_text(MODULE)
    assert row(inspect(path).stdout, "arg0")[2:] == [
        "bfloat16[8,6]",
        "P('b', 'a')",
        "[4,3]",
        "24 B",
    ]
    assert re.search(r"0:4 \|\s*0\s*\|\s*2\s*\|", inspect(path, "--grid").stdout)
    assert json.loads(inspect(path, "--json").stdout)["meshes"] == [{"a": 2, "b": 2}]


def test_an_export_with_a_symbolic_size(tmp_path):
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 4"), "int32")
    (path := tmp_path / "export").write_bytes(
        jax.export.export(jax.jit(jnp.abs))(shape).serialize()
    )
    assert "int32[?,4]" in inspect(path).stdout


def test_an_object(tmp_path):
    prejit.Compiler(["cpu:4"]).compile(programs.model()).save(path := tmp_path / "step.o")
    output = inspect(path).stdout
    assert "an object that defines step and needs nothing" in output
    assert row(output, "params['table']")[3:] == [
        "P('model', None)",
        "[512,64]",
        "128 KiB",
        "donated",
    ]
    inspect(path, f"--html={tmp_path / 'page.html'}")
    assert "[512,64]" in (tmp_path / "page.html").read_text()


def test_names_cannot_steer_the_terminal(hostile):
    assert text.describe(study(hostile)).replace("\n", "").isprintable()
    assert PlacedArray("argument", "\x1b[2J", (), "int8").path not in text.array_table(
        [PlacedArray("argument", "\x1b[2J", (), "int8")]
    )


def test_reports_import_no_jax(good):
    script = """
        import sys
        from prejit.cli import check, diff, inspect
        print(check.check(sys.argv[1]).ok, {"jax", "jaxlib", "numpy"} & set(sys.modules))
    """
    assert process.python(script, good).stdout == "True set()\n"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--json", "--grid"], "only one of"),
        (["--grid=params.tabel"], "Did you mean \"params['table']\""),
        (["--target=cuda"], "no variant for 'cuda'"),
        (["--entry=step"], "is a bundle"),
        (["--html=model.prejit"], "a file of its own"),
    ],
)
def test_wrong_usage(good, flags, message):
    assert message in inspect(good, *flags, cwd=good.parent, status=2).stderr


def test_unreadable_files(good, tmp_path):
    assert "Cannot read" in inspect(tmp_path / "absent", status=1).stderr
    (cut := tmp_path / "cut").write_bytes(good.read_bytes()[:5000])
    assert "damaged" in inspect(cut, f"--html={tmp_path / 'page.html'}", status=1).stderr
    assert list(tmp_path.iterdir()) == [cut]
