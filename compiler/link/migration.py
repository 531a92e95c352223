"""Converts modules that another release of prejit or jaxlib stored to the current form."""

import copy

from prejit.compiler.frontend import array_layouts
from prejit.compiler.link.objects import Module, Object
from prejit.compiler.target import Target
from prejit.ir import mlir
from prejit.runtime.format.bundle import Blobs


def migrate(stored: Object, config: str) -> Object:
    """The object, with a config's modules rewritten for this jaxlib and without memory layouts.

    Raises:
        ModuleError: A module uses something that only a newer jaxlib has.
    """
    units = [unit for unit in stored.units if unit.config == config]
    read = ((m.module, stored.blobs.read(m.module)) for unit in units for m in unit.modules)
    foreign = {n: d for n, d in read if mlir.is_newer(d) or array_layouts.may_be_named_in(d)}
    if not foreign:
        return stored
    try:
        rewritten = mlir.guarded(stored.name, _rewrite, foreign, stored.name)
    except mlir.ModuleError as error:
        if not any(map(mlir.is_newer, foreign.values())):
            raise
        raise mlir.ModuleError(
            f"{error}\nIt was made with a newer jaxlib than the one here. Use that jaxlib, or "
            "build it from its source here."
        ) from None
    migrated = copy.copy(stored)
    migrated.blobs = Blobs()
    migrated.blobs.include(stored.blobs)

    def replaced(entry: str, module: Module) -> Module:
        if module.module not in rewritten:
            return module
        data, layouts = rewritten[module.module]
        array_layouts.warn(entry, Target.parse(module.target).platform, layouts)
        return module._replace(module=migrated.blobs.add("stablehlo", data))

    migrated.units = tuple(
        unit._replace(modules=tuple(replaced(unit.entry, each) for each in unit.modules))
        if unit.config == config
        else unit
        for unit in stored.units
    )
    return migrated


def _rewrite(modules: dict[str, bytes], label: str) -> dict[str, tuple[bytes, dict[str, str]]]:
    """Each module as it would be stored here, with the layouts that it asked for."""
    rewritten = {}
    for name, data in modules.items():
        module = mlir.parse(data, name=label, trusted=True)
        layouts = array_layouts.drop(module)
        rewritten[name] = mlir.serialize(module), layouts
    return rewritten
