"""Placed programs built for a GPU and its host. They are compiled here, and not run."""

import jax.numpy as jnp

import prejit
from tests.compiler.placement.accelerators import MATRIX, check_recommender, factor_twice
from tests.compiler.placement.plans import build, plan_of


def test_the_same_cholesky_calls_lapack_on_the_host_and_cusolver_on_the_gpu():
    bundle = build(factor_twice("gpu"), MATRIX, MATRIX, target="cuda:h100+cpu")
    code = {
        kernel.target[:3]: bytes(bundle.read(kernel.code)) for kernel in plan_of(bundle).kernels
    }
    assert sorted(code) == ["cpu", "cud"]
    assert b"lapack_spotrf" in code["cpu"]
    assert b"cusolver" not in code["cpu"]
    assert b"cusolver_potrf" in code["cud"]
    assert b"lapack" not in code["cud"]


def test_two_gpus_share_a_kernel_and_host_memory_makes_another():
    def function(x):
        for region in (0, None), (1, None), (1, "pinned_host"):
            x = prejit.on_device("cuda", *region)(jnp.sin)(x)
        return x

    plan = plan_of(build(function, MATRIX, target="cuda:h100:2"))
    assert [(stage.kernel, stage.first_device) for stage in plan.stages] == [(0, 0), (0, 1), (1, 1)]
    assert [kernel.results[0].memory for kernel in plan.kernels] == ["", "pinned_host"]


def test_the_recommender_builds():
    check_recommender("cuda:h100+cpu", "cuda")
