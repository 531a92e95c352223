"""Binds the arguments of a call to a signature's parameters, as Python would."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from prejit.runtime.calls import nodes
from prejit.runtime.calls.trees import Match, Pattern, Tree, Trees
from prejit.runtime.errors import ArgumentError
from prejit.runtime.format.signature import Node

_NUMBERS = (int, float, complex, np.generic)


class CallWarning(UserWarning):
    """A call ran, but perhaps not as its caller meant."""


class Argument:
    """One argument of a signature."""

    def __init__(self, name: str, tree: Tree) -> None:
        self.name, self.tree = name, tree


class Call:
    """A call that fits a signature.

    Attributes:
        match: Its pytrees.
        values: What the check made of the leaves.
        patterns: What each argument was taken for: those by position, then those by name, sorted.
        repeats: Whether any call with the same structure, types and static values is bound alike.
        warning: Why Python would have read the call otherwise, or "".
    """

    def __init__(
        self, match: Match, values: list[Any], patterns: list[Pattern], warning: str
    ) -> None:
        self.match, self.values, self.patterns = match, values, patterns
        self.repeats, self.warning = True, warning


class Parameters:
    """The arguments that a signature takes.

    Attributes:
        arguments: Those that the build gave, in the order of their leaves.
        order: The name of each that a call may give by position.
    """

    def __init__(self, trees: Trees) -> None:
        signature = trees.signature
        by_position, by_name = trees.arguments.children
        names = (*signature.parameters, *map(str, by_name.node.keys))
        given = zip(names, by_position.children + by_name.children, strict=True)
        self.arguments = {name: Argument(name, tree) for name, tree in given}
        self._trees, self._declared = trees, signature.declared
        self._defaults = {each.name: each.default for each in self._declared if each.default >= 0}
        named = [each.name for each in self._declared if each.by_position and "*" not in each.name]
        self.order = [*signature.parameters, *named[len(signature.parameters) :]]
        self._dynamic = [n for n in signature.parameters if not _is_static(self.arguments[n])]
        self._fixed = {  # A default that the build relied on is as fixed as a static argument.
            name: Argument(name, Tree(Node("static", value=default), (), -2, range(0)))
            for name, default in self._defaults.items()
            if name not in self.arguments
        }

    def find(self, arg: int | str) -> Argument:
        """An argument by its position or its name."""
        name = self.order[arg] if isinstance(arg, int) and 0 <= arg < len(self.order) else str(arg)
        if found := self.arguments.get(name) or self._fixed.get(name):
            return found
        raise ArgumentError(f"there is no argument {arg!r}. The arguments are {self}.")

    def bind(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        check: Callable[[list[Any]], list[Any]],
    ) -> Call:
        """Reads a call as Python does, or else as one that leaves out its static arguments.

        Args:
            args: The positional arguments.
            kwargs: The others.
            check: Is given the leaves, and raises ArgumentError if they do not fit.
        """

        def read(order: Sequence[str]) -> Call:
            return self._read(order, args, kwargs, check)

        by_name = sum(name in kwargs for name in self._trees.signature.parameters)
        if (
            len(args) + by_name > len(self._dynamic)
            or self._dynamic[: len(args)] == self.order[: len(args)]
        ):
            return read(self.order)
        if not self._python_binds(len(args), kwargs):
            return read(self._dynamic)
        at = next(i for i, name in enumerate(self._dynamic) if name != self.order[i])
        static, other = self.order[at], self._dynamic[at]
        try:
            call = read(self.order)
        except ArgumentError:
            call = read(self._dynamic)
            call.warning = (
                f"argument {at} is taken for {other}, because the static argument {static} is left "
                f"out, but Python would take it for {static}. Pass {static} too."
            )
            call.repeats = not any(isinstance(leaf, _NUMBERS) for leaf in nodes.flatten(args[at]))
            return call
        with contextlib.suppress(ArgumentError):
            read(self._dynamic)
            call.warning = (
                f"argument {at} is taken for {static}, as Python would, but it could also be "
                f"{other} with the static argument {static} left out. Pass it by name."
            )
            call.repeats = False
        return call

    def _python_binds(self, count: int, kwargs: Mapping[str, Any]) -> bool:
        given = {*self.order[:count], *kwargs}
        required = (
            each.name for each in self._declared if each.default < 0 and "*" not in each.name
        )
        return (
            bool(self._declared)
            and len(given) == count + len(kwargs)
            and given.issuperset(required)
        )

    def _read(
        self,
        order: Sequence[str],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        check: Callable[[list[Any]], list[Any]],
    ) -> Call:
        given = dict(zip(order, args, strict=False))
        known = {**self.arguments, **self._fixed}
        unknown = kwargs.keys() - known.keys() | kwargs.keys() & given.keys()
        if len(args) > len(order) or unknown:
            extra = f"argument {min(unknown)!r}" if unknown else f"{len(args)} arguments"
            raise ArgumentError(f"did not expect {extra}. It takes {self}.")
        given.update(sorted(kwargs.items()))
        match, patterns, warning = Match(self._trees), {}, ""
        for name, argument in known.items():
            if name in given:
                patterns[name] = match.visit(argument.tree, given[name], name)
            elif _is_static(argument):
                warning = warning or self._other_default(argument)
            else:
                match.visit(argument.tree, self._default(name), name)
        warning = warning or match.warning
        return Call(match, check(match.leaves), [patterns[name] for name in given], warning)

    def _default(self, name: str) -> Any:
        if name in self._defaults:
            from prejit.runtime.statics import reconstruction

            with contextlib.suppress(LookupError):
                return reconstruction.revive(self._trees.classes.stored(self._defaults[name]))
        raise ArgumentError(f"argument {name} is missing. It takes {self}.")

    def _other_default(self, argument: Argument) -> str:
        """The warning for leaving out a static argument whose default is not what was built in."""
        name, node = argument.name, argument.tree.node
        if self._defaults.get(name, node.value) == node.value:
            return ""
        from prejit.runtime.statics.fingerprints import difference

        built, default = map(self._trees.classes.stored, (node.value, self._defaults[name]))
        if not difference(built, default):
            return ""
        return (
            f"the static argument {name} is left out, so it is {built!r} as at build time, but "
            f"Python would use its default, {default!r}. Pass {name} to say which is meant."
        )

    def __str__(self) -> str:
        keywords = [f"{name}=" for name in self.arguments if name not in self.order]
        return f"({', '.join([*self.order, *keywords])})"


def _is_static(argument: Argument) -> bool:
    return argument.tree.node.kind == "static"
