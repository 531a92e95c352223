"""For tests that use libtpu, which some hosts and some package indexes do not have."""

import pytest

from prejit.compiler import backends
from prejit.compiler.target import Target

HAS_LIBTPU = backends.missing_toolchain("tpu") is None

needs_libtpu = pytest.mark.skipif(not HAS_LIBTPU, reason="libtpu is not installed")


def buildable(*targets):
    """These targets, less the TPU's where libtpu is missing. The test then covers the others."""
    return [each for each in targets if HAS_LIBTPU or Target.parse(each).platform != "tpu"]
