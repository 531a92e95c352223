"""Fits a program's mesh to a target, and its `PartitionSpec`s to that mesh."""

import math
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
from jax.experimental.layout import Format
from jax.sharding import AbstractDevice, AbstractMesh, AxisType, NamedSharding
from jaxlib.mlir import ir

from prejit.compiler.frontend import formats
from prejit.compiler.frontend.lowering import ProgramError
from prejit.compiler.target import Target
from prejit.errors import suggest
from prejit.runtime.calls.dtypes import type_text
from prejit.sharding import shardy
from prejit.sharding.collection import find_entry
from prejit.sharding.spec import Spec

# JAX takes a memory kind only as part of a sharding, and a sharding only with a mesh that has axes.
ONE_DEVICE = AbstractMesh((1,), ("device",))


@dataclass(frozen=True, repr=False)
class _AbstractGpu(AbstractDevice):
    """Mosaic GPU writes its kernels for Hopper unless the device has this attribute."""

    compute_capability: str


@dataclass(frozen=True)
class MeshRequest:
    """The mesh that a program asks for. One size may be -1. With no axes, it is one device.

    Attributes:
        axes: Each axis's name and size.
        types: JAX's type of each axis.
        own: The `AbstractMesh` that the user's code may hold, if it came as a JAX mesh.
    """

    axes: tuple[tuple[str, int], ...] = ()
    types: tuple[Any, ...] = ()
    own: Any = None

    @classmethod
    def of(cls, mesh: Any) -> "MeshRequest":
        """Reads sizes by name, a `Mesh`, an `AbstractMesh` or None."""
        if mesh is None:
            return cls()
        if isinstance(mesh, jax.sharding.Mesh | AbstractMesh):
            axes = tuple(zip(mesh.axis_names, mesh.axis_sizes, strict=True))
            return cls(axes, tuple(mesh.axis_types), mesh.abstract_mesh)
        if not isinstance(mesh, Mapping):
            raise ProgramError(
                f"mesh= is a {type(mesh).__name__}. Give sizes by name, as in "
                "{'data': -1, 'model': 2}, a Mesh or an AbstractMesh."
            )
        for name, size in mesh.items():
            whole = isinstance(size, numbers.Integral) and not isinstance(size, bool)
            if not (isinstance(name, str) and whole and (size > 0 or size == -1)):
                raise ProgramError(
                    f"The mesh has the axis {name!r}: {size!r}. Give each axis a string for its "
                    "name and a positive whole size, or -1 for what the target has left."
                )
        if list(mesh.values()).count(-1) > 1:
            raise ProgramError(f"The mesh {dict(mesh)} has -1 twice. Give all but one axis a size.")
        return cls(tuple((n, int(size)) for n, size in mesh.items()), (AxisType.Auto,) * len(mesh))

    def fit(self, target: Target) -> AbstractMesh:
        """The mesh on a target's devices. It carries the chip's kind, which Pallas asks for."""
        fixed = math.prod(size for _, size in self.axes if size > 0)
        count = (target.device_count or fixed) if self.axes else 1
        elastic = any(size < 0 for _, size in self.axes)
        if count % fixed or (count != fixed and not elastic):
            need = f"a multiple of {fixed}" if elastic else fixed
            remedy = "" if elastic else ". Or give one axis of a dict mesh the size -1"
            raise ProgramError(
                f"the mesh {dict(self.axes)} needs {need} devices, but {target} has {count}. "
                f"{target.advice_for(fixed)}{remedy}."
            )
        return AbstractMesh(
            tuple(size if size > 0 else count // fixed for _, size in self.axes),
            tuple(name for name, _ in self.axes),
            self.types,
            abstract_device=abstract_device(target),
        )


def abstract_device(target: Target) -> AbstractDevice:
    """The target's chip, as a mesh carries it."""
    chip = target.hardware
    common = chip.device_kind, chip.cores, jax_platform(target)
    if chip.compute_capability:
        return _AbstractGpu(*common, ".".join(map(str, chip.compute_capability)))
    return AbstractDevice(*common)


def jax_platform(target: Target) -> str:
    """What `device.platform` and `jax.default_backend()` say on the target."""
    return {"cuda": "gpu"}.get(target.platform, target.platform)


def keep_explicit(module: ir.Module, arguments: Iterable[Any], results: Iterable[Any]) -> None:
    """Writes into a module what the types of its arguments and results say of Explicit axes."""
    types = [each.sharding for each in results]
    used = [each.mesh for each in (*(a.sharding for a in arguments), *types) if each is not None]
    if axes := sorted({str(axis) for mesh in used for axis in mesh.explicit_axes}):
        shardy.mark_explicit(module, axes)
        specs = [() if each is None else _explicit_spec(each) for each in types]
        shardy.declare_results(module, find_entry(module, "main"), specs)


def _explicit_spec(sharding: NamedSharding) -> Spec:
    rows = (entry if isinstance(entry, tuple) else (entry,) for entry in sharding.spec.partitions)
    return tuple(tuple(str(a) for a in row if a in sharding.mesh.explicit_axes) for row in rows)


def is_sharding(value: Any) -> bool:
    """Whether `value` is a leaf of `in_shardings` or `out_shardings`."""
    return value is None or isinstance(value, jax.P | jax.sharding.Sharding | Format)


def spread(specs: Any, tree: Any, mismatch: str) -> list[Any]:
    """One sharding for each leaf of `tree`, from a prefix of it. `mismatch` starts the error."""
    prefix: Any
    leaves, prefix = jax.tree.flatten(specs, is_leaf=is_sharding)
    try:
        subtrees = prefix.flatten_up_to(tree)
    except ValueError as error:
        raise ProgramError(f"{mismatch}: {str(error)[:300]}") from None
    pairs = zip(leaves, subtrees, strict=True)
    return [spec for spec, subtree in pairs for _ in jax.tree.leaves(subtree)]


def memory_kind(sharding: Any) -> str | None:
    """The memory that a sharding asks for, unless it is the device's own."""
    kind = getattr(sharding, "memory_kind", None)
    return None if kind == "device" else kind


def on_mesh(sharding: Any, mesh: AbstractMesh, subject: str, value: Any = None) -> Any:
    """Moves a sharding or a `PartitionSpec` to `mesh`. None stays None.

    Args:
        sharding: What the user gave.
        mesh: The fitted mesh.
        subject: What errors call the array.
        value: The array's shape and dtype, to check against, if they are known.
    """
    sharding = formats.sharding_of(sharding)
    spec, memory = sharding, memory_kind(sharding)
    if isinstance(sharding, NamedSharding):
        spec, own = sharding.spec, sharding.mesh
        if own.size == mesh.size and not own.empty and dict(own.shape) != dict(mesh.shape):
            mesh = own.abstract_mesh.update(abstract_device=mesh.abstract_device)
    elif sharding is None or getattr(sharding, "num_devices", 0) == 1:
        if memory is None:
            return None
        spec = jax.P()
    elif not isinstance(sharding, jax.P):
        raise ProgramError(
            f"the sharding of {subject} is {sharding!r}. Use a PartitionSpec or a NamedSharding."
        )
    _check(spec, mesh, subject, value)
    if mesh.empty:
        return None if memory is None else NamedSharding(ONE_DEVICE, jax.P(), memory_kind=memory)
    return NamedSharding(mesh, spec, memory_kind=memory)


def check_reduced(spec: Any, subject: str) -> None:
    """Refuses an array of which each device holds a term of a sum, and not a slice."""
    if spec.unreduced:
        raise ProgramError(
            f"{subject} has the sharding {spec}, and a bundle neither takes nor returns partial "
            "sums. Reduce it with jax.sharding.reshard."
        )


def _check(spec: Any, mesh: AbstractMesh, subject: str, value: Any) -> None:
    check_reduced(spec, subject)
    if value is not None:
        subject = f"{subject} ({type_text(value.dtype, value.shape)})"
        if len(spec) > len(value.shape):
            raise ProgramError(
                f"{subject} has {len(value.shape)} dimension(s), but its sharding {spec} has "
                f"{len(spec)}. Shorten the spec."
            )
    used: list[str] = []
    for dimension, entry in enumerate(spec):
        axes = [a for a in (entry if isinstance(entry, tuple) else (entry,)) if isinstance(a, str)]
        for axis in axes:
            if axis not in mesh.axis_names:
                known = f"Its axes are {', '.join(mesh.axis_names)}."
                raise ProgramError(
                    f"{subject} has the sharding {spec}, but the mesh has no axis {axis!r}."
                    f"{suggest(axis, mesh.axis_names)} {'Pass mesh=.' if mesh.empty else known}"
                )
            if axis in used:
                raise ProgramError(
                    f"{subject} has the sharding {spec}, which uses {axis!r} twice. An axis can "
                    "split one dimension."
                )
            used.append(axis)
        pieces = math.prod(mesh.shape[axis] for axis in axes)
        if value is not None and value.shape[dimension] % pieces:
            raise ProgramError(
                f"{subject} has the sharding {spec}, but dimension {dimension}, of size "
                f"{value.shape[dimension]}, does not divide into {pieces} on the mesh "
                f"{dict(mesh.shape)}. Pad it, or change the spec or the target."
            )
