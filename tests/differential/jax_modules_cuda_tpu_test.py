"""jax's own backward-compatibility modules for accelerators build."""

import pytest

import prejit
from prejit.compiler import backends
from tests.differential import jax_modules

# The kernel inside it is too old for libtpu's own reader.
UNREADABLE = "pallas.mosaic_semaphore_dma.semaphore_and_dma_2024_04_22"
# The oldest forms: VHLO with no header of its own, and Shardy in strings beside GSPMD.
OLDEST = ["tpu_Lu.data_2023_03_21", "annotate_data_placement.data_2025_04_07_cuda.shardy"]
NAMES = {*OLDEST, *jax_modules.names("cuda", 1), *jax_modules.names("tpu", 1)} - {UNREADABLE}


@pytest.mark.parametrize("name", sorted(NAMES & jax_modules.DATA.keys()))
def test_a_module_builds(name):
    data = jax_modules.DATA[name]
    if command := backends.missing_toolchain(data["platform"]):
        pytest.skip(command)
    target = {"cuda": "cuda:h100", "tpu": "tpu:v5e"}[data["platform"]]
    if data.get("nr_devices") == 2:
        target = "tpu:7x:1x1x1"  # One chip of two devices.
    bundle = prejit.build(jax_modules.program(name), target)
    outputs = bundle.signature(0).outputs
    assert [leaf.shape for leaf in outputs] == [each.shape for each in data["expected_outputs"]]


@pytest.mark.parametrize("name", jax_modules.exports("cuda", 1))
def test_an_export_builds(name):
    if command := backends.missing_toolchain("cuda"):
        pytest.skip(command)
    program = prejit.Program.from_exported(jax_modules.DATA[name]["exported_serialized"])
    assert prejit.build(program, "cuda:h100").targets == ("cuda:h100",)
