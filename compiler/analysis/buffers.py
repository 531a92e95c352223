"""Finds a program's largest buffers."""

import heapq
from collections.abc import Iterator

from prejit.compiler.analysis import loops
from prejit.compiler.analysis.hlo import ArrayType, HloModule, Instruction, arrays
from prejit.runtime.format.records import Buffer

_KEPT = 10

# Their values lie in memory that something else has defined.
_BORROWERS = ("call", "call-done", "conditional", "get-tuple-element", "parameter", "tuple")
# Their values lie in their first operand's memory.
_IN_PLACE = ("add-dependency", "bitcast", "dynamic-update-slice", "opt-barrier", "while")


def largest(module: HloModule) -> tuple[Buffer, ...]:
    """The largest arguments, results and temporaries. Memory reused in place counts once."""
    return tuple(heapq.nlargest(_KEPT, _buffers(module), key=lambda buffer: buffer.size))


def _buffers(module: HloModule) -> Iterator[Buffer]:
    entry = module.entry
    for position, array in enumerate(a for p in entry.parameters for a in arrays(p.type)):
        yield Buffer(array.padded_size, str(array), "argument", position)
    reusing = {result for _, result in module.aliases}
    results = arrays(entry.root.type)
    for position, array in enumerate(results):
        if position not in reusing:
            yield Buffer(array.padded_size, str(array), "result", position)
    counted = {_definition(entry.root, position) for position in range(len(results))}
    temporaries = []
    for instruction, _ in loops.scheduled(entry):
        for position, array in _defined(instruction):
            if (instruction, position) not in counted:
                counted.add((instruction, position))
                temporaries.append((array, instruction))
    for array, maker in heapq.nlargest(_KEPT, temporaries, key=lambda each: each[0].padded_size):
        yield Buffer(array.padded_size, str(array), "temporary", origin=maker.nearest_origin())


def _defined(instruction: Instruction) -> Iterator[tuple[int, ArrayType]]:
    """The arrays that an instruction needs new memory for. An asynchronous pair's are its end's."""
    opcode = instruction.opcode
    if opcode not in _BORROWERS and not opcode.endswith(("-start", "-update")):
        for position, array in enumerate(arrays(instruction.type)):
            if not _step(instruction, position):
                yield position, array


def _definition(instruction: Instruction, position: int) -> tuple[Instruction, int]:
    """The instruction that defines the memory of one of an instruction's arrays."""
    while earlier := _step(instruction, position):
        instruction, position = earlier
    return instruction, position


def _step(instruction: Instruction, position: int) -> tuple[Instruction, int] | None:
    """The operand whose memory one of an instruction's arrays lies in, if there is one."""
    opcode, operands = instruction.opcode, instruction.operands
    if opcode == "tuple":
        for operand in operands:
            if position < (width := len(arrays(operand.type))):
                return operand, position
            position -= width
    if opcode == "get-tuple-element" and isinstance(whole := operands[0].type, tuple):
        return operands[0], len(arrays(whole[: instruction.index])) + position
    if opcode in _IN_PLACE:
        return operands[0], position
    if opcode == "scatter":
        return operands[position], 0
    if opcode == "fusion-done" and operands[0].callees:
        instruction = operands[0]
    if instruction.operation == "fusion":
        source, _ = _definition(instruction.callees[0].root, position)
        if source.opcode == "parameter":
            return instruction.operands[int(source.literal)], 0
    return None
