"""The state of XLA's own generator, which `lax.rng_uniform` uses. Each session has its own."""

from prejit.compat.schemas import Message
from prejit.compiler.native.code import Code, UnsupportedError


def emit_rng_get_and_update_state(thunk: Message, code: Code) -> None:
    """Reads the counter and advances it."""
    code.use("rng.c")
    counter = code.pointer(thunk.state_buffer)
    code.line(f"prejit_rng_advance({code.state(16)}, {thunk.delta}, {counter});")


def emit_rng_seed(thunk: Message, code: Code) -> None:
    """A fresh seed at each call, as under `jax.jit`."""
    seed = thunk.dest_buffer
    if seed.size > 8:
        raise UnsupportedError(f"it asks for a seed of {seed.size} bytes")
    code.use("rng.c")
    code.line(f"prejit_rng_seed({code.pointer(seed)}, {seed.size});")
