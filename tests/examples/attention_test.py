"""Runs the commands at the top of the attention example."""

import runpy
from pathlib import Path

import jax
import numpy as np

import prejit
from prejit import runtime
from prejit.ir import mlir
from tests.support import process
from tests.support.toolchains import needs_libtpu

PROGRAM = Path(__file__).parents[2] / "examples/attention/program.py"


@needs_libtpu
def test_the_tpu_links_the_pallas_kernel_and_the_others_plain_jax(tmp_path):
    example = runpy.run_path(str(PROGRAM))
    commands = [line.split() for line in example["__doc__"].splitlines() if "--output" in line]
    for _, *arguments in commands:
        process.command(*(a.replace("program.py", str(PROGRAM)) for a in arguments), cwd=tmp_path)
    bundle = prejit.Bundle.open(tmp_path / "attention.prejit")
    has_kernel = {}
    for variant in bundle.manifest.variants:
        (kernel,) = bundle.plan(variant, 0).kernels
        has_kernel[variant.name[:4]] = "tpu_custom_call" in str(
            mlir.parse(bundle.read(kernel.module))
        )
    assert has_kernel == {"cpu:": False, "cuda": False, "tpu:": True}


def test_the_cpu_computes_what_either_attention_does():
    example = runpy.run_path(str(PROGRAM))
    bundle = prejit.build([example["model"], example["plain"]], "cpu")
    rng = np.random.default_rng(0)
    weights, x = (rng.normal(0, 0.2, example[n].shape).astype("f4") for n in ("weights", "QKV"))
    result = runtime.load(bundle, target="cpu")(weights, x)
    interpreted = jax.tree_util.Partial(example["pallas_attention"], interpret=True)
    for attention in (example["plain_attention"], interpreted):
        expected = jax.jit(example["block"](attention))(weights, x)
        np.testing.assert_allclose(result, expected, atol=1e-4)
