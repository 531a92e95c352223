"""A softmax, for main.rs to call. In this folder:

prejit native model.py:program --output=libmodel.a
rustc -L. main.rs && ./main
"""

import jax

import prejit


def probabilities(logits: jax.Array) -> jax.Array:
    """Four numbers that sum to one."""
    return jax.nn.softmax(logits)


program = prejit.Program.from_jax(probabilities, jax.ShapeDtypeStruct((4,), "float32"))
