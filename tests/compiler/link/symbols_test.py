"""`prejit.extern`, objects, and linking them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import prejit
from prejit import Program, runtime
from prejit.ir import mlir
from tests.support import process
from tests.support.bundles import assert_same

V2, V3 = "cpu:x86-64-v2", "cpu:x86-64-v3"
X = np.linspace(-1, 1, 256, dtype="f4").reshape(2, 128)
TABLE = np.random.default_rng(0).normal(size=(128, 128)).astype("f4")


def calling(name, symbol):
    return Program.from_jax(lambda x: prejit.extern(symbol, X)(x) + 1, X, name=name)


def defining(name, function=jnp.sin, x=X):
    return Program.from_jax(function, x, name=name)


@pytest.fixture
def compiler():
    return prejit.Compiler([V2, V3])


def test_each_target_links_its_own_definition(compiler, tmp_path):
    compiler.compile(calling("main", "f")).save(tmp_path / "main.o")
    bundle = compiler.link(
        [
            tmp_path / "main.o",
            compiler.compile(defining("f", jnp.sin), targets=[V2]),
            compiler.compile(defining("f", jnp.cos), targets=["cpu:avx2"]),
        ]
    )
    assert bundle.entry_points == ("main",)
    assert_same(runtime.load(bundle, target=V2)(X), np.sin(X) + 1)
    assert_same(runtime.load(bundle, target=V3)(X), np.cos(X) + 1)


def test_nested_calls_with_constants_loops_and_batches_are_inlined(compiler):
    def leaf(x, unused):
        return jax.nn.relu(x @ TABLE / 16) + np.arange(128, dtype="f4") / 128

    def middle(leaf):
        return lambda x: jax.lax.fori_loop(0, 3, lambda _, x: jax.jit(leaf)(x, x), x)

    def main(middle):
        return lambda xs: (jax.vmap(middle)(xs), middle(xs[0] @ TABLE))

    xs = np.stack([X, -X])
    programs = [
        Program.from_jax(main(prejit.extern("middle", lambda x: x)), xs, name="main"),
        Program.from_jax(middle(prejit.extern("leaf", X)), X, name="middle"),
        Program.from_jax(leaf, X, X),
    ]
    bundle = compiler.build(programs, targets=[V3])
    assert_same(runtime.load(bundle)(xs), jax.jit(main(middle(leaf)))(xs), atol=1e-4)
    (variant,) = bundle.manifest.variants
    (kernel,) = bundle.plan(variant, 0).kernels
    assert "prejit.extern" not in str(mlir.parse(bundle.read(kernel.module)))
    assert len(variant.constants) == 1


def test_a_linked_program_does_the_work_of_one_written_whole(compiler):
    def analysis(programs):
        bundle = compiler.build(programs, targets=[V3])
        (found,) = bundle.report(bundle.manifest.variants[0], 0).kernels
        return found.memory, found.flops

    whole = defining("main", lambda x: jnp.sin(x) + 1)
    assert analysis([calling("main", "f"), defining("f")]) == analysis([whole])


def test_a_sharded_caller_links_a_definition_with_a_manual_region():
    def total(x):
        return jax.shard_map(
            lambda x: jax.lax.psum(x, "d"), in_specs=jax.P("d"), out_specs=jax.P()
        )(x)

    sharded = {"mesh": {"d": -1}, "in_shardings": jax.P("d")}
    programs = [
        Program.from_jax(lambda x: prejit.extern("total", X[:1])(x * 2), X, **sharded),
        Program.from_jax(total, X, **sharded),
    ]
    bundle = prejit.build(programs, "cpu:2")
    assert_same(runtime.load(bundle)(X), X.sum(0, keepdims=True) * 2)
    (collective,) = bundle.report(bundle.manifest.variants[0], 0).kernels[0].collectives
    assert collective.origin.startswith("symbols_test.py:")


def test_stablehlo_calls_a_function_that_it_only_declares(compiler):
    text = """
    func.func private @f(tensor<2x128xf32>) -> tensor<2x128xf32>
    func.func @main(%x: tensor<2x128xf32>) -> tensor<2x128xf32> {
      %y = func.call @f(%x) : (tensor<2x128xf32>) -> tensor<2x128xf32>
      return %y : tensor<2x128xf32>
    }"""
    bundle = compiler.build([Program.from_stablehlo(text), defining("f")], targets=[V3])
    assert_same(runtime.load(bundle)(X), np.sin(X))


TYPE = r"\(float32\[2,128\]\) -> \(float32\[2,128\]\)"


@pytest.mark.parametrize(
    ("programs", "message"),
    [
        ([defining("g")], f"undefined symbol 'f' for {V3}.*0.o calls f{TYPE}.*1.o defines"),
        ([defining("f"), defining("f")], f"duplicate symbol 'f' for {V3}: f{TYPE} in .*1.o, .*2.o"),
        (
            [defining("f", x=X[:1])],
            rf"mismatched symbol 'f' for {V3}.*0.o calls f{TYPE}.*f\(float32\[1,128\]\).*1.o",
        ),
        ([defining("f", jnp.sum)], r"mismatched symbol 'f'.* -> \(float32\[\]\)"),
        (
            [calling("f", "g"), calling("g", "f")],
            f"cyclic symbol 'f' for {V3}: f{TYPE} in .*1.o, which calls g{TYPE} in .*2.o",
        ),
        ([calling("f", "main")], "cyclic symbol"),
    ],
)
def test_a_bad_symbol_is_reported_with_its_objects_and_types(programs, message, tmp_path):
    compiler, paths = prejit.Compiler(V3), []
    for number, program in enumerate([calling("main", "f"), *programs]):
        paths.append(tmp_path / f"{number}.o")
        compiler.compile(program).save(paths[-1])
    with pytest.raises(prejit.BuildError, match=message):
        compiler.link(paths)


def test_a_symbol_missing_for_one_target_leaves_the_others_built(compiler):
    objects = [compiler.compile(calling("main", "f")), compiler.compile(defining("f"), [V3])]
    with pytest.raises(prejit.BuildError, match=f"is for {V3}") as caught:
        compiler.link(objects)
    assert {name: each.ok for name, each in caught.value.results.items()} == {V2: False, V3: True}
    assert_same(runtime.load(caught.value.bundle)(X), np.sin(X) + 1)


def test_an_extern_says_what_it_cannot_do():
    f = prejit.extern("f", X)
    with pytest.raises(prejit.Error, match="until it is linked"):
        f(X)
    with pytest.raises(prejit.Error, match="custom_vjp"):
        jax.grad(lambda x: f(x).sum())(X)


def test_the_command_line_compiles_inspects_and_links(tmp_path):
    (tmp_path / "parts.py").write_text(
        "import jax, prejit\n"
        "x = jax.ShapeDtypeStruct((4,), 'float32')\n"
        "main = prejit.Program.from_jax(lambda x: prejit.extern('f', x)(x), x, name='main')\n"
        "f = prejit.Program.from_jax(lambda x: x * 3, x, name='f')\n"
    )
    for name in ("main", "f"):
        process.command("compile", f"parts.py:{name}", "--target=cpu", f"-o={name}.o", cwd=tmp_path)
    assert V3 in process.command("inspect", "main.o", cwd=tmp_path).stdout
    failed = process.command("link", "main.o", "-o=m.prejit", cwd=tmp_path, status=1)
    assert "undefined symbol 'f'" in failed.stderr
    process.command("link", "main.o", "f.o", "-o=m.prejit", cwd=tmp_path)
    assert_same(runtime.load(tmp_path / "m.prejit")(X[0, :4]), X[0, :4] * 3)
    with pytest.raises(runtime.DamagedError, match="prejit link"):
        runtime.load(tmp_path / "main.o")
