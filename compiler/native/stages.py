"""Turns a plan into a C function: gives each value its memory, and runs the stages in order.

A program is one stage unless it was folded. Then its layers are stages that share one executable,
and so one function.
"""

import math
import re
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from prejit.compiler.link.objects import Unit
from prejit.compiler.native import copying, dtypes, syntax
from prejit.compiler.native.code import Code, Operand, Place
from prejit.compiler.native.executable import UnsupportedError, strides
from prejit.compiler.native.source import Bytes, Source
from prejit.runtime.format.bundle import Blobs
from prejit.runtime.format.records import Port, Stage

_CONSTANTS, _TEMPORARIES, _LEAVES = 0, 1, 2  # Positions among a signature's buffers.


class Function(NamedTuple):
    """The C function for one executable. The last three fields are those of `records.Kernel`."""

    name: str
    code: Code
    parameters: tuple[Port, ...]
    results: tuple[Port, ...]
    aliases: tuple[tuple[int, int], ...]


class Weights:
    """Stores the arrays that programs close over, each when it is first asked for."""

    def __init__(self, blobs: Blobs, store: Callable[[Bytes], int]) -> None:
        self._blobs, self._store = blobs, store
        self._offsets: dict[Hashable, int] = {}

    def offset(self, blob: str, dtype: str, key: Hashable, code: Code | None) -> int:
        """Where an array is among the constants, in the form that `code` knows by `key`."""
        identity = blob, dtype, None if code is None or key is None else (code.level, key)
        if identity not in self._offsets:
            data = dtypes.pack(memoryview(self._blobs.view(blob)), dtypes.BY_NAME[dtype].bits)
            packed = data if code is None or key is None else code.packs[key](data)
            self._offsets[identity] = self._store(packed)
        return self._offsets[identity]


class _Arena:
    """Hands out temporary memory, the lowest that fits first."""

    def __init__(self) -> None:
        self.size = 0
        self._taken: dict[int, int] = {}

    def take(self, size: int) -> Place:
        size, start = syntax.aligned(max(size, 1)), 0
        for low, high in sorted(self._taken.items()):
            if low - start >= size:
                break
            start = high
        self._taken[start] = start + size
        self.size = max(self.size, start + size)
        return Place(_TEMPORARIES, start)

    def release(self, place: Place) -> None:
        if place.buffer == _TEMPORARIES:
            del self._taken[place.offset]


class Body:
    """The statements of one signature at one level.

    Attributes:
        lines: The statements.
        in_place: For each result, the argument that may be the same buffer, or -1.
    """

    def __init__(
        self, unit: Unit, functions: Sequence[Function], source: Source, weights: Weights
    ) -> None:
        self.lines: list[str] = []
        self.in_place = [-1] * len(unit.outputs)
        self._unit, self._source, self._weights = unit, source, weights
        self._inputs = len(unit.declared_inputs)
        self._given = self._inputs + len(unit.constants)
        self._arena = _Arena()
        self._places = {value: Place(_LEAVES + value) for value in range(self._inputs)}
        self._made: dict[int, Port] = {}
        self._last_use = {v: at for at, stage in enumerate(unit.stages) for v in stage.operands}
        self._outputs: dict[int, list[int]] = {}
        for at, value in enumerate(unit.outputs):
            self._outputs.setdefault(value, []).append(at)
        self._heirs: dict[int, int] = {}
        steps = []
        for at, stage in enumerate(unit.stages):
            function, first = functions[stage.kernel], self._given + len(self._made)
            self._made.update(enumerate(function.results, first))
            self._find_heirs(at, stage, function, first)
            steps.append((at, stage, function, first))
        for step in steps:
            self._run(*step)
        source.need("temporaries", self._arena.size)

    def _find_heirs(self, at: int, stage: Stage, function: Function, first: int) -> None:
        """Notes each result that can take over the memory of the operand that it overwrites."""
        for parameter, result in function.aliases:
            value, port = stage.operands[parameter], function.parameters[parameter]
            is_spent = self._last_use[value] == at and stage.operands.count(value) == 1
            is_kept = value in self._outputs or self._inputs <= value < self._given
            if is_spent and not is_kept and self._strides_of(value, port) == _strides(port):
                self._heirs[value] = first + result

    def _strides_of(self, value: int, port: Port) -> tuple[int, ...]:
        return _strides(self._made[value]) if value in self._made else _row_major(port)

    def _final_output(self, value: int) -> int | None:
        """The result of the signature whose memory a value can be made in."""
        while value in self._heirs:
            value = self._heirs[value]
        port = self._made[value]
        is_output = value in self._outputs and _strides(port) == _row_major(port)
        return self._outputs[value][0] if is_output else None

    def _output(self, at: int) -> Place:
        return Place(_LEAVES + self._inputs + at)

    def _place(
        self, value: int, port: Port, key: Hashable = None, code: Code | None = None
    ) -> Place:
        if value in self._places:
            return self._places[value]
        blob = self._unit.constants[value - self._inputs].data
        return Place(_CONSTANTS, self._weights.offset(blob, port.dtype, key, code))

    def _copy(self, port: Port, to: Place, to_strides: Sequence[int], value: int) -> None:
        source = self._place(value, port).pointer, self._strides_of(value, port)
        if _size(port) and source[0] != to.pointer:
            side = to.pointer, to_strides
            self.lines.append(copying.statement(port.dtype, port.shape, side, source))

    def _run(self, at: int, stage: Stage, function: Function, first: int) -> None:
        overwritten = {result: parameter for parameter, result in function.aliases}
        for result, port in enumerate(function.results):
            operand = stage.operands[overwritten[result]] if result in overwritten else None
            self._make_room(first + result, port, operand)
        spent = [self._arena.take(function.code.executable.temporary_size)]
        places = [
            self._bind(each, stage, function, first, spent) for each in function.code.operands
        ]
        self._source.need("operands", len(places))
        self.lines.append(f"STAGE({function.name}, {', '.join(map(str, places))});")
        made = range(first, first + len(function.results))
        for value in made:
            port = self._made[value]
            for output in self._outputs.get(value, ()):
                self._copy(port, self._output(output), _row_major(port), value)
        for value in dict.fromkeys((*stage.operands, *made)):
            if value in self._made and self._last_use.get(value, at) == at:
                spent += [] if value in self._heirs else [self._places[value]]
        for place in spent:
            self._arena.release(place)

    def _make_room(self, value: int, port: Port, operand: int | None) -> None:
        """Places a result, and puts there the operand that the stage will overwrite, if any."""
        inherits = operand is not None and self._heirs.get(operand) == value
        if inherits and operand in self._made:
            self._places[value] = self._places[operand]
            return
        output = self._final_output(value)
        place = self._arena.take(_size(port)) if output is None else self._output(output)
        self._places[value] = place
        if operand is not None:
            self._copy(port, place, _strides(port), operand)
            if inherits and output is not None:
                self.in_place[output] = operand

    def _bind(
        self, operand: Operand, stage: Stage, function: Function, first: int, spent: list[Place]
    ) -> Place:
        """Where one of a stage's buffers is. `spent` is its temporary memory."""
        if operand.kind == "constants":
            return Place(_CONSTANTS)
        if operand.kind == "temporaries":
            return spent[0]
        if operand.kind == "result":
            return self._places[first + operand.number]
        value, port = stage.operands[operand.number], function.parameters[operand.number]
        if self._strides_of(value, port) == _strides(port):
            return self._place(value, port, operand.packing, function.code)
        spent.append(self._arena.take(_size(port)))
        self._copy(port, spent[-1], _strides(port), value)
        return spent[-1]


def constant_parameters(unit: Unit, stage: Stage, ports: Sequence[Port]) -> set[int]:
    """The parameters for which a stage passes a constant, in the layout that it is stored in."""
    constants = range(len(unit.declared_inputs), len(unit.declared_inputs) + len(unit.constants))
    return {
        at
        for at, (value, port) in enumerate(zip(stage.operands, ports, strict=True))
        if value in constants and _strides(port) == _row_major(port)
    }


def check_port(port: Port) -> None:
    """Refuses a parameter or a result that is not a dense array of a known type."""
    if port.dtype not in dtypes.BY_NAME:
        raise UnsupportedError(f"it has no arrays of the type {port.dtype}")
    bits = dtypes.BY_NAME[port.dtype].bits
    packing = rf":E\({bits}\)" if bits < 8 else ""
    if not re.fullmatch(rf"\{{[\d,]*{packing}\}}", port.layout) and math.prod(port.shape) > 1:
        raise UnsupportedError(f"it cannot pass an array of {port.dtype} as {port.layout}")


def _size(port: Port) -> int:
    return dtypes.BY_NAME[port.dtype].size(math.prod(port.shape))


def _strides(port: Port) -> tuple[int, ...]:
    order = re.findall(r"\d+", port.layout.partition(":")[0])
    return strides(port.shape, list(map(int, order)))


def _row_major(port: Port) -> tuple[int, ...]:
    return strides(port.shape, range(len(port.shape))[::-1])
