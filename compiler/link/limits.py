"""Refuses a program whose plan would not fit a bundle, before any of its code is generated."""

from prejit.compiler.frontend.lowering import Lowering, ProgramError
from prejit.ir import mlir
from prejit.runtime.format import archive, codec
from prejit.runtime.format.records import Kernel, Port
from prejit.sharding.collection import Collection, Value, collect

_SURELY_FITS = 1000  # Arrays or devices. Below this, the check is skipped to save time.


def check_plan(lowering: Lowering) -> None:
    """Raises `ProgramError` if a draft of the plan is too large. The real one is never smaller."""
    arrays = len(lowering.signature.inputs) + len(lowering.outputs) + len(lowering.constants)
    devices = max(p.target.device_count or mlir.partitions(p.module) for p in lowering.pieces)
    if max(arrays, devices) < _SURELY_FITS:
        return
    modules = {id(piece.module): piece.module for piece in lowering.pieces}
    drafts = tuple(dict.fromkeys(_draft(collect(module)) for module in modules.values()))
    if excess := archive.excess(codec.encode(drafts)):
        raise ProgramError(
            f"its plan {excess}. Stack some arguments or results into larger arrays."
        )


def _draft(found: Collection) -> Kernel:
    def port(value: Value) -> Port:
        layout = "{" + ",".join(map(str, reversed(range(len(value.shape))))) + "}"
        return Port(value.shape, value.dtype, value.sharding, layout, value.memory)

    parameters, results = (tuple(map(port, side)) for side in (found.arguments, found.results))
    return Kernel(
        target="",
        module="",
        options=(),
        code="",
        device_order=tuple(range(found.device_count)),
        parameters=parameters,
        results=results,
        aliases=(),
        handlers=(),
    )
