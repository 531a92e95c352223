"""Writes a kernel as a module, by cloning its first stage's operations and locations."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func, stablehlo

from prejit.compiler.folding import kinds
from prejit.compiler.folding.graph import FunctionGraph, GraphNode, meshes
from prejit.compiler.folding.kernels import Index, SharedKernel, Source
from prejit.compiler.folding.kinds import Value
from prejit.ir import functions, mlir


def write(
    original: ir.Module,
    graph: FunctionGraph,
    kernel: SharedKernel,
    aliases: Sequence[tuple[int, int]],
) -> ir.Module:
    """A module whose `main` is the kernel, in the context of the one that `graph` was read from."""
    with original.context, ir.Location.unknown():
        parameters = [type_of(graph, source) for source in kernel.parameters]
    makers = (kernel.makers[number] for number in kernel.results)
    results = [kernel.instructions[position].kind.results[n] for position, n in makers]
    with new_main(original, parameters, results) as (module, main):
        if aliases:
            marks = [ir.DictAttr.get({})] * len(parameters)
            for parameter, result in aliases:
                number = ir.IntegerAttr.get(ir.IntegerType.get_signless(32), result)
                marks[parameter] = ir.DictAttr.get({"tf.aliasing_output": number})
            main.attributes["arg_attrs"] = ir.ArrayAttr.get(marks)
        func.ReturnOp(Scope(kernel, list(main.arguments).__getitem__).write_all())
    return module


@contextlib.contextmanager
def new_main(
    original: ir.Module, parameters: Sequence[ir.Type], results: Sequence[ir.Type]
) -> Iterator[tuple[ir.Module, Any]]:
    """Yields a module with the original's attributes, and an empty `main` to write into."""
    with original.context, ir.Location.unknown():
        module = ir.Module.create()
        for name in original.operation.attributes:
            module.operation.attributes[name] = original.operation.attributes[name]
        for mesh in meshes(original):
            mesh.clone(ir.InsertionPoint(module.body))
        define: Any = func.FuncOp  # Its stubs describe another constructor.
        main = define(
            "main", (parameters, results), visibility="public", ip=ir.InsertionPoint(module.body)
        )
        with ir.InsertionPoint(main.add_entry_block()):
            yield module, main
        _copy_functions(original, module)


class Scope:
    """Writes a kernel's instructions into one block. Floating ones are written at their first use.

    Args:
        kernel: Has the instructions.
        parameter: Gives the value of a parameter, by its number.
        written: The results of the instructions that have been written, by position.
    """

    def __init__(
        self,
        kernel: SharedKernel,
        parameter: Callable[[int], Value],
        written: dict[int, list[Value]] | None = None,
    ) -> None:
        self._kernel, self._parameter = kernel, functools.cache(parameter)
        self.written = {} if written is None else written
        self._floating: dict[tuple[Any, ...], list[Value]] = {}

    def write_all(self) -> list[Value]:
        """Writes the whole kernel, and returns its results."""
        for position in self._kernel.anchored:
            self.written[position] = self.write(position)
        return self.results()

    def write(self, position: int) -> list[Value]:
        """Writes one instruction, and returns its results."""
        instruction, node = self._kernel.instructions[position], self._kernel.nodes[position]
        operands = [self._own(at) if at >= 0 else self._slot(~at) for at in instruction.operands]
        literals = list(map(self._slot, instruction.literals))
        passed = tuple(isinstance(each, ir.Value) for each in literals)
        key = instruction.kind, passed, *operands, *literals
        if not node.floating or key not in self._floating:
            self._floating[key] = _emit(node, operands, literals if any(passed) else [])
        return self._floating[key]

    def results(self) -> list[Value]:
        """The kernel's results. Call this after writing its instructions."""
        return list(map(self._own, self._kernel.results))

    def _own(self, number: int) -> Value:
        position, result = self._kernel.makers[number]
        return (self.written.get(position) or self.write(position))[result]

    def _slot(self, number: int) -> Any:
        filling = self._kernel.slots[number]
        return self._parameter(filling) if isinstance(filling, int) else filling


def constant(literal: Index | ir.Attribute) -> Value:
    """Writes a constant."""
    if isinstance(literal, Index):
        number = ir.IntegerAttr.get(ir.IntegerType.get_signless(32), literal.start)
        literal = ir.DenseElementsAttr.get_splat(_index_type(), number)
    value: Value = stablehlo.constant(literal)
    return value


def type_of(graph: FunctionGraph, source: Source) -> Any:
    """The type of what fills a slot."""
    if isinstance(source, int):
        return graph.types[source]
    return _index_type() if isinstance(source, Index) else source.type


def _index_type() -> ir.Type:
    return ir.RankedTensorType.get((), ir.IntegerType.get_signless(32))


def _emit(node: GraphNode, operands: list[Value], literals: list[Any]) -> list[Value]:
    """Writes one node. `literals` is empty unless some of them come as parameters."""
    if node.operation is None:
        return operands
    if literals and node.kind.name == kinds.CONSTANT:
        return literals
    if literals:
        with node.operation.location:
            starts = [constant(each) if isinstance(each, Index) else each for each in literals]
            sizes = ir.DenseI64ArrayAttr.get(ir.RankedTensorType(node.kind.results[0]).shape)
            return [stablehlo.dynamic_slice(operands[0], starts, sizes)]
    clone = node.operation.clone().operation
    count = len(clone.operands)
    if len(operands) > count:
        outer = dict(zip(node.captures, operands[count:], strict=True))
        for operation in mlir.walk(clone):
            for position, value in enumerate(operation.operands):
                if value in outer:
                    operation.operands[position] = outer[value]
    for position in range(count):
        clone.operands[position] = operands[position]
    return list(clone.results)


def _copy_functions(original: ir.Module, module: ir.Module) -> None:
    """Adds the functions that the module names, and those that they name."""
    absent = {functions.name_of(each): each for each in functions.functions(original)}
    pending = mlir.walk(module)

    def visit(operation: ir.Operation) -> ir.WalkResult:
        pending.append(operation)
        return ir.WalkResult.ADVANCE

    for operation in pending:
        for name in kinds.named_functions(operation):
            if name in absent:
                absent.pop(name).clone(ir.InsertionPoint(module.body)).operation.walk(visit)
