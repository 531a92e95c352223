import pytest

from prejit.compiler import backends
from tests.gpu.stand_in import StandIn
from tests.gpu.stand_in.machine import Machine


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    if backends.missing_toolchain("cuda"):
        pytest.skip("the CUDA wheels are not installed")
    return StandIn(tmp_path_factory.mktemp("stand-in"))


@pytest.fixture
def machine(stand_in, tmp_path):
    return Machine(stand_in, tmp_path)
