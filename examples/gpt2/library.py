"""Builds GPT-2, with its weights and its vocabulary, into the library that generate.c calls."""

import argparse
import sys
from typing import Any

import checkpoint
import jax
import jax.numpy as jnp
import model
import numpy as np
from build import size_of

import prejit

LONGEST_TOKEN = 128  # In bytes, as generate.c has it.


def programs(source: str, context: int) -> list[prejit.Program]:
    """Three entry points. The weights are closed over, so they are stored in the library."""
    size = size_of(source)
    if not 0 < context <= size.positions:
        raise prejit.UsageError(f"--context is from 1 to {size.positions} tokens, not {context}.")
    weights, spellings = jax.device_put(checkpoint.weights(source)), checkpoint.spellings(source)
    lengths = np.array([*map(len, spellings), 0], np.int32)
    texts = np.array(spellings, f"S{LONGEST_TOKEN}").view(np.uint8).reshape(len(spellings), -1)

    def start() -> jax.Array:
        """An empty cache. It is one array, so that C has one buffer to keep."""
        return jnp.zeros((size.layers, 2, size.heads, context, size.width // size.heads))

    def step(cache: jax.Array, token: jax.Array, position: jax.Array) -> dict[str, Any]:
        """Reads one token, and picks the likeliest to follow it."""
        layers = [{"keys": keys, "values": values} for keys, values in cache]
        logits, layers = model.decode(weights, layers, token, position)
        added = [[layer["keys"][:, position], layer["values"][:, position]] for layer in layers]
        return {"cache": cache.at[..., position, :].set(jnp.array(added)), "token": logits.argmax()}

    def spell(token: jax.Array) -> dict[str, Any]:
        """A token's bytes. Its length is 0 if it is past the end of the vocabulary."""
        return {"text": jnp.asarray(texts)[token], "length": jnp.asarray(lengths)[token]}

    integer = jax.ShapeDtypeStruct((), "int32")
    return [
        prejit.Program.from_jax(start),
        prejit.Program.from_jax(step, jax.eval_shape(start), integer, integer, donate_argnums=0),
        prejit.Program.from_jax(spell, integer),
    ]


def main() -> None:
    """Runs the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The best thing about compilers is")
    parser.add_argument("--model", default=checkpoint.DEFAULT, help="a name or a folder")
    parser.add_argument("--target", action="append", help="default: this machine")
    parser.add_argument("--context", type=int, default=256, help="the most tokens in all")
    flags = parser.parse_args()
    try:
        prejit.build_native(programs(flags.model, flags.context), flags.target, "libgpt2.so")
        tokens = checkpoint.tokenizer(flags.model).encode(flags.prompt).ids
    except prejit.Error as error:
        sys.exit(str(error))
    print("Wrote libgpt2.so and gpt2.h. The prompt's tokens are:", *tokens)


if __name__ == "__main__":
    main()
