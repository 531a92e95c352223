"""Removes from a CPU executable the HLO that loading it does not need, as `strip` does symbols.

An executable carries its whole optimized program, which XLA parses twice and prints once at every
load. That is most of a load, and nearly all of it is the bodies of fusions. A loop fusion's body
is machine code by then, and a library fusion's is needed once, however many equal ones there are.

Each of the others becomes a custom call with the same id, type and operands, so the buffers that
XLA derives from the program stay where they were. What runs is a list of thunks, and of those only
the library's look at the program.
"""

from collections.abc import Callable, Collection, Hashable

from prejit.compiler.backends import wire
from prejit.compiler.backends.wire import Field

# Field numbers and paths, by message.
_MODULE, _THUNKS = (1, 1), (6,)  # CompilationResultProto.
_COMPUTATION = 3  # HloModuleProto.
_INSTRUCTION, _COMPUTATION_ID, _ROOT, _IS_FUSED = 2, 5, 6, 7  # HloComputationProto.
_NAME, _OPCODE, _SHAPE, _METADATA, _FUSION_KIND, _TARGET = 1, 2, 3, 7, 11, 28  # An instruction.
_ID, _OPERANDS, _PREDECESSORS, _CALLEES = 35, 36, 37, 38  # The same.
_THUNK = 1  # ThunkSequenceProto.
_SEQUENCES = (3, 1), (4, 1), (10, 1), (10, 2)  # ThunkProto: of a call, a conditional and a loop.
_LIBRARY_CALL, _FUSION_ID = 21, 2  # ThunkProto, and the YnnFusionThunkProto in it.

_STUB = Field(_OPCODE, b"custom-call"), Field(_TARGET, b"prejit.stripped")
_KEPT_BY_STUB = _NAME, _SHAPE, _ID, _OPERANDS, _PREDECESSORS
_INCIDENTAL = _NAME, _METADATA, _ID, _OPERANDS, _PREDECESSORS, _CALLEES


def strip(result: bytes, keep: Collection[str]) -> bytes:
    """Strips a CompilationResultProto, except for the fusions that `keep` names."""
    program = _Program(wire.get(result, *_MODULE))
    needed = {n for n, each in program.fusions.items() if each.text(_FUSION_KIND) == "kCustom"}
    representatives: dict[Hashable, int] = {}

    def represent(fusion: int) -> int:
        chosen = representatives.setdefault(program.meaning(fusion), fusion)
        if chosen != fusion:
            needed.discard(fusion)
        return chosen

    result = wire.edit(result, _THUNKS, lambda thunks: _redirect(thunks, represent))
    needed.update(n for n, each in program.fusions.items() if each.text(_NAME) in keep)
    return wire.edit(result, _MODULE, lambda _: program.without(program.fusions.keys() - needed))


def _redirect(sequence: bytes, change: Callable[[int], int]) -> bytes:
    """Has each library call in a ThunkSequenceProto take its body from another fusion."""

    def call(message: bytes) -> bytes:
        others = (field for field in wire.parse(message) if field.number != _FUSION_ID)
        fusion = _Message(message).number(_FUSION_ID)
        return wire.join([*others, wire.integer(_FUSION_ID, change(fusion))])

    def thunk(message: bytes) -> bytes:
        present = _Message(message).values
        for path in _SEQUENCES:
            if path[0] in present:
                message = wire.edit(message, path, lambda inner: _redirect(inner, change))
        return wire.edit(message, (_LIBRARY_CALL,), call) if _LIBRARY_CALL in present else message

    return wire.edit(sequence, (_THUNK,), thunk)


class _Message:
    """A parsed message. Its accessors are for fields that occur once, or not at all."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.fields = list(wire.parse(data))
        self.values = {field.number: field.value for field in self.fields}

    def text(self, field: int) -> str:
        return self.values.get(field, b"").decode()

    def number(self, field: int) -> int:
        return wire.read_varint(self.values.get(field, b"\0"))[0]

    def numbers(self, field: int) -> list[int]:
        return wire.read_varints(self.values.get(field, b""))

    def children(self, field: int) -> list["_Message"]:
        return [_Message(each.value) for each in self.fields if each.number == field]


class _Program:
    """An HloModuleProto. The bodies of its fusions are parsed only on demand."""

    def __init__(self, data: bytes) -> None:
        self._module = _Message(data)
        listed = self._module.children(_COMPUTATION)
        self._computations = {each.number(_COMPUTATION_ID): each for each in listed}
        self._unfused = {
            number: each.children(_INSTRUCTION)
            for number, each in self._computations.items()
            if not each.number(_IS_FUSED)
        }
        self._by_id = {each.number(_ID): each for own in self._unfused.values() for each in own}
        self.fusions = {n: each for n, each in self._by_id.items() if _FUSION_KIND in each.values}

    def meaning(self, fusion: int) -> Hashable:
        """Equal for two fusions that the library would compile to the same thing."""
        # It builds a constant operand into its code.
        operands = enumerate(self.fusions[fusion].numbers(_OPERANDS))
        constants = tuple((at, operand) for at, operand in operands if self._is_constant(operand))
        return constants, self._spell(self.fusions[fusion])

    def without(self, fusions: Collection[int]) -> bytes:
        """The module with a stub for each of those fusions, and none of their bodies."""
        bodies = {body for each in fusions for body in self.fusions[each].numbers(_CALLEES)}

        def instruction(message: _Message) -> bytes:
            if message.number(_ID) not in fusions:
                return message.data
            return wire.join([*_STUB, *(f for f in message.fields if f.number in _KEPT_BY_STUB)])

        def computation(number: int) -> bytes:
            message = self._computations[number]
            if number not in self._unfused:
                return message.data
            return _with(message, _INSTRUCTION, list(map(instruction, self._unfused[number])))

        kept = [computation(number) for number in self._computations if number not in bodies]
        return _with(self._module, _COMPUTATION, kept)

    def _is_constant(self, number: int) -> bool:
        while (opcode := self._by_id[number].text(_OPCODE)) == "bitcast":
            number = self._by_id[number].number(_OPERANDS)
        return opcode == "constant"

    def _spell(self, instruction: _Message) -> Hashable:
        """All that an instruction does, with what it calls, and with no names or ids."""
        parts: list[Hashable] = [f for f in instruction.fields if f.number not in _INCIDENTAL]
        for callee in map(self._computations.__getitem__, instruction.numbers(_CALLEES)):
            inner = callee.children(_INSTRUCTION)
            at = {each.number(_ID): position for position, each in enumerate(inner)}
            steps = ((self._spell(e), *map(at.__getitem__, e.numbers(_OPERANDS))) for e in inner)
            parts.append((*steps, at[callee.number(_ROOT)]))
        return tuple(parts)


def _with(message: _Message, number: int, values: list[bytes]) -> bytes:
    """A message with other values for one repeated field."""
    others = (field for field in message.fields if field.number != number)
    return wire.join([*others, *(Field(number, value) for value in values)])
