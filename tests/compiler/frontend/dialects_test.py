"""Modules from other producers build if XLA can compile them, and are refused if it cannot."""

import jax
import numpy as np
import pytest

import prejit
from prejit import runtime
from prejit.ir import mlir
from tests.support import process

T = "tensor<2xf32>"
X = np.array([1, 2], "float32")


def module(body, resources=""):
    blobs = f"{{-# dialect_resources: {{ builtin: {{ {resources} }} }} #-}}" if resources else ""
    return f"func.func @main(%x: {T}) -> {T} {{\n{body}\nreturn %y : {T} }}\n{blobs}"


def blob(array):
    return f'"0x08000000{array.tobytes().hex()}"'


def test_other_dialects_and_resources():
    text = module(
        f"""cf.br ^next
        ^next:
        %one = arith.constant dense<1.0> : {T}
        %scalar = arith.constant 2.0 : f32
        %two = tensor.from_elements %scalar, %scalar : {T}
        %w = stablehlo.constant dense_resource<w> : {T}
        %half = arith.constant dense_resource<"in halves"> : tensor<2xbf16>
        %flags = stablehlo.constant dense_resource<flags> : tensor<2xi1>
        %wide = stablehlo.convert %half : (tensor<2xbf16>) -> {T}
        %picked = stablehlo.select %flags, %w, %wide : tensor<2xi1>, {T}
        %shape = shape.shape_of %x : {T} -> tensor<1xindex>
        %a = stablehlo.dynamic_broadcast_in_dim %x, %shape, dims = [0]
            : ({T}, tensor<1xindex>) -> {T}
        %b = "mhlo.fusion"(%a, %one) ({{
          ^bb0(%p: {T}, %q: {T}):
            %r = mhlo.add %p, %q : {T}
            mhlo.return %r : {T}
        }}) {{fusion_kind = #mhlo<fusion_kind kLoop>}} : ({T}, {T}) -> {T}
        %c = stablehlo.multiply %b, %two : {T}
        %y = stablehlo.add %c, %picked : {T}""",
        f"""w: {blob(X * 100)}, flags: {blob(np.array([True, False]))},
        "in halves": {blob((X * 10).astype(jax.numpy.bfloat16))}""",
    )
    forms = {"text": text, "bytecode": mlir.bytecode(mlir.parse(text, trusted=True))}
    programs = [prejit.Program.from_stablehlo(form, name=name) for name, form in forms.items()]
    model = runtime.load(prejit.build(programs, "cpu"))
    assert [np.asarray(model[name](X)).tolist() for name in forms] == [[104, 26]] * 2


LOOP = f"""cf.br ^test(%x : {T})
    ^test(%y: {T}):
    %first = stablehlo.slice %y [0:1] : ({T}) -> tensor<1xf32>
    %flag = stablehlo.convert %first : (tensor<1xf32>) -> tensor<1xi1>
    %scalar = stablehlo.reshape %flag : (tensor<1xi1>) -> tensor<i1>
    %go = tensor.extract %scalar[] : tensor<i1>
    %less = stablehlo.negate %y : {T}
    cf.cond_br %go, ^test(%less : {T}), ^done
    ^done:"""
WEIGHTS = f"%y = stablehlo.constant dense_resource<w> : {T}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (module(LOOP), r"cf\.\w+ is not StableHLO.*stablehlo.while"),
        (module(f"%y = arith.addf %x, %x : {T}"), "<module>:2: arith.addf is not StableHLO"),
        (module(f"%y = func.call @main(%x) : ({T}) -> {T}"), "@main calls itself"),
        (module(WEIGHTS), "dense_resource<w> has no data"),
        (module(WEIGHTS, f"w: {blob(np.ones(3, 'float32'))}"), "has 12 bytes"),
    ],
    ids=["loop", "arith", "recursion", "elided", "long"],
)
def test_what_xla_cannot_compile_is_refused(text, message):
    with pytest.raises(prejit.Error, match=message):
        prejit.Program.from_stablehlo(text)


def test_reading_a_module_leaves_the_host_alone():
    script = """
        import os, signal, sys
        import prejit

        forks = []
        os.register_at_fork(before=lambda: forks.append(1))
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        before = sorted(os.listdir("/dev/fd"))
        prejit.Program.from_stablehlo(sys.argv[1])
        try:
            prejit.Program.from_stablehlo("module attributes {a.b = " + "[" * 1_000_000)
        except prejit.Error as error:
            print(error)
        assert not forks and sorted(os.listdir("/dev/fd")) == before
    """
    done = process.python(script, module(f"%y = stablehlo.negate %x : {T}"))
    assert "MLIR crashes" in done.stdout


def test_a_function_calls_an_export_with_symbolic_shapes():
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 2"), "float32")
    mean = jax.export.export(jax.jit(lambda x: x / x.shape[0]), platforms=["tpu", "cpu"])(rows)

    def whole(x):
        return mean.call(x).sum(0) + mean.call(x[:1])[0]

    def placed(x):
        with prejit.on_device("cpu", 1):
            first = whole(x)
        return first + 1

    x = np.arange(6, dtype="float32").reshape(3, 2)
    programs = [prejit.Program.from_jax(each, x) for each in (whole, placed)]
    model = runtime.load(prejit.build(programs, "cpu:2"))
    for each in whole, placed:
        np.testing.assert_allclose(model[each.__name__](x), jax.jit(each)(x), 1e-6)


def test_stored_modules_suit_the_oldest_jaxlib_and_newer_ones_are_refused(monkeypatch):
    program = prejit.Program.from_jax(jax.numpy.linalg.cholesky, np.eye(2, dtype="float32"))
    stored = prejit.Compiler("cpu").compile(program)
    data = stored.blobs.read(stored.units[0].modules[0].module)
    assert b"StableHLO_v1.17.0" in data[:32]
    newer = data.replace(b"v1.17.0", b"v1.99.0").replace(b"custom_call_v1", b"custom_call_v9")
    monkeypatch.setattr(mlir, "serialize", lambda _: newer)
    stored = prejit.Compiler("cpu").compile(program)
    with pytest.raises(prejit.BuildError, match="made with a newer jaxlib"):
        prejit.Compiler("cpu").link(stored)


def test_an_operation_is_never_replaced_to_suit_an_older_jaxlib():
    def function(matrix, x):
        return jax.numpy.linalg.cholesky(matrix), jax.lax.exp2(x)

    arguments = np.eye(2, dtype="float32"), jax.numpy.linspace(0, 8, 64).astype("bfloat16")
    model = runtime.load(prejit.build(prejit.Program.from_jax(function, *arguments), "cpu"))
    np.testing.assert_array_equal(model(*arguments)[1], jax.jit(function)(*arguments)[1])
