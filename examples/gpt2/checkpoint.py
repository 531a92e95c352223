"""Reads a published GPT-2, from Hugging Face by name or from a folder. It imports no jax."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.numpy import load_file
from tokenizers import CompiledTokenizer, Tokenizer

import prejit

DEFAULT = "openai-community/gpt2"

# The checkpoint's name for each part of a block.
_PARTS = {
    "attention_norm": "ln_1",
    "qkv": "attn.c_attn",
    "merge": "attn.c_proj",
    "mlp_norm": "ln_2",
    "up": "mlp.c_fc",
    "down": "mlp.c_proj",
}


class CheckpointError(prejit.Error):
    """A checkpoint is missing, or is not GPT-2's."""


def config(source: str) -> dict[str, Any]:
    """The checkpoint's `config.json`."""
    try:
        found = json.loads(_fetch(source, "config.json").read_bytes())
    except ValueError:
        found = None
    if not isinstance(found, dict) or found.get("model_type") != "gpt2":
        raise CheckpointError(f"{source} is not a GPT-2. Name one, such as {DEFAULT}.")
    return found


def tokenizer(source: str) -> CompiledTokenizer:
    """The checkpoint's tokenizer."""
    return Tokenizer.from_file(str(_fetch(source, "tokenizer.json"))).compile()


def spellings(source: str) -> list[bytes]:
    """The bytes that each token stands for, in the order of their numbers."""
    vocabulary = json.loads(_fetch(source, "tokenizer.json").read_bytes())["model"]["vocab"]
    # The file writes each invisible byte as a character from U+0100 up.
    invisible = [*range(33), *range(127, 161), 173]
    table = {256 + at: byte for at, byte in enumerate(invisible)}
    tokens = sorted(vocabulary, key=vocabulary.get)
    return [token.translate(table).encode("latin-1") for token in tokens]


def weights(source: str) -> dict[str, Any]:
    """The checkpoint's weights as numpy arrays, in the tree of `model.parameters`."""
    settings = config(source)
    width, heads = settings["n_embd"], settings["n_head"]
    try:
        stored = load_file(_fetch(source, "model.safetensors"))
    except SafetensorError as error:
        raise CheckpointError(f"{source} has damaged weights ({error}). Fetch it again.") from None
    named = {name.removeprefix("transformer."): array for name, array in stored.items()}
    for array in named.values():
        array.flags.writeable = False  # Spares the runtime a defensive copy.

    def part(name: str) -> dict[str, Any]:
        return {kind: named[f"{name}.{kind}"] for kind in ("weight", "bias")}

    def block(layer: int) -> dict[str, Any]:
        parts = {ours: part(f"h.{layer}.{theirs}") for ours, theirs in _PARTS.items()}
        # Gives the heads an axis of their own, which the mesh can split.
        for kind, array in parts["qkv"].items():
            parts["qkv"][kind] = array.reshape(*array.shape[:-1], 3, heads, -1)
        parts["merge"]["weight"] = parts["merge"]["weight"].reshape(heads, -1, width)
        return parts

    return {
        "tokens": named["wte.weight"],
        "positions": named["wpe.weight"],
        "blocks": [block(layer) for layer in range(settings["n_layer"])],
        "norm": part("ln_f"),
    }


def _fetch(source: str, name: str) -> Path:
    if Path(source).is_dir():
        if not Path(source, name).is_file():
            raise CheckpointError(f"The folder {source} has no {name}. Copy it from the model.")
        return Path(source, name)

    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(source, name)  # A later run asks the network nothing.
        return Path(cached if isinstance(cached, str) else hf_hub_download(source, name))
    except (OSError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise CheckpointError(
            f"Cannot get {name} of {source}: {reason}\nName a folder, or a model on Hugging Face."
        ) from None
