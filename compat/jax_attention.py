"""Lets cuDNN's attention be traced for a GPU that this machine lacks."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from prejit.compat.names import private

attention = private("jax._src.cudnn.fused_attention_stablehlo")

Capability = tuple[int, int]

# JAX uses the version only to refuse what an old cuDNN lacks. cuDNN itself does that later.
_ANY_CUDNN = 99999


@contextlib.contextmanager
def answering_for_the_gpu(capability: Callable[[], Capability | None]) -> Iterator[None]:
    """Answers JAX's questions for a GPU of that compute capability, wherever that is not None."""
    answers: dict[str, Callable[..., Any]] = {
        "check_cudnn_version": lambda _: _ANY_CUDNN,
        "check_compute_capability": lambda ours, least: ours >= _parse(least),
        "is_cuda_compute_capability_equal": lambda ours, other: ours == _parse(other),
    }
    real = {name: getattr(attention, name) for name in answers}

    def ask(name: str, *args: Any) -> Any:
        return answers[name](ours, *args) if (ours := capability()) else real[name](*args)

    vars(attention).update({name: functools.partial(ask, name) for name in answers})
    try:
        yield
    finally:
        vars(attention).update(real)


def _parse(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(".")))
