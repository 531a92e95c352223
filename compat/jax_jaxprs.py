"""The private calls of placement, which takes jaxprs apart."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.extend.core

from prejit.compat.names import private

core = private("jax._src.core")
source_info_util = private("jax._src.source_info_util")

Equation = Any
Jaxpr = Any


def scopes(equation: Equation | None = None) -> Iterator[str]:
    """The named scopes around an equation, or around the running code, innermost first."""
    names = equation.source_info.name_stack if equation else source_info_util.current_name_stack()
    return (each.name for each in reversed(names.stack))


def source_line(equation: Equation) -> str:
    """The user's file and line that made a jaxpr's equation."""
    frame = source_info_util.user_frame(equation.source_info.traceback)
    return f"{frame.file_name}:{frame.start_line}" if frame else "an unknown line"


def opened(jaxpr: Jaxpr) -> tuple[Jaxpr, Sequence[Any]]:
    """A jaxpr, closed or not, and the values of its `constvars`."""
    return getattr(jaxpr, "jaxpr", jaxpr), getattr(jaxpr, "consts", ())


def is_jaxpr(value: object) -> bool:
    """Whether a value is a jaxpr, closed or not."""
    return isinstance(value, jax.extend.core.Jaxpr | jax.extend.core.ClosedJaxpr)


def is_array_type(aval: object) -> bool:
    """Whether an abstract value is an array's, as opposed to a `jax.Ref`'s or a token's."""
    return isinstance(aval, core.ShapedArray)


@contextlib.contextmanager
def as_source_of(equation: Equation) -> Iterator[None]:
    """Gives whatever is traced the equation's source line and settings."""
    source = equation.source_info
    with (
        source_info_util.user_context(source.traceback, name_stack=source.name_stack),
        equation.ctx.manager,
    ):
        yield


def apply(equation: Equation, operands: Sequence[Any]) -> Sequence[Any]:
    """Traces an equation again, on other operands."""
    primitive = equation.primitive
    with as_source_of(equation):
        results = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return results if primitive.multiple_results else [results]


def copy(array: jax.Array) -> Any:
    """An operation that changes nothing, not even a weak type, and that lowers to no code."""
    return jax.extend.core.primitives.copy_p.bind(array)


def result_shardings(traced: Any) -> list[Any]:
    """The `NamedSharding` that each result of a `jax.stages.Traced` was given, or None."""
    given = traced._params["out_shardings"]
    return [each if isinstance(each, jax.NamedSharding) else None for each in given]
