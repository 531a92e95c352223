"""Reads one of XLA's CPU executables: what each allocation holds, and each constant's bytes."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from prejit.compat import schemas
from prejit.compat.schemas import Message
from prejit.compiler.native import dtypes
from prejit.compiler.native.syntax import aligned
from prejit.errors import Error

_FORWARDING = "add-dependency", "bitcast", "copy", "domain", "opt-barrier", "while"
_FLOATING = "F32", "F64", "C64", "C128"
_WITHIN_COMPUTATION = 0xFFFF_FFFF  # The rest of an instruction's id is its computation's.


class UnsupportedError(Error):
    """A library cannot hold some part of a program. The message is a clause that says why.

    Attributes:
        origin: The names of the operation's locations, such as `op12`, if it is one operation.
    """

    origin = ""


class _Frame(NamedTuple):
    """A computation, and the operands and the frame of the instruction that called it."""

    computation: Message
    operands: Sequence[int] = ()
    caller: "_Frame | None" = None


class Executable:
    """An `xla.cpu.CompilationResultProto`. Allocations are known by their indices.

    Attributes:
        thunks: What it runs.
        objects: The object files that define its kernels.
        allocations: Each `BufferAllocationProto`.
        results: The result that each of some allocations is. It may be a parameter too.
        temporaries: The offset of each allocation that is no parameter, result or constant.
        temporary_size: The bytes that those take together.
    """

    def __init__(self, code: bytes) -> None:
        proto = schemas.cpu_executable(code)
        self._module = proto.hlo_module.hlo_module
        self._computations = {each.id: each for each in self._module.computations}
        self._bodies: dict[int, dict[int, Message]] = {}
        self.thunks = proto.thunk_sequence
        self.objects: list[bytes] = [each.contents for each in proto.object_files]
        assignment = proto.buffer_assignment
        self.allocations = {each.index: each for each in assignment.buffer_allocations}
        defined = {each.id: each.defined_at for each in assignment.logical_buffers}
        self._values = {
            (at.instruction_id, tuple(at.shape_index)): (index, each.offset)
            for index, allocation in self.allocations.items()
            for each in allocation.assigned
            for at in [defined[each.logical_buffer_id]]
        }
        self.results = self._find_results()
        self.temporaries: dict[int, int] = {}
        self.temporary_size = 0
        for index, each in self.allocations.items():
            given = each.is_entry_computation_parameter or each.is_constant or each.is_thread_local
            if not given and index not in self.results:
                self.temporaries[index] = self.temporary_size
                self.temporary_size += aligned(each.size)

    @property
    def aliases(self) -> list[tuple[int, int]]:
        """Each parameter that a result overwrites, and that result."""
        found = ((self.allocations[index], result) for index, result in self.results.items())
        return [
            (each.parameter_number, r) for each, r in found if each.is_entry_computation_parameter
        ]

    @functools.cached_property
    def instructions(self) -> dict[str, Message]:
        """The instructions outside fusions, by name."""
        unfused = (each for each in self._computations.values() if not each.is_fusion_computation)
        return {each.name: each for computation in unfused for each in computation.instructions}

    def constant(self, index: int) -> bytes | memoryview:
        """The contents of an allocation that is a constant."""
        data = _literal_bytes(self._literals[index])
        if len(data) != self.allocations[index].size:
            raise UnsupportedError("XLA stores one of its constants in an unknown form")
        return data

    @functools.cached_property
    def _literals(self) -> dict[int, Message]:
        constants = {i.id: i for i in self.instructions.values() if i.opcode == "constant"}
        return {
            index: functools.reduce(lambda x, at: x.tuple_literals[at], path, constants[id].literal)
            for (id, path), (index, _) in self._values.items()
            if id in constants
        }

    def _find_results(self) -> dict[int, int]:
        entry = _Frame(self._computations[self._module.entry_computation_id])
        root = entry.computation.root_id
        shape = self._instruction(entry, root).shape
        is_tuple = schemas.enum_name(shape, "element_type") == "TUPLE"
        results: dict[int, int] = {}
        for at, each in enumerate(shape.tuple_shapes if is_tuple else [shape]):
            if math.prod(each.dimensions):
                index, offset = self._locate(entry, root, (at,) if is_tuple else ())
                size = dtype_of(each).size(math.prod(each.dimensions))
                allocation = self.allocations[index]
                if offset or index in results or allocation.size != size or allocation.is_constant:
                    raise UnsupportedError(f"XLA gives result {at} no buffer of its own")
                results[index] = at
        return results

    def _instruction(self, frame: _Frame, id: int) -> Message:
        if (key := frame.computation.id) not in self._bodies:
            listed = frame.computation.instructions
            self._bodies[key] = {each.id & _WITHIN_COMPUTATION: each for each in listed}
        return self._bodies[key][id & _WITHIN_COMPUTATION]

    def _locate(self, frame: _Frame, id: int, path: tuple[int, ...]) -> tuple[int, int]:
        """The allocation and the offset of a part of an instruction's value."""
        while ((instruction := self._instruction(frame, id)).id, path) not in self._values:
            opcode, operands = instruction.opcode, instruction.operand_ids
            if opcode == "tuple" and path:
                id, path = operands[path[0]], path[1:]
            elif opcode == "get-tuple-element":
                id, path = operands[0], (instruction.tuple_index, *path)
            elif opcode in _FORWARDING:
                id = operands[0]
            elif opcode in ("call", "conditional"):  # All branches leave a result in one place.
                callee = self._computations[instruction.called_computation_ids[0]]
                frame = _Frame(callee, operands[1:] if opcode == "conditional" else operands, frame)
                id = callee.root_id
            elif opcode == "parameter" and frame.caller:
                id, frame = frame.operands[instruction.parameter_number], frame.caller
            else:
                raise UnsupportedError(f"XLA does not say where {instruction.name} puts its result")
        return self._values[instruction.id, path]


def dtype_of(shape: Message) -> dtypes.Dtype:
    """The element type of a `ShapeProto`."""
    if (name := schemas.enum_name(shape, "element_type")) not in dtypes.BY_XLA:
        raise UnsupportedError(f"it has no arrays of the type {name.lower()}")
    return dtypes.BY_XLA[name]


def strides(shape: Sequence[int], minor_to_major: Sequence[int]) -> tuple[int, ...]:
    """The distance in elements between neighbours along each dimension."""
    found, stride = [0] * len(shape), 1
    for axis in minor_to_major:
        found[axis], stride = stride, stride * shape[axis]
    return tuple(found)


def _literal_bytes(literal: Message) -> bytes | memoryview:
    dtype = dtype_of(literal.shape)
    field = f"{dtype.xla.lower()}s"
    values = getattr(literal, field)
    if isinstance(values, bytes):
        return dtypes.pack(values, dtype.bits)
    if dtype.xla not in _FLOATING:
        return np.array(values, dtype.name).tobytes()
    # Python's floats would change a NaN's bits. Serialized alone, the field ends with the array.
    alone = type(literal)()
    alone.CopyFrom(literal)
    for other, _ in literal.ListFields():
        if other.name != field:
            alone.ClearField(other.name)
    data: bytes = alone.SerializeToString()
    return data[len(data) - dtype.size(math.prod(literal.shape.dimensions)) :]
