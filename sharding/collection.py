"""Collects one sharding for each argument and result of a module, without compiling it."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from jaxlib.mlir import ir

from prejit.errors import suggest
from prejit.ir import functions, mlir
from prejit.ir.mlir import ModuleError
from prejit.sharding import gspmd, shardy
from prejit.sharding.annotation import Annotation
from prejit.sharding.spec import Mesh, Shape, Sharding, ShardingError, check_device_count

Dialect = Literal["shardy", "gspmd"]


@dataclass(frozen=True)
class Value:
    """One array that a module takes or returns. A tuple gives one for each of its leaves.

    Attributes:
        path: Its name in the module, such as `params['w']`, else `arg0` or `result0`.
        shape: The shape of the whole array, with -1 for a dynamic size.
        dtype: The numpy name of its element type, or `token`.
        sharding: The sharding that the module gives it, else replicated.
        declared: Whether the module gives it a sharding.
        open: Whether the compiler may split it further than `sharding` does.
        donated: Whether it is an argument whose memory the program may reuse.
        memory: Its memory kind, or "" for the device's default.
    """

    path: str
    shape: Shape
    dtype: str
    sharding: Sharding
    declared: bool = False
    open: bool = True
    donated: bool = False
    memory: str = ""


@dataclass(frozen=True)
class Collection:
    """The signature of a module's entry function, with its shardings.

    Attributes:
        entry: The function's name.
        dialect: The dialect of the annotations, and so the partitioner that the module needs.
        mesh: The mesh that the shardings are named by, if the module has one.
        device_count: The number of partitions.
        arguments: One value for each array that the function takes.
        results: One for each that it returns.
        replicas: The number of copies of the program that run side by side, as under `pmap`.
    """

    entry: str
    dialect: Dialect | None
    mesh: Mesh | None
    device_count: int
    arguments: tuple[Value, ...]
    results: tuple[Value, ...]
    replicas: int = 1


@dataclass(frozen=True)
class _Leaf:
    subject: str
    path: str
    type: ir.Type
    slot: functions.Slot
    annotation: Annotation | None


def collect(module: Any, entry: str | None = None, *, name: str | None = None) -> Collection:
    """Reads the sharding of each argument and result of a module.

    Args:
        module: Text, bytes or a `Path` that holds StableHLO in any form, an `ir.Module`, a
            `jax.stages.Lowered` or a `jax.export.Exported`.
        entry: The function to read. Defaults to `main`, else the only public one.
        name: What errors call the module. Defaults to its path.

    Raises:
        ModuleError: The module is malformed, or has no such function.
        ShardingError: A sharding is impossible. The message names the argument or result.
    """
    if hasattr(module, "compiler_ir"):
        module = module.compiler_ir("stablehlo")
    if isinstance(module, ir.Module):
        return _Collector(module, name or "").collect(find_entry(module, entry, name or ""))
    data, label = mlir.read(getattr(module, "mlir_module_serialized", module), name)
    return mlir.guarded(label, _read_and_collect, data, entry, label)


def _read_and_collect(data: bytes, entry: str | None, name: str) -> Collection:
    return collect(mlir.parse(data, name=name, trusted=True), entry, name=name)


def find_entry(module: ir.Module, entry: str | None, name: str = "") -> Any:
    """Returns the function called `entry`, else `main`, else the only public one."""
    by_name = {functions.name_of(op): op for op in functions.functions(module)}
    if not by_name:
        raise ModuleError("the module defines no function", name)
    public = [key for key, op in by_name.items() if functions.is_public(op)] or list(by_name)
    listed = ", ".join(public[:20]) + (", ..." if len(public) > 20 else "")
    if entry is None:
        if "main" not in by_name and len(public) > 1:
            raise ModuleError(f"there is no main function. Name the entry, one of: {listed}", name)
        return by_name.get("main", by_name[public[0]])
    entry = entry.removeprefix("@")
    if entry not in by_name:
        hint = suggest(entry, by_name)
        raise ModuleError(f"there is no function {entry!r}.{hint} The module has: {listed}", name)
    return by_name[entry]


class _Collector:
    def __init__(self, module: ir.Module, name: str) -> None:
        self._module, self._name = module, name
        self._users: dict[Dialect, str] = {}
        with self._blame("the module"):
            self._shardy = shardy.Reader(module)

    def collect(self, function: Any) -> Collection:
        block = function.regions[0].blocks[0]
        returned = list(block.operations[len(block.operations) - 1].operands)
        if len(function.regions[0].blocks) > 1:  # Any block may return, so no value is the one.
            returned = [None] * len(functions.results(function))
        arguments = self._leaves("argument", functions.arguments(function), list(block.arguments))
        results = self._leaves("result", functions.results(function), returned)
        written = [leaf.annotation for leaf in arguments + results if leaf.annotation]
        with self._blame("the module"):
            meshes = self._shardy.meshes()
            if not self._shardy.declares_meshes:
                written += self._inner_annotations()
            count = self._count("mhlo.num_partitions")
            # Exporters that leave the number to compile options write 1, or nothing.
            if count == 1:
                count = max([1, *(m.size for m in meshes), *(a.device_count for a in written)])
            check_device_count(count)
            replicas = self._count("mhlo.num_replicas")
        used = [a.sharding.mesh for a in written if a.sharding and a.sharding.mesh]
        mesh = next((mesh for mesh in used + meshes if mesh.size == count), None)
        collection = Collection(
            entry=functions.name_of(function),
            dialect=self._dialect(),
            mesh=mesh,
            device_count=count,
            arguments=tuple(self._value(leaf, count, mesh) for leaf in arguments),
            results=tuple(self._value(leaf, count, mesh) for leaf in results),
            replicas=replicas,
        )
        with self._blame("the body of the module"):
            for annotation in written + [Annotation(Sharding.from_spec(m, ())) for m in meshes]:
                annotation.check_fits(count)
        return collection

    @contextlib.contextmanager
    def _blame(self, subject: str) -> Iterator[None]:
        try:
            yield
        except ShardingError as error:
            where = f"{self._name}: " if self._name else ""
            raise ShardingError(f"{where}{subject} has an impossible sharding: {error}") from None

    def _count(self, key: str) -> int:
        attributes = self._module.operation.attributes
        if key not in attributes:
            return 1
        count = attributes[key]
        if not isinstance(count, ir.IntegerAttr) or count.value < 1:
            raise ModuleError(f"{key} must be a positive integer, not {count}", self._name)
        return count.value

    def _dialect(self) -> Dialect | None:
        if len(self._users) > 1:
            raise ModuleError(
                f"{self._users['shardy']} is sharded with Shardy and {self._users['gspmd']} with "
                "GSPMD, and no partitioner reads both. Export the module with one of them",
                self._name,
            )
        return next(iter(self._users), "shardy" if self._shardy.declares_meshes else None)

    def _leaves(self, role: str, slots: list[functions.Slot], values: list[Any]) -> list[_Leaf]:
        found = []
        for slot, value in zip(slots, values, strict=True):
            subject = f"{role} {slot.path}"
            leaves = functions.leaves(slot.path, slot.type)
            with self._blame(subject):
                written = self._written(slot.attributes, subject)
                if not written:
                    region = self._entering(value) if role == "argument" else self._leaving(value)
                    written = (region and replace(region, open=True),)
                if len(written) not in (1, len(leaves)):
                    raise ShardingError(f"{len(written)} shardings are given for {slot.type}")
            each = written * len(leaves) if len(written) == 1 else written
            for (path, kind), annotation in zip(leaves, each, strict=True):
                found.append(_Leaf(f"{role} {path}", path, kind, slot, annotation))
        return found

    def _written(self, attributes: Any, subject: str) -> tuple[Annotation | None, ...]:
        if annotation := self._shardy.find(attributes):
            self._users.setdefault("shardy", subject)
            return (annotation,)
        annotations = _gspmd(attributes)
        # Two kinds of GSPMD annotation do not make this a GSPMD module: `{replicated}`, which
        # Shardy modules put on tokens, and the copies in modules that store Shardy as strings.
        if (
            annotations
            and not self._shardy.is_in_strings
            and (
                not self._shardy.declares_meshes
                or any(a and a != Annotation() for a in annotations)
            )
        ):
            self._users.setdefault("gspmd", subject)
        return annotations

    def _entering(self, argument: Any) -> Annotation | None:
        """The sharding of an argument that only manual regions use, if they agree on it."""
        seen: set[Annotation | None] = set()
        for use in argument.uses:
            op = use.owner.operation
            if op.name == "sdy.manual_computation":
                seen.add(self._shardy.read_all(op.attributes["in_shardings"])[use.operand_number])
            elif _calls(op, "Sharding") and all(
                _calls(after.owner.operation, "SPMDFullToShardShape") for after in op.result.uses
            ):
                seen.update(_gspmd(op.attributes))
            else:
                return None
        only = seen.pop() if len(seen) == 1 else None
        return None if only is None or only.partial else only

    def _leaving(self, value: Any) -> Annotation | None:
        """The sharding of a value that comes straight out of a manual region."""
        if not isinstance(value, ir.OpResult):
            return None
        op, found = value.owner.operation, None
        if op.name == "sdy.manual_computation":
            found = self._shardy.read_all(op.attributes["out_shardings"])[value.result_number]
        elif op.name == "sdy.sharding_constraint" and self._leaving(op.operands[0]):
            found = self._shardy.read(op.attributes["sharding"])
        elif _calls(op, "SPMDShardToFullShape"):
            found = next(iter(_gspmd(op.attributes)), None)
        return None if found is None or found.partial else found

    def _inner_annotations(self) -> list[Annotation]:
        """The annotations on operations and on other functions, which also choose the dialect."""
        found: list[Annotation | None] = []
        for op in mlir.walk(self._module):
            attributes, name = op.attributes, op.name
            if name == "func.func" and len(op.regions[0].blocks):
                for slot in functions.arguments(op) + functions.results(op):
                    found += self._written(slot.attributes, f"@{functions.name_of(op)}")
            elif name.startswith("sdy.") or "sdy.sharding" in attributes:
                self._users.setdefault("shardy", name)
                for key in ("sdy.sharding", "in_shardings", "out_shardings"):
                    found += self._shardy.read_all(attributes[key]) if key in attributes else []
                for key in ("sharding", "out_sharding"):
                    found += [self._shardy.read(attributes[key])] if key in attributes else []
            elif "mhlo.sharding" in attributes:
                self._users.setdefault("gspmd", name)
                found += _gspmd(attributes)
        return [annotation for annotation in found if annotation]

    def _value(self, leaf: _Leaf, count: int, mesh: Mesh | None) -> Value:
        if (array := functions.array_type(leaf.type)) is None:
            raise ModuleError(
                f"{leaf.subject} has type {leaf.type}, but XLA passes only tensors of known rank "
                "that hold booleans, integers, floats or complex numbers",
                self._name,
            )
        shape, dtype = array
        annotation, attributes = leaf.annotation, leaf.slot.attributes
        with self._blame(leaf.subject):
            sharding = (annotation or Annotation()).resolve(len(shape), count)
            sharding.check_divides(shape)
        donor, memory = attributes.get("jax.buffer_donor"), attributes.get("mhlo.memory_kind")
        return Value(
            path=leaf.path,
            shape=shape,
            dtype=dtype,
            sharding=sharding if sharding.mesh else sharding.on(mesh),
            declared=annotation is not None,
            open=annotation is None or annotation.open,
            donated="tf.aliasing_output" in attributes or str(donor) == "true",
            memory=memory.value if isinstance(memory, ir.StringAttr) else "",
        )


def _calls(op: Any, target: str) -> bool:
    is_call: bool = op.name.endswith("hlo.custom_call")
    return is_call and ir.StringAttr(op.attributes["call_target_name"]).value == target


def _gspmd(attributes: Any) -> tuple[Annotation | None, ...]:
    if "mhlo.sharding" not in attributes:
        return ()
    attribute = attributes["mhlo.sharding"]
    if not isinstance(attribute, ir.StringAttr):
        raise ShardingError(f"mhlo.sharding must be a string, not {attribute}")
    return gspmd.read(attribute.value_bytes) if attribute.value_bytes else ()
