"""`on_device`: marks the operations that JAX traces with the device that they are to run on.

The mark is a named scope. JAX carries those through `grad`, `vmap`, `jit` and every other
transformation, and they change neither what is traced nor the code that it lowers to.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, ParamSpec, TypeVar

import jax

from prejit.compat import jax_jaxprs
from prejit.compiler.config import CompilationConfig, ConfigError, VirtualDevice
from prejit.compiler.target import Target

P = ParamSpec("P")
R = TypeVar("R")

_MARK = "on_device="


@dataclass(frozen=True)
class _Tracing:
    config: CompilationConfig
    target: Target
    enter: Callable[[Target], contextlib.AbstractContextManager[Any]] = field(compare=False)


# JAX includes this in its cache keys, so it never reuses a trace that has no marks or was made for
# another target. It omits the device index, so that a jitted block is traced once for each target.
_tracing: Any = jax.make_user_context(None)


class _Open(threading.local):
    def __init__(self) -> None:
        self.regions: list[contextlib.ExitStack] = []


_open = _Open()


@dataclass(frozen=True)
class Region:
    """What `on_device` returns: a decorator, and a context manager."""

    device: VirtualDevice

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        """The function, with all of its work in this region."""

        @functools.wraps(function)
        def placed(*args: P.args, **kwargs: P.kwargs) -> R:
            if _tracing.value is None:
                return function(*args, **kwargs)
            with self:
                return _moved(function(*args, **kwargs), (args, kwargs))

        return placed

    def __enter__(self) -> None:
        with contextlib.ExitStack() as stack:
            if (outer := _tracing.value) is not None:
                device = outer.config.canonical(self.device)
                stack.enter_context(jax.named_scope(f"{_MARK}{device}"))
                stack.enter_context(_tracing(_Tracing(outer.config, device.target, outer.enter)))
                stack.enter_context(outer.enter(device.target))
            _open.regions.append(stack.pop_all())

    def __exit__(self, *_: object) -> None:
        _open.regions.pop().close()


def on_device(
    device: str | Target | VirtualDevice, index: int = 0, memory: str | None = None
) -> Region:
    """Places a function, or the body of a `with`, on a device. Outside prejit it does nothing.

    Regions nest, and the innermost wins. The derivative of a region runs where the region does.

    Args:
        device: A platform, which means the config's first target of it, or a whole target.
        index: Which of the target's devices.
        memory: The memory kind that the region's arguments and results lie in.
    """
    if callable(device):
        raise ConfigError('on_device takes a platform or a target: write @on_device("cpu").')
    if isinstance(device, VirtualDevice):
        index, memory = index or device.index, memory or device.memory
        device = device.target or device.platform
    return Region(VirtualDevice(device, index, memory))


@contextlib.contextmanager
def marking(
    config: CompilationConfig,
    target: Target,
    enter: Callable[[Target], contextlib.AbstractContextManager[Any]],
) -> Iterator[None]:
    """Turns `on_device` on for whatever this thread traces.

    Args:
        config: Resolves the regions' devices.
        target: What the code outside any region is traced for.
        enter: Returns the context in which to trace a region on a given target.
    """
    with _tracing(_Tracing(config, target, enter)):
        yield


def current_target() -> Target | None:
    """The target being traced for. In a derivative rule, only the named scope reveals it."""
    if _tracing.value is None:
        return None
    device = marked(jax_jaxprs.scopes())
    return device.target if device else _tracing.value.target


def marked(scopes: Iterable[str]) -> VirtualDevice | None:
    """The canonical device of the first scope that marks a region, if any does."""
    return next((_device(name) for name in scopes if name.startswith(_MARK)), None)


@functools.cache
def _device(mark: str) -> VirtualDevice:
    return VirtualDevice.parse(mark.removeprefix(_MARK))


def _moved(result: R, arguments: Any) -> R:
    """Copies each argument that is returned unchanged, so that an operation carries the mark."""
    passed = {id(leaf) for leaf in jax.tree.leaves(arguments) if isinstance(leaf, jax.Array)}
    if not any(id(leaf) in passed for leaf in jax.tree.leaves(result)):
        return result
    moved: R = jax.tree.map(lambda x: jax_jaxprs.copy(x) if id(x) in passed else x, result)
    return moved
