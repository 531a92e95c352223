"""Replaces the HLO in a CPU executable by an outline, as `strip` removes a binary's symbols.

An executable carries its whole optimized program, which XLA parses twice and prints once at every
load. That is most of a load. What runs is machine code, in the order of a list of thunks that name
their buffers by number. XLA looks at the program only for:

- the parameters, the constants, and which buffer each result is in;
- the body of each fusion that a library runs, of which equal ones need only one;
- a count of FLOPs, to decide whether a call is worth another thread.

The outline has those. Whatever else they read is a stub: a custom call of the same type.
"""

from collections.abc import Hashable, Iterable, Iterator

from prejit.compat import schemas
from prejit.compat.schemas import Message

LEAST_THREADED = 1000
"""XLA runs a program of fewer FLOPs on the thread that calls it."""

_IDS_EACH = 1 << 32  # Each computation has a range of ids for its instructions.
_IDENTITY = "name", "metadata", "id", "operand_ids", "control_predecessor_ids"
_FORWARDING = "bitcast", "get-tuple-element", "tuple"

_Position = tuple[int, tuple[int, ...]]
"""An instruction's id, and the path to an array or a tuple in its value."""


def strip(result: Message, threaded: bool) -> None:
    """Strips a CompilationResultProto in place, if it can be told which buffer each result is in.

    Args:
        result: The executable.
        threaded: Whether a call is to return before its work is done.
    """
    module, assignment = result.hlo_module.hlo_module, result.buffer_assignment
    program = _Program(module)
    places = (buffer.defined_at for buffer in assignment.logical_buffers)
    defined = {(place.instruction_id, tuple(place.shape_index)) for place in places}
    if not defined.issuperset(program.definitions(program.entry.root_id)):
        return
    library, entry = _Library(program), _Outline(program, _without(program.entry, "instructions"))
    for call in _library_calls(result.thunk_sequence):
        call.instruction_id = library.equal_of(call.instruction_id)
    for number in program.given():
        entry.keep(number)
    entry.computation.root_id = entry.keep(program.entry.root_id)
    if threaded:
        entry.add_flops(LEAST_THREADED)
    outline = _without(module, "computations", "schedule")
    outline.computations.extend([*library.computations(), entry.computation])
    module.CopyFrom(outline)
    assignment.CopyFrom(_reassigned(assignment, entry.ids))


class _Program:
    """An HloModuleProto.

    Attributes:
        instructions: Those outside fusions, by id.
    """

    def __init__(self, module: Message) -> None:
        self.computations = {each.id: each for each in module.computations}
        self.entry = self.computations[module.entry_computation_id]
        unfused = (each for each in module.computations if not each.is_fusion_computation)
        self.instructions = {each.id: each for c in unfused for each in c.instructions}

    def given(self) -> Iterator[int]:
        """Its parameters and its constants."""
        for number, instruction in self.instructions.items():
            in_entry = number // _IDS_EACH == self.entry.root_id // _IDS_EACH
            if instruction.opcode == "constant" or (instruction.opcode == "parameter" and in_entry):
                yield number

    def definitions(self, number: int, path: tuple[int, ...] = ()) -> Iterator[_Position]:
        """Where that part of a value is made, and each part within it."""
        instruction = self.instructions[number]
        opcode, operands, shape = instruction.opcode, instruction.operand_ids, instruction.shape
        if opcode == "bitcast":
            yield from self.definitions(operands[0], path)
        elif opcode == "get-tuple-element":
            yield from self.definitions(operands[0], (instruction.tuple_index, *path))
        elif opcode == "tuple" and path:
            yield from self.definitions(operands[path[0]], path[1:])
        else:
            yield number, path
            for index in path:
                shape = shape.tuple_shapes[index]
            for index in range(len(shape.tuple_shapes)):
                yield from self.definitions(number, (*path, index))

    def is_constant(self, number: int) -> bool:
        """Whether an instruction is a constant, under any number of bitcasts."""
        while (instruction := self.instructions[number]).opcode == "bitcast":
            number = instruction.operand_ids[0]
        return bool(instruction.opcode == "constant")

    def spell(self, instruction: Message) -> Hashable:
        """All that an instruction does, with what it calls, and with no names or ids."""
        bare = _without(instruction, *_IDENTITY, "called_computation_ids")
        parts: list[Hashable] = [schemas.serialize(bare)]
        for callee in map(self.computations.__getitem__, instruction.called_computation_ids):
            inner = callee.instructions
            at = {each.id: position for position, each in enumerate(inner)}
            steps = ((self.spell(each), *map(at.__getitem__, each.operand_ids)) for each in inner)
            parts.append((*steps, at[callee.root_id]))
        return tuple(parts)


class _Outline:
    """A new computation, made of parts of the program.

    Attributes:
        computation: Its HloComputationProto.
        ids: For each of the program's instructions that has a counterpart here, the id of that.
    """

    def __init__(self, program: _Program, empty: Message) -> None:
        self._program, self.computation = program, empty
        self.ids: dict[int, int] = {}

    def keep(self, number: int) -> int:
        """The counterpart of an instruction, which is a stub if that computes anything."""
        if number not in self.ids:
            instruction = self._program.instructions[number]
            if instruction.opcode in ("constant", "parameter", *_FORWARDING):
                operands = list(map(self.keep, instruction.operand_ids))
                self.ids[number] = self.add(instruction, operands)
            else:
                self.ids[number] = self.stub(instruction.shape)
        return self.ids[number]

    def stub(self, shape: Message) -> int:
        """Adds a stub of that shape."""
        make = schemas.message_class("xla.HloInstructionProto")
        return self.add(
            make(opcode="custom-call", custom_call_target="prejit.stripped", shape=shape)
        )

    def add_flops(self, count: int) -> None:
        """Brings XLA's count of FLOPs up to `count`. XLA counts each stub as -1 FLOPs."""
        size = count + len(self.computation.instructions) + 1
        shape = {"element_type": "F32", "dimensions": [size]}
        make = schemas.message_class("xla.HloInstructionProto")
        self.add(make(opcode="negate", shape=shape), [self.stub(shape)])

    def add(self, like: Message, operands: Iterable[int] = ()) -> int:
        """Adds an instruction that does what `like` does, and returns its id."""
        owner, position = self.computation.id, len(self.computation.instructions)
        added = _without(like, *_IDENTITY)
        added.name, added.id = f"outline.{owner}.{position}", owner * _IDS_EACH + position
        added.operand_ids.extend(operands)
        self.computation.instructions.append(added)
        return int(added.id)


class _Library:
    """One of each kind of library fusion. Nothing calls them, so XLA counts none of their FLOPs."""

    def __init__(self, program: _Program) -> None:
        self._program = program
        empty = type(program.entry)(name="outline.library", id=max(program.computations) + 1)
        self._outline = _Outline(program, empty)
        self._callees: set[int] = set()
        self._fusions: dict[Hashable, int] = {}

    def equal_of(self, number: int) -> int:
        """The id of a fusion that the library would compile to the same as that one."""
        program, outline = self._program, self._outline
        fusion = program.instructions[number]
        # It builds a constant operand into its code.
        constants = tuple(n if program.is_constant(n) else None for n in fusion.operand_ids)
        if (key := (constants, program.spell(fusion))) not in self._fusions:
            own = [
                outline.keep(n) if n in constants else outline.stub(program.instructions[n].shape)
                for n in fusion.operand_ids
            ]
            self._fusions[key] = outline.computation.root_id = outline.add(fusion, own)
            self._keep_callees(fusion)
        return self._fusions[key]

    def computations(self) -> Iterator[Message]:
        """Each after those that it calls."""
        yield from (c for n, c in self._program.computations.items() if n in self._callees)
        if self._fusions:
            yield self._outline.computation

    def _keep_callees(self, instruction: Message) -> None:
        for number in instruction.called_computation_ids:
            self._callees.add(number)
            for each in self._program.computations[number].instructions:
                self._keep_callees(each)


def _without(message: Message, *fields: str) -> Message:
    """A copy of a message, less some fields."""
    copy = type(message)()
    copy.CopyFrom(message)
    for field in fields:
        copy.ClearField(field)
    return copy


def _reassigned(assignment: Message, ids: dict[int, int]) -> Message:
    """A BufferAssignmentProto with the same allocations, and only the buffers of the outline."""
    kept = (each for each in assignment.logical_buffers if each.defined_at.instruction_id in ids)
    new = type(assignment)(logical_buffers=kept, buffer_allocations=assignment.buffer_allocations)
    for buffer in new.logical_buffers:
        buffer.defined_at.instruction_id = ids[buffer.defined_at.instruction_id]
    buffers = {buffer.id for buffer in new.logical_buffers}
    for old, own in zip(assignment.buffer_allocations, new.buffer_allocations, strict=True):
        own.ClearField("assigned")
        own.assigned.extend(each for each in old.assigned if each.logical_buffer_id in buffers)
    return new


def _library_calls(sequence: Message) -> Iterator[Message]:
    """Each YnnFusionThunkProto in a ThunkSequenceProto, at any depth."""
    for thunk in sequence.thunks:
        if thunk.HasField("ynn_fusion_thunk"):
            yield thunk.ynn_fusion_thunk
        for inner in (
            thunk.call_thunk.called_sequence,
            *thunk.conditional_thunk.branch_sequences,
            thunk.while_thunk.cond_sequence,
            thunk.while_thunk.body_sequence,
        ):
            yield from _library_calls(inner)
