"""Matches a call's pytrees against a signature's, and builds the pytree of its results.

Classes and static values are left to `classes.py`, which most bundles never import.
"""

import collections
import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from prejit.compat import jaxlib_runtime
from prejit.runtime.errors import ArgumentError
from prejit.runtime.format.records import Node, Signature

if TYPE_CHECKING:
    from prejit.runtime.calls.classes import Classes

MAX_DEPTH = 100

UNFLATTENABLE = (TypeError, ValueError, RecursionError, SystemError)
"""What jaxlib raises for keys that do not sort, arrays among static fields, and deep nesting."""

_DICTIONARIES = ("dict", "ordereddict", "defaultdict")
_DICTIONARY_TYPES = (dict, collections.OrderedDict, collections.defaultdict)
_KINDS = {"leaf", "static", "none", "tuple", "list", "namedtuple", "object", *_DICTIONARIES}


class Tree(NamedTuple):
    """A node with its children, its place among the nodes, and the numbers of its leaves."""

    node: Node
    children: tuple["Tree", ...]
    position: int
    leaves: range


def parse(nodes: Sequence[Node], leaves: int) -> Tree:
    """Nests a list of nodes that has that many leaves, or raises ValueError."""
    remaining = iter(enumerate(nodes))

    def take(first: int, depth: int) -> Tree:
        position, node = next(remaining, (0, None))
        if node is None or node.kind not in _KINDS or len(node.keys) not in (0, node.size):
            raise ValueError("a pytree is malformed")
        if depth > MAX_DEPTH:
            raise ValueError(f"a pytree is nested more than {MAX_DEPTH} deep")
        children, end = [], first + (node.kind == "leaf")
        for _ in range(node.size):
            children.append(take(end, depth + 1))
            end = children[-1].leaves.stop
        return Tree(node, tuple(children), position, range(first, end))

    tree = take(0, 0)
    if len(tree.leaves) != leaves or next(remaining, None):
        raise ValueError("a pytree does not match its leaves")
    return tree


class Trees:
    """The arguments and the results of a signature. Raises ValueError if they are malformed.

    Attributes:
        has_statics: Whether a call or a result can hold a static value.
        originals: The objects that its unknown parts stand for, if this process built it.
    """

    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self.originals: dict[int, Any] = {}
        self.arguments = parse(signature.arguments, len(signature.inputs))
        self.results = parse(signature.results, len(signature.outputs))
        nodes = signature.arguments + signature.results
        self.has_statics = bool(signature.parts) or any(node.static for node in nodes)
        if not all(-1 <= index < len(signature.parts) for index in _references(signature)):
            raise ValueError("a signature names a fingerprint that it does not have")

    @functools.cached_property
    def classes(self) -> "Classes":
        """What compares and makes the signature's classes and static values."""
        from prejit.runtime.calls.classes import Classes

        return Classes(self.signature.parts)


def _references(signature: Signature) -> Iterator[int]:
    for node in (*signature.arguments, *signature.results):
        if node.kind != "leaf":
            yield from (node.cls, node.value, node.untraced, *(at for _, at in node.attributes))
    yield from (each.default for each in signature.declared)
    yield from (at for part in signature.parts for _, at in part.fields)


class Match:
    """Flattens the arguments of one call, and keeps what building its results will need.

    Attributes:
        leaves: The arrays so far, in the signature's order.
        in_order: Whether that is the order in which the arguments themselves flatten.
        is_array: For each leaf of the arguments, whether it is in `leaves` or is static.
        statics: The static fields of each node so far, and `...` for each static argument or leaf.
        nodes: What rebuilds each node of the caller's own class, or each static one, by position.
        proved: The objects that were found equal to the signature's parts, by position.
    """

    def __init__(self, trees: Trees) -> None:
        self._trees, self._registry = trees, jaxlib_runtime.tree_registry()
        self.leaves: list[Any] = []
        self.in_order = True
        self.is_array: list[bool] = []
        self.statics: list[Any] = []
        self.nodes: dict[int, Any] = {}
        self.proved = dict(trees.originals)

    def visit(self, tree: Tree, value: Any, path: str) -> None:
        """Flattens a value, or raises ArgumentError with the path of what differs."""
        node = tree.node
        if node.kind == "static":
            self._trees.classes.check_value(node, value, path, self.proved)
            self.nodes[tree.position] = value
            self.statics.append(...)
            try:
                self.is_array += [False] * len(self._registry.flatten(value)[0])
            except UNFLATTENABLE:
                self.in_order = False
            return
        opened = self._registry.flatten_one_level(value)
        if node.kind == "leaf" and opened is None:
            self.leaves.append(value)
            self.is_array.append(True)
            return
        if node.kind == "leaf" or opened is None or (value is None) != (node.kind == "none"):
            raise differs(path, value, node)
        children, static = list(opened[0]), opened[1]
        if type(value) in _DICTIONARY_TYPES and (node.keys or node.kind in _DICTIONARIES):
            keys = list(value) if isinstance(value, collections.OrderedDict) else sorted(value)
            order = _order(node, [repr(k) if node.label == "repr" else k for k in keys], path)
            own_class = type(value).__name__.lower() == node.kind and order == sorted(order)
            self.in_order &= order == sorted(order)
            children = [children[position] for position in order]
        elif node.kind in _DICTIONARIES:
            raise differs(path, value, node)
        else:
            plain = value is None or type(value) in (tuple, list)
            own_class = not plain and self._trees.classes.check(
                node, value, static, path, self.proved
            )
        if len(children) != node.size:
            raise differs(path, value, node, f" that has {len(children)} items")
        if own_class:
            self.nodes[tree.position] = type(value), static
            self.statics += [static] * (node.kind == "object")
        by_attribute = node.kind in ("namedtuple", "object") and node.keys
        for key, subtree, child in zip(
            node.keys or range(node.size), tree.children, children, strict=True
        ):
            self.visit(subtree, child, f"{path}.{key}" if by_attribute else f"{path}[{key!r}]")

    def build(self, tree: Tree, leaves: Iterator[Any], is_argument: bool = False) -> Any:
        """Builds the results, or an argument again."""
        node = tree.node
        if node.kind == "leaf":
            return next(leaves)
        children = [self.build(child, leaves, is_argument) for child in tree.children]
        if (source := tree.position if is_argument else node.source) in self.nodes:
            own = self.nodes[source]
            return own if node.kind == "static" else join(own, children)
        if node.kind in ("none", "list", "tuple"):
            return {"none": None, "list": children, "tuple": tuple(children)}[node.kind]
        if node.kind in ("dict", "ordereddict") and not node.label:
            kind = dict if node.kind == "dict" else collections.OrderedDict
            return kind(zip(node.keys, children, strict=True))
        return self._trees.classes.make(node, children, self.proved)


def join(node_data: tuple[type, Any], children: Sequence[Any]) -> Any:
    """The node of a class, with its static data, that has these children."""
    registry = jaxlib_runtime.tree_registry()
    slots = [registry.flatten(0)[1]] * len(children)
    return jaxlib_runtime.TreeDef.from_node_data_and_children(registry, node_data, slots).unflatten(
        children
    )


def _order(node: Node, keys: Sequence[Any], path: str) -> list[int]:
    """Where each of the node's keys is among a dictionary's."""
    positions = {key: position for position, key in enumerate(keys)}
    for key in node.keys:
        if key not in positions:
            raise ArgumentError(
                f"argument {path} has no key {key!r}. Add it, or rebuild without it."
            )
    if len(positions) != node.size:
        extra = next(key for key in keys if key not in node.keys)
        raise ArgumentError(
            f"argument {path} has the key {extra!r}, which the bundle was not built for. "
            "Remove it, or rebuild with it."
        )
    return [positions[key] for key in node.keys]


def differs(path: str, value: Any, node: Node, detail: str = "") -> ArgumentError:
    """The error for a value that is not the container, or the array, that a node is."""
    found = "None" if value is None else f"a {type(value).__name__}{detail}"
    name = node.kind if node.label in ("", "repr") else node.label
    items = ", ".join(map(str, node.keys[:8])) or f"{node.size} items"
    wanted = {"leaf": "an array", "none": "None"}.get(node.kind, f"a {name} of {items}")
    return ArgumentError(
        f"argument {path} is {found}, but the bundle was built for {wanted}. Pass that, or rebuild."
    )
