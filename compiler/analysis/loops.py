"""How many times each part of a program runs."""

from collections.abc import Iterator

from prejit.compiler.analysis.hlo import Computation, Instruction

_TRANSPARENT = ("copy", "bitcast", "reshape", "copy-start", "copy-done")
_CONTROL_FLOW = ("while", "conditional", "call", "call-start", "async-start")


def scheduled(computation: Computation, runs: int = 1) -> Iterator[tuple[Instruction, int]]:
    """Yields each unfused instruction, with the product of the known trip counts around it."""
    for instruction in computation.instructions:
        yield instruction, runs
        if instruction.opcode in _CONTROL_FLOW:
            for callee in instruction.callees:
                yield from scheduled(callee, runs * trips(instruction))


def trips(instruction: Instruction) -> int:
    """How many times an instruction runs what it calls: 1, unless it is a counted loop."""
    if instruction.opcode != "while":
        return 1
    if known := instruction.find(r'"known_trip_count":\{"n":"(\d+)"'):
        return int(known)
    try:
        return _count(instruction)
    except (LookupError, ValueError):
        return 1


def _count(loop: Instruction) -> int:
    """Recognizes `for (i = start; i < limit; i += step)`, where XLA has left no count."""
    condition, body = loop.callees
    test, initial = _plain(condition.root), _plain(loop.operands[0])
    if test.opcode != "compare" or test.find(r"direction=(\w+)") != "LT":
        raise ValueError("not a counted loop")

    def invariant(value: Instruction) -> int:
        """A constant, or an element of the loop's state that begins as one and never changes."""
        value = _plain(value)
        if value.opcode == "get-tuple-element":
            if _plain(body.root.operands[value.index]).index != value.index:
                raise ValueError("it changes")
            value = initial.operands[value.index]
        return _constant(value)

    counter = _plain(test.operands[0]).index
    update = _plain(body.root.operands[counter])
    previous, increment = update.operands
    if update.opcode != "add" or _plain(previous).index != counter:
        raise ValueError("not a counter")
    start = _constant(initial.operands[counter])
    return len(range(start, invariant(test.operands[1]), invariant(increment)))


def _plain(value: Instruction) -> Instruction:
    while value.opcode in _TRANSPARENT:
        value = value.operands[0]
    return value


def _constant(value: Instruction) -> int:
    if _plain(value).opcode != "constant":
        raise ValueError("not a constant")
    return int(_plain(value).literal)
