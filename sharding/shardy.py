"""Reads Shardy's meshes and shardings: the `sdy` dialect's attributes."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import sdy

from prejit.ir import functions, mlir
from prejit.sharding.annotation import Annotation
from prejit.sharding.spec import Mesh, Sharding, ShardingError, Spec

EXPLICIT_AXES = "prejit.explicit_axes"
"""The attribute of a module that lists JAX's Explicit mesh axes, which Shardy does not record."""

_Part = tuple[str, int, int]
"""Some or all of an axis: its name, and the products of the sizes before and through the part."""


class Reader:
    """Reads the shardings of one module, each distinct attribute once."""

    def __init__(self, module: ir.Module) -> None:
        self._context = module.context
        self._known: dict[ir.Attribute, Annotation] = {}
        self._meshes: dict[str, Any] = {
            ir.StringAttr(op.attributes["sym_name"]).value: op.attributes["mesh"]
            for op in module.body.operations
            if op.operation.name == "sdy.mesh"
        }
        listed: Any = module.operation.attributes.get(EXPLICIT_AXES)
        self._explicit = {str(name.value) for name in listed} if listed is not None else set()
        # Before portable artifacts could hold Shardy, its attributes travelled as strings.
        table = self._from_string(module.operation.attributes, "xla.sdy.meshes")
        self.is_in_strings = table is not None
        if table is not None:
            if not isinstance(table, ir.DictAttr):
                raise ShardingError(f"xla.sdy.meshes = {table} is not a table of meshes")
            self._meshes |= {table[i].name: table[i].attr for i in range(len(table))}

    @property
    def declares_meshes(self) -> bool:
        """Whether the module has named meshes, even empty ones."""
        return bool(self._meshes)

    def meshes(self) -> list[Mesh]:
        """The module's named meshes that have axes."""
        return [mesh for _, mesh in self.named_meshes()]

    def named_meshes(self) -> list[tuple[str, Mesh]]:
        """The same, each after its symbol."""
        read = ((symbol, self._mesh(attribute)) for symbol, attribute in self._meshes.items())
        return [(symbol, mesh) for symbol, mesh in read if isinstance(mesh, Mesh)]

    def find(self, attributes: Any) -> Annotation | None:
        """The sharding among the attributes of an argument or a result, if there is one."""
        if "sdy.sharding" in attributes:
            return self.read(attributes["sdy.sharding"])
        attribute = self._from_string(attributes, "xla.sdy.sharding")
        return None if attribute is None else self.read(attribute)

    def read_all(self, attribute: ir.Attribute) -> list[Annotation]:
        """Reads a `#sdy.sharding_per_value`."""
        if not sdy.TensorShardingPerValueAttr.isinstance(attribute):
            raise ShardingError(f"{attribute} is not a #sdy.sharding_per_value")
        return [self.read(each) for each in sdy.TensorShardingPerValueAttr(attribute).shardings]

    def read(self, attribute: ir.Attribute) -> Annotation:
        """Reads a `#sdy.sharding`."""
        if attribute not in self._known:
            if not sdy.TensorShardingAttr.isinstance(attribute):
                raise ShardingError(f"{attribute} is not a #sdy.sharding")
            self._known[attribute] = self._read(sdy.TensorShardingAttr(attribute))
        return self._known[attribute]

    def _read(self, attribute: Any) -> Annotation:
        written = attribute.mesh_or_ref
        if isinstance(written, ir.FlatSymbolRefAttr):
            if written.value not in self._meshes:
                raise ShardingError(f"the module has no mesh @{written.value}")
            written = self._meshes[written.value]
        mesh = self._mesh(written)
        dimensions = [sdy.DimensionShardingAttr(each) for each in attribute.dimension_shardings]
        is_open = not all(dimension.is_closed for dimension in dimensions)
        if not isinstance(mesh, Mesh):
            return Annotation(device=mesh, open=is_open)
        axes = [[sdy.AxisRefAttr(axis) for axis in dimension.axes] for dimension in dimensions]
        partial = "unreduced" if attribute.unreduced_axes else ""
        if all(axis.sub_axis_info is None for axis in itertools.chain(*axes)):
            sharding = Sharding.from_spec(mesh, tuple(tuple(a.name for a in row) for row in axes))
        else:
            sharding = _from_parts(mesh, [[_part(mesh, axis) for axis in row] for row in axes])
        return Annotation(sharding, open=is_open, partial=partial)

    def _from_string(self, attributes: Any, key: str) -> Any:
        if "mhlo.frontend_attributes" not in attributes:
            return None
        table = attributes["mhlo.frontend_attributes"]
        if not isinstance(table, ir.DictAttr) or key not in table:
            return None
        try:
            text = ir.StringAttr(table[key]).value_bytes.decode("unicode_escape")
            return ir.Attribute.parse(text, self._context)
        except (ir.MLIRError, ValueError):
            raise ShardingError(f"{key} = {table[key]} is not a Shardy attribute") from None

    def _mesh(self, attribute: ir.Attribute) -> Mesh | int | None:
        """A mesh, the device of a maximal mesh, or None for an empty one."""
        if not sdy.MeshAttr.isinstance(attribute):
            raise ShardingError(f"{attribute} is not a #sdy.mesh")
        mesh = sdy.MeshAttr(attribute)
        axes = tuple((axis.name, axis.size) for axis in map(sdy.MeshAxisAttr, mesh.axes))
        if not axes:
            return next(iter(mesh.device_ids), None)
        explicit = tuple(name for name, _ in axes if name in self._explicit)
        return Mesh(axes, tuple(mesh.device_ids), explicit)


def replicated(rank: int) -> ir.Attribute:
    """The sharding of an array that is whole on every device, in the current context."""
    dimensions = ", ".join(["{}"] * rank)
    return ir.Attribute.parse(f"#sdy.sharding<mesh<[]>, [{dimensions}]>")


def mark_explicit(module: ir.Module, axes: Iterable[str]) -> None:
    """Records which of the axes of the module's meshes are Explicit."""
    with module.context:
        if names := [ir.StringAttr.get(str(name)) for name in axes]:
            module.operation.attributes[EXPLICIT_AXES] = ir.ArrayAttr.get(names)


def declare_results(module: ir.Module, main: Any, specs: Sequence[Spec]) -> None:
    """Gives each result that has no sharding the one that its type has on the Explicit axes.

    JAX leaves them to propagation, and then names what XLA chose by the result's type.
    """
    size = mlir.partitions(module)
    named = {axis for spec in specs for axes in spec for axis in axes}
    meshes = (each for each in Reader(module).named_meshes() if each[1].explicit)
    fitting = [(s, m) for s, m in meshes if m.size == size and named <= set(m.explicit)]
    if not fitting:
        return
    symbol, mesh = fitting[0]
    is_closed, slots = mesh.explicit == mesh.names, functions.results(main)
    with module.context:
        for slot, spec in zip(slots, specs, strict=True):
            is_fixed = "sdy.sharding" in slot.attributes and size > 1
            if is_fixed or not isinstance(slot.type, ir.RankedTensorType):
                continue
            rows = [*spec, *[()] * (slot.type.rank - len(spec))]  # Pads for a random key's data.
            unused = [a for a in mesh.explicit if not is_closed and not any(a in r for r in rows)]
            slot.attributes["sdy.sharding"] = sdy.TensorShardingAttr.get(
                ir.FlatSymbolRefAttr.get(symbol),
                [sdy.DimensionShardingAttr.get(_references(row), is_closed) for row in rows],
                _references(unused),
            )
        functions.write_back(main, "res_attrs", slots)


def _references(axes: Iterable[str]) -> list[Any]:
    return [sdy.AxisRefAttr.get(axis) for axis in axes]


def _part(mesh: Mesh, axis: Any) -> _Part:
    if axis.name not in mesh.names:
        raise ShardingError(f"the mesh {mesh} has no axis {axis.name!r}")
    if axis.sub_axis_info is None:
        return axis.name, 1, dict(mesh.axes)[axis.name]
    info = sdy.SubAxisInfoAttr(axis.sub_axis_info)
    return axis.name, info.pre_size, info.pre_size * info.size


def _from_parts(mesh: Mesh, dimensions: list[list[_Part]]) -> Sharding:
    """Cuts the mesh's axes wherever a sub-axis starts or ends, so that a spec can name each."""
    axes = []
    for name, size in mesh.axes:
        bounds = (part[1:] for part in itertools.chain(*dimensions) if part[0] == name)
        cuts = sorted({1, size, *itertools.chain(*bounds)})
        for start, end in itertools.pairwise(cuts):
            if start < 1 or end % start or end > size:
                raise ShardingError(f"the sub-axes of {name!r} do not divide its size, {size}")
            axes.append((name, start, end))

    def label(part: _Part) -> str:
        return f"{part[0]}:({part[1]}){part[2] // part[1]}"

    def within(name: str, start: int, end: int) -> list[str]:
        return [label(axis) for axis in axes if axis[0] == name and start <= axis[1] < end]

    fine = Mesh(tuple((label(axis), axis[2] // axis[1]) for axis in axes), mesh.device_ids)
    spec = tuple(tuple(name for part in parts for name in within(*part)) for parts in dimensions)
    sharding = Sharding.from_spec(fine, spec)
    return Sharding(sharding.tiles, sharding.holdings, mesh).on(mesh)
