"""Builds a small sharded transformer for CPU, H100 and TPU, and as a native library.

It runs the CPU code and times its start-up. It needs no accelerator, downloads nothing, and leaves
no file behind.
"""

import argparse
import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import prejit

LAYERS, WIDTH, HEADS, VOCABULARY, BATCH, LENGTH = 4, 128, 4, 512, 8, 32
TARGETS = ["cpu:2", "cuda:h100:8", "tpu:v5e:2x4"]

# The shape and the sharding of each layer's weights.
BLOCK = {
    "qkv": ((WIDTH, 3, HEADS, WIDTH // HEADS), P(None, None, "model")),
    "merge": ((HEADS, WIDTH // HEADS, WIDTH), P("model")),
    "up": ((WIDTH, 4 * WIDTH), P(None, "model")),
    "down": ((4 * WIDTH, WIDTH), P("model")),
}
SHARDINGS = (P(), [{name: spec for name, (_, spec) in BLOCK.items()}] * LAYERS, P("data"))


def predict(embedding: jax.Array, blocks: Any, tokens: jax.Array) -> jax.Array:
    """The logits of the token after each sequence."""
    x = embedding[tokens]
    for block in blocks:
        qkv = jnp.einsum("btw,wchd->cbthd", jax.nn.standardize(x), block["qkv"])
        mixed = jax.nn.dot_product_attention(*qkv, is_causal=True)
        x += jnp.einsum("bthd,hdw->btw", mixed, block["merge"])
        x += jax.nn.gelu(jax.nn.standardize(x) @ block["up"]) @ block["down"]
    return jax.nn.standardize(x[:, -1]) @ embedding.T


def example_arguments() -> tuple[Any, ...]:
    """Random weights and tokens."""
    random = np.random.default_rng(0)

    def weights(shape: tuple[int, ...]) -> Any:
        return random.standard_normal(shape, np.float32) / 16

    blocks = [{name: weights(shape) for name, (shape, _) in BLOCK.items()} for _ in range(LAYERS)]
    tokens = random.integers(VOCABULARY, size=(BATCH, LENGTH), dtype=np.int32)
    return weights((VOCABULARY, WIDTH)), blocks, tokens


def with_jit() -> Any:
    """The same model under plain `jax.jit`, on two CPU devices."""
    mesh = Mesh(np.reshape(jax.devices()[:2], (1, 2)), ("data", "model"))
    return jax.jit(predict, in_shardings=jax.tree.map(lambda s: NamedSharding(mesh, s), SHARDINGS))


def main() -> None:
    """Runs the tour."""
    from prejit.compiler.backends import missing_toolchain
    from prejit.reports import text

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="how often to time each start; or 0")
    runs = parser.parse_args().runs
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    targets = []
    for target in TARGETS:
        if install := missing_toolchain(prejit.Target.parse(target).platform):
            print(f"Leaving out {target}, whose compiler is not installed: {install}")
        else:
            targets.append(target)

    print(f"Building a {LAYERS}-layer transformer for {', '.join(targets)}.\n", flush=True)
    arguments = example_arguments()
    program = prejit.Program.from_jax(
        predict, *arguments, mesh={"data": -1, "model": 2}, in_shardings=SHARDINGS
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.prejit")
        prejit.build(program, targets, cache=False).save(path)
        print(text.describe(prejit.Bundle.open(path)).replace(f"{folder}{os.sep}", ""))

        model = prejit.runtime.load(path, target="cpu")
        logits = np.asarray(model(*arguments))
        compiled = with_jit().lower(*arguments).compile()
        expected = np.asarray(compiled(*arguments))
        np.testing.assert_allclose(logits, expected, atol=1e-4)
        print(
            f"\nRan {model.target}: the logits match jax.jit's. The rest was only compiled.\n",
            flush=True,
        )
        build_library(Path(folder), arguments, expected)
        if runs > 0:
            compare_start_up(Path(folder), runs, arguments, compiled, logits)


def build_library(folder: Path, arguments: Any, expected: Any) -> None:
    """Builds the model for one device, as a shared library that needs no jaxlib."""
    if sys.platform != "linux" or not importlib.util.find_spec("ziglang"):
        print("Leaving out the native library, which needs Linux and prejit's [native] extra.\n")
        return
    start = time.perf_counter()
    program = prejit.Program.from_jax(predict, *arguments)
    library = prejit.build_native(program, "cpu", folder / "libmodel.so", cache=False).path
    seconds = time.perf_counter() - start
    np.testing.assert_allclose(prejit.runtime.load(library)(*arguments), expected, atol=1e-4)
    print(
        f"Built {library.name} ({library.stat().st_size // 1000} KB) and its C header in "
        f"{seconds:.1f} s. Its logits match too.\n",
        flush=True,
    )


# Each way to start is a whole process: read the arguments, get `function`, and print one result.
_PROCESS = """
import numpy as np
saved = np.load("arguments.npz")
blocks = [{{name: saved[f"{{name}}{{i}}"] for name in {names}}} for i in range({layers})]
arguments = saved["embedding"], blocks, saved["tokens"]
{start}
print(np.asarray(function(*arguments))[0, 0], flush=True)
"""
_STARTS = {
    "jax.jit": "from quickstart import with_jit; function = with_jit()",
    "jax.jit, warm persistent cache": """
import jax
jax.config.update("jax_compilation_cache_dir", "cache")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
from quickstart import with_jit; function = with_jit()""",
    "jax's serialize_executable": """
import jax
from jax.experimental.serialize_executable import deserialize_and_load
trees = jax.tree.structure((arguments, {})), jax.tree.structure(0)
function = deserialize_and_load(open("executable", "rb").read(), *trees)""",
    "prejit bundle": """
from prejit import runtime
function = runtime.load("model.prejit", target="cpu")""",
    "prejit native library": "from prejit import runtime; function = runtime.load('libmodel.so')",
}


def compare_start_up(folder: Path, runs: int, arguments: Any, compiled: Any, logits: Any) -> None:
    """Prints the median time from a process's start to its first result, for each way."""
    from jax.experimental.serialize_executable import serialize

    embedding, blocks, tokens = arguments
    weights = {f"{name}{i}": block[name] for i, block in enumerate(blocks) for name in block}
    np.savez(folder / "arguments.npz", embedding=embedding, tokens=tokens, **weights)
    (folder / "executable").write_bytes(serialize(compiled)[0])
    paths = [os.path.dirname(__file__), *sys.path]
    environment = os.environ | {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": "2",
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, paths)),
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
    }

    def seconds(way: str) -> float:
        script = _PROCESS.format(names=list(BLOCK), layers=LAYERS, start=_STARTS[way])
        start = time.perf_counter()
        with subprocess.Popen(
            [sys.executable, "-c", script], cwd=folder, env=environment, stdout=subprocess.PIPE
        ) as process:
            assert process.stdout is not None
            answer, elapsed = process.stdout.readline(), time.perf_counter() - start
        if process.returncode or abs(float(answer) - logits[0, 0]) > 1e-4:
            sys.exit(f"{way} did not give the expected result.")
        return elapsed

    print(f"From the start of a process to its first result, median of {runs}:", flush=True)
    ways = [way for way in _STARTS if "native" not in way or (folder / "libmodel.so").exists()]
    for way in ways[1:]:  # Fills the persistent cache, and compiles everyone's bytecode.
        seconds(way)
    rounds = [{way: seconds(way) for way in ways} for _ in range(runs)]
    medians = {way: statistics.median(each[way] for each in rounds) for way in ways}
    for way, median in medians.items():
        print(f"  {way:32}{median:6.2f} s {median / medians[ways[-1]]:5.1f}x")


if __name__ == "__main__":
    main()
