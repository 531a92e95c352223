"""Compares the catalogue with what libtpu itself says about each generation."""

import json

import pytest

from prejit.compiler.target import Target, catalogue
from prejit.compiler.target.layouts import spell
from tests.support import process
from tests.support.toolchains import needs_libtpu

pytestmark = needs_libtpu

NAMES = [
    *(f"tpu:{c.name}:{spell(shape)}" for c in catalogue.chips("tpu") for shape in c.layouts.shapes),
    *("v4-128", "v5p-256", "tpu7x-128", "v5e-8:2", "v5p-16:3"),
]

SCRIPT = """
    import json, sys
    from prejit.compiler import backends
    from prejit.compiler.target import Target

    def facts(name):
        devices = backends.devices(Target.parse(name))
        hosts = {(getattr(d, "slice_index", 0), d.process_index) for d in devices}
        one = devices[0]
        memory = getattr(one, "device_memory_bytes_limit", None)
        return len(devices), len(hosts), one.device_kind, one.num_cores, memory

    print(json.dumps({name: facts(name) for name in sys.argv[1:]}))
"""


@pytest.fixture(scope="module")
def libtpu_facts():
    return json.loads(process.python(SCRIPT, *NAMES, env={"JAX_PLATFORMS": "cpu"}).stdout)


@pytest.mark.parametrize("name", NAMES)
def test_libtpu_agrees(name, libtpu_facts):
    target = Target.parse(name)
    chip = target.hardware
    *shape, memory = libtpu_facts[name]
    assert shape == [target.device_count, target.host_count, chip.device_kind, chip.cores]
    assert memory is None or chip.memory == pytest.approx(memory, rel=1e-3)
