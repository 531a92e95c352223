import jax
import pytest
from jax.sharding import AbstractMesh, NamedSharding
from jax.sharding import PartitionSpec as P

from prejit.sharding import Mesh, ModuleError, Sharding, ShardingError, collect
from tests.support import process

MESHES = """
  sdy.mesh @mesh = <["a"=2, "b"=4]>
  sdy.mesh @backwards = <["a"=2, "b"=4], device_ids=[7, 6, 5, 4, 3, 2, 1, 0]>
  sdy.mesh @third = <[], device_ids=[3]>
  sdy.mesh @empty = <[]>
"""


def module(attribute, meshes="", kind="tensor<8x8xf32>"):
    return f"""module attributes {{mhlo.num_partitions = 8 : i32}} {{ {meshes}
      func.func @main(%y: tensor<f32>, %x: {kind} {{{attribute}}} loc("p['w']")) {{ return }}
    }}"""


def shardy(text, **options):
    return module(f"sdy.sharding = #sdy.sharding<{text}>", MESHES, **options)


def gspmd(text, **options):
    return module(f'mhlo.sharding = "{text}"', **options)


@pytest.mark.parametrize(
    ("named", "tiled", "tiles", "holdings"),
    [
        ("@mesh, [{}, {}]", "{replicated}", (1, 1), "00000000"),
        ("@empty, [{}, {}]", '{replicated metadata={op_name=\\"}\\"}}', (1, 1), "00000000"),
        ("@third, []", "{maximal device=3}", (1, 1), "---0----"),
        ('@mesh, [{"a"}, {"b"}]', "{devices=[2,4]<=[8]}", (2, 4), "01234567"),
        ('@mesh, [{"b", "a"}, {}]', "{devices=[8,1]<=[2,4]T(1,0)}", (8, 1), "02461357"),
        ('@backwards, [{"a"}, {"b"}]', "{devices=[2,4]7,6,5,4,3,2,1,0}", (2, 4), "76543210"),
        (
            '@mesh, [{"a", ?}p1, {?}], replicated={"b"}',
            "{devices=[2,1,4]<=[8] last_tile_dim_replicate}",
            (2, 1),
            "00001111",
        ),
        (
            'mesh<["a"=2, "b"=4]>, [{}, {"b"}]',
            "{devices=[1,4,2]0,4,1,5,2,6,3,7 last_tile_dims={replicated}}",
            (1, 4),
            "01230123",
        ),
        (
            '@mesh, [{"b":(2)2}, {"a", "b":(1)2}]',
            "{devices=[2,4]<=[4,2]T(1,0)}",
            (2, 4),
            "04152637",
        ),
        ('@mesh, [{"b"}, {"a"}]', "{mesh['a'=2,'b'=4], [{'b'},{'a'}]}", (4, 2), "02461357"),
    ],
)
def test_both_dialects_give_the_same_value(named, tiled, tiles, holdings):
    expected = Sharding(tiles, tuple(-1 if tile == "-" else int(tile) for tile in holdings))
    for dialect, text in ("shardy", shardy(named)), ("gspmd", gspmd(tiled)):
        found = collect(text)
        plain, annotated = found.arguments
        assert (found.dialect, found.device_count) == (dialect, 8)
        assert (annotated.path, annotated.declared) == ("p['w']", True)
        assert annotated.sharding == expected
        assert annotated.open == ("?" in named and dialect == "shardy")
        assert (plain.path, plain.declared) == ("arg0", False)
        assert plain.sharding == Sharding.replicated(0, 8)


def test_reads_a_serialized_op_sharding():
    from jaxlib import xla_client

    proto = xla_client.HloSharding.from_string("{devices=[2,4]7,6,5,4,3,2,1,0}").to_proto()
    escaped = "".join(f"\\{byte:02X}" for byte in proto.SerializeToString())
    assert collect(gspmd(escaped)).arguments[1].sharding.holdings == (7, 6, 5, 4, 3, 2, 1, 0)


def test_reads_shardy_that_travels_as_strings():
    found = collect(r"""
      module attributes {mhlo.frontend_attributes = {
          xla.sdy.meshes = "{m = #sdy.mesh<[\"a\"=2]>}"}} {
        func.func @main(%x: tensor<8xf32> {mhlo.sharding = "{devices=[2]<=[2]}",
            mhlo.frontend_attributes = {xla.sdy.sharding = "#sdy.sharding<@m, [{\"a\"}]>"}}) {
          return
        }
      }""")
    assert (found.dialect, str(found.arguments[0].sharding)) == ("shardy", "P('a')")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (shardy('@mesh, [{"z"}, {}]'), 'unknown axis name: "z"'),
        (shardy('@mesh, [{"a"}, {"a"}]'), 'duplicate axis ref: "a"'),
        (shardy('@mesh, [{"a"}]'), "rank"),
        (shardy("@nowhere, [{}, {}]"), "unknown mesh"),
        (shardy('@mesh, [{"b"}]', kind="tensor<6xf32>"), "size 6.*4 equal pieces"),
        (shardy('@mesh, [{}, {}], unreduced={"a"}'), "unreduced"),
        (gspmd("{devices=[8]<=[8]}", kind="tensor<12xf32>"), "size 12.*8 equal pieces"),
        (gspmd("{devices=[8]<=[8]}"), "1 dimensions, but the array has 2"),
        (gspmd("{devices=[4,4]<=[16]}"), "16 devices, but the module spans 8"),
        (gspmd("{devices=[2,4]0,1,2}"), "need 8 devices, not 3"),
        (gspmd("{devices=[2,4]0,1,2,3,4,5,6,6}"), "device 7 is missing"),
        (gspmd("{devices=[2,4]<=[2,4]T(1,1)}"), "does not reorder"),
        (gspmd("{devices=[2,4]<=[99999999999]}"), "not 99999999999"),
        (gspmd("{maximal device=8}"), "on device 8"),
        (gspmd("{manual}"), "manual"),
        (gspmd("{tiled}"), "not a GSPMD sharding"),
        (gspmd("replicated"), "not a GSPMD sharding"),
        (module("mhlo.sharding = 3"), "must be a string"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_an_impossible_sharding_names_the_argument(text, message):
    with pytest.raises(ShardingError, match=rf"argument p\['w'\] has an impossible.*{message}"):
        collect(text)


def test_reads_what_jax_lowers_and_exports():
    mesh = AbstractMesh((2, 4), ("a", "b"), (jax.sharding.AxisType.Auto,) * 2)

    def step(params, cache, tokens):
        local = jax.shard_map(lambda t: t + 1, mesh=mesh, in_specs=P("b"), out_specs=P("b"))
        return {"cache": cache + params["w"], "tokens": local(tokens)}

    weights = jax.ShapeDtypeStruct((8, 8), "bfloat16", sharding=NamedSharding(mesh, P("a")))
    arguments = {"w": weights}, weights, jax.ShapeDtypeStruct((8,), "int4")
    jitted = jax.jit(step, donate_argnums=1)
    exported = jax.export.export(jitted, platforms=["cpu"])(*arguments)
    lowered = jitted.trace(*arguments).lower(lowering_platforms=("cpu",))
    for source in lowered, lowered.compiler_ir(), exported, exported.serialize():
        found = collect(source)
        assert (found.entry, found.mesh) == ("main", Mesh((("a", 2), ("b", 4))))
        assert [(v.path, v.dtype, str(v.sharding), v.donated) for v in found.arguments] == [
            ("params['w']", "bfloat16", "P('a', None)", False),
            ("cache", "bfloat16", "P('a', None)", True),
            ("tokens", "int4", "P('b')", False),
        ]
        assert [(v.path, str(v.sharding)) for v in found.results] == [
            ("result['cache']", "P()"),
            ("result['tokens']", "P('b')"),
        ]


def test_gspmd_manual_regions_and_a_missing_partition_count():
    found = collect("""
      func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
        %0 = stablehlo.custom_call @Sharding(%x) {mhlo.sharding = "{devices=[4]<=[4]}"}
          : (tensor<8xf32>) -> tensor<8xf32>
        %1 = stablehlo.custom_call @SPMDFullToShardShape(%0) {mhlo.sharding = "{manual}"}
          : (tensor<8xf32>) -> tensor<2xf32>
        %2 = stablehlo.custom_call @SPMDShardToFullShape(%1)
          {mhlo.sharding = "{devices=[4]3,2,1,0}"} : (tensor<2xf32>) -> tensor<8xf32>
        return %2 : tensor<8xf32>
      }""")
    assert (found.dialect, found.device_count) == ("gspmd", 4)
    assert found.arguments[0].sharding.holdings == (0, 1, 2, 3)
    assert found.results[0].sharding.holdings == (3, 2, 1, 0)


def test_tuples_tokens_and_dynamic_sizes():
    kind = "tuple<tensor<?xcomplex<f64>>, tuple<tensor<8xf8E4M3FN>, !stablehlo.token>>"
    found = collect(gspmd("{{replicated}, {devices=[8]<=[8]}, {replicated}}", kind=kind))
    assert [(v.path, v.shape, v.dtype, v.sharding.tiles) for v in found.arguments[1:]] == [
        ("p['w'][0]", (-1,), "complex128", (1,)),
        ("p['w'][1][0]", (8,), "float8_e4m3fn", (8,)),
        ("p['w'][1][1]", (), "token", ()),
    ]


def test_memory_kinds():
    found = collect(module('mhlo.memory_kind = "pinned_host"'))
    assert ([value.memory for value in found.arguments], found.dialect) == (
        ["", "pinned_host"],
        None,
    )


def test_refuses_two_dialects_in_one_module():
    text = shardy("@mesh, [{}, {}]").replace(
        "<f32>", '<8xf32> {mhlo.sharding = "{devices=[8]<=[8]}"}'
    )
    with pytest.raises(ModuleError, match=r"p\['w'\] is sharded with Shardy and argument arg0"):
        collect(text)


def test_chooses_the_entry():
    one = "func.func @encode() { return }\n func.func private @helper() { return }\n"
    two = one + "func.func @decode() { return }\n"
    assert collect(one).entry == "encode"
    assert collect(two + "func.func @main() { return }").entry == "main"
    assert collect(two, "helper").entry == "helper"
    with pytest.raises(ModuleError, match="one of: encode, decode"):
        collect(two)
    with pytest.raises(ModuleError, match="Did you mean 'decode'"):
        collect(two, "decod")
    with pytest.raises(ModuleError, match="defines no function"):
        collect("")


def test_needs_no_jax():
    script = """
        import sys
        import prejit.sharding.collection
        from prejit.ir import mlir
        artifact = mlir.serialize(mlir.parse(sys.argv[1]))
        print(prejit.sharding.collect(artifact).arguments[1].sharding, "jax" in sys.modules)
    """
    done = process.python(script, shardy('@mesh, [{"a"}, {}]'))
    assert (done.stdout, done.stderr) == ("P('a', None) False\n", "")
