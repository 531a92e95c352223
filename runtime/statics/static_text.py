"""Text for values that are fixed at build time, the same in every process.

Reports show it, and signatures of format 1 are compared by it, so it must not change. Different
values can have the same text: later signatures are compared by `fingerprints.py`.
"""

import contextlib
import enum
import functools
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

_LONGEST = 160
_DEEPEST = 16
_PLAIN = (bool, int, float, complex, str, bytes, type(None))
_LITERALS = ("LOAD_CONST", "RETURN_CONST", "LOAD_SMALL_INT")


def static_text(value: object) -> str:
    """Spells a static argument, or the static part of a pytree node, to compare it by.

    A function is spelt by its name and the values that it closes over, so `adam(0.1)` differs from
    `adam(0.2)`. Any other object is spelt by its class and its public attributes. Identity, which
    does not outlive the process, plays no part.
    """
    return _Speller().spell(value, _DEEPEST)


class _Speller:
    def __init__(self) -> None:
        self._known: dict[tuple[int, int], tuple[object, str]] = {}

    def spell(self, value: object, depth: int) -> str:
        key = id(value), depth
        if key not in self._known:
            text = _atom(value) or (self._compound(value, depth - 1) if depth else "_")
            if len(text) > _LONGEST:
                digest = sha256(text.encode(errors="replace"))
                text = f"{text[:_LONGEST]}...{digest[:16]}"
            self._known[key] = value, text  # Holding the value keeps its id its own.
        return self._known[key][1]

    def _compound(self, value: Any, depth: int) -> str:
        spell = functools.partial(self.spell, depth=depth)
        if isinstance(value, tuple | list):
            return f"({', '.join(map(spell, value))})"
        if isinstance(value, set | frozenset):
            return f"{{{', '.join(sorted(map(spell, value)))}}}"
        if isinstance(value, Mapping):
            items = sorted(f"{spell(key)}: {spell(item)}" for key, item in value.items())
            return f"{{{', '.join(items)}}}"
        name, parts = _opened(value)
        return name + spell(parts) if parts else name


def _atom(value: Any) -> str | None:
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, _PLAIN):
        return repr(value.item() if hasattr(value, "item") else value)  # type: ignore[union-attr]
    if isinstance(value, type | types.ModuleType):
        return value.__name__
    if isinstance(value, range | slice) or type(value).__name__ in ("P", "PartitionSpec"):
        return repr(value)
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.dtype | numpy.generic):
        return str(value)
    if numpy and type(value).__name__ == "ArrayImpl":
        value = numpy.asarray(value)
    if numpy and isinstance(value, numpy.ndarray) and not value.dtype.hasobject:
        digest = sha256(value.tobytes())[:16]
        return f"{value.dtype}{list(value.shape)}:{digest}" if value.shape else str(value)
    return None


def _opened(value: Any) -> tuple[str, object]:
    """What to call an object, and what tells it from others of that name."""
    if isinstance(value, functools.partial):
        return "partial", (value.func, value.args, value.keywords)
    if isinstance(value, types.MethodType):
        return getattr(value, "__name__", "method"), (value.__self__,)
    if type(value).__name__ == "PyTreeDef":
        return "", (value.node_data(), *value.children())
    if fields := getattr(type(value), "__dataclass_fields__", None):
        return "", {name: getattr(value, name, None) for name, f in fields.items() if f.compare}
    if callable(value) and isinstance(name := getattr(value, "__name__", None), str):
        return name, _closed_over(value)
    attributes = getattr(value, "__dict__", None) or {
        name: getattr(value, name, None) for name in getattr(value, "__slots__", ())
    }
    # A class that defines equality may well keep what it compares to itself.
    everything = isinstance(type(value).__eq__, types.FunctionType)
    kept = {
        name: item
        for name, item in attributes.items()
        if not name.startswith("_") or (everything and "hash" not in name and "cache" not in name)
    }
    return type(value).__name__, kept


def _closed_over(function: Any) -> list[object]:
    """The values in a function's closure that cannot change. JAX's own differ by release."""
    if not isinstance(function, types.FunctionType) or f"{function.__module__}.".startswith("jax."):
        return []
    code = function.__code__
    found: list[object] = []
    if code.co_name == "<lambda>":  # It has no name to tell it by.
        found += [*code.co_names, *_operators_and_literals(code)]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # The cell is empty.
            if isinstance(cell.cell_contents, (*_PLAIN, tuple, types.FunctionType)):
                found.append(cell.cell_contents)
    return found


def _operators_and_literals(code: types.CodeType) -> Iterator[object]:
    """Those parts of bytecode that releases of Python agree on."""
    import dis

    for step in dis.get_instructions(code):
        if step.opname in ("BINARY_OP", "COMPARE_OP") and step.argrepr != "[]":
            yield step.argrepr.removeprefix("bool(").removesuffix(")")
        elif step.opname in ("UNARY_NEGATIVE", "UNARY_INVERT"):
            yield step.opname
        elif step.opname in _LITERALS and isinstance(step.argval, int | float | str):
            yield step.argval


def sha256(data: bytes) -> str:
    """The digest in hexadecimal. Few values need one, and hashlib takes 5 ms to import."""
    import hashlib

    return hashlib.sha256(data).hexdigest()
