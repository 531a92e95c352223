"""Lowers a program for a config: traces it once, and makes a piece of each stage that it needs."""

import contextlib
import dataclasses
import functools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
from jax.sharding import AbstractMesh, NamedSharding
from jaxlib.mlir import ir

from prejit.compat import jax_chips, jax_jaxprs, jax_jit
from prejit.compiler.config import CompilationConfig, VirtualDevice
from prejit.compiler.frontend import array_layouts, backend_override, meshes, tracing
from prejit.compiler.frontend.function import FunctionProgram
from prejit.compiler.frontend.lowering import Lowering, Piece, ProgramError
from prejit.compiler.frontend.program import Program
from prejit.compiler.placement import computation, regions, spans
from prejit.compiler.placement.assignment import assign
from prejit.compiler.placement.donation import donations
from prejit.compiler.placement.flattening import Marks, flatten
from prejit.compiler.placement.graph import GraphValue, PlacementError, ProgramGraph
from prejit.compiler.placement.partition import PlacedStage, partition
from prejit.compiler.target import Target
from prejit.ir import functions, mlir
from prejit.sharding import shardy

# With an explicit axis, each operation would get a sharding constraint.
_ONE_DEVICE = meshes.ONE_DEVICE.update(axis_types=(jax.sharding.AxisType.Auto,))


def place(program: Program, config: CompilationConfig) -> Lowering:
    """Lowers a program for a config. It stays whole if all its regions are the default device."""
    if isinstance(program, FunctionProgram):
        target = _meshed_target(program, config)
        lowering = program.lower(target, functools.partial(_lower, program, config))
        asked = dict(program.layouts)
    else:
        lowering, asked = program.place(config), {}
    for piece in lowering.pieces:
        asked |= array_layouts.drop(piece.module)
    array_layouts.warn(lowering.signature.entry, lowering.pieces[0].target.platform, asked)
    return lowering


def _lower(
    program: FunctionProgram, config: CompilationConfig, target: Target, mesh: AbstractMesh
) -> Lowering:
    """Lowers a function under its context, to modules whose shapes are all static."""
    with jax_chips.shown_on_every_mesh(meshes.abstract_device(target)):
        lowering = _split(program, config, target, mesh)
    modules = {id(piece.module): piece.module for piece in lowering.pieces}
    for key, module in modules.items():
        if _calls_polymorphic_export(module):
            modules[key] = mlir.refine(module)
    pieces = (dataclasses.replace(p, module=modules[id(p.module)]) for p in lowering.pieces)
    return dataclasses.replace(lowering, pieces=tuple(pieces))


def _calls_polymorphic_export(module: ir.Module) -> bool:
    """Such an export takes its symbolic sizes, or the platform, as constants."""
    called = (each for each in functions.functions(module) if not functions.is_public(each))
    return any("jax.global_constant" in str(each.attributes.get("arg_attrs")) for each in called)


def _meshed_target(program: FunctionProgram, config: CompilationConfig) -> Target:
    """What the program is traced for: the default target, or else the first that has its mesh."""
    default = _target(config.default_device)
    return next((t for t in (default, *config.primitive_targets) if _fit(program, t)), default)


def _fit(program: FunctionProgram, target: Target) -> AbstractMesh | None:
    try:
        return program.mesh.fit(target)
    except ProgramError:
        return None


def _target(device: VirtualDevice) -> Target:
    assert device.target is not None  # It is canonical.
    return device.target


def _split(
    program: FunctionProgram, config: CompilationConfig, target: Target, mesh: AbstractMesh
) -> Lowering:
    default, marks = config.default_device, Marks()

    with (
        regions.marking(config, target, _as_if_on),
        backend_override.following(regions.current_target),
    ):
        traced = program.trace(mesh)
        named = marks.inside(traced.jaxpr) - {None}
        if not named:
            program.mesh.fit(_target(default))  # All of it is to run there, so the mesh must fit.
        if named <= {default} and target == default.target and not (named and default.memory):
            whole = program.whole(target, mesh, traced)
            piece = dataclasses.replace(whole.pieces[0], first_device=default.index)
            meshes.keep_explicit(piece.module, traced.jaxpr.in_avals, traced.jaxpr.out_avals)
            return dataclasses.replace(whole, pieces=(piece,))
    graph = flatten(traced.jaxpr, marks)
    for value, each in zip(graph.inputs, program.inputs, strict=True):
        value.sharding = meshes.on_mesh(each.sharding, mesh, f"argument {each.path}")
    graph.output_shardings = tuple(jax_jaxprs.result_shardings(traced))
    meshed = default if (default.target, default.index) == (target, 0) else VirtualDevice(target)
    assign(graph, default, meshed if mesh.size > 1 else None)
    stages = partition(graph)
    for stage in stages if len(stages) > 1 else ():
        if _target(stage.device).host_count > 1:
            raise PlacementError(
                f"its regions split it into {len(stages)} stages, and stages hand their results on "
                f"within one host, but {stage.device.target} has several. Use a target of one host."
            )
    pieces, outputs, constants = _Stages(program, graph, target, mesh).lower(stages)
    idle = Piece(_empty_module(target), _target(default), (), default.index) if not pieces else None
    return Lowering(
        program.signature(traced.out_info),
        (idle,) if idle else pieces,
        outputs,
        tuple(tracing.host_constants(constants)),
    )


@contextlib.contextmanager
def _as_if_on(target: Target) -> Iterator[None]:
    """Shows code the target's platform and chip."""
    mesh = jax.sharding.get_abstract_mesh()
    with (
        backend_override.as_if_on(target),
        jax_chips.shown_on_every_mesh(meshes.abstract_device(target)),
        jax.sharding.use_abstract_mesh(meshes.MeshRequest().fit(target) if mesh.empty else mesh),
    ):
        yield


def _empty_module(target: Target) -> ir.Module:
    """A plan has at least one stage, even for a program that returns nothing."""
    return tracing.lower(jax.jit(lambda: ()).trace, target)[1]


class _Edges(NamedTuple):
    """All that a stage's module depends on, besides what it computes and what is donated to it."""

    target: Target
    span: AbstractMesh | None
    operands: tuple[NamedSharding | None, ...]
    results: tuple[NamedSharding | None, ...]


class _Module(NamedTuple):
    """A lowered stage. It takes `constants`, and then its operands at the positions `kept`."""

    module: ir.Module
    constants: Sequence[Any]
    kept: Sequence[int]


class _Stages:
    """Lowers the stages of a graph that was traced for `target` under `mesh`."""

    def __init__(
        self, program: FunctionProgram, graph: ProgramGraph, target: Target, mesh: AbstractMesh
    ) -> None:
        self._program, self._graph, self._target, self._mesh = program, graph, target, mesh
        self._specs = {} if mesh.empty else spans.edge_specs(graph)

    def lower(
        self, stages: Sequence[PlacedStage]
    ) -> tuple[tuple[Piece, ...], tuple[int, ...], list[Any]]:
        """A piece for each stage, the value that is each output, and the constants."""
        graph, fingerprints = self._graph, computation.Fingerprints()
        spanned = {v for stage in stages if self._span(stage.device) for v in stage.operands}
        edges = {stage: self._edges(stage, spanned) for stage in stages}
        kinds = {stage: (fingerprints.of(stage), edges[stage]) for stage in stages}
        given = zip(graph.inputs, self._program.inputs, strict=True)
        donated = donations(graph, stages, {value for value, each in given if each.donated}, kinds)
        modules: dict[Hashable, _Module] = {}
        taken: list[tuple[ir.Module, list[GraphValue]]] = []
        for stage in stages:
            key = kinds[stage], donated[stage]
            if key not in modules:
                modules[key] = self._module(stage, edges[stage], donated[stage])
            module, own, kept = modules[key]
            operands = [GraphValue(None, constant=each) for each in own]
            taken.append((module, operands + [stage.operands[position] for position in kept]))

        constants = {id(v.constant): v.constant for _, own in taken for v in own if _is_constant(v)}
        results = [value for stage in stages for value in stage.results]
        numbers = {key: n for n, key in enumerate((*graph.inputs, *constants, *results))}
        pieces = tuple(
            Piece(
                module,
                _target(stage.device),
                tuple(numbers[id(v.constant) if _is_constant(v) else v] for v in operands),
                stage.device.index,
            )
            for stage, (module, operands) in zip(stages, taken, strict=True)
        )
        return pieces, tuple(numbers[value] for value in graph.outputs), list(constants.values())

    def _span(self, device: VirtualDevice) -> AbstractMesh | None:
        """The mesh of a stage on `device`. Index 0 stands for all of a target that has the mesh."""
        target = _target(device)
        if device.index or (target != self._target and target.device_count is None):
            return None
        mesh = self._mesh if target == self._target else _fit(self._program, target)
        return mesh if mesh is not None and mesh.size > 1 else None

    def _edges(self, stage: PlacedStage, spanned: set[GraphValue]) -> _Edges:
        """Fixes how operands and results lie, but for results that no stage with a mesh reads."""
        span = self._span(stage.device)

        def sharding(value: GraphValue, is_open: bool = False) -> NamedSharding | None:
            memory = stage.device.memory or getattr(value.sharding, "memory_kind", None)
            if memory is None and (self._mesh.empty or is_open):
                return None
            if self._mesh.empty:
                return NamedSharding(_ONE_DEVICE, jax.P(), memory_kind=memory)
            spec = self._specs.get(value) if span else None
            spec = spans.fitted(value, spec, self._mesh, span or self._mesh)
            return NamedSharding(self._mesh, spec, memory_kind=memory)

        results = (sharding(v, not (span and (v in spanned or v.sharding))) for v in stage.results)
        return _Edges(
            _target(stage.device), span, tuple(map(sharding, stage.operands)), tuple(results)
        )

    def _module(self, stage: PlacedStage, edges: _Edges, donated: tuple[int, ...]) -> _Module:
        def stage_of_plan(*operands: Any) -> tuple[Any, ...]:
            loaded = [
                jax.device_put(array, jax.memory.Space.Device) if _is_on_host(sharding) else array
                for array, sharding in zip(operands, edges.operands, strict=True)
            ]
            return tuple(computation.evaluate(stage, loaded))

        def trace() -> Any:
            types = (
                jax.ShapeDtypeStruct(
                    value.type.shape, value.type.dtype, sharding=own, weak_type=value.type.weak_type
                )
                for value, own in zip(stage.operands, edges.operands, strict=True)
            )
            placed: Any = {"out_shardings": edges.results} if any(edges.results) else {}
            traced = jax.jit(stage_of_plan, donate_argnums=donated, **placed).trace(*types)
            self._check_shard_maps(traced.jaxpr, stage.device, edges.span)
            return traced

        with _as_if_on(edges.target):
            lowered, module = tracing.lower(trace, edges.target)
        if self._is_resized(stage.device, edges.span):
            spans.resize(module, edges.span.shape if edges.span else {})
        else:
            shardy.mark_explicit(module, self._mesh.explicit_axes)
        return _Module(module, *jax_jit.lowered_operands(lowered))

    def _is_resized(self, device: VirtualDevice, span: AbstractMesh | None) -> bool:
        if self._mesh.empty:  # The code may still bring a mesh of its own.
            return bool(device.index) or _target(device).device_count == 1
        return bool(span.shape != self._mesh.shape if span else self._mesh.size > 1)

    def _check_shard_maps(
        self, jaxpr: Any, device: VirtualDevice, span: AbstractMesh | None
    ) -> None:
        for equation in tracing.equations(jaxpr) if self._is_resized(device, span) else ():
            if equation.primitive.name == "shard_map" and equation.params["mesh"].size > 1:
                raise PlacementError(
                    f"{jax_jaxprs.source_line(equation)}: this shard_map is over "
                    f"{equation.params['mesh'].size} devices, but its region on {device} has "
                    f"{span.size if span else 1}. Place it at index 0 of a target whose layout "
                    "has that many."
                )


def _is_constant(value: GraphValue) -> bool:
    return value.constant is not None


def _is_on_host(sharding: NamedSharding | None) -> bool:
    return sharding is not None and sharding.memory_kind not in (None, "device")
