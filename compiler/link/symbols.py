"""Symbols: what a module needs, and which unit of which object defines it."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from jaxlib.mlir import ir

from prejit.compiler.config import CompilationConfig
from prejit.compiler.frontend.lowering import EXTERN_ARGUMENTS, EXTERN_CALL, ExternCall
from prejit.compiler.link import operands
from prejit.compiler.link.objects import Object, Unit
from prejit.compiler.link.operands import Wiring
from prejit.compiler.target import Target
from prejit.errors import BuildWarning, Error, suggest
from prejit.ir import functions, mlir
from prejit.runtime.calls.dtypes import type_text
from prejit.runtime.errors import ArgumentError
from prejit.runtime.format import codec
from prejit.runtime.format.records import Signature
from prejit.runtime.statics.fingerprints import Fingerprint, record


class LinkError(Error):
    """A symbol is undefined, defined twice, cyclic or of another type; or bundles conflict."""


@dataclass(frozen=True)
class FunctionType:
    """The flattened types of a call or of a definition."""

    arguments: tuple[str, ...]
    results: tuple[str, ...]

    def __str__(self) -> str:
        return f"({', '.join(self.arguments)}) -> ({', '.join(self.results)})"


@dataclass(frozen=True)
class Definition:
    """A unit, and the object that it is in."""

    unit: Unit
    home: Object

    @property
    def type(self) -> FunctionType:
        """What it takes and returns."""
        described = self.home.signature(self.unit)
        return FunctionType(*(tuple(map(operands.leaf_type, side)) for side in described[4:6]))

    def __str__(self) -> str:
        return f"{self.unit.entry}{self.type} in {self.home.name}"


def calls(module: ir.Module) -> Iterator[tuple[str, Any]]:
    """Each call of a symbol in the module, with the symbol's name."""
    for operation in mlir.walk(module):
        if mlir.custom_target(operation) == EXTERN_CALL:
            yield ir.StringAttr(operation.attributes["backend_config"]).value, operation


def needed(module: ir.Module) -> tuple[str, ...]:
    """The symbols that a module calls."""
    return tuple(sorted({name for name, _ in calls(module)}))


def call_type(call: Any) -> FunctionType:
    """What a call passes and expects."""

    def text(value: Any) -> str:
        shape, dtype = functions.array_type(value.type) or ((), str(value.type))
        return type_text(dtype, shape)

    return FunctionType(tuple(map(text, call.operands)), tuple(map(text, call.results)))


def _how(call: Any) -> ExternCall | None:
    described = call.attributes.get("mhlo.frontend_attributes")
    if described is None or EXTERN_ARGUMENTS not in described:
        return None
    return codec.decode(ExternCall, described[EXTERN_ARGUMENTS].value.encode())


class SymbolTable:
    """The programs that some objects have for one config.

    Attributes:
        definitions: All of them.
        entry_points: Those that no program calls, for any config.
    """

    def __init__(self, objects: Sequence[Object], config: str) -> None:
        self._objects = list({each.identity: each for each in objects}.values())
        self._config = config
        self.definitions = self._compiled_for(config)
        called = {symbol for each in self._objects for symbol in each.needs}
        self.entry_points = [each for each in self.definitions if each.unit.entry not in called]
        seen: dict[tuple[Any, ...], Definition] = {}
        for each in self.definitions:
            described = each.home.signature(each.unit)
            key = described.entry, _callers_view(described), each.type.arguments
            if (first := seen.setdefault(key, each)) is not each:
                raise self._twice(first, each)

    def find(
        self, name: str, operation: Any, target: str, caller: Definition
    ) -> tuple[Definition, Wiring]:
        """The definition for a call that runs on `target`, and how to connect it to the call."""
        call, how = call_type(operation), _how(operation)
        chip = Target.parse(target).hardware
        parts = map(str, CompilationConfig.parse(self._config).primitive_targets)
        for config in (self._config, *parts):
            named = [
                each
                for each in self._compiled_for(config)
                if each.unit.entry == name
                and all(
                    Target.parse(module.target).hardware == chip for module in each.unit.modules
                )
            ]
            fitting, reasons = [], []
            for each in named:
                try:
                    described = each.home.signature(each.unit)
                    fitting.append(
                        (each, operands.wire(how, call.arguments, call.results, described))
                    )
                except ArgumentError as error:
                    reasons.append(f"{each}: {error}")
            fitting.sort(key=lambda pair: pair[1].distance)
            if len(fitting) > 1 and fitting[0][1].distance == fitting[1][1].distance:
                raise self._twice(fitting[0][0], fitting[1][0])
            if fitting:
                if warning := fitting[0][1].warning:
                    where = f"{caller.unit.entry} calls {name}"
                    warnings.warn(f"{where}: {warning}", BuildWarning, stacklevel=2)
                return fitting[0]
            if named:
                raise LinkError(
                    f"mismatched symbol {name!r} for {target}: {caller.unit.entry} in "
                    f"{caller.home.name} calls {name}{call}, but there is only "
                    f"{' And '.join(reasons)} Define it with the types and the names of the call."
                )
        elsewhere = [
            f"{Definition(unit, each)} is for {unit.config}"
            for each in self._objects
            for unit in each.units
            if unit.entry == name
        ]
        known = {symbol for each in self._objects for symbol in each.defines}
        hint = f" {'; '.join(elsewhere)}." if elsewhere else suggest(name, known)
        raise LinkError(
            f"undefined symbol {name!r} for {target}: {caller.unit.entry} in {caller.home.name} "
            f"calls {name}{call}, and none of {', '.join(each.name for each in self._objects)} "
            f"defines it there.{hint} Compile a program with name={name!r} for this target, and "
            "link it too."
        )

    def cycle(self, chain: Sequence[Definition]) -> LinkError:
        """The error for a chain of calls that ends where it began."""
        return LinkError(
            f"cyclic symbol {chain[0].unit.entry!r} for {self._config}: "
            f"{', which calls '.join(map(str, chain))}. Calls are inlined, so they cannot recur."
        )

    def _compiled_for(self, config: str) -> list[Definition]:
        return [
            Definition(u, each) for each in self._objects for u in each.units if u.config == config
        ]

    def _twice(self, first: Definition, second: Definition) -> LinkError:
        return LinkError(
            f"duplicate symbol {first.unit.entry!r} for {self._config}: {first}, and {second}. "
            "Keep one for this target, or give one another name=."
        )


def _callers_view(described: Signature) -> tuple[Any, ...]:
    """Everything but shapes and dtypes that can tell two signatures apart at a call."""
    stored = [index for node in described.arguments for index in (node.cls, node.value)]
    parts, roots = record([Fingerprint(described.parts, at) for at in stored if at >= 0])
    nodes = tuple(node[:5] for node in described.arguments)
    return nodes, parts, tuple(roots), tuple(leaf.weak_type for leaf in described.inputs)
