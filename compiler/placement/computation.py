"""Evaluates a stage under a JAX trace, and finds stages that compute the same function."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import jax
import jax.extend.core
import numpy as np

from prejit.compat import jax_jaxprs
from prejit.compat.jax_jaxprs import Equation, Jaxpr
from prejit.compiler.placement.graph import GraphValue
from prejit.compiler.placement.partition import PlacedStage

# Their other parameters are derivative rules, which do not affect the generated code.
_ONLY_THE_BODY = ("custom_jvp_call", "custom_vjp_call")
_MOST_COMPARED = 1 << 20  # Elements.


def evaluate(stage: PlacedStage, operands: Sequence[Any]) -> list[Any]:
    """Applies a stage's operations to JAX values."""
    held = dict(zip(stage.operands, operands, strict=True))
    for operation in stage.operations:
        results: Sequence[Any] = [
            value.constant if value.is_literal else held[value] for value in operation.operands
        ]
        if operation.equation is not None:
            results = jax_jaxprs.apply(operation.equation, results)
        held.update(zip(operation.results, results, strict=True))
    return [held[value] for value in stage.results]


class Fingerprints:
    """Gives equal computations the same number, so that each is lowered only once.

    Missing a match costs only build time, because equal modules share a kernel anyway.
    """

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._jaxprs: dict[Jaxpr, int] = {}

    def of(self, stage: PlacedStage) -> int:
        """The number of a stage's computation. Its device and its operands' values are ignored."""
        names: dict[GraphValue, int] = {value: n for n, value in enumerate(stage.operands)}
        parts: list[Hashable] = [tuple(_type(value.type) for value in stage.operands)]
        for operation in stage.operations:
            operands = tuple(
                _constant(value.constant, value.type) if value.is_literal else names[value]
                for value in operation.operands
            )
            parts.append((operation.equation and self._equation(operation.equation), operands))
            for value in operation.results:
                names[value] = len(names)
        return self._number((*parts, tuple(names[value] for value in stage.results)))

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def _equation(self, equation: Equation) -> Hashable:
        parameters: Iterable[tuple[str, Any]] = equation.params.items()
        if equation.primitive.name in _ONLY_THE_BODY:
            parameters = [each for each in parameters if jax_jaxprs.is_jaxpr(each[1])]
        described = tuple((name, self._parameter(value)) for name, value in parameters)
        return equation.primitive, equation.ctx, described

    def _parameter(self, value: Any) -> Hashable:
        if jax_jaxprs.is_jaxpr(value):
            return "jaxpr", self._jaxpr(value)
        if type(value) in (tuple, list):
            return tuple(map(self._parameter, value))
        if isinstance(value, float | complex | np.generic):
            return repr(value)  # 0.0 equals -0.0.
        try:
            hash(value)
        except TypeError:
            return "object", id(value)
        return type(value).__qualname__, value

    def _jaxpr(self, closed: Jaxpr) -> int:
        if closed not in self._jaxprs:
            jaxpr, constants = jax_jaxprs.opened(closed)
            variables = [*jaxpr.constvars, *jaxpr.invars]
            parts: list[Hashable] = [
                tuple(map(_constant, constants, (v.aval for v in jaxpr.constvars))),
                tuple(_type(v.aval) for v in variables),
            ]
            variables += [each for equation in jaxpr.eqns for each in equation.outvars]
            names = {variable: number for number, variable in enumerate(variables)}

            def read(atoms: Iterable[Any]) -> Hashable:
                return tuple(
                    _constant(a.val, a.aval) if isinstance(a, jax.extend.core.Literal) else names[a]
                    for a in atoms
                )

            parts += [(self._equation(equation), read(equation.invars)) for equation in jaxpr.eqns]
            self._jaxprs[closed] = self._number((*parts, read(jaxpr.outvars)))
        return self._jaxprs[closed]


def _constant(constant: Any, aval: Any) -> Hashable:
    """A key for a constant. Small ones go by content, since each trace creates new arrays."""
    is_plain = jax_jaxprs.is_array_type(aval) and isinstance(aval.dtype, np.dtype)
    is_small = is_plain and aval.size <= _MOST_COMPARED
    return _type(aval), np.asarray(constant).tobytes() if is_small else id(constant)


def _type(aval: Any) -> Hashable:
    """A key for a type. An empty mesh is ignored, since it names the chip except on inputs."""
    if jax_jaxprs.is_array_type(aval) and aval.sharding.mesh.empty:
        return aval.shape, aval.dtype, aval.weak_type, aval.memory_space
    return aval  # type: ignore[no-any-return]
