"""The shared library of this package's `prejit_cc_library`, with no jaxlib among the runfiles."""

import ctypes
import importlib.util
import os

import numpy as np
import pytest

from prejit import runtime

if "LIBRARY" not in os.environ:
    pytest.skip("reads what Bazel's rules built: use ./bazelw test", allow_module_level=True)


def test_the_program_and_its_libraries_are_entry_points():
    model, x = runtime.load(os.environ["LIBRARY"]), np.arange(4, dtype="float32")
    np.testing.assert_array_equal(model["double"](x), 2 * x)
    np.testing.assert_array_equal(model["negate"](x), -x)
    assert importlib.util.find_spec("jaxlib") is None


def test_functions_have_the_prefix_that_was_asked_for():
    library = ctypes.CDLL(os.path.abspath(os.environ["LIBRARY"]))
    assert hasattr(library, "numbers_open")
    assert not hasattr(library, "arithmetic_open")
