"""CUDA code, compiled by the real plugin and ptxas with no GPU. None of it is run here."""

import os

import jax
import jax.numpy as jnp
import pytest

from prejit.compiler import backends, codegen
from prejit.compiler.backends.interface import find_file
from prejit.compiler.target import catalogue
from tests.compiler.codegen import programs
from tests.compiler.codegen.programs import array, built, job
from tests.support import process

pytestmark = pytest.mark.skipif(
    backends.missing_toolchain("cuda") is not None, reason="the CUDA wheels are not installed"
)


@pytest.fixture(scope="module")
def pool():
    with codegen.Pool(platforms=["gpu"]) as pool:
        yield pool


def test_every_chip_gets_its_own_code_and_library_matmuls(pool, tmp_path):
    chips = catalogue.chips("cuda")
    x = array((4096, 4096), dtype="bfloat16")
    jobs = [
        job(
            lambda x: jnp.sin(x @ x),
            x,
            target=f"cuda:{c.name}:1",
            xla_dump_to=str(tmp_path / c.name),
        )
        for c in chips
    ]
    for chip, outcome in zip(chips, pool.generate(jobs), strict=True):
        binary = built(outcome)
        assert binary.requirements.architecture == chip.architecture
        assert binary.analysis.flops == pytest.approx(2 * 4096**3, rel=0.01)
        assert binary.handlers == ()
        assert b"\x7fELF" in binary.code
        final = next((tmp_path / chip.name).glob("*after_optimizations.txt")).read_text()
        assert "__cublas" in final
        assert "triton_gemm" not in final
        assert "triton_nested_gemm" not in final
        assert f"-arch {chip.architecture}".encode() in binary.code


def test_the_fusion_autotuner_would_change_no_kernel(pool, tmp_path):
    def kernels(name, **options):
        dump = {"xla_dump_to": str(tmp_path / name), "xla_dump_emitter_re": "ptx"}
        x = array((256, 256))
        built(
            *pool.generate(
                [job(lambda x: jnp.sin(x.T).sum(0), x, target="gpu:1", **dump, **options)]
            )
        )
        return {file.read_text() for file in (tmp_path / name).glob("*.ptx")}

    assert (
        kernels("off") == kernels("on", xla_gpu_experimental_enable_fusion_autotuner=True) != set()
    )


def test_the_same_bytes_with_wheels_apart_and_another_toolkit_on_the_path(pool, tmp_path):
    folders = [tmp_path / "nvcc", tmp_path / "nvvm"]
    for folder, tool in zip(folders, ["bin/ptxas", "nvvm/libdevice/libdevice.10.bc"], strict=True):
        link = folder / "nvidia/cu13" / tool
        link.parent.mkdir(parents=True)
        link.symlink_to(find_file(f"nvidia/cu13/{tool}"))
    decoy = tmp_path / "toolkit/bin/ptxas"
    decoy.parent.mkdir(parents=True)
    decoy.write_text(f"#!/bin/sh\n: > {tmp_path}/used\n")
    decoy.chmod(0o755)
    jobs = [programs.training("cuda:h100:2x2"), programs.tiny("cuda:t4:1")]
    elsewhere = programs.generate_elsewhere(
        jobs,
        tmp_path,
        folders,
        PATH=f"{decoy.parent}{os.pathsep}{os.defpath}",
        CUDA_HOME=str(decoy.parents[1]),
        CUDA_ROOT=str(decoy.parents[1]),
    )
    here = [built(outcome) for outcome in pool.generate(jobs)]
    assert [built(outcome) for outcome in elsewhere] == here
    assert not (tmp_path / "used").exists()
    assert here[0].aliases == ((0, 0),)
    assert (here[0].requirements.hosts, here[0].device_order) == (2, (0, 1, 2, 3))
    assert dict(here[0].requirements.versions)["jax-cuda13-pjrt"] == jax.lib.__version__


def test_every_collective_is_found_once(pool):
    each = programs.every_collective("cuda:h100:4")
    programs.check_every_collective(each, built(pool.generate([each])[0]))


def test_handlers_are_cusolver_s_and_the_user_s_but_not_xla_s(pool):
    def calls(x):
        return jax.ffi.ffi_call("mine", x)(x @ x), jnp.linalg.qr(x), jax.lax.top_k(x, 2)

    (outcome,) = pool.generate([job(calls, array((64, 64)), target="cuda:a100:1")])
    assert built(outcome).handlers == ("cusolver_geqrf_ffi", "cusolver_orgqr_ffi", "mine")


def test_devices_are_the_same_under_every_name_and_work_with_plain_jit():
    process.python("""
        import jax, numpy as np
        from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
        from prejit.compiler.backends import devices

        found = devices("gpu:h100:2x2")
        assert found == devices("cuda:H100:2x2") == devices("nvidia:sm_90:2x2")
        assert [d.process_index for d in found] == [0, 0, 1, 1]
        assert [d.device_kind for d in devices("gpu:t4")] == ["Tesla T4"]
        rows = NamedSharding(Mesh(np.array(found), ("x",)), P("x"))
        x = jax.ShapeDtypeStruct((1024, 512), "float32", sharding=rows)
        compiled = jax.jit(lambda x: jax.numpy.sin(x.T @ x)).lower(x).compile()
        assert "all-reduce" in compiled.as_text()
        assert b"\\x7fELF" in compiled.runtime_executable().serialize()
    """)
