"""Turns MLIR's diagnostics into errors that point into the user's file, or name an argument."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

from jaxlib.mlir import ir

from prejit.compat import messages
from prejit.errors import Error, ShardingError
from prejit.ir import functions

Parser = Callable[[bytes], ir.Module]

_POSITION = re.compile(r'loc\("-":(\d+):(\d+)')
_TOKEN = re.compile(rb'"(?:[^"\\\n]|\\.)*"|//[^\n]*|(?:#\w+\s*=\s*)?\bloc\(|[()]')
_EXCERPT = 100


class ModuleError(Error, ValueError):
    """A StableHLO module is malformed, or holds something that cannot be built.

    Attributes:
        file: The module's path or name, if it has one.
        line: The line of the fault, from 1, or None if the module is not text.
        column: Its column, from 1.
    """

    def __init__(
        self, message: str, file: str = "", line: int | None = None, column: int | None = None
    ) -> None:
        where = ":".join(str(part) for part in (file, line, column) if part)
        super().__init__(f"{where}: {message}" if where else message)
        self.file, self.line, self.column = file, line, column


class MisshardedError(ModuleError, ShardingError):
    """MLIR's verifier refused the sharding of an argument or a result."""


class RefusedError(Exception):
    """MLIR's first complaint, and its location as text."""

    def __init__(self, message: str, location: str = "") -> None:
        super().__init__(message)
        self.message, self.location = message, location


@contextlib.contextmanager
def captured(context: ir.Context) -> Iterator[None]:
    """Raises `RefusedError` however MLIR reports a failure, and keeps it off standard error."""
    complaints: list[RefusedError] = []

    def record(diagnostic: Any) -> bool:
        if diagnostic.severity == ir.DiagnosticSeverity.ERROR:
            complaints.append(_complaint(diagnostic))
        return True

    handler: Any = context.attach_diagnostic_handler(record)
    with handler:
        try:
            yield
        except ir.MLIRError as error:
            complaints += map(_complaint, error.error_diagnostics)
            raise (complaints or [RefusedError(str(error))])[0] from None
        except (RuntimeError, UnicodeError) as error:
            raise (complaints or [RefusedError(str(error))])[0] from None


def _complaint(diagnostic: Any) -> RefusedError:
    try:
        return RefusedError(diagnostic.message, str(diagnostic.location))
    except (RuntimeError, UnicodeError):  # It quotes bytes that are not UTF-8.
        return RefusedError("there are bytes that are not UTF-8", str(diagnostic.location))


def explain(refusal: RefusedError, data: bytes, name: str, parse: Parser) -> ModuleError:
    """Returns the error to raise for the module `data`, which `parse` refused."""
    message, kind = refusal.message, ModuleError
    is_text = not data.startswith(b"ML\xefR")
    if is_text and (foreign := _foreign(data)):
        return ModuleError(foreign, name)
    position = _position(refusal, data, parse) if is_text else None
    if match := re.match(messages.BAD_SHARDING, message):
        subject = _subject(match[1], int(match[2]), refusal.location, data, parse)
        message, kind = f"{subject} has an impossible sharding: {match[3]}", MisshardedError
    elif not is_text:
        message = f"the bytecode is damaged, or from a newer StableHLO than jaxlib's: {message}"
    if position is None:
        return kind(message, name)
    return kind(message + _excerpt(data, *position), name, *position)


def _foreign(data: bytes) -> str:
    """What to say about a file that was never meant to be MLIR text."""
    if data.lstrip().startswith(b"HloModule"):
        return "this is XLA's HLO, not StableHLO. From JAX, save `lowered.as_text()` instead"
    if b"\0" in data[:64] or "\N{REPLACEMENT CHARACTER}".encode() in data[:8]:
        return "this is not a module: neither MLIR text or bytecode, nor a whole jax.export file"
    return ""


def _position(refusal: RefusedError, data: bytes, parse: Parser) -> tuple[int, int] | None:
    """The verifier blames an operation's `loc(...)`, so the text is parsed again without them."""
    try:
        parse(_blank_locations(data))
    except RefusedError as bare:
        if bare.message == refusal.message:
            refusal = bare
    match = _POSITION.match(refusal.location)
    return (int(match[1]), int(match[2])) if match else None


def _blank_locations(data: bytes) -> bytes:
    text = bytearray(data)
    start = depth = 0
    for token in _TOKEN.finditer(data):
        if token[0].endswith(b"loc(") and not token[0].startswith(b"//") and not depth:
            start, depth = token.start(), 1
        elif depth and token[0] in (b"(", b")"):
            depth += 1 if token[0] == b"(" else -1
            if not depth:
                text[start : token.end()] = re.sub(rb"[^\n]", b" ", data[start : token.end()])
    return bytes(text)


def _subject(role: str, index: int, location: str, data: bytes, parse: Parser) -> str:
    """Names an argument of a module that does not verify, by hiding its shardings from Shardy."""
    noun = "argument" if role == "arg" else role
    try:
        module = parse(re.sub(rb"sdy(?=\.sharding(\0|\s*=))", b"off", data))
    except RefusedError:
        return f"{noun} {role}{index}"
    found = [f for f in functions.functions(module) if str(f.location) == location]
    found.sort(key=lambda function: not functions.is_public(function))
    for function in found:
        slots = functions.arguments(function) if role == "arg" else functions.results(function)
        if index < len(slots):
            return f"{noun} {slots[index].path}"
    return f"{noun} {role}{index}"


def _excerpt(data: bytes, line: int, column: int) -> str:
    lines = data.split(b"\n", line)
    if not 0 < line <= len(lines):
        return ""
    start = max(0, column - 1 - _EXCERPT // 2)
    before, after = (
        "".join(c if c.isprintable() else " " for c in part.decode(errors="replace"))
        for part in (
            lines[line - 1][start : column - 1],
            lines[line - 1][column - 1 :][: _EXCERPT // 2],
        )
    )
    return f"\n  {before}{after}\n  {' ' * len(before)}^" if (before + after).strip() else ""
