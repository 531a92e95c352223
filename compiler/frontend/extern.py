"""`extern`: a call to a function that another object defines."""

from collections.abc import Callable
from typing import Any

import jax
import jax.extend.core
from jax.interpreters import ad, batching, mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from prejit.compiler.frontend import signatures
from prejit.compiler.frontend.filtering import is_array
from prejit.compiler.frontend.lowering import (
    EXTERN_ARGUMENTS,
    EXTERN_CALL,
    ExternCall,
    ProgramError,
)
from prejit.compiler.frontend.signatures import Static
from prejit.runtime.format import codec

_extern = jax.extend.core.Primitive("extern")
_extern.multiple_results = True


def extern(name: str, result_shapes: Any) -> Callable[..., Any]:
    """Declares a function that linking supplies, possibly a different one for each target.

    The definition is the program called `name` that takes the call's arguments, which are bound
    as Python binds them. Linking inlines it, so the call costs nothing at run time.

    Args:
        name: The symbol.
        result_shapes: A pytree of `jax.ShapeDtypeStruct`s or arrays, or a function from the call's
            arguments to one.
    """
    if not isinstance(name, str) or not name:
        raise ProgramError(f"extern takes the symbol's name first, not {name!r}.")

    def call(*args: Any, **kwargs: Any) -> Any:
        shapes = result_shapes(*args, **kwargs) if callable(result_shapes) else result_shapes
        leaves, tree = jax.tree.flatten(shapes)
        if not all(hasattr(leaf, "shape") and hasattr(leaf, "dtype") for leaf in leaves):
            raise ProgramError(
                f"The results of extern {name!r} are {shapes!r}. Give jax.ShapeDtypeStructs."
            )
        types = tuple(
            jax.core.ShapedArray(leaf.shape, jax.dtypes.canonicalize_dtype(leaf.dtype, True))
            for leaf in leaves
        )
        operands = list(filter(is_array, jax.tree.leaves((args, kwargs))))
        typed = jax.tree.map(lambda x: jax.typeof(x) if is_array(x) else Static(x), (args, kwargs))
        names = [f"args[{position}]" for position in range(len(args))]
        results = jax.tree.unflatten(tree, types)
        described = signatures.describe(name, names, typed[0], typed[1], results)
        how = codec.encode(ExternCall(described, _is_sorted(args), _is_sorted(shapes))).decode()
        return jax.tree.unflatten(tree, _extern.bind(*operands, name=name, types=types, how=how))

    return call


def _is_sorted(tree: Any) -> bool:
    """Whether JAX flattens each dict of a pytree in the order in which it was written."""
    found = jax.tree.leaves(tree, is_leaf=lambda node: type(node) is dict)
    dicts = [each for each in found if type(each) is dict]
    return all(list(d) == sorted(d) and _is_sorted(list(d.values())) for d in dicts)


def _run(*_: Any, name: str, **__: Any) -> Any:
    raise ProgramError(
        f"extern {name!r} has no definition until it is linked. Call it inside a Program, and link "
        "that with the object that defines it."
    )


def _lower(context: Any, *operands: Any, name: str, types: Any, how: str) -> Any:
    results = [mlir.aval_to_ir_type(context.module_context, kind) for kind in context.avals_out]
    call = stablehlo.CustomCallOp(
        results, operands, EXTERN_CALL, backend_config=ir.StringAttr.get(name)
    )
    described: dict[str, ir.Attribute] = {EXTERN_ARGUMENTS: ir.StringAttr.get(how)}
    call.attributes["mhlo.frontend_attributes"] = ir.DictAttr.get(described)
    return call.results


def _differentiate(*_: Any, name: str, **__: Any) -> Any:
    raise ProgramError(
        f"extern {name!r} cannot be differentiated: its definition is not known yet. Wrap it in "
        "jax.custom_vjp, with another extern for the backward pass."
    )


def _batch(operands: Any, axes: Any, **parameters: Any) -> Any:
    """The definition takes one example, so a batch is a loop."""
    pairs = list(zip(operands, axes, strict=True))
    mapped = [jax.numpy.moveaxis(operand, axis, 0) for operand, axis in pairs if axis is not None]

    def one(example: Any) -> Any:
        rest = iter(example)
        return _extern.bind(*(o if axis is None else next(rest) for o, axis in pairs), **parameters)

    results = jax.lax.map(one, mapped)
    return results, [0] * len(results)


_extern.def_impl(_run)
_extern.def_abstract_eval(lambda *_, types, **__: types)
mlir.register_lowering(_extern, _lower)
ad.primitive_jvps[_extern] = _differentiate
batching.primitive_batchers[_extern] = _batch
