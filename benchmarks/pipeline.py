"""What placement saves at build time, and what a stage costs at run time.

    python benchmarks/pipeline.py [--rounds=5] [--target=cpu:4] [--target=tpu:v5e:2x2]

Build: the 24-layer model of examples/pipeline, from the function to machine code, in four stages
with prejit and unrolled with `jax.jit`. Each measurement has a fresh process and no cache, starts
after the imports, and includes loading the platform's compiler and starting prejit's workers. They
take turns. For an accelerator, `jax.jit` compiles for a device from `prejit.devices`. `jax.jit` on
six layers shows the most that compiling one stage in place of four can gain.

Stage: a chain of trivial stages, in a process without jax. The cost of one is the slope between a
short and a long chain, with the wait for the result included.
"""

import argparse
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

EXAMPLE = Path(__file__).parents[1] / "examples" / "pipeline" / "model.py"
BUILDS = "jax.jit", "prejit", "prejit with folding", "jax.jit on six layers"
SHORT, LONG = 2, 34
CHAINS = {
    "between two CPU devices": ("cpu:2", [("cpu", 0), ("cpu", 1)]),
    "between two CPU levels": ("cpu+cpu:x86-64-v2", [("cpu", 0), ("cpu:x86-64-v2", 0)]),
}


def time_build(contender: str, target: str) -> float:
    """The seconds that one of `BUILDS` takes to compile the example."""
    import jax

    from prejit import Program, build, devices

    example = runpy.run_path(str(EXAMPLE))
    layers, x = example["random_inputs"]()
    arguments = layers[:6] if "six" in contender else layers, x
    jax.devices()
    start = time.perf_counter()
    if contender.startswith("jax.jit"):
        mesh = None if target.startswith("cpu") else jax.sharding.Mesh(devices(target)[:1], "x")
        placed = {"in_shardings": jax.NamedSharding(mesh, jax.P())} if mesh else {}
        jax.jit(example["forward"], **placed).lower(*arguments).compile()  # type: ignore[call-overload]
    else:
        program = Program.from_jax(example["forward"], *arguments)
        build(program, [target], cache=False, fold="folding" in contender or None)
    return time.perf_counter() - start


def build_chains(config: str, devices: list[tuple[str, int]], path: Path) -> None:
    """Saves a bundle with a short and a long chain of stages that alternate between devices."""
    import numpy as np

    import prejit

    def chain(length: int) -> prejit.Program:
        def function(x: Any) -> Any:
            for step in range(length):
                with prejit.on_device(*devices[step % 2]):
                    x = x + 1
            return x

        return prejit.Program.from_jax(function, np.zeros(8, np.float32), name=str(length))

    prejit.build([chain(SHORT), chain(LONG)], [config]).save(path)


def time_stage(path: str) -> float:
    """The seconds that one more stage adds to a call."""
    import numpy as np

    from prejit import runtime

    model = runtime.load(path, warm_up=True)
    x = model[str(SHORT)].put(np.zeros(8, np.float32))
    seconds: dict[int, list[float]] = {SHORT: [], LONG: []}
    for _ in range(1000):
        for length, samples in seconds.items():
            entry, start = model[str(length)], time.perf_counter()
            entry(x).block_until_ready()
            samples.append(time.perf_counter() - start)
    return (statistics.median(seconds[LONG]) - statistics.median(seconds[SHORT])) / (LONG - SHORT)


def in_fresh_process(*flags: str) -> float:
    """Runs one measurement of this script by itself."""
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_ENABLE_COMPILATION_CACHE": "false"}
    return float(subprocess.check_output([sys.executable, __file__, *flags], env=environment))


def main() -> None:
    """Prints both results."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="builds by each contender")
    parser.add_argument("--target", action="append", help="with four devices; by default cpu:4")
    parser.add_argument("--build", help=argparse.SUPPRESS)
    parser.add_argument("--stage", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.build or flags.stage:
        print(time_build(flags.build, *flags.target) if flags.build else time_stage(flags.stage))
        return
    for target in (flags.target or ["cpu:4"]) if flags.rounds else ():
        rounds = [
            [in_fresh_process(f"--build={each}", f"--target={target}") for each in BUILDS]
            for _ in range(flags.rounds)
        ]
        for column, name in enumerate(BUILDS):
            ratios = sorted(row[0] / row[column] for row in rounds)
            print(
                f"{target}, {name}: {statistics.median(row[column] for row in rounds):.2f} s, "
                f"{statistics.median(ratios):.2f} times as fast "
                f"(rounds from {ratios[0]:.2f} to {ratios[-1]:.2f})"
            )
    with tempfile.TemporaryDirectory() as folder:
        for name, (config, devices) in CHAINS.items():
            build_chains(config, devices, path := Path(folder, "chains.prejit"))
            print(f"a stage {name}: {in_fresh_process(f'--stage={path}') * 1e6:.1f} µs")


if __name__ == "__main__":
    main()
