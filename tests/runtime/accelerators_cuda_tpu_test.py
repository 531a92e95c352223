"""As much of loading for a GPU or a TPU as can be seen without one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import prejit
from prejit import runtime
from prejit.compat import build_options, jaxlib_plugins
from prejit.runtime.pjrt.drivers import cuda, tpu
from tests.support import process
from tests.support.toolchains import HAS_LIBTPU, buildable, needs_libtpu

X = np.eye(8, dtype="f4")


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    program = prejit.Program.from_jax(jnp.linalg.cholesky, X, mesh={"d": -1})
    bundle = prejit.build(program, buildable("cpu", "gpu:h100:2", "v5e-4"))
    bundle.name = str(tmp_path_factory.mktemp("accelerators") / "b.prejit")
    bundle.save(bundle.name)
    return bundle


def needs(bundle, platform):
    return next(v for v in bundle.manifest.variants if v.name.startswith(platform)).requirements[0]


@pytest.mark.skipif(bool(cuda.visible_gpus() or tpu.attached_chips()), reason="has an accelerator")
def test_without_the_hardware_the_cpu_runs_and_no_plugin_is_loaded(bundle):
    done = process.python(
        """
        import sys, numpy as np
        from prejit import runtime
        model = runtime.load(sys.argv[1])
        print(model.target, np.asarray(model(np.eye(8, dtype="f4") * 4)).trace())
        for target in ("nvidia", "v5litepod-4"):
            try:
                runtime.load(sys.argv[1], target=target)
            except runtime.IncompatibleError as error:
                print(error)
        maps = open("/proc/self/maps").read()
        assert "libtpu" not in maps and "xla_cuda_plugin" not in maps
        """,
        bundle.name,
    )
    assert done.stdout.startswith(f"{prejit.Target.parse('cpu')} 16.0")
    assert "cuda:h100:2: no NVIDIA GPU is visible" in done.stdout
    assert ("tpu:v5e:2x2: no TPU is attached" in done.stdout) == HAS_LIBTPU


def test_a_gpu_of_another_generation_is_named(bundle):
    h200, a100 = cuda.Gpu("NVIDIA H200", "sm_90"), cuda.Gpu("NVIDIA A100-SXM4-40GB", "sm_80")
    assert cuda.compare(needs(bundle, "cuda"), 2, [h200] * 8) is None
    assert "needs 2 GPUs on each host, and 1" in cuda.compare(needs(bundle, "cuda"), 2, [h200])
    assert cuda.compare(needs(bundle, "cuda"), 2, [a100] * 2) == (
        "it is for h100 (sm_90), and this machine has NVIDIA A100-SXM4-40GB (sm_80)"
    )


@needs_libtpu
def test_tpus_are_recognised_on_the_pci_bus(bundle, tmp_path):
    listed = [("0x1ae0", "0x0063")] * 4 + [("0x1ae0", "0x0042"), ("0x8086", "0x0063")]
    for slot, (vendor, device) in enumerate(listed):
        (folder := tmp_path / f"0000:00:0{slot}.0").mkdir()
        (folder / "vendor").write_text(f"{vendor}\n")
        (folder / "device").write_text(f"{device}\n")
    chips = tpu.attached_chips(str(tmp_path))
    assert tpu.compare(needs(bundle, "tpu"), 4, chips) is None
    assert "needs 4 TPU devices" in tpu.compare(needs(bundle, "tpu"), 4, chips[:1])
    assert "TPU v5e, and this machine has TPU v4" in tpu.compare(needs(bundle, "tpu"), 4, ["v4"])


@pytest.mark.parametrize(
    ("built", "machine", "found"),
    [
        ("v5e-4", "v5e-4", None),
        ("v5e-4", "v5e-8", None),  # Its first four chips are a square.
        ("tpu:v5e:1x1", "v5e-8", None),
        ("tpu:7x:2x2x1", "tpu:7x:2x2x1", None),
        ("v5e-4:2", "v5e-4:2", None),
        ("v5e-4:2", "v5e-8", "tpu:v5e:2x4"),
        ("v5e-8", "v5e-4:2", "tpu:v5e:2x2:2"),
        ("tpu:v5p:4x8x8", "tpu:v5p:4x4x16", "tpu:v5p:4x4x16"),
    ],
)
@needs_libtpu
def test_a_slice_must_have_the_shape_that_the_code_is_wired_for(bundle, built, machine, found):
    target = prejit.Target.parse(built)
    wanted = needs(bundle, "tpu")._replace(target=str(target), chip=target.chip)
    why = tpu.misfit(wanted, prejit.devices(machine)[: target.device_count])
    assert why == (found and f"it is wired for {target}, and its devices here span {found}")


TWO_SHAPES = """
    import sys, prejit
    from prejit.runtime.pjrt import arrays
    from prejit.runtime.pjrt import clients
    from prejit.runtime.pjrt import selection
    from prejit.runtime.pjrt.drivers import tpu

    # libtpu's own description of the slice stands for the client, and this host has all of it.
    tpu.attached_chips, arrays.is_local = lambda: ["v5e"] * 8, lambda device: True
    client = prejit.devices(sys.argv[2])[0].client
    selection._first = lambda needs: sorted(client.devices(), key=lambda d: d.id)[: needs.devices]
    print(selection.choose(prejit.Bundle.open(sys.argv[1])).name)
"""


@needs_libtpu
def test_the_slice_s_shape_decides_between_variants(tmp_path):
    program = prejit.Program.from_jax(jnp.sin, X, mesh={"d": -1})
    prejit.build(program, ["v5e-8", "v5e-4"]).save(path := tmp_path / "b.prejit")
    assert process.python(TWO_SHAPES, path, "v5e-8").stdout == "tpu:v5e:2x4\n"
    assert process.python(TWO_SHAPES, path, "v5e-4:2").stdout == "tpu:v5e:2x2\n"


@needs_libtpu
def test_tpu_code_is_loaded_with_no_options_or_with_those_of_its_build():
    options = {"xla_tpu_enable_latency_hiding_scheduler": False}
    program = prejit.Program.from_jax(jnp.sum, X, mesh={"d": -1}, in_shardings=jax.P("d"))
    built = prejit.build(program, "v5e-4", options=options)
    (kernel,) = built.plan(built.manifest.variants[0], 0).kernels
    devices = [prejit.devices("v5e-4")[position] for position in kernel.device_order]
    assert jaxlib_plugins.tpu_options(devices, kernel) is None
    moved = jaxlib_plugins.tpu_options(devices[::-1], kernel)
    assert repr(moved.device_assignment) != repr(
        build_options.on_devices(devices).device_assignment
    )
    assert moved.env_option_overrides == list(options.items())
    build = moved.executable_build_options
    assert build.use_shardy_partitioner
    assert list(build.allow_spmd_sharding_propagation_to_output) == [True]


def test_the_cuda_plugin_and_its_handlers_load_without_jax(bundle):
    handlers = needs(bundle, "cuda").handlers
    assert any("solver" in name for name in handlers)
    done = process.python(
        """
        import sys
        from prejit.runtime.pjrt.drivers import cuda
        assert cuda.load_plugin()["platform_name"] == "cuda"
        assert cuda.provide_handlers(sys.argv[1:]) == []
        assert "xla_cuda_plugin" in open("/proc/self/maps").read() and "jax" not in sys.modules
        import jax
        jax.devices()
        """,
        *handlers,
    )
    assert done.stderr == ""  # jax has loaded the same plugin after us.


def test_the_plugins_versions_are_requirements(bundle):
    assert "jax-cuda13-pjrt" in dict(needs(bundle, "cuda").versions)
    assert not HAS_LIBTPU or "libtpu" in dict(needs(bundle, "tpu").versions)
    assert runtime.load(bundle, target="cpu").entry_points == ("cholesky",)
