"""A bundle of format 1 whose kernels take or return arrays that are not row-major.

Each of its entry points computes `2 * x + 1` on two devices, with the layout `{0,2,1}` for the
argument, the result or both.
"""

import platform
from pathlib import Path

import jaxlib
import numpy as np
import pytest

import prejit
from tests.support import process

BUNDLE = Path(__file__).parent / "format1-layouts.bundle"

pytestmark = pytest.mark.skipif(
    (platform.machine(), jaxlib.__version__) != ("x86_64", "0.12.1"),
    reason="the file is for x86-64 and jaxlib 0.12.1",
)


@pytest.mark.parametrize("prelude", ["", "import jax"])
def test_every_route_gives_the_function_s_values(prelude):
    script = f"""
        {prelude}
        import itertools, sys, numpy as np
        from prejit import runtime
        model, x = runtime.load(sys.argv[1]), np.arange(48, dtype="f4").reshape(4, 3, 4)
        for first, second in itertools.product([model[name] for name in model], repeat=2):
            np.testing.assert_array_equal(first.put(x), x)
            for argument in (x, x, x, first.put(x), first.put(x), first.put(x)):
                np.testing.assert_array_equal(first(argument), 2 * x + 1)
                np.testing.assert_array_equal(second(first(argument)), 4 * x + 3)
            np.testing.assert_array_equal(first.bind(x)(), 2 * x + 1)
        """
    process.python(script, BUNDLE)


def test_the_file_has_those_layouts():
    bundle = prejit.Bundle.open(BUNDLE)
    kernels = [bundle.plan(bundle.manifest.variants[0], index).kernels[0] for index in range(3)]
    ports = [(kernel.parameters[0].layout, kernel.results[0].layout) for kernel in kernels]
    assert np.sum(np.array(ports) == "{0,2,1}") == 4
