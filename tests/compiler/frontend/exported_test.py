"""Exports, built once and compared with the functions that they came from."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import prejit
from prejit import Program, runtime
from prejit.compiler.frontend.stablehlo import read_program
from tests.support import process

CPU = prejit.Target.parse("cpu")
MESH = AbstractMesh((2,), ("data",), (AxisType.Auto,))
X = np.arange(12, dtype=np.float32).reshape(4, 3)
PARAMS = {"unused": np.int32(1), "w": np.ones((3, 2), np.float32)}


def predict(params, x, *, scale):
    where = jax.lax.platform_dependent(cpu=lambda: 1.0, default=lambda: 100.0)
    return {"y": jnp.concatenate([x, x]) @ params["w"] * scale, "rest": (x.shape[0] + where, None)}


def factor(x):
    return jnp.linalg.cholesky(x.T @ x + jnp.eye(3))


def draw(keys):
    return jax.vmap(jax.random.uniform)(keys)


def pairs(x):
    local = jax.shard_map(lambda x: x + x, mesh=MESH, in_specs=P("data"), out_specs=P("data"))
    return local(x).reshape(2, -1).sum(0)


def export(function, *args, platforms=("tpu", "cpu", "cuda"), **kwargs):
    return jax.export.export(jax.jit(function), platforms=platforms)(*args, **kwargs)


def symbolic(shape, dtype="float32", **options):
    return jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), dtype, **options)


@pytest.fixture(scope="module")
def serialized():
    return export(predict, PARAMS, symbolic("b, 3"), scale=np.float32(1)).serialize()


def test_exports_run_as_their_functions_do(serialized, tmp_path):
    (tmp_path / "predict.bin").write_bytes(serialized)
    keys = jax.random.split(jax.random.key(0), 5)
    programs = [
        read_program(tmp_path / "predict.bin", sizes={"b": 4}),
        Program.from_exported(serialized, sizes={"b": 1}),
        Program.from_exported(export(factor, X)),
        Program.from_exported(export(draw, symbolic("n", keys.dtype)), sizes={"n": 5}),
    ]
    model = runtime.load(prejit.build(programs, targets=["cpu"]))
    scale = {"scale": np.float32(3)}
    for function, args, kwargs in (
        (predict, (PARAMS, X), scale),
        (predict, (PARAMS, X[:1]), scale),
        (factor, (X,), {}),
        (draw, (keys,), {}),
    ):
        got = model[function.__name__](*args, **kwargs)
        jax.tree.map(np.testing.assert_array_equal, got, jax.jit(function)(*args, **kwargs))
    paths = [leaf.path for leaf in model["predict"].signatures[0].inputs]
    assert paths == ["params['unused']", "params['w']", "x", "scale"]


def test_a_sharded_export_with_a_symbolic_shape(tmp_path):
    exported = export(pairs, symbolic("2*b, 3", sharding=NamedSharding(MESH, P("data"))))
    program = Program.from_exported(exported.serialize(), sizes={"b": 2})
    prejit.build(program, targets=["cpu"]).save(tmp_path / "pairs.prejit")
    script = """
        import sys, numpy as np
        from prejit import runtime
        model = runtime.load(sys.argv[1])
        result = model(np.arange(12, dtype="float32").reshape(4, 3))
        print(model.signatures[0].inputs[0].sharding, result.tolist())
    """
    done = process.python(script, tmp_path / "pairs.prejit")
    assert done.stdout == f"P('data', None) {(X * 2).reshape(2, -1).sum(0).tolist()}\n"
    with pytest.raises(prejit.Error, match=r"argument x is sharded as P\('data', None\) over 2"):
        program.lower(prejit.Target.parse("cpu:4"))


def test_shapes_that_jaxlib_cannot_fix_are_an_error_and_no_crash():
    twice = jax.shard_map(lambda x: x * 2, mesh=MESH, in_specs=P("data"), out_specs=P("data"))
    exported = export(twice, symbolic("2*b, 3", sharding=NamedSharding(MESH, P("data"))))
    with pytest.raises(prejit.Error, match="static shapes"):
        Program.from_exported(exported, sizes={"b": 2}).lower(CPU)


def test_donations_follow_their_leaves_past_dropped_ones():
    jitted = jax.jit(lambda unused, kept, given: kept + given, donate_argnums=2)
    exported = jax.export.export(jitted, platforms=["cpu", "tpu"])(X, X, X)
    lowering = Program.from_exported(exported).lower(CPU)
    assert [leaf.donated for leaf in lowering.signature.inputs] == [False, False, True]
    assert lowering.pieces[0].operands == (1, 2)


def test_the_text_of_an_export_needs_its_constants(serialized):
    text = jax.export.deserialize(serialized).mlir_module()
    with pytest.raises(prejit.Error, match="needs a value for _platform_index"):
        Program.from_stablehlo(text, sizes={"all": 4})
    program = Program.from_stablehlo(text, sizes={"all": 4, "_platform_index": 1})
    assert program.lower(CPU).signature.outputs[1].shape == (8, 2)


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        (None, "Give sizes for them, as in b=8"),
        ({"bb": 4}, "no dimension is called 'bb'. Did you mean 'b'"),
        ({"b": 2.5}, "must be an integer"),
        ({"b": 0}, "Expected value >= 1 for dimension variable 'b'"),
    ],
)
def test_wrong_sizes(serialized, sizes, message):
    with pytest.raises(prejit.Error, match=message):
        Program.from_exported(serialized, sizes=sizes).lower(CPU)


def test_constraints_are_checked():
    shape = jax.export.symbolic_shape("n", constraints=["n >= 4"])
    exported = export(lambda x: x + 1, jax.ShapeDtypeStruct(shape, "float32")).serialize()
    with pytest.raises(prejit.Error, match="n >= 4"):
        Program.from_exported(exported, sizes={"n": 3}).lower(CPU)


def test_a_platform_that_was_not_exported():
    program = Program.from_exported(export(factor, X, platforms=["tpu"]))
    with pytest.raises(prejit.Error, match=r"exported for tpu.*platforms=\['tpu', 'cpu'\]"):
        program.lower(CPU)


def test_the_wrong_kind_of_bytes(serialized):
    with pytest.raises(prejit.Error, match=r"Use Program\.from_exported"):
        Program.from_stablehlo(serialized)
    for data in b"", b"func.func @main() { return }", serialized[: len(serialized) // 2]:
        with pytest.raises(prejit.Error, match=r"not a whole serialized|cannot read this export"):
            Program.from_exported(data)
