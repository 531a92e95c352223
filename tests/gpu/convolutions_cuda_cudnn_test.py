"""Convolutions and attention: planned by the real cuDNN, and launched on the stand-in."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import prejit
from prejit.cli.selftest.programs import Case
from prejit.compiler.backends.cuda import cudnn
from prejit.compiler.backends.cuda.toolkit import installed_cuda
from prejit.runtime.io import wheels
from tests.gpu.bundles import CALL, CASES, can, save

WHEEL = installed_cuda().library("cudnn").wheel
PLANS = can("plan cuDNN without a GPU") and bool(wheels.version(WHEEL))
needs_plans = pytest.mark.skipif(not PLANS, reason="needs jax 0.12 and the cudnn extra")

CONVOLUTIONS = {"convolution": 2, "conv_gradient": 5}


def cudnn_number():
    major, minor, patch = map(int, wheels.version(WHEEL).split(".")[:3])
    return major * 10000 + minor * 100 + patch


def convolve(x, kernel, **options):
    axes = "NHWC", "HWIO", "NHWC"
    return jax.lax.conv_general_dilated(
        x, kernel, (1, 1), "SAME", dimension_numbers=axes, **options
    )


def operands(dtype, features=16):
    return np.ones((2, 16, 16, 16), dtype), np.ones((3, 3, features, 16), dtype)


@needs_plans
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_each_convolution_of_a_net_goes_to_cudnn(machine, name):
    with warnings.catch_warnings(action="error", category=prejit.BuildWarning):
        save(machine.folder, CASES[name](), "cuda:h100")
    launched = machine.python(CALL, cudnn=cudnn_number())[1].after("call").details("launch")
    assert launched.count("cudnnBackendExecute") == CONVOLUTIONS[name]
    assert not any("conv" in kernel.replace("convert", "") for kernel in launched)


@needs_plans
@pytest.mark.parametrize("chip", ["a100", "l4", "b200"])
@pytest.mark.usefixtures("stand_in")
def test_what_surrounds_a_convolution_does_not_keep_it_from_cudnn(chip):
    def layer(x, kernel):
        x = jax.nn.relu(convolve(x.astype("bfloat16") * 2, kernel.astype("bfloat16")) + 1)
        return convolve(x, kernel[:, :, :1].astype("bfloat16"), feature_group_count=16).sum()

    program = prejit.Program.from_jax(jax.grad(layer, (0, 1)), *operands("f4"))
    with warnings.catch_warnings(action="error", category=prejit.BuildWarning):
        prejit.build(program, f"cuda:{chip}")


@needs_plans
def test_plans_need_the_cudnn_that_made_them(machine):
    save(machine.folder, CASES["convolution"](), "cpu", "cuda:h100")
    script = 'print(runtime.load("b.prejit").target)'
    for settings, reason in ({"cudnn": 92900}, "has 9.29.0"), ({"without": ["cudnn"]}, "not load"):
        done, _ = machine.python(script, **settings)
        assert done.stdout.startswith("cpu")
        assert reason in done.stderr
        assert f"'{WHEEL}=={wheels.version(WHEEL).rpartition('.')[0]}.*'" in done.stderr


@needs_plans
def test_what_cudnn_cannot_plan_becomes_loops_with_a_warning_at_its_line(machine):
    def mixed(x, kernel):
        return convolve(convolve(x, kernel), kernel, precision="highest")

    expected = r"1 convolution\(s\), the first at .*_test.py:\d+.*plain loops.*default precision"
    for _ in "generated", "cached":
        with pytest.warns(prejit.BuildWarning, match=expected):
            save(machine.folder, Case(mixed, operands("f4")), "cuda:h100", cache=machine.folder)
    launched = machine.python(CALL, cudnn=cudnn_number())[1].details("launch")
    assert launched.count("cudnnBackendExecute") == 1


@pytest.mark.skipif(PLANS, reason="cuDNN plans them")
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_without_plans_convolutions_are_loops_that_launch(machine, name):
    with pytest.warns(prejit.BuildWarning, match=f"plain loops.*{WHEEL}{cudnn.VERSIONS}"):
        save(machine.folder, CASES[name](), "cuda:h100")
    launched = machine.python(CALL, without=["cudnn"])[1].details("launch")
    assert sum("convolution" in kernel for kernel in launched) == CONVOLUTIONS[name]


def attention(implementation):
    def attend(x):
        return jax.nn.dot_product_attention(x, x, x, implementation=implementation)

    return Case(attend, (np.ones((2, 128, 4, 64), jnp.bfloat16),))


def test_cudnn_s_attention_is_refused_with_one_that_builds(machine):
    with pytest.raises(prejit.BuildError, match=r'_test.py:\d+.*implementation="xla".*live_gpu'):
        prejit.build(attention("cudnn").program("f"), "cuda:h100")
    assert prejit.build(attention("xla").program("f"), "cuda:h100").targets == ("cuda:h100",)


def test_cudnn_s_attention_builds_on_a_live_gpu(machine):
    _, log = machine.python(
        """
        import jax, prejit
        x = np.ones((2, 128, 4, 64), jax.numpy.bfloat16)
        attend = lambda x: jax.nn.dot_product_attention(x, x, x, implementation="cudnn")
        options = {"prejit_cuda_live_gpu": True}
        bundle = prejit.build(prejit.Program.from_jax(attend, x), "cuda:h100", options=options)
        assert "cudnn==9.99.0" in bundle.manifest.variants[0].requirements[0].libraries
        runtime.load(bundle)(x).block_until_ready()
        """
    )
    assert "cudnnBackendExecute" in log.details("launch")
