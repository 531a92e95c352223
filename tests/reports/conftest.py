import warnings

import pytest

import prejit
from tests.reports import programs


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Builds a bundle, and returns its path."""

    def build(program, *targets):
        path = tmp_path_factory.mktemp("bundle") / "model.prejit"
        with warnings.catch_warnings():
            # Some of these programs are wasteful on purpose.
            warnings.filterwarnings("ignore", "Some donated buffers|.*is moved at every call")
            prejit.build(program, targets=list(targets)).save(path)
        return path

    return build


@pytest.fixture(scope="session")
def good(build):
    return build(programs.model(), "cpu:2", "cpu:4")


@pytest.fixture(scope="session")
def bad(build):
    return build(programs.model(programs.gathers), "cpu:4")


@pytest.fixture(scope="session")
def relay(build):
    return build(programs.Relay("cpu/0", "cpu/1", "cpu/1", "cpu/0"), "cpu:2")


@pytest.fixture(scope="session")
def hostile(build):
    tree = {programs.HOSTILE: programs.f32(4)}
    program = prejit.Program.from_jax(
        lambda tree: tree, tree, name="<script>document.title=1</script>"
    )
    return build(program, "cpu")
