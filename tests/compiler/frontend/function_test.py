"""`Program.from_jax`: meshes, shardings and functions that are already jitted."""

import enum
import functools
import warnings

import jax
import jax.extend.random
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import prejit
from prejit import Program, runtime
from tests.support.bundles import assert_same, load

jax.config.update("jax_num_cpu_devices", 8)

X = np.arange(32, dtype=np.float32).reshape(8, 4) / 8
W = np.cos(X.T)
ROWS = {"mesh": {"data": -1}, "in_shardings": P("data")}


def four(axis_type=AxisType.Auto):
    return Mesh(np.array(jax.devices()[:4]), ("data",), axis_types=(axis_type,))


def lowered(program, target):
    """The first stage of code generation's input, which is quicker to get than a bundle."""
    return prejit.Compiler(target).compile(program).units[0]


def pieces(sharding, shape=X.shape):
    return tuple(
        whole // part for whole, part in zip(shape, sharding.shard_shape(shape), strict=True)
    )


def refusal(function, *args, target="cpu:4", **options):
    with pytest.raises(prejit.Error) as caught:
        lowered(Program.from_jax(function, *args, **options), target)
    return str(caught.value)


def test_an_elastic_axis_takes_what_each_target_has():
    x = np.linspace(0, 1, 1024, dtype=np.float32).reshape(256, 4)
    program = Program.from_jax(lambda x: x - x.mean(0), x, **ROWS)
    bundle = prejit.build(program, ["cpu", "cpu:8", "cpu:256"])
    for count in (1, 8, 256):
        (variant,) = (v for v in bundle.manifest.variants if v.requirements[0].devices == count)
        assert (
            pieces(bundle.plan(variant, 0).kernels[0].parameters[0].sharding, x.shape)[0] == count
        )
        if count < 256:
            assert_same(runtime.load(bundle, target=variant.name)(x), x - x.mean(0))


@pytest.mark.parametrize(
    "mesh",
    [lambda: {"data": 4}, four, lambda: four().abstract_mesh, lambda: four(AxisType.Explicit)],
    ids=["dict", "Mesh", "AbstractMesh", "Explicit"],
)
def test_every_kind_of_mesh(mesh):
    model = load(jnp.dot, X, W, mesh=mesh(), in_shardings=(P("data"), None))
    assert len(model(X, W).sharding.device_set) == 4
    assert pieces(model.signatures[0].inputs[0].sharding) == (4, 1)
    assert_same(model(X, W), X @ W)


def test_explicit_axes_are_part_of_the_types_that_the_function_sees():
    def function(x):
        assert jax.typeof(x).sharding.spec == P("data", None)
        return jax.sharding.reshard(x, P(None, "data"))

    mesh = AbstractMesh((4,), ("data",), (AxisType.Explicit,))
    model = load(function, X, mesh=mesh, in_shardings=P("data"))
    assert pieces(model.signatures[0].outputs[0].sharding) == (1, 4)
    assert_same(model(X), X)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("enter", [jax.set_mesh, lambda mesh: mesh], ids=["set_mesh", "with mesh"])
def test_the_mesh_in_force_is_the_default(enter):
    with enter(four()):
        program = Program.from_jax(lambda x: lax.with_sharding_constraint(x, P("data")), X)
    assert lowered(program, "cpu").modules[0].target.endswith(":4")


def test_a_mesh_in_force_at_the_build_changes_nothing():
    program = Program.from_jax(jnp.sin, X)
    with jax.set_mesh(four()):
        inside = lowered(program, "cpu")
    assert inside == lowered(program, "cpu")


def test_example_arrays_bring_their_shardings():
    x = jax.device_put(X, NamedSharding(four(), P(None, "data")))
    assert pieces(lowered(Program.from_jax(jnp.sin, x), "cpu").declared_inputs[0]) == (1, 4)


def test_bare_specs_constrain_and_the_compiler_chooses_the_rest():
    def function(x):
        return lax.with_sharding_constraint(x * 2, P(None, "data")), x + 1

    model = load(function, X, target="cpu:4", **ROWS)
    assert [pieces(leaf.sharding) for leaf in model.signatures[0].outputs] == [(1, 4), (4, 1)]
    assert_same(model(X), (X * 2, X + 1))


def test_a_jitted_function_keeps_its_options():
    @functools.partial(
        jax.jit,
        in_shardings=(NamedSharding(four(), P("data")),),
        static_argnames="power",
        donate_argnums=0,
        compiler_options={"xla_cpu_enable_fast_min_max": True},
    )
    def raised(x, power):
        return x**power

    program = Program.from_jax(raised, X, 3)
    bundle = prejit.build(program, "cpu:4")
    (kernel,) = bundle.plan(bundle.manifest.variants[0], 0).kernels
    assert ("xla_cpu_enable_fast_min_max", True) in kernel.options
    model = runtime.load(bundle)["raised"]
    x = model.put(X)
    assert pieces(model.signatures[0].inputs[0].sharding) == (4, 1)
    assert_same(model(x), X**3)
    assert x.is_deleted()
    with pytest.raises(runtime.ArgumentError, match="power is 2, but it was fixed to 3"):
        model(X, 2)
    with pytest.raises(prejit.BuildError, match=r"needs 4 devices, but cpu:\S+ has 8"):
        lowered(program, "cpu:8")


def test_a_jitted_method_keeps_its_options():
    class Model:
        @functools.partial(jax.jit, static_argnums=(0, 2), donate_argnums=1)
        def raised(self, x, power):
            return x**power

    model = load(Model().raised, X, 3)
    assert [leaf.donated for leaf in model.signatures[0].inputs] == [True]
    assert_same(model(X), X**3)


def test_static_arguments_that_a_call_leaves_out():
    jitted = jax.jit(lambda *xs, **flags: xs[0], static_argnums=2, static_argnames="train")
    assert len(lowered(Program.from_jax(jitted, X), "cpu").declared_inputs) == 1


class Settings:
    def __init__(self, scale):
        self.scale = scale

    def __call__(self, x):
        return x * self.scale


def scaled(scale):
    return lambda x: x * scale


def test_static_functions_and_objects_choose_among_signatures():
    def apply(x, function):
        return function(x)

    choices = [jnp.sin, jax.nn.relu, Settings(2), Settings(3), scaled(4), scaled(5)]
    programs = [Program.from_jax(apply, X, each, static_argnums=1) for each in choices]
    model = runtime.load(prejit.build(programs, "cpu"))
    for each in (jnp.sin, jax.nn.relu, Settings(3), scaled(5)):
        assert_same(model(X, each), each(X))
    for other in (jnp.cos, Settings(4), scaled(6), lambda x: x * 7, functools.partial(jnp.add, 1)):
        with pytest.raises(runtime.ArgumentError, match="fixed to"):
            model(X, other)


@jax.tree_util.register_pytree_with_keys_class
class InOrder(dict):
    def tree_flatten_with_keys(self):
        return [(jax.tree_util.DictKey(key), item) for key, item in self.items()], tuple(self)

    @classmethod
    def tree_unflatten(cls, keys, items):
        return cls(zip(keys, items, strict=True))


def test_a_dictionary_class_keeps_its_own_order():
    pair = InOrder(z=X, a=X * X)
    model = load(lambda pair: InOrder(z=pair["z"] - pair["a"], a=pair["a"]), pair)
    for argument in (pair, dict(pair)):
        assert_same(jax.tree.leaves(model(argument))[0], X - X * X)
    assert type(model(pair)) is InOrder


@pytest.mark.parametrize("own", [False, True], ids=["the program's mesh", "its own mesh"])
def test_shard_map(own):
    specs = {"in_specs": P("data"), "out_specs": P(), **({"mesh": four()} if own else {})}
    function = jax.shard_map(lambda x: lax.psum(x, "data"), **specs)
    assert_same(load(function, X, target="cpu:4", **ROWS)(X), X.reshape(4, 2, 4).sum(0))
    if own:
        assert lowered(Program.from_jax(function, X), "cpu").modules[0].target.endswith(":4")
        assert "mesh of its own, of size 4" in refusal(function, X, target="cpu:8", **ROWS)
        assert "sharded over 4 devices" in refusal(function, X, target="cpu:8")


def test_pmap():
    function = jax.pmap(lambda x: x / lax.psum(x, "i"), "i")
    assert_same(load(function, X[1:5])(X[1:5]), X[1:5] / X[1:5].sum(0))


@pytest.mark.parametrize("devices", [1, 4])
def test_memory_kinds(devices):
    mesh = Mesh(np.array(jax.devices()[:devices]), ("data",))
    host = NamedSharding(mesh, P("data"), memory_kind="pinned_host")
    if devices == 1:
        host = jnp.zeros(()).sharding.with_memory_kind("pinned_host")

    def function(x):
        return jax.device_put(x, jax.memory.Space.Device) * 2

    result = load(function, X, in_shardings=host, out_shardings=host)(X)
    assert result.sharding.memory_kind == "pinned_host"
    assert_same(result, X * 2)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"in_shardings": P("dta")}, "argument tree['a'] (float32[8,4]) has the sharding"),
        ({"in_shardings": P("dta")}, "no axis 'dta'. Did you mean"),
        ({"in_shardings": P("data")}, "argument tree['b'] (float32[3])"),
        ({"in_shardings": ({"a": P("data", "data"), "b": None},)}, "tree['a'] (float32[8,4])"),
        ({"in_shardings": P(None, "data")}, "tree['b'] (float32[3]) has 1 dimension"),
        ({"in_shardings": ({"a": P()},)}, "structure of argument tree"),
        ({"in_shardings": (P(), P())}, "an entry for each positional argument"),
        ({"in_shardings": ({"a": "data", "b": None},)}, "argument tree['a'] is 'data'"),
        ({"out_shardings": P("data")}, "result['b'] (float32[3])"),
        ({"out_shardings": P(None, "data")}, "result['b'] (float32[3]) has 1 dimension"),
        ({"out_shardings": {"a": P("model"), "b": None}}, "result['a'] has the sharding"),
        ({"out_shardings": (P(), P())}, "structure of the result"),
        ({"mesh": {"data": 3}}, "needs 3 devices"),
        ({"mesh": {"data": -1, "model": 3}}, "a multiple of 3"),
        ({"mesh": {"data": -1, "model": -1}}, "-1 twice"),
        ({"mesh": {"data": 0}}, "'data': 0"),
        ({"mesh": None, "in_shardings": P("data")}, "Pass mesh="),
        ({"donate_argnums": 1}, "donate_argnums has 1"),
        ({"static_argnames": "tre"}, "static_argnames has 'tre'"),
    ],
)
def test_a_bad_option_names_what_it_is_about(options, expected):
    tree = {"a": X, "b": X[0, :3]}
    assert expected in refusal(lambda tree: tree, tree, **{"mesh": {"data": -1}, **options})


def test_what_is_no_array_is_refused_by_its_path():
    assert "argument tree['name'] is a str" in refusal(lambda tree: 0, {"name": "text"})
    reference = jax.new_ref(jnp.ones(3))
    assert "argument r is a jax.Ref" in refusal(lambda r: r[...], reference)
    assert "a bundle keeps no state" in refusal(lambda x: jax.ref.set(reference, ..., x[0, :3]), X)


def test_what_machine_code_cannot_pass_is_refused_by_its_path():
    symbolic = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch"), "float32")
    assert "argument x has the symbolic shape (batch,)" in refusal(lambda x: x, symbolic)
    assert "result[1] is a token" in refusal(lambda x: (x, lax.create_token()), X)
    partial_sums = lambda x: jnp.dot(x.T, x, out_sharding=P(unreduced={"data"}))  # noqa: E731
    options = {**ROWS, "mesh": four(AxisType.Explicit)}
    assert "nor returns partial sums" in refusal(partial_sums, X, **options)


def test_dictionary_keys_that_stand_for_numbers():
    side = enum.IntEnum("Side", "LEFT RIGHT")
    model = load(lambda pair: {side.RIGHT: pair[side.LEFT], np.int64(7): 1}, {side.LEFT: X})
    assert_same(model({side.LEFT: X})[side.RIGHT], X)


def test_a_key_of_the_users_own_generator_is_refused():
    unused = dict.fromkeys(("seed", "split", "random_bits", "fold_in"), lambda *_: None)
    generator = jax.extend.random.define_prng_impl(key_shape=(3,), name="own", tag="own", **unused)
    key = jax.random.wrap_key_data(np.zeros(3, np.uint32), impl=generator)
    assert "key<own>, whose generator the runtime does not know" in refusal(lambda key: key, key)


def test_entry_points_warn_only_where_they_disagree_on_a_sharding():
    def programs(second):
        options = {"mesh": {"data": 4}, "out_shardings": P()}
        return [
            Program.from_jax(lambda w: w.sum(), X, in_shardings=P("data"), name="sum", **options),
            Program.from_jax(lambda w: w.max(), X, in_shardings=second, name="max", **options),
        ]

    with pytest.warns(prejit.BuildWarning, match="as w of max, but .* as w of sum"):
        prejit.build(programs(P(None, "data")), "cpu")
    with warnings.catch_warnings(action="error"):
        prejit.build(programs(P("data")), "cpu")
