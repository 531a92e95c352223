"""Builds GPT-2's `prefill` and `decode` into one bundle. It reads shapes, and no weights."""

import argparse
import os
import sys
from collections.abc import Sequence

import checkpoint
import jax
import model
from jax.sharding import PartitionSpec as P

import prejit
from prejit.compiler.backends import missing_toolchain
from prejit.reports import text

TARGETS = ["cpu:x86-64-v2:2", "cpu:x86-64-v3:2", "cuda:h100:4", "tpu:v5e:2x2"]


def size_of(source: str) -> model.Size:
    """The dimensions of a checkpoint."""
    config = checkpoint.config(source)
    names = "n_layer", "n_embd", "n_head", "vocab_size", "n_positions"
    return model.Size(*(config[name] for name in names))


def programs(size: model.Size, prompts: Sequence[int], context: int) -> list[prejit.Program]:
    """A signature of `prefill` for each padded prompt length, and `decode`."""
    if not all(0 < length <= context <= size.positions for length in prompts):
        raise prejit.UsageError(
            f"Each prompt length must fit in the context, and that in {size.positions} tokens."
        )

    def array(shape: tuple[int, ...], _: P) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, "float32")

    def sharding(_: tuple[int, ...], spec: P) -> P:
        return spec

    params, params_specs = model.parameters(size, array), model.parameters(size, sharding)
    cache, cache_specs = model.cache(size, context, array), model.cache(size, context, sharding)
    integer = jax.ShapeDtypeStruct((), "int32")
    # Both entry points agree on these shardings, so neither the weights nor the cache ever move.
    shared = {"mesh": {"model": -1}, "out_shardings": (P(), cache_specs)}
    prefills = [
        prejit.Program.from_jax(
            model.prefill,
            *(params, jax.ShapeDtypeStruct((length,), "int32"), integer, context),
            in_shardings=(params_specs, P(), P()),
            static_argnums=3,
            **shared,
        )
        for length in sorted(set(prompts))
    ]
    decode = prejit.Program.from_jax(
        model.decode,
        *(params, cache, integer, integer),
        in_shardings=(params_specs, cache_specs, P(), P()),
        donate_argnums=1,
        **shared,
    )
    return [*prefills, decode]


def installed(targets: Sequence[str]) -> list[str]:
    """The targets whose compilers are installed. Says which are left out."""
    missing = {each: missing_toolchain(prejit.Target.parse(each).platform) for each in targets}
    for target, install in missing.items():
        if install:
            print(f"Leaving out {target}, whose compiler is not installed: {install}")
    return [target for target in targets if not missing[target]]


def main() -> None:
    """Runs the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=checkpoint.DEFAULT, help="a name or a folder")
    parser.add_argument("--output", default="gpt2.prejit")
    parser.add_argument("--target", action="append", help=f"default: {' '.join(TARGETS)}")
    parser.add_argument("--prompts", type=int, nargs="+", default=[16, 128], help="padded lengths")
    parser.add_argument("--context", type=int, default=256, help="the most tokens in all")
    flags = parser.parse_args()
    os.chdir(os.environ.get("BUILD_WORKING_DIRECTORY", "."))  # Where `bazel run` was typed.
    try:
        listed = programs(size_of(flags.model), flags.prompts, flags.context)
        bundle = prejit.build(listed, flags.target or installed(TARGETS))
        bundle.save(flags.output)
    except prejit.Error as error:
        sys.exit(str(error))
    print(text.summary(bundle))


if __name__ == "__main__":
    main()
