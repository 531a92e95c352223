"""Records what XLA's autotuner picks on a live GPU, for builds on machines that have none."""

import sys
from pathlib import Path

from prejit.compiler.tuning.candidates import Candidate
from prejit.runtime.format.bundle import Bundle
from prejit.tuning import fresh

OPTION = "prejit_cuda_autotune_results"
"""The CUDA backend hands its value to XLA as a file of results."""

_TRITON = "xla_gpu_enable_triton_gemm"


def record(bundle: Path) -> list[Candidate]:
    """Compiles a bundle's kernels again on this machine's GPUs, and returns what XLA learned.

    XLA files each result under a description of the device, which may differ from the
    catalogue's. So the results are a candidate like any other, kept only if they prove faster.
    """
    dump = bundle.with_name("autotune.textproto")
    flags = f'--xla_gpu_dump_autotune_results_to="{dump}"'
    fresh.launch(__name__, str(bundle), "cuda", env={"JAX_PLATFORMS": "cuda", "XLA_FLAGS": flags})
    if not dump.exists():
        return []
    return [Candidate.of("autotuned kernels", {OPTION: dump.read_text("utf-8"), _TRITON: True})]


def main(path: str, platform: str) -> None:
    """Compiles each of the bundle's kernels for the platform, as `jax.jit` would."""
    import jax

    from prejit.compat import xla
    from prejit.compiler.target import Target
    from prejit.ir import mlir
    from prejit.sharding.collection import collect

    bundle = Bundle.open(path)
    (variant,) = bundle.manifest.variants
    plans = (bundle.plan(variant, index) for index in range(len(bundle.manifest.signatures)))
    for kernel in {each.module: each for plan in plans for each in plan.kernels}.values():
        if Target.parse(kernel.target).platform == platform:
            module = mlir.parse(bundle.read(kernel.module), trusted=True)
            declared = collect(module)
            settings = xla.Settings(
                shardy=declared.dialect != "gspmd",
                open_results=tuple(result.open for result in declared.results),
                tupled=False,
                options=((_TRITON, True),),
            )
            devices = jax.devices(platform)
            xla.compile_module(module, [devices[at] for at in kernel.device_order], settings)


if __name__ == "__main__":
    main(*sys.argv[1:])
