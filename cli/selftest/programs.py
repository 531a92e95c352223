"""The programs that `prejit selftest` tries: one for each way in which code reaches a device.

Their results are well conditioned, so that a device's lower default precision stays small.
"""

import importlib.util
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec as P

import prejit
from prejit.runtime.platforms import CPU, CUDA

Array = jax.Array
HostArray = np.ndarray[Any, Any]

_TILE = 8, 128
# Used where jax still has it, since Mosaic needs an H100 or later.
_TRITON = "jax.experimental.pallas.triton"


class Case(NamedTuple):
    """A function of arrays that returns arrays.

    Attributes:
        function: What is built, and what `jax.jit` runs on the devices.
        arguments: Seeded.
        donated: How many leading arguments are donated, and returned as the leading results.
        shardings: If given, the arguments lie so on a mesh of all devices, whose axis is `d`.
        with_host: Whether the CPU is a target too.
        on_cpu: What gives the expected results, where a CPU cannot run `function`.
    """

    function: Callable[..., Any]
    arguments: tuple[HostArray, ...]
    donated: int = 0
    shardings: tuple[P, ...] | None = None
    with_host: bool = False
    on_cpu: Callable[..., Any] | None = None

    def program(self, name: str) -> prejit.Program:
        """The function as prejit takes it."""
        mesh = {"mesh": {"d": -1}, "in_shardings": self.shardings} if self.shardings else {}
        options: dict[str, Any] = {"name": name, "donate_argnums": range(self.donated), **mesh}
        return prejit.Program.from_jax(self.function, *self.arguments, **options)

    def jitted(self, devices: list[Any]) -> tuple[Callable[..., Any], list[Array]]:
        """The function under `jax.jit`, and its arguments on the devices."""
        places: list[Any] = [devices[0]] * len(self.arguments)
        if self.shardings:
            mesh = jax.sharding.Mesh(np.array(devices), ("d",))
            places = [jax.NamedSharding(mesh, spec) for spec in self.shardings]
        function = jax.jit(self.function, donate_argnums=range(self.donated))
        return function, jax.device_put(list(self.arguments), places)


def cases(platform: str, devices: int) -> Mapping[str, Callable[[], Case]]:
    """What makes each program that suits so many devices of a platform, by its name."""
    listed: dict[str, Callable[[], Case]] = {
        "matmul": lambda: Case(_layers, _normal((1024, 1024), (1024, 1024), (512, 1024))),
        "transformer": lambda: Case(_block, _normal((4, 256, 256), (2, 256, 256), (8, 128, 256))),
        "convolution": lambda: Case(_conv_net, _conv_arguments()),
        "conv_gradient": lambda: Case(jax.grad(_conv_loss, (0, 1)), _conv_arguments()),
        "training": lambda: Case(_train, _normal((512, 512), (512, 512), (256, 512)), donated=2),
        "linalg": lambda: Case(_factor, _normal((128, 128))),
        "fft": lambda: Case(_spectrum, _normal((64, 4096))),
        "sort": lambda: Case(lambda x: (jnp.sort(x), jnp.argsort(x)), _normal((1 << 18,))),
        "random": lambda: Case(_draw, (np.asarray(2026, np.uint32),)),
        "loop": lambda: Case(_recur, _normal((256, 256), (32, 16, 256))),
    }
    if platform != CPU:
        listed["pallas"] = lambda: Case(_pallas(platform), _normal(_TILE), on_cpu=_affine)
        listed["with_host"] = lambda: Case(_look_up(platform), _table(), with_host=True)
    if devices > 1:
        shapes, rows = ((512, 512), (512, 512), (128 * devices, 512)), (P(), P(), P("d"))
        listed["all_reduce"] = lambda: Case(_train, _normal(*shapes), donated=2, shardings=rows)
    return listed


def _normal(*shapes: tuple[int, ...]) -> tuple[HostArray, ...]:
    generator = np.random.default_rng(0)
    return tuple(generator.standard_normal(shape, np.float32) for shape in shapes)


def _dense(x: Array, weights: Array) -> Array:
    scaled: Array = x @ weights / len(weights) ** 0.5
    return scaled


def _layers(first: Array, second: Array, x: Array) -> Array:
    return _dense(jnp.tanh(_dense(x, first)), second)


def _block(projections: Array, mlp: Array, x: Array) -> Array:
    normed = jax.nn.standardize(x)
    q, k, v = (_dense(normed, w).reshape(*x.shape[:2], 4, -1) for w in projections[:3])
    attended = jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape)
    x += _dense(attended, projections[3])
    return x + _dense(jax.nn.gelu(_dense(jax.nn.standardize(x), mlp[0])), mlp[1])


def _conv_arguments() -> tuple[HostArray, ...]:
    return _normal((3, 3, 8, 32), (3, 3, 32, 32), (8, 32, 32, 8))


def _conv_net(first: Array, second: Array, x: Array) -> Array:
    for kernel, stride in (first, 1), (second, 2):
        axes, fan_in = ("NHWC", "HWIO", "NHWC"), kernel[..., 0].size
        x = jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, "SAME", dimension_numbers=axes)
        x = jnp.tanh(x / fan_in**0.5)
    return x


def _conv_loss(first: Array, second: Array, x: Array) -> Array:
    return jnp.square(_conv_net(first, second, x)).sum()


def _train(first: Array, second: Array, x: Array) -> tuple[Array, ...]:
    def loss(first: Array, second: Array) -> Array:
        return jnp.square(_layers(first, second, x) - x).mean()

    value, (one, two) = jax.value_and_grad(loss, (0, 1))(first, second)
    return first - one, second - two, value, one


def _factor(x: Array) -> tuple[Array, ...]:
    matrix = _dense(x, x.T) / len(x) ** 0.5 + jnp.eye(len(x))
    triangle = jnp.abs(jnp.linalg.qr(matrix, "r"))  # Its signs are the library's choice.
    solved = jnp.linalg.solve(matrix, x)
    return jnp.linalg.cholesky(matrix), triangle, solved, jnp.linalg.eigvalsh(matrix)


def _spectrum(x: Array) -> tuple[Array, Array]:
    spectrum = jnp.fft.rfft(x)
    return spectrum, jnp.fft.irfft(spectrum * 0.5j**2)


def _draw(seed: Array) -> tuple[Array, Array]:
    one, other = jax.random.split(jax.random.key(seed))
    return jax.random.bits(one, (1 << 16,)), jax.random.normal(other, (512, 512))


def _recur(weights: Array, inputs: Array) -> Array:
    def step(state: Array, x: Array) -> tuple[Array, Array]:
        state = jnp.tanh(_dense(state, weights) / 2 + x)
        return state, state

    return jax.lax.scan(step, jnp.zeros_like(inputs[0]), inputs)[1]


def _affine(x: Array) -> Array:
    return x * 2 + 1


def _pallas(platform: str) -> Callable[[Array], Array]:
    from jax.experimental import pallas

    def kernel(x: Any, result: Any) -> None:
        result[...] = _affine(x[...])

    tile, options = jax.ShapeDtypeStruct(_TILE, np.float32), {}
    if platform == CUDA and not importlib.util.find_spec(_TRITON):
        mosaic: Any = importlib.import_module("jax.experimental.pallas.mosaic_gpu")
        return cast(Callable[[Array], Array], mosaic.kernel(kernel, out_type=tile))
    if platform == CUDA:
        options["compiler_params"] = importlib.import_module(_TRITON).CompilerParams()
    return cast(Callable[[Array], Array], pallas.pallas_call(kernel, tile, **options))


def _table() -> tuple[HostArray, ...]:
    return (*_normal((4096, 256), (256, 256)), np.arange(0, 4096, 32, dtype=np.int32))


def _look_up(platform: str) -> Callable[..., Array]:
    def function(table: Array, weights: Array, rows: Array) -> Array:
        with prejit.on_device(CPU):
            found = table[rows]
        with prejit.on_device(platform):
            return jnp.tanh(_dense(found, weights))

    return function
