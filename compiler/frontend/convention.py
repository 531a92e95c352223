"""Brings any module's entry function to the form that a kernel has.

That form is a public `main` that takes and returns arrays of static shape, and nothing else: no
tuples, no tokens and no constants of `jax.export`'s calling convention.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from prejit.compiler.frontend import dialects
from prejit.compiler.frontend.lowering import ProgramError
from prejit.compiler.target import Target
from prejit.ir import functions, mlir
from prejit.sharding import gspmd, shardy
from prejit.sharding.collection import Collection, Value, collect, find_entry
from prejit.sharding.spec import Shape

_HOST_TRANSFERS = ("stablehlo.infeed", "stablehlo.outfeed")
_CALLBACK = re.compile(r"xla_(ffi_)?(partitioned_)?python_\w*callback|xla_buffer_python_\w+")
_DESCRIBES_THE_SIGNATURE = re.compile(r"mhlo\.(xla_entry_computation_\w+|input_output_alias)")


def open_entry(source: bytes, entry: str | None, label: str) -> tuple[ir.Module, Collection]:
    """Parses a module, and keeps only what its entry function needs, under the name `main`.

    Returns:
        The module, and its signature as written. The caller guards against a crash in MLIR.
    """
    module = dialects.to_stablehlo(mlir.parse(source, name=label, trusted=True), label)
    chosen = find_entry(module, entry, label)
    name = functions.name_of(chosen)
    with module.context:
        for function in functions.functions(module):
            visibility = "public" if function == chosen else "private"
            function.attributes["sym_visibility"] = ir.StringAttr.get(visibility)
    mlir.run_passes(module, "symbol-dce", label)
    dialects.merge_blocks(module, label)
    dialects.refuse_recursion(module, label)
    collection = collect(module, name, name=label)
    if collection.replicas > 1:
        raise ProgramError(
            f"{label}: the module runs as {collection.replicas} replicas, each with arguments of "
            "its own, and a bundle has one program over partitions. Export it with jax.jit and "
            "jax.shard_map, or with mhlo.num_partitions in place of mhlo.num_replicas."
        )
    _refuse_host_calls(module, label)
    if name != "main":
        for function in functions.functions(module):
            if functions.name_of(function) == "main":
                _rename(module, function, f"main_of_{name}")
        _rename(module, chosen, "main")
    return module, collection


def conform(
    module: ir.Module,
    written: Collection,
    constants: Mapping[str, int],
    shapes: Mapping[str, Shape],
    label: str,
) -> ir.Module:
    """Returns the module from `open_entry` in a kernel's form. It may change its argument.

    Args:
        module: The module.
        written: Its signature as written.
        constants: The values of arguments that are fixed at build time, by path.
        shapes: The static shapes of dynamic arguments, by path.
        label: What errors call the module.
    """
    main = find_entry(module, "main")
    slots = functions.arguments(main) + functions.results(main)
    values = written.arguments + written.results
    reshaped = any(isinstance(slot.type, ir.TupleType) for slot in slots)
    reshaped |= any(value.dtype == functions.TOKEN for value in values)
    attributes = module.operation.attributes
    with module.context, ir.Location.unknown():
        if reshaped or constants or shapes:
            _flatten(main, written, constants, shapes, reshaped)
            for key in list(attributes):
                if _DESCRIBES_THE_SIGNATURE.fullmatch(key):
                    del attributes[key]
        count = ir.IntegerAttr.get(ir.IntegerType.get_signless(32), written.device_count)
        attributes["mhlo.num_partitions"] = count
    if "xla.sdy.meshes" in str(attributes.get("mhlo.frontend_attributes")):
        mlir.run_passes(module, "xla-sdy-round-trip-import-shardy-attrs", label)
    module = dialects.lower_the_rest(module, label)
    if constants or "jax.uses_shape_polymorphism" in attributes or _has_unknown_sizes(module):
        module = mlir.refine(module, label)
    flat = collect(module, name=label)
    _replicate_maximal(module, flat)
    for result in flat.results:
        if -1 in result.shape:
            raise ProgramError(
                f"{label}: the shape of result {result.path} depends on the data, and a bundle's "
                "shapes are static. Pad it to its bound, and return its size beside it."
            )
    if written.dialect == "shardy":
        mlir.run_passes(module, "sdy-lift-inlined-meshes", label)
    return module


def check_devices(collection: Collection, target: Target, label: str) -> None:
    """Raises `ProgramError` unless the module spans the target's devices, or only one."""
    count = collection.device_count
    if count == 1 or target.device_count in (None, count):
        return
    roles = [("argument", collection.arguments), ("result", collection.results)]
    named = [(role, value) for role, values in roles for value in values if value.declared]
    named.sort(key=lambda each: each[1].sharding.is_replicated)
    subject = "the module spans"
    if named:
        role, value = named[0]
        subject = f"{role} {value.path} is sharded as {value.sharding} over"
    raise ProgramError(
        f"{label}: {subject} {count} devices, but {target} has {target.device_count}. "
        f"{target.advice_for(count)}. Or export the module for {target.device_count}."
    )


def _rename(module: ir.Module, function: Any, name: str) -> None:
    with module.context:
        old = functions.name_of(function)
        for each in functions.functions(module):
            ir.SymbolTable.replace_all_symbol_uses(old, name, each)
        ir.SymbolTable.set_symbol_name(function, name)


def _refuse_host_calls(module: ir.Module, label: str) -> None:
    for op in mlir.walk(module):
        what = mlir.custom_target(op) or op.name
        transfers = what in _HOST_TRANSFERS or str(op.attributes.get("is_host_transfer")) == "true"
        if transfers or _CALLBACK.fullmatch(what):
            raise ProgramError(
                f"{label}{dialects.line(op.location)}: {what} talks to the process that made the "
                "module, and a bundle runs without it. Pass that data as an argument or a result."
            )


def _replicate_maximal(module: ir.Module, flat: Collection) -> None:
    """Gives every device a copy of the arguments and results that the module puts on one.

    An executable takes and returns a buffer on each device anyway, and Shardy allows no less.
    """
    main = find_entry(module, "main")
    for key, slots, values in (
        ("arg_attrs", functions.arguments(main), flat.arguments),
        ("res_attrs", functions.results(main), flat.results),
    ):
        with module.context:
            for slot, value in zip(slots, values, strict=True):
                if value.declared and len(value.sharding.tile_assignment()) == 1:
                    slot.attributes.pop("sdy.sharding", None)
                    slot.attributes.pop("mhlo.sharding", None)
                    if flat.dialect == "gspmd":
                        slot.attributes["mhlo.sharding"] = ir.StringAttr.get("{replicated}")
                    else:
                        slot.attributes["sdy.sharding"] = shardy.replicated(len(value.shape))
            functions.write_back(main, key, slots)


def _has_unknown_sizes(module: ir.Module) -> bool:
    """Whether a size is dynamic and has no bound. XLA takes care of those that have one."""
    kinds = {result.type for op in mlir.walk(module) for result in op.results}
    return any(
        isinstance(kind, ir.RankedTensorType) and not kind.has_static_shape and not kind.encoding
        for kind in kinds
    )


def _flatten(
    main: Any,
    written: Collection,
    constants: Mapping[str, int],
    shapes: Mapping[str, Shape],
    reshaped: bool,
) -> None:
    """Replaces the arguments and results of `main`, and rebuilds the old ones in its body."""
    block = main.regions[0].blocks[0]
    arguments, results = functions.arguments(main), functions.results(main)
    tables: dict[str, list[ir.DictAttr]] = {"arg_attrs": [], "res_attrs": []}
    returned: list[Any] = []

    def describe(key: str, slot: functions.Slot, value: Value) -> None:
        table = dict(slot.attributes)
        if isinstance(slot.type, ir.TupleType) and table.pop("mhlo.sharding", 0) and value.declared:
            table["mhlo.sharding"] = ir.StringAttr.get(gspmd.write(value.sharding))
        if reshaped and table.pop("tf.aliasing_output", None) is not None:  # Results have moved.
            table["jax.buffer_donor"] = ir.BoolAttr.get(True)
        if key == "res_attrs":
            table["jax.result_info"] = ir.StringAttr.get(value.path)
        tables[key].append(ir.DictAttr.get(table))

    def take(slot: functions.Slot, kind: ir.Type, leaves: Iterator[Value]) -> Any:
        if isinstance(kind, ir.TupleType):
            parts = [take(slot, kind.get_type(i), leaves) for i in range(kind.num_types)]
            return _op("tuple", kind, parts)
        leaf = next(leaves)
        if leaf.dtype == functions.TOKEN:
            return _op("after_all", kind, [])
        if leaf.path in constants:
            return _constant(kind, constants[leaf.path])
        static = kind
        if leaf.path in shapes:
            element = ir.RankedTensorType(kind).element_type
            static = ir.RankedTensorType.get(list(shapes[leaf.path]), element)
        describe("arg_attrs", slot, leaf)
        argument = block.add_argument(static, ir.Location.name(leaf.path))
        return argument if static == kind else _op("convert", kind, [argument])

    def give(slot: functions.Slot, value: Any, leaves: Iterator[Value]) -> None:
        if isinstance(value.type, ir.TupleType):
            for i in range(value.type.num_types):
                give(slot, stablehlo.get_tuple_element(value, i), leaves)
        elif (leaf := next(leaves)).dtype != functions.TOKEN:
            describe("res_attrs", slot, leaf)
            returned.append(value)

    leaves = iter(written.arguments)
    with ir.InsertionPoint.at_block_begin(block):
        for slot in arguments:
            block.arguments[0].replace_all_uses_with(take(slot, slot.type, leaves))
            block.erase_argument(0)
    leaves = iter(written.results)
    end = block.operations[len(block.operations) - 1]
    with ir.InsertionPoint(end):
        for slot, value in zip(results, end.operands, strict=True):
            give(slot, value, leaves)
        ir.Operation.create("func.return", operands=returned, loc=end.location)
    end.erase()
    kind = ir.FunctionType.get([a.type for a in block.arguments], [r.type for r in returned])
    main.attributes["function_type"] = ir.TypeAttr.get(kind)
    for key, table in tables.items():
        main.attributes[key] = ir.ArrayAttr.get(table)


def _constant(kind: ir.Type, number: int) -> Any:
    element = ir.IntegerAttr.get(ir.RankedTensorType(kind).element_type, number)
    return stablehlo.ConstantOp(ir.DenseElementsAttr.get_splat(kind, element)).result


def _op(name: str, result: ir.Type, operands: Sequence[Any]) -> Any:
    return ir.Operation.create(f"stablehlo.{name}", [result], list(operands)).result
