"""Reads the text of optimized HLO, the one form of it that every jaxlib and plugin hands out."""

import functools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_HEADER = re.compile(r"(ENTRY )?%(\S+) \(")
_START = re.compile(r"\s+(ROOT )?%(\S+) = ")
_ARRAY = re.compile(r"([a-z][a-z0-9]*)\[([^\]]*)\](?:\{([^}]*)\})?")
_SEPARATOR = re.compile(r"(?:, )?(?:/\*[^*]*\*/)?")
_CALL = re.compile(r" ([\w-]+)\(([^)]*)\)")
_NAME = re.compile(r"%([^\s,(){}]+)")
_CALLEES = re.compile(
    r", (?:calls|to_apply|body|condition|(?:true|false|branch|called)_computations?)"
    r"=(%[^\s,]+|\{[^}]*\})"
)
_ALIAS = re.compile(r"\{(\d*)\}: \((\d+), \{(\d*)\}")
_DTYPES = {"pred": "bool", "bf16": "bfloat16"}
_KINDS = {"f": "float", "s": "int", "u": "uint", "c": "complex"}


@dataclass(frozen=True)
class ArrayType:
    """The type of an array: `f32`, its dimensions, and what stands in its layout's braces."""

    element: str
    shape: tuple[int, ...]
    layout: str = ""

    @property
    def count(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def size(self) -> int:
        """The bytes of its elements."""
        return self._bytes(self.count)

    @property
    def padded_size(self) -> int:
        """The bytes that it takes in memory, where a layout may round dimensions up to tiles."""
        tiled = re.match(r"([\d,]*):.*?T\(([\d,]+)\)", self.layout)
        if not tiled:
            return self.size
        minor_first = [self.shape[axis] for axis in numbers(tiled[1])]
        for at, tile in enumerate(reversed(numbers(tiled[2]))):
            minor_first += [1] * (at + 1 - len(minor_first))
            minor_first[at] = -(-minor_first[at] // tile) * tile
        return self._bytes(math.prod(minor_first))

    def _bytes(self, count: int) -> int:
        if packed := re.search(r"E\((\d+)\)", self.layout):
            return -(-count * int(packed[1]) // 8)
        bits = re.search(r"\d+", self.element)
        return count * (-(-int(bits[0]) // 8) if bits else self.element == "pred")

    def __str__(self) -> str:
        dtype = _DTYPES.get(self.element, self.element)
        if parts := re.fullmatch(r"([fsuc])(\d+)(e.*)?", self.element):
            dtype = _KINDS[parts[1]] + parts[2] + (f"_{parts[3]}" if parts[3] else "")
        return f"{dtype}[{','.join(map(str, self.shape))}]"


Type = ArrayType | tuple["Type", ...]


def arrays(kind: Type) -> list[ArrayType]:
    """The arrays of a type, with tuples flattened."""
    return [kind] if isinstance(kind, ArrayType) else [a for part in kind for a in arrays(part)]


def numbers(text: str) -> tuple[int, ...]:
    """The unsigned integers in some text."""
    return tuple(map(int, re.findall(r"\d+", text)))


@dataclass(eq=False)
class Instruction:
    """One line of a computation.

    Attributes:
        literal: The text between its parentheses: a constant's value, or a parameter's number.
        attributes: The text after them.
        callees: The computations that it runs, in the order in which they are printed.
    """

    name: str
    type: Type
    opcode: str
    literal: str
    attributes: str
    operands: list["Instruction"] = field(default_factory=list, repr=False)
    users: list["Instruction"] = field(default_factory=list, repr=False)
    callees: list["Computation"] = field(default_factory=list, repr=False)

    def find(self, pattern: str) -> str:
        """The first group of a regular expression in the attributes, or ""."""
        found = re.search(pattern, self.attributes)
        return found[1] if found else ""

    @property
    def operation(self) -> str:
        """The opcode, or for the start of an asynchronous operation, that operation's."""
        return self.opcode.removesuffix("-start")

    @property
    def target(self) -> str:
        """The function that a custom call calls."""
        return self.find(r'custom_call_target="([^"]*)"')

    @property
    def index(self) -> int:
        """The element that a `get-tuple-element` takes."""
        return int(self.find(r"index=(\d+)"))

    @property
    def origin(self) -> str:
        """The `opN` locations that it came from: its own, and then those of the calls around it."""
        return " ".join(reversed(re.findall(r"\bop\d+\b", self.find(r'op_name="([^"]*)"'))))

    def nearest_origin(self) -> str:
        """What XLA adds, to reshard say, has no origin. Blames what uses it, else what feeds it."""
        for direction in "users", "operands":
            queue, seen = [self], {self}
            for instruction in queue:
                if instruction.origin:
                    return instruction.origin
                fresh = [each for each in getattr(instruction, direction) if each not in seen]
                seen.update(fresh)
                queue += fresh
        return ""


@dataclass(eq=False)
class Computation:
    """A function. Its instructions are in the order in which they run."""

    name: str
    instructions: list[Instruction]
    root: Instruction

    @functools.cached_property
    def parameters(self) -> list[Instruction]:
        """Its parameters, by number."""
        found = (each for each in self.instructions if each.opcode == "parameter")
        return sorted(found, key=lambda parameter: int(parameter.literal))


@dataclass(frozen=True)
class HloModule:
    """A whole program. `aliases` has (parameter, result) for each pair that shares memory."""

    computations: tuple[Computation, ...]
    entry: Computation
    aliases: tuple[tuple[int, int], ...]

    def instructions(self) -> Iterator[Instruction]:
        """Every instruction, fused or not."""
        for computation in self.computations:
            yield from computation.instructions


def parse(text: str) -> HloModule:
    """Reads a module as XLA prints it, each computation after those that it calls."""
    lines = iter(text.split("\n"))
    aliasing = next(lines).partition("input_output_alias=")[2].partition(") }")[0]
    aliases = (
        (int(within or parameter), int(result or 0))
        for result, parameter, within in _ALIAS.findall(aliasing)
    )
    computations: dict[str, Computation] = {}
    entry = ""
    for line in lines:
        if header := _HEADER.match(line):
            computations[header[2]] = _read_computation(header[2], lines, computations)
            entry = header[2] if header[1] else entry
    return HloModule(tuple(computations.values()), computations[entry], tuple(sorted(aliases)))


def _read_computation(
    name: str, lines: Iterator[str], known: dict[str, Computation]
) -> Computation:
    instructions: dict[str, Instruction] = {}
    root = ""
    for line in lines:
        if start := _START.match(line):
            instructions[start[2]] = _read_instruction(start[2], line, start.end())
            root = start[2] if start[1] else root
        elif root and line.startswith("}"):
            break
        elif instructions:  # An attribute with line breaks in it.
            next(reversed(instructions.values())).attributes += line
    for instruction in instructions.values():
        instruction.operands = [instructions[n] for n in _NAME.findall(instruction.literal)]
        for operand in instruction.operands:
            operand.users.append(instruction)
        called = " ".join(_CALLEES.findall(instruction.attributes.partition(", metadata=")[0]))
        instruction.callees = [known[n] for n in _NAME.findall(called) if n in known]
    return Computation(name, list(instructions.values()), instructions[root])


def _read_instruction(name: str, line: str, at: int) -> Instruction:
    kind, at = _read_type(line, at)
    call = _match(_CALL, line, at)
    return Instruction(name, kind, call[1], call[2], line[call.end() :])


def _read_type(line: str, at: int) -> tuple[Type, int]:
    if line.startswith("b(", at):  # A mutable buffer of an array.
        kind, at = _read_type(line, at + 2)
        return kind, at + 1
    if line[at] != "(":
        array = _match(_ARRAY, line, at)
        return _array(array[1], array[2], array[3] or ""), array.end()
    parts = []
    at += 1
    while line[at] != ")":
        part, at = _read_type(line, _match(_SEPARATOR, line, at).end())
        parts.append(part)
    return tuple(parts), at + 1


@functools.cache
def _array(element: str, shape: str, layout: str) -> ArrayType:
    return ArrayType(element, numbers(shape), layout)


def _match(pattern: re.Pattern[str], line: str, at: int) -> re.Match[str]:
    if found := pattern.match(line, at):
        return found
    raise ValueError(f"Cannot read this HLO at column {at}: {line[:200]}")
