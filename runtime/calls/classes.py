"""Checks and makes the classes and static values of a signature's pytrees.

No module is ever imported for them. A class among the results is the one that an argument brought,
or else the one in its module if that is imported. Otherwise a stand-in takes its place.
"""

import collections
from collections.abc import Sequence
from typing import Any

from prejit.compat import jax_state
from prejit.runtime.calls import nodes, stand_ins, trees
from prejit.runtime.calls.stand_ins import StandIn
from prejit.runtime.errors import ArgumentError
from prejit.runtime.format.signature import Node, Part
from prejit.runtime.statics import origins, reconstruction
from prejit.runtime.statics.fingerprints import Difference, Fingerprint, difference, show
from prejit.runtime.statics.introspection import has_methods
from prejit.runtime.statics.static_text import static_text


class Classes:
    """The fingerprints of one signature. A node of format 1 has none, and is compared as text.

    Each method's `proved` is that of `fingerprints.difference`, for one call.
    """

    def __init__(self, parts: Sequence[Part]) -> None:
        self._parts = parts
        self._classes: dict[int, type] = {}  # Reading a class takes long, so it is done once.
        self._stand_ins: dict[Node, Any] = {}

    def stored(self, index: int) -> Fingerprint:
        """One of the fingerprints."""
        return Fingerprint(self._parts, index)

    def check_value(self, node: Node, value: Any, path: str, proved: dict[int, Any]) -> None:
        """Checks a static argument or leaf."""
        if node.value < 0:
            same = type(value) is Fingerprint or static_text(value) == node.static
            found = None if same else Difference((), repr(value), node.static)
        else:
            found = self._difference(node, value, proved)
        if found is None:
            return
        what = found.describe(path)
        if not found.path and not found.unknown:
            what = f"{path} is {found.given}, but it was fixed to {found.stored} at build time"
        remedy = (
            "Pass the value that was built in" if "." in path or "[" in path else "Leave it out"
        )
        other = "" if found.unknown else ", or add a signature for this value to the build"
        raise ArgumentError(f"argument {what}. {remedy}{other}.")

    def check(self, node: Node, value: Any, static: Any, path: str, proved: dict[int, Any]) -> bool:
        """Checks a container of any class but the standard ones. Returns if it is the node's."""
        cls, name = type(value), type(value).__name__
        is_named_tuple = isinstance(value, tuple) and static is cls
        if isinstance(value, StandIn):
            if node.keys and value._keys not in (node.keys, ()):
                raise trees.differs(path, value, node, " with other fields")
            if node.cls >= 0:
                self._check_class(node, value._class, name, path, proved)
                self._check_fields(node, value._static, name, path, proved)
            return False
        if is_named_tuple and node.keys and value._fields != node.keys:
            raise trees.differs(path, value, node, " with other fields")
        if is_named_tuple and (node.cls < 0 or self._is_plain_record(node, cls)):
            return name == node.label and node.kind == "namedtuple"
        if node.kind != ("namedtuple" if is_named_tuple else "object") or name != node.label:
            raise trees.differs(path, value, node)
        if node.cls >= 0:
            self._check_class(node, cls, name, path, proved)
        if not is_named_tuple:
            if _is_reordered(node, value):
                raise trees.differs(path, value, node, " with its fields in another order")
            self._check_fields(node, static, name, path, proved)
        return True

    def make(self, node: Node, children: list[Any], proved: dict[int, Any]) -> Any:
        """Builds a node of the results whose class no argument had."""
        if node.kind == "static":
            return reconstruction.revive_or_keep(self.stored(node.value), proved)
        if node.cls >= 0 and (real := self._real_instance(node, children, proved)) is not None:
            return real
        if node.kind in ("namedtuple", "object"):
            if node not in self._stand_ins:
                self._stand_ins[node] = stand_ins.maker(node, self._parts)
            return self._stand_ins[node](children)
        keys = map(_literal, node.keys) if node.label == "repr" else node.keys
        items = zip(keys, children, strict=True)
        if node.kind == "defaultdict":
            return collections.defaultdict(None, items)
        return dict(items) if node.kind == "dict" else collections.OrderedDict(items)

    def _real_instance(self, node: Node, children: list[Any], proved: dict[int, Any]) -> Any:
        stored = self.stored(node.cls)
        cls = proved.get(node.cls) or reconstruction.find(stored.opened())
        if not isinstance(cls, type) or self._class_difference(node, cls, proved):
            return None
        if node.kind == "namedtuple":
            return tuple.__new__(cls, children) if getattr(cls, "_fields", 0) == node.keys else None
        try:
            static = reconstruction.revive_or_keep(self.stored(node.value), proved)
            real = nodes.joiner(cls, static, len(children))(children)
            if not (parts := nodes.split(real)) or self._compare(node.value, parts[1], proved):
                return None
        except Exception:  # It is not registered here, or no longer takes what was stored.
            return None
        return None if _is_reordered(node, real) else real

    def _is_plain_record(self, node: Node, cls: type) -> bool:
        """Whether a named tuple may be matched by its fields alone, as a dictionary would be."""
        if has_methods(cls):
            return False
        if node.kind != "namedtuple":
            return True
        own = origins.find(self._parts[node.cls].home)
        return own is None or own is cls or cls.__name__ == node.label

    def _check_class(
        self, node: Node, cls: Any, name: str, path: str, proved: dict[int, Any]
    ) -> None:
        if found := self._class_difference(node, cls, proved):
            raise ArgumentError(
                f"argument {path} is not the {node.label} that the bundle was built for: "
                f"{found.describe(name)}. Pass that class, or rebuild with this one."
            )

    def _class_difference(self, node: Node, cls: Any, proved: dict[int, Any]) -> Difference | None:
        """Compares a node's class. One that can be imported needs only the same module and name."""
        home = cls.opened().home if type(cls) is Fingerprint else origins.home(cls)
        is_named = origins.find(home) is cls if isinstance(cls, type) else "<locals>" not in home
        if home != self._parts[node.cls].home or not is_named:
            return self._compare(node.cls, cls, proved)
        if isinstance(cls, type):
            proved.setdefault(node.cls, cls)
        return None

    def _check_fields(
        self, node: Node, static: Any, name: str, path: str, proved: dict[int, Any]
    ) -> None:
        if node.kind != "object":
            return
        if node.value < 0:
            if static_text(static) == node.static:
                return
            what = f"they are {static_text(static)}, but the bundle was built for {node.static}"
        elif found := self._difference(node, static, proved):
            what = self._by_name(node, found).describe(path)
        else:
            return
        remedy = "Rebuild with these"
        if node.value >= 0 and found and found.unknown:
            remedy = "Keep only plain data and functions there, or pass a tuple of its children"
        raise ArgumentError(
            f"argument {path} is a {name} with the static fields {show(static)}: {what}. {remedy}."
        )

    def _by_name(self, node: Node, found: Difference) -> Difference:
        """Calls a static field by its name, where the class gives it one."""
        part = self._parts[node.value]
        for step, index in part.fields if part.kind == "tuple" else ():
            names = [name for name, at in node.attributes if at == index]
            twins = [name for name, at in part.fields if at == index]
            if found.path[:1] == (step,) and len(names) == len(twins):
                return found._replace(path=(f".{names[twins.index(step)]}", *found.path[1:]))
        return found._replace(path=("static fields", *found.path))

    def _difference(self, node: Node, value: Any, proved: dict[int, Any]) -> Difference | None:
        found = self._compare(node.value, value, proved)
        return found and (
            self._compare(node.untraced, value, proved) if node.untraced >= 0 else found
        )

    def _compare(self, index: int, value: Any, proved: dict[int, Any]) -> Difference | None:
        if index in proved and proved[index] is value:
            return None
        known = collections.ChainMap[int, Any]({}, proved, self._classes)
        found = difference(self.stored(index), value, known)
        proved.update(known.maps[0])
        self._classes.update(
            {at: cls for at, cls in known.maps[0].items() if isinstance(cls, type)}
        )
        return found


def _is_reordered(node: Node, value: Any) -> bool:
    """Whether a class has the fields that it had at the build, but flattens them otherwise."""
    if node.kind != "object" or len(node.keys) < 2:
        return False
    children, _ = jax_state.tree_registry().flatten_one_level_with_keys(value)
    keys = tuple(getattr(key, "name", getattr(key, "key", None)) for key, _ in children)
    return keys != node.keys and set(keys) == set(node.keys)


def _literal(text: Any) -> Any:
    try:
        key = reconstruction.literal(text)
        hash(key)
    except (ValueError, TypeError, SyntaxError):
        return text
    return key
