"""Modules as other frameworks write them, built once and run on four CPU devices."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import prejit
from prejit import Program
from prejit.compiler.frontend.stablehlo import read_program
from prejit.sharding import collect
from tests.support import process

X = np.arange(8, dtype=np.float32)


def doubling(attribute="", before="", kind="tensor<8xf32>"):
    return f"""{before}
      func.func @main(%x: {kind} {{{attribute}}} loc("x")) -> {kind} {{
        %0 = stablehlo.add %x, %x : {kind}
        return %0 : {kind}
      }}"""


FOUR = "module attributes {mhlo.num_partitions = 4 : i32} { %s }"
GSPMD = doubling('mhlo.sharding = "{devices=[4]3,1,2,0}"')
DYNAMIC = doubling(kind="tensor<?xf32>")
MODULES = {
    "gspmd": GSPMD,
    "maximal_gspmd": FOUR % doubling('mhlo.sharding = "{maximal device=2}"'),
    "maximal_shardy": FOUR % doubling("sdy.sharding = #sdy.sharding<mesh<[], device_ids=[2]>, []>"),
    "inline_mesh": doubling('sdy.sharding = #sdy.sharding<mesh<["a"=4]>, [{"a"}]>'),
    "device_ids": doubling(
        'sdy.sharding = #sdy.sharding<@m, [{"a"}]>',
        'sdy.mesh @m = <["a"=4], device_ids=[3, 1, 2, 0]>',
    ),
    "sub_axis": doubling(
        'sdy.sharding = #sdy.sharding<@m, [{"a":(2)2}]>', 'sdy.mesh @m = <["a"=4]>'
    ),
    "strings": r"""
      module attributes {mhlo.frontend_attributes = {
          xla.sdy.meshes = "{m = #sdy.mesh<[\"a\"=4]>}"}} {"""
    + doubling(
        r"""mhlo.frontend_attributes = {xla.sdy.sharding = "#sdy.sharding<@m, [{\"a\"}]>"}"""
    )
    + "}",
    "mhlo": """
      func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
        %two = mhlo.constant dense<2.0> : tensor<f32>
        %0 = chlo.broadcast_multiply %x, %two : (tensor<8xf32>, tensor<f32>) -> tensor<8xf32>
        %1 = "mhlo.copy"(%0) : (tensor<8xf32>) -> tensor<8xf32>
        %2 = mhlo.abs %1 : tensor<8xf32>
        return %2 : tensor<8xf32>
      }""",
    "tokens": """
      func.func @main(%t: !stablehlo.token, %x: tensor<8xf32> {tf.aliasing_output = 1 : i32})
          -> (!stablehlo.token, tensor<8xf32>) {
        %0 = stablehlo.add %x, %x : tensor<8xf32>
        return %t, %0 : !stablehlo.token, tensor<8xf32>
      }""",
    "tuples": """
      func.func @main(%p: tuple<tuple<tensor<8xf32>>> {mhlo.sharding = "{{devices=[4]<=[4]}}"})
          -> tuple<tensor<8xf32>> {
        %q = stablehlo.get_tuple_element %p[0]
          : (tuple<tuple<tensor<8xf32>>>) -> tuple<tensor<8xf32>>
        %x = stablehlo.get_tuple_element %q[0] : (tuple<tensor<8xf32>>) -> tensor<8xf32>
        %0 = stablehlo.add %x, %x : tensor<8xf32>
        %1 = stablehlo.tuple %0 : tuple<tensor<8xf32>>
        return %1 : tuple<tensor<8xf32>>
      }""",
}
CALLS_MAIN = """
  func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
    %0 = stablehlo.add %x, %x : tensor<8xf32>
    return %0 : tensor<8xf32>
  }
  func.func @unrelated(%x: tensor<?xf32>) -> tensor<?xf32> { return %x : tensor<?xf32> }
  func.func private @outer(%x: tensor<8xf32>) -> tensor<8xf32> {
    %0 = stablehlo.negate %x : tensor<8xf32>
    %1 = call @main(%0) : (tensor<8xf32>) -> tensor<8xf32>
    return %1 : tensor<8xf32>
  }"""
DTYPES = """bool int2 uint2 int4 uint4 int8 uint8 int16 uint16 int32 uint32 int64 uint64
    float4_e2m1fn float8_e3m4 float8_e4m3 float8_e4m3fn float8_e4m3fnuz float8_e4m3b11fnuz
    float8_e5m2 float8_e5m2fnuz float8_e8m0fnu bfloat16 float16 float32 float64 complex64
    complex128""".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    path = tmp_path_factory.mktemp("modules") / "modules.prejit"
    programs = [Program.from_stablehlo(text, name=name) for name, text in MODULES.items()]
    programs.append(Program.from_stablehlo(DYNAMIC, name="dynamic", sizes={"x:0": 8}))
    programs.append(Program.from_stablehlo(CALLS_MAIN, entry="outer"))
    with jax.enable_x64(True):
        shapes = [jax.ShapeDtypeStruct((3,), dtype) for dtype in DTYPES]
        text = jax.jit(lambda *xs: [jnp.flip(x) for x in xs]).lower(*shapes).as_text()
    programs.append(Program.from_stablehlo(text, name="flip"))
    prejit.build(programs, targets=["cpu:4"]).save(path)
    return path


def test_every_kind_of_module_runs(bundle):
    script = """
        import sys
        import ml_dtypes, numpy as np
        from prejit import runtime

        model, x = runtime.load(sys.argv[1]), np.arange(8, dtype=np.float32)
        for name in sorted(set(model) - {"flip"}):
            holdings = model[name].signatures[0].inputs[0].sharding.holdings
            print(name, np.asarray(model[name](x)).tolist(), holdings)
        given = [np.array([1, 1, 0.5]).astype(dtype) for dtype in sys.argv[2:]]
        for before, after in zip(given, model["flip"](*given), strict=True):
            np.testing.assert_array_equal(np.asarray(after), before[::-1], strict=True)
    """
    holdings = {"gspmd": (3, 1, 2, 0), "device_ids": (3, 1, 2, 0), "sub_axis": (0, 1, 0, 1)}
    holdings |= dict.fromkeys(["inline_mesh", "strings", "tuples"], (0, 1, 2, 3))
    holdings |= dict.fromkeys(["maximal_gspmd", "maximal_shardy"], (0, 0, 0, 0))
    assert process.python(script, bundle, *DTYPES).stdout.splitlines() == [
        f"{name} {((-X if name == 'outer' else X) * 2).tolist()} {holdings.get(name, (0,))}"
        for name in sorted([*MODULES, "dynamic", "outer"])
    ]


def test_the_signature_has_only_arrays():
    def lowered(name):
        return Program.from_stablehlo(MODULES[name]).lower(prejit.Target.parse("cpu"))

    (tokens,), (tuples,) = lowered("tokens").signature.inputs, lowered("tuples").signature.inputs
    assert (tokens.path, tokens.donated, tuples.path) == ("arg1", True, "arg0[0][0]")


def test_a_file_is_known_by_its_content(tmp_path):
    (tmp_path / "module.jax").write_text(DYNAMIC, "utf-16")
    program = read_program(tmp_path / "module.jax", sizes={"all": 5})
    (piece,) = program.lower(prejit.Target.parse("cpu")).pieces
    assert (program.name, collect(piece.module).results[0].shape) == ("main", (5,))
    with pytest.raises(prejit.Error, match="For a file, pass Path"):
        Program.from_stablehlo(str(tmp_path / "module.jax"))


def test_another_number_of_devices_names_the_argument():
    with pytest.raises(prejit.Error, match=r"argument x is sharded .* 4 devices, but \S+:2 has 2"):
        prejit.build(Program.from_stablehlo(GSPMD), targets=["cpu:2"])


@pytest.mark.parametrize(
    ("text", "sizes", "message"),
    [
        (DYNAMIC, None, "dynamic: x:0. Give their sizes"),
        (DYNAMIC, {"b": 8}, "no size called 'b'. It takes: x:0, all"),
        (DYNAMIC, {"all": -1}, "must be an integer"),
        (GSPMD, {"all": 8}, "Its shapes are static"),
        (
            doubling('mhlo.sharding = "{devices=[4]<=[4]}"', kind="tensor<?xf32>"),
            {"all": 6},
            "argument x has an impossible sharding: dimension 0 has size 6",
        ),
        (
            f"module attributes {{mhlo.num_replicas = 2 : i32}} {{ {doubling()} }}",
            None,
            "2 replicas",
        ),
        ("func.func @main(%x: tensor<*xf32>) { return }", None, r"arg0 has type tensor<\*xf32>"),
        ("func.func @main(%x: tensor<2xi7>) { return }", None, "arg0 has type tensor<2xi7>"),
        (
            """func.func @main(%x: tensor<8xf32>, %n: tensor<i32>)
                -> tensor<?xf32, #stablehlo.bounds<8>> {
              %0 = stablehlo.set_dimension_size %x, %n, dim = 0
                : (tensor<8xf32>, tensor<i32>) -> tensor<?xf32, #stablehlo.bounds<8>>
              return %0 : tensor<?xf32, #stablehlo.bounds<8>>
            }""",
            None,
            "result0 depends on the data",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and "func" not in value else "",
)
def test_refuses_what_cannot_be_built(text, sizes, message):
    with pytest.raises(prejit.Error, match=message):
        Program.from_stablehlo(text, sizes=sizes)


def test_a_host_callback_is_refused_with_its_line():
    lowered = jax.jit(lambda x: jax.debug.print("{}", x, ordered=True)).lower(X)
    with pytest.raises(
        prejit.Error, match=r"stablehlo_test\.py:\d+.*callback talks to the process"
    ):
        Program.from_stablehlo(lowered.as_text(debug_info=True))
