"""Replaces the HLO in a CPU executable by an outline, as `strip` removes a binary's symbols.

An executable carries its whole optimized program, which XLA parses twice and prints once at every
load. That is most of a load. What runs is machine code, in the order of a list of thunks that name
their buffers by number. XLA looks at the program only for:

- the parameters, the constants, and which buffer each result is in;
- the body of each fusion that a library runs, of which equal ones need only one;
- a count of FLOPs, to decide whether a call is worth another thread.

The outline has those. Whatever else they read is a stub: a custom call of the same type.
"""

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator

from prejit.compiler.backends.cpu import wire
from prejit.compiler.backends.cpu.wire import Field, Message

LEAST_THREADED = 1000
"""XLA runs a program of fewer FLOPs on the thread that calls it."""

# Field numbers and paths, by message.
_MODULE, _ASSIGNMENT, _THUNKS = (1, 1), (2,), (6,)  # CompilationResultProto.
_COMPUTATION, _ENTRY, _SCHEDULE = 3, 6, 7  # HloModuleProto.
_INSTRUCTION, _COMPUTATION_ID, _ROOT, _IS_FUSED = 2, 5, 6, 7  # HloComputationProto.
_NAME, _OPCODE, _SHAPE, _METADATA, _TUPLE_INDEX, _TARGET = 1, 2, 3, 7, 13, 28  # An instruction.
_ID, _OPERANDS, _PREDECESSORS, _CALLEES = 35, 36, 37, 38  # The same.
_ELEMENT_TYPE, _DIMENSIONS, _ELEMENTS, _FLOAT32 = 2, 3, 4, 11  # ShapeProto.
_BUFFER, _ALLOCATION = 1, 3  # BufferAssignmentProto.
_BUFFER_ID, _DEFINITION, _INDEX, _DEFINER = 1, 3, 3, 4  # LogicalBufferProto, and its Location.
_ASSIGNED = 9  # BufferAllocationProto. Each starts with a buffer's id.
_THUNK = 1  # ThunkSequenceProto.
_SEQUENCES = (3, 1), (4, 1), (10, 1), (10, 2)  # ThunkProto: of a call, a conditional and a loop.
_LIBRARY_CALL, _FUSION_ID = 21, 2  # ThunkProto, and the YnnFusionThunkProto in it.

_IDS_EACH = 1 << 32  # Each computation has a range of ids for its instructions.
_STUB = Field(_OPCODE, b"custom-call"), Field(_TARGET, b"prejit.stripped")
_IDENTITY = _NAME, _METADATA, _ID, _OPERANDS, _PREDECESSORS
_FORWARDING = "bitcast", "get-tuple-element", "tuple"

_Position = tuple[int, tuple[int, ...]]
"""An instruction's id, and the path to an array or a tuple in its value."""


def strip(result: bytes, threaded: bool) -> bytes:
    """Strips a CompilationResultProto, if it can be told which buffer each result is in.

    Args:
        result: The executable.
        threaded: Whether a call is to return before its work is done.
    """
    program = _Program(Message(wire.get(result, *_MODULE)))
    assignment = Message(wire.get(result, *_ASSIGNMENT))
    buffers = [(_definition(each), each) for each in assignment.children(_BUFFER)]
    if not set(program.definitions(program.root)) <= {position for position, _ in buffers}:
        return result
    library, entry = _Library(program), _Outline(program, program.entry.number(_COMPUTATION_ID))
    result = wire.edit(result, _THUNKS, lambda thunks: _redirect(thunks, library.equal_of))
    for number in program.given():
        entry.keep(number)
    root = entry.keep(program.root)
    if threaded:
        entry.add_flops(LEAST_THREADED)
    main = entry.finish(root, program.entry.without(_INSTRUCTION, _COMPUTATION_ID, _ROOT))
    computations = (Field(_COMPUTATION, each) for each in (*library.computations(), main))
    module = wire.join([*program.module.without(_COMPUTATION, _SCHEDULE), *computations])
    kept = [(entry.ids[number], each) for (number, _), each in buffers if number in entry.ids]
    result = wire.edit(result, _MODULE, lambda _: module)
    return wire.edit(result, _ASSIGNMENT, lambda _: _reassign(assignment, kept))


class _Program:
    """An HloModuleProto. The bodies of its fusions are parsed only on demand.

    Attributes:
        instructions: Those outside fusions, by id.
    """

    def __init__(self, module: Message) -> None:
        self.module = module
        self.computations = {c.number(_COMPUTATION_ID): c for c in module.children(_COMPUTATION)}
        self.entry = self.computations[module.number(_ENTRY)]
        self.root = self.entry.number(_ROOT)
        unfused = (each for each in self.computations.values() if not each.number(_IS_FUSED))
        self.instructions = {i.number(_ID): i for c in unfused for i in c.children(_INSTRUCTION)}
        # A tuple is looked into once for each of its elements, and it may have thousands.
        self._operands = functools.cache(lambda n: self.instructions[n].numbers(_OPERANDS))
        self._elements = functools.cache(self._read_elements)

    def given(self) -> Iterator[int]:
        """Its parameters and its constants."""
        for number, instruction in self.instructions.items():
            in_entry = number // _IDS_EACH == self.root // _IDS_EACH
            opcode = instruction.text(_OPCODE)
            if opcode == "constant" or (opcode == "parameter" and in_entry):
                yield number

    def definitions(self, number: int, path: tuple[int, ...] = ()) -> Iterator[_Position]:
        """Where that part of a value is made, and each part within it."""
        instruction = self.instructions[number]
        opcode, operands = instruction.text(_OPCODE), self._operands(number)
        if opcode == "bitcast":
            yield from self.definitions(operands[0], path)
        elif opcode == "get-tuple-element":
            yield from self.definitions(operands[0], (instruction.number(_TUPLE_INDEX), *path))
        elif opcode == "tuple" and path:
            yield from self.definitions(operands[path[0]], path[1:])
        else:
            yield number, path
            for index in range(len(self._elements(number, path))):
                yield from self.definitions(number, (*path, index))

    def _read_elements(self, number: int, path: tuple[int, ...]) -> list[Message]:
        """The shapes within that part of a value."""
        if path:
            return self._elements(number, path[:-1])[path[-1]].children(_ELEMENTS)
        return self.instructions[number].children(_SHAPE)[0].children(_ELEMENTS)

    def is_constant(self, number: int) -> bool:
        """Whether an instruction is a constant, under any number of bitcasts."""
        while (opcode := self.instructions[number].text(_OPCODE)) == "bitcast":
            number = self.instructions[number].number(_OPERANDS)
        return opcode == "constant"

    def spell(self, instruction: Message) -> Hashable:
        """All that an instruction does, with what it calls, and with no names or ids."""
        parts: list[Hashable] = [*instruction.without(*_IDENTITY, _CALLEES)]
        for callee in map(self.computations.__getitem__, instruction.numbers(_CALLEES)):
            inner = callee.children(_INSTRUCTION)
            at = {each.number(_ID): position for position, each in enumerate(inner)}
            steps = ((self.spell(e), *map(at.__getitem__, e.numbers(_OPERANDS))) for e in inner)
            parts.append((*steps, at[callee.number(_ROOT)]))
        return tuple(parts)


class _Outline:
    """A new computation, made of parts of the program.

    Attributes:
        ids: For each of the program's instructions that has a counterpart here, the id of that.
    """

    def __init__(self, program: _Program, number: int) -> None:
        self.ids: dict[int, int] = {}
        self._program, self._number = program, number
        self._written: list[bytes] = []

    def keep(self, number: int) -> int:
        """The counterpart of an instruction, which is a stub if that computes anything."""
        if number not in self.ids:
            instruction = self._program.instructions[number]
            if instruction.text(_OPCODE) in ("constant", "parameter", *_FORWARDING):
                operands = list(map(self.keep, instruction.numbers(_OPERANDS)))
                self.ids[number] = self.add(instruction.without(*_IDENTITY), operands)
            else:
                self.ids[number] = self.stub(number)
        return self.ids[number]

    def stub(self, number: int) -> int:
        """Adds a stub with an instruction's type."""
        return self.add([*_STUB, Field(_SHAPE, self._program.instructions[number].values[_SHAPE])])

    def add_flops(self, count: int) -> None:
        """Brings XLA's count up to that. It takes a stub for minus one."""
        size = wire.varint(count + len(self._written) + 1)
        shape = wire.join([wire.integer(_ELEMENT_TYPE, _FLOAT32), Field(_DIMENSIONS, size)])
        operand = self.add([*_STUB, Field(_SHAPE, shape)])
        self.add([Field(_OPCODE, b"negate"), Field(_SHAPE, shape)], [operand])

    def add(self, fields: Iterable[Field], operands: Iterable[int] = ()) -> int:
        """Adds an instruction, and returns its id."""
        number = self._number * _IDS_EACH + len(self._written)
        identity = Field(_NAME, b"outline.%d.%d" % divmod(number, _IDS_EACH))
        packed = Field(_OPERANDS, b"".join(map(wire.varint, operands)))
        self._written.append(wire.join([identity, wire.integer(_ID, number), packed, *fields]))
        return number

    def finish(self, root: int, fields: Iterable[Field]) -> bytes:
        """Returns the HloComputationProto, which also has those fields."""
        own = wire.integer(_COMPUTATION_ID, self._number), wire.integer(_ROOT, root)
        return wire.join([*fields, *own, *(Field(_INSTRUCTION, each) for each in self._written)])


class _Library:
    """One of each kind of library fusion. Nothing calls them, so XLA counts none of their FLOPs."""

    def __init__(self, program: _Program) -> None:
        self._program = program
        self._outline = _Outline(program, max(program.computations) + 1)
        self._callees: set[int] = set()
        self._fusions: dict[Hashable, int] = {}

    def equal_of(self, number: int) -> int:
        """The id of a fusion that the library would compile to the same as that one."""
        program, outline = self._program, self._outline
        fusion = program.instructions[number]
        operands = fusion.numbers(_OPERANDS)
        # It builds a constant operand into its code.
        constants = tuple(each if program.is_constant(each) else None for each in operands)
        if (key := (constants, program.spell(fusion))) not in self._fusions:
            own = [(outline.keep if each in constants else outline.stub)(each) for each in operands]
            self._fusions[key] = outline.add(fusion.without(*_IDENTITY), own)
            self._keep_callees(fusion)
        return self._fusions[key]

    def computations(self) -> Iterator[bytes]:
        """Each after those that it calls."""
        yield from (c.data for n, c in self._program.computations.items() if n in self._callees)
        if self._fusions:
            name = Field(_NAME, b"outline.library")
            yield self._outline.finish(max(self._fusions.values()), [name])

    def _keep_callees(self, instruction: Message) -> None:
        for number in instruction.numbers(_CALLEES):
            self._callees.add(number)
            for each in self._program.computations[number].children(_INSTRUCTION):
                self._keep_callees(each)


def _definition(buffer: Message) -> _Position:
    location = Message(buffer.values[_DEFINITION])
    return location.number(_DEFINER), tuple(location.numbers(_INDEX))


def _reassign(assignment: Message, kept: list[tuple[int, Message]]) -> bytes:
    """A BufferAssignmentProto with the same allocations, and only the buffers of the outline."""
    fields = []
    for definer, buffer in kept:
        move = functools.partial(wire.with_integer, number=_DEFINER, value=definer)
        fields.append(Field(_BUFFER, wire.edit(buffer.data, (_DEFINITION,), move)))
    ids = {buffer.number(_BUFFER_ID) for _, buffer in kept}
    for allocation in assignment.children(_ALLOCATION):
        assigned = (e for e in allocation.children(_ASSIGNED) if e.number(_BUFFER_ID) in ids)
        own = [*allocation.without(_ASSIGNED), *(Field(_ASSIGNED, each.data) for each in assigned)]
        fields.append(Field(_ALLOCATION, wire.join(own)))
    return wire.join(fields)


def _redirect(sequence: bytes, change: Callable[[int], int]) -> bytes:
    """Has each library call in a ThunkSequenceProto take its body from another fusion."""

    def call(data: bytes) -> bytes:
        message = Message(data)
        fusion = wire.integer(_FUSION_ID, change(message.number(_FUSION_ID)))
        return wire.join([*message.without(_FUSION_ID), fusion])

    def thunk(data: bytes) -> bytes:
        message = Message(data)
        if _LIBRARY_CALL in message.values:
            own = Field(_LIBRARY_CALL, call(message.values[_LIBRARY_CALL]))
            return wire.join([*message.without(_LIBRARY_CALL), own])
        for path in _SEQUENCES:
            if path[0] in message.values:
                data = wire.edit(data, path, lambda inner: _redirect(inner, change))
        return data

    return wire.edit(sequence, (_THUNK,), thunk)
