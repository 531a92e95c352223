"""Matches a call's pytrees against a signature's, and builds the pytree of its results.

Classes and static values are left to `classes.py`, which most bundles never import.
"""

import collections
import functools
import reprlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from prejit.runtime.calls import nodes
from prejit.runtime.errors import ArgumentError
from prejit.runtime.format.signature import Node, Signature

if TYPE_CHECKING:
    from prejit.runtime.calls.classes import Classes

MAX_DEPTH = 100

Pattern = int | list["Pattern"] | None
"""What a value was taken for: an input, by its number; a node, by its children; or static."""

_DICTIONARIES = ("dict", "ordereddict", "defaultdict")
_KINDS = {"leaf", "static", "none", "tuple", "list", "namedtuple", "object", *_DICTIONARIES}


class Tree:
    """A node with its children, its place among the nodes, and the numbers of its leaves."""

    def __init__(
        self, node: Node, children: tuple["Tree", ...], position: int, leaves: range
    ) -> None:
        self.node, self.children, self.position, self.leaves = node, children, position, leaves


def parse(listed: Sequence[Node], leaves: int) -> Tree:
    """Nests a list of nodes that has that many leaves, or raises ValueError."""
    remaining = iter(enumerate(listed))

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
        originals: The objects that its unknown parts stand for, if this process built it.
    """

    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self.originals: dict[int, Any] = {}
        self.arguments = parse(signature.arguments, len(signature.inputs))
        self.results = parse(signature.results, len(signature.outputs))
        numbers = (number for leaf in signature.outputs for number in leaf.weak_with)
        if not all(0 <= number < len(signature.inputs) for number in numbers):
            raise ValueError("a result names an argument that the signature does not have")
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
        nodes: What rebuilds each node of the caller's own class, or each static one, by position.
        proved: The objects that were found equal to the signature's parts, by position.
        warning: How the function might have read the arguments otherwise, or "".
    """

    def __init__(self, trees: Trees) -> None:
        self._trees = trees
        self.leaves: list[Any] = []
        self.nodes: dict[int, Any] = {}
        self.proved = dict(trees.originals)
        self.warning = ""

    def visit(self, tree: Tree, value: Any, path: str) -> Pattern:
        """Flattens a value, or raises ArgumentError with the path of what differs."""
        node = tree.node
        if node.kind == "static":
            self._trees.classes.check_value(node, value, path, self.proved)
            self.nodes[tree.position] = value
            return None
        opened = nodes.split(value)
        if node.kind == "leaf" and opened is None:
            self.leaves.append(value)
            return tree.leaves.start
        if node.kind == "leaf" or opened is None or (value is None) != (node.kind == "none"):
            raise differs(path, value, node)
        children, static = opened
        order = list(range(len(children)))
        if type(value) in nodes.DICTIONARIES and (node.keys or node.kind in _DICTIONARIES):
            order = _order(node, value, path)
            if type(value) is collections.OrderedDict and order != sorted(order):
                self._check_reordering(node, value, path)
            own_class = type(value).__name__.lower() == node.kind and order == sorted(order)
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
        by_attribute = node.kind in ("namedtuple", "object") and node.keys
        patterns: list[Pattern] = [None] * node.size
        for key, subtree, at in zip(node.keys or order, tree.children, order, strict=True):
            step = f".{key}" if by_attribute else f"[{key!r}]"
            patterns[at] = self.visit(subtree, children[at], path + step)
        return patterns

    def _check_reordering(self, node: Node, items: Any, path: str) -> None:
        """Under `jax.jit`, the function would meet the items in the caller's order."""
        complaint = (
            f"argument {path} is an OrderedDict of {reprlib.repr(list(items))}, but the bundle was "
            f"built for the order {reprlib.repr(list(node.keys))}. Pass dict({path}) to match them "
            "by key, or rebuild with this order."
        )
        if node.kind == "ordereddict":
            raise ArgumentError(complaint)
        if node.kind in _DICTIONARIES:  # Such as a checkpoint's weights, which are read by key.
            self.warning = complaint

    def build(self, tree: Tree, leaves: Iterator[Any], is_argument: bool = False) -> Any:
        """Builds the results, or an argument again."""
        node = tree.node
        if node.kind == "leaf":
            return next(leaves)
        children = [self.build(child, leaves, is_argument) for child in tree.children]
        if (source := tree.position if is_argument else node.source) in self.nodes:
            own = self.nodes[source]
            if node.kind == "static":
                return own
            return nodes.joiner(own[0], own[1], len(children))(children)
        if node.kind in ("none", "list", "tuple"):
            return {"none": None, "list": children, "tuple": tuple(children)}[node.kind]
        if node.kind in ("dict", "ordereddict") and not node.label:
            kind = dict if node.kind == "dict" else collections.OrderedDict
            return kind(zip(node.keys, children, strict=True))
        return self._trees.classes.make(node, children, self.proved)


def _order(node: Node, dictionary: Any, path: str) -> list[int]:
    """Where each of the node's keys is among a dictionary's children."""
    keys = [repr(key) if node.label == "repr" else key for key in nodes.keys(dictionary)]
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
    order = [positions[key] for key in node.keys]
    for key, at in zip(node.keys, order, strict=True):
        if type(key) is not str and repr(nodes.plain_key(keys[at])) != repr(key):
            raise ArgumentError(
                f"argument {path} has the key {keys[at]!r}, but the bundle was built for {key!r}. "
                "Pass that key, or rebuild with this one."
            )
    return order


def differs(path: str, value: Any, node: Node, detail: str = "") -> ArgumentError:
    """The error for a value that is not the container, or the array, that a node is."""
    found = "None" if value is None else f"a {type(value).__name__}{detail}"
    name = node.kind if node.label in ("", "repr") else node.label
    items = ", ".join(map(str, node.keys[:8])) or f"{node.size} items"
    wanted = {"leaf": "an array", "none": "None"}.get(node.kind, f"a {name} of {items}")
    return ArgumentError(
        f"argument {path} is {found}, but the bundle was built for {wanted}. Pass that, or rebuild."
    )
