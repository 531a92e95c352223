"""The examples of placement, which check their own results against `jax.jit`."""

from tests.compiler.placement.accelerators import example


def test_the_pipeline_compiles_one_kernel(capsys):
    example("pipeline")["main"]()
    assert capsys.readouterr().out == "4 stages, 1 kernel\n4 batches match jax.jit\n"


def test_the_recommender_learns(capsys):
    example("recommender")["main"]()
    *steps, last = capsys.readouterr().out.splitlines()
    losses = [float(step.split()[-1]) for step in steps]
    assert losses[0] > losses[1] > losses[2]
    assert last == "the predictions match jax.jit"
