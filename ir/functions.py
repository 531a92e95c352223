"""Finds a module's functions, and reads the names and types of their arguments and results."""

import collections
import re
from dataclasses import dataclass, replace
from typing import Any

from jaxlib.mlir import ir

TOKEN = "token"
"""The dtype of a `!stablehlo.token`, which orders side effects and holds no data."""

_WRAPPED = "_wrapped_jax_export_main"
_NAMED_LOCATION = re.compile(r'loc\("(?:[^"\\]|\\.)+"[()]')
_DTYPES = {
    "i1": "bool",
    "bf16": "bfloat16",
    "complex<f32>": "complex64",
    "complex<f64>": "complex128",
}
_NUMBER = re.compile(r"(i|ui|f)(2|4|6(?=E)|8|16|32|64)(E\w+)?")
_KINDS = {"i": "int", "ui": "uint", "f": "float"}


@dataclass(frozen=True)
class Slot:
    """An argument or a result of a function, which may be a tuple."""

    path: str
    type: ir.Type
    attributes: dict[str, Any]


def functions(module: ir.Module) -> list[Any]:
    """The functions that `module` defines."""
    operations = (view.operation for view in module.body.operations)
    return [op for op in operations if op.name == "func.func" and len(op.regions[0].blocks)]


def name_of(function: Any) -> str:
    """The name of a function, without its `@`."""
    return ir.StringAttr(function.attributes["sym_name"]).value


def is_public(function: Any) -> bool:
    """Whether a function can be called from outside its module."""
    attributes = function.attributes
    return "sym_visibility" not in attributes or attributes["sym_visibility"].value == "public"


def arguments(function: Any) -> list[Slot]:
    """The arguments of a function, named by their locations as JAX writes them."""
    values = list(function.regions[0].blocks[0].arguments)
    tables = _tables(function, "arg_attrs", len(values))
    slots = [
        Slot(_given_name(table) or _argument_name(value), value.type, table)
        for value, table in zip(values, tables, strict=True)
    ]
    return _name_the_rest(slots, "arg")


def results(function: Any) -> list[Slot]:
    """The results of a function, named by `jax.result_info`."""
    types = list(ir.FunctionType(function.attributes["function_type"].value).results)
    slots = []
    for kind, table in zip(types, _tables(function, "res_attrs", len(types)), strict=True):
        path = _string(table, "jax.result_info")
        slots.append(Slot("result" + path if path.startswith(("[", ".")) else path, kind, table))
    return _name_the_rest(slots, "result")


def write_back(function: Any, key: str, slots: list[Slot]) -> None:
    """Stores the slots' attributes as the function's `arg_attrs` or `res_attrs`."""
    function.attributes[key] = ir.ArrayAttr.get([ir.DictAttr.get(s.attributes) for s in slots])


def symbols(attribute: Any) -> list[str]:
    """The symbols that an attribute refers to, or an array of them."""
    if isinstance(attribute, ir.ArrayAttr):
        return [name for item in attribute for name in symbols(item)]
    return [attribute.value] if isinstance(attribute, ir.FlatSymbolRefAttr) else []


def leaves(path: str, kind: ir.Type) -> list[tuple[str, ir.Type]]:
    """The path and type of each array in a type, which may be a nest of tuples."""
    if not isinstance(kind, ir.TupleType):
        return [(path, kind)]
    parts = (leaves(f"{path}[{i}]", kind.get_type(i)) for i in range(kind.num_types))
    return [leaf for part in parts for leaf in part]


def array_type(kind: ir.Type) -> tuple[tuple[int, ...], str] | None:
    """The shape, with -1 for a dynamic size, and numpy's name for the dtype. None if no array."""
    if str(kind) in ("!stablehlo.token", "!mhlo.token"):
        return (), TOKEN
    if not isinstance(kind, ir.RankedTensorType):
        return None
    element = str(kind.element_type)
    if element in _DTYPES:
        dtype = _DTYPES[element]
    elif match := _NUMBER.fullmatch(element):
        dtype = _KINDS[match[1]] + match[2] + (f"_{match[3].lower()}" if match[3] else "")
    else:
        return None
    return tuple(max(size, -1) for size in kind.shape), dtype


def _tables(function: Any, key: str, count: int) -> list[dict[str, Any]]:
    if key not in function.attributes:
        return [{} for _ in range(count)]
    return [{entry.name: entry.attr for entry in table} for table in function.attributes[key]]


def _string(table: dict[str, Any], key: str) -> str:
    value = table.get(key)
    return value.value_bytes.decode(errors="replace") if isinstance(value, ir.StringAttr) else ""


def _given_name(table: dict[str, Any]) -> str:
    return _string(table, "jax.arg_info") or _string(table, "jax.global_constant")


def _argument_name(argument: Any) -> str:
    """`jax.export` wraps the function that has the names in a `main` that has none."""
    if name := _location_name(argument.location):
        return name
    for use in argument.uses:
        call = use.owner.operation
        if call.name == "func.call" and call.attributes["callee"].value == _WRAPPED:
            wrapped = ir.SymbolTable(call.parent.parent)[_WRAPPED]
            return _location_name(
                wrapped.regions[0].blocks[0].arguments[use.operand_number].location
            )
    return ""


def _location_name(location: ir.Location) -> str:
    if not (match := _NAMED_LOCATION.match(str(location))):
        return ""
    quoted = ir.Attribute.parse(match[0][4:-1], location.context)
    return ir.StringAttr(quoted).value_bytes.decode(errors="replace")


def _name_the_rest(slots: list[Slot], stem: str) -> list[Slot]:
    """Numbers the slots that have no name, or share one, so that a path finds exactly one."""
    uses = collections.Counter(slot.path for slot in slots)
    named = [
        slot if slot.path and uses[slot.path] == 1 else replace(slot, path=f"{stem}{i}")
        for i, slot in enumerate(slots)
    ]
    if len({slot.path for slot in named}) == len(named):
        return named
    return [replace(slot, path=f"{stem}{i}") for i, slot in enumerate(slots)]
