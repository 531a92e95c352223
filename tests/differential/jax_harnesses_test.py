"""A seeded sample of jax's own test harnesses for primitives gives what `jax.jit` gives."""

import itertools
import random
import warnings

import jax
import numpy as np
import pytest
from jax._src.internal_test_util import test_harnesses

import prejit
from prejit import runtime
from tests.differential.comparison import WIDE, assert_agree

BATCH = 12


def sample():
    """One harness from each of some primitives. If WIDE, up to four from every one."""
    generator = random.Random(0)
    usable = sorted((h for h in test_harnesses.all_harnesses if h.filter("cpu")), key=str)
    usable.sort(key=lambda harness: harness.group_name)
    groups = [list(group) for _, group in itertools.groupby(usable, lambda h: h.group_name)]
    if not WIDE:
        return [generator.choice(group) for group in generator.sample(groups, 2 * BATCH)]
    return [h for group in groups for h in generator.sample(group, min(4, len(group)))]


SAMPLE = sample()


@pytest.mark.parametrize("first", range(0, len(SAMPLE), BATCH))
def test_a_batch(first):
    cases = {str(harness): harness for harness in SAMPLE[first : first + BATCH]}
    inputs = {name: h.dyn_args_maker(np.random.RandomState(0)) for name, h in cases.items()}
    with warnings.catch_warnings(action="ignore", category=np.exceptions.ComplexWarning):
        expected = {name: jax.jit(h.dyn_fun)(*inputs[name]) for name, h in cases.items()}
        programs = [
            prejit.Program.from_jax(h.dyn_fun, *inputs[name], name=name)
            for name, h in cases.items()
        ]
        model = runtime.load(prejit.build(programs, "cpu"))
    actual = {name: jax.tree.leaves(model[name](*inputs[name])) for name in cases}
    assert_agree(actual, {name: jax.tree.leaves(each) for name, each in expected.items()}, ulps=256)
