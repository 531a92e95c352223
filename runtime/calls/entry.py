"""An entry point: picks a signature for each call, and keeps repeated calls out of Python."""

import contextlib
import functools
import operator
import sys
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from prejit.compat import jaxlib_runtime
from prejit.runtime.calls import leaves
from prejit.runtime.calls.overload import Overload, SignatureInfo
from prejit.runtime.calls.parameters import Call, CallWarning
from prejit.runtime.calls.trees import Match, Tree
from prejit.runtime.cluster import cluster
from prejit.runtime.errors import ArgumentError
from prejit.runtime.format.records import Leaf
from prejit.runtime.pjrt.repeater import Made, Repeater

T = TypeVar("T")


class Entry:
    """A function in a loaded bundle. Call it as the original was called. Threads may share it.

    A call returns as soon as the work is launched, and its results stay on their devices until
    they are read. As with `jax.jit`, do not change a numpy argument before that work is done.

    Attributes:
        name: The entry point's name.
        call: What calling the entry does, for now. It changes as calls show what they need.
    """

    call: Callable[..., Any]

    def __init__(self, name: str, overloads: Sequence[Overload], bound: Sequence[Any] = ()) -> None:
        self.name = name
        self._overloads = list(overloads)
        self._bound = tuple(bound)
        self._derived: weakref.WeakSet[Entry] = weakref.WeakSet()
        self._forget_calls()

    # A property, so that no Python frame stands between the caller and the dispatcher.
    __call__: Callable[..., Any] = property(operator.attrgetter("call"))  # type: ignore[assignment]

    @property
    def signatures(self) -> tuple[SignatureInfo, ...]:
        """The paths, shapes, dtypes and shardings of each way to call it."""
        return tuple(overload.info() for overload in self._overloads)

    def put(self, value: Any, arg: int | str = 0) -> Any:
        """Shards and transfers one argument once, for many calls and for other entry points.

        Args:
            value: The argument's pytree. A leaf may be a callback that is given a tuple of
                slices and returns that part of the array. Numpy arrays are copied.
            arg: The argument's position or name.
        """

        def check(overload: Overload) -> tuple[Tree, Match, list[Any], Sequence[Leaf]]:
            (name, tree), match = overload.parameters.find(arg), Match(overload.trees)
            match.visit(tree, value, name)
            inputs = overload.signature.inputs[tree.leaves.start : tree.leaves.stop]
            return tree, match, overload.check(match.leaves, tree.leaves), inputs

        def distance(fit: Any) -> int:
            _, (_, match, _, inputs) = fit
            return sum(map(leaves.distance, match.leaves, inputs))

        overload, (tree, match, values, inputs) = min(self._fitting(check), key=distance)
        weak = map(leaves.is_weak, match.leaves, inputs)
        with self._in_our_words():
            placed = list(map(overload.put, values, tree.leaves, weak))
        return match.build(tree, iter(placed), is_argument=True)

    def bind(self, *args: Any) -> "Entry":
        """Fixes the leading arguments, such as weights, so that calls do not pay to check them."""
        first = len(self._bound)
        placed = [self.put(value, position) for position, value in enumerate(args, first)]
        for overload in self._overloads:
            for argument in map(
                overload.parameters.find, overload.parameters.order[first : first + len(args)]
            ):
                if any(overload.signature.inputs[n].donated for n in argument.tree.leaves):
                    raise ArgumentError(
                        f"{self.name}: argument {argument.name} is donated, so it cannot be "
                        "bound. Pass it to each call."
                    )
        entry = Entry(self.name, self._overloads, (*self._bound, *placed))
        self._derived.add(entry)
        return entry

    def put_flat(self, leaves: Sequence[Any], signature: int = 0) -> list[Any]:
        """Places a value for each input of one of `signatures`, for `call_flat`."""
        overload = self._open()[signature]
        values = overload.check(leaves, weakness=False)
        return [overload.put(value, number) for number, value in enumerate(values)]

    def call_flat(self, leaves: Sequence[Any], signature: int = 0) -> list[Any]:
        """Runs one of `signatures` on a value for each input. Returns one for each output."""
        overload = self._open()[signature]
        with self._in_our_words():
            values = overload.check(leaves, weakness=False)
            return overload.executor.finish(overload.run(values)[1])

    def load(self) -> None:
        """Loads the code of every signature now, and not at its first call."""
        for overload in self._open():
            _ = overload.executor

    def warm_up(self) -> None:
        """Loads every signature and runs it on zeros, so that the first call is like the rest."""
        with self._in_our_words():
            for overload in self._open():
                for output in overload.run(overload.samples())[1]:
                    output.block_until_ready()

    def reset(self) -> None:
        """Starts afresh, to suit a process that has since imported jax, or is a forked child."""
        self._forget_calls()
        if self._overloads:  # In a child, bound arrays move to its own client, without a copy.
            self._bound = tuple(self.put(value, at) for at, value in enumerate(self._bound))

    def close(self) -> None:
        """Lets go of the code and of bound arguments."""
        for entry in self._derived:
            entry.close()
        self._overloads, self._bound = [], ()
        for repeater in (self._repeater, *(route.repeater for route in self._routes)):
            repeater.forget()
        self._forget_calls()

    def __repr__(self) -> str:
        return f"Entry({self.name!r}, {len(self._overloads)} signature(s))"

    def _forget_calls(self) -> None:
        self._routes: list[Any] = []
        switch = functools.partial(setattr, self, "call")
        self._repeater = Repeater(
            self.name, self._overloads, self._first_call, self._explain, switch
        )

    def _first_call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Made:
        """A call of a kind that the entry's own dispatcher does not know."""
        made = self._full_call(args, kwargs)
        if not made.call.repeats or not made.overload.trees.has_statics:
            return made
        from prejit.runtime.pjrt import routes

        if not self._routes and not routes.is_needed(made):
            return made
        route = routes.Route((args, kwargs), made.call.is_array)
        route.repeater = Repeater(
            self.name,
            self._overloads,
            lambda arrays, _: routes.packed(self._full_call(*route.arguments(arrays))),
            lambda error, arrays, _: self._explain(error, *route.arguments(arrays)),
            functools.partial(setattr, route, "call"),
        )
        self._routes = [route, *self._routes[: routes.MAX_ROUTES - 1]]
        self.call = routes.router(self._routes, self._repeater.call_safely)
        return made._replace(call=made.call._replace(repeats=False))

    def _full_call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Made:
        if self._repeater.is_stale:
            self.reset()
        with self._in_our_words():
            overload, call = self._choose(args, kwargs)
            if call.warning:
                warnings.warn(f"{self.name}: {call.warning}", CallWarning, _caller_level())
            given = overload.place(call.values)
            donated = overload.kinds_of_donated(given)
            outputs = overload.executor.run(given)
        finished = overload.executor.finish(outputs)
        result = call.match.build(overload.trees.results, iter(finished))
        return Made(overload, call, given, donated, outputs, finished, result)

    def _explain(self, error: Exception, args: Sequence[Any], kwargs: dict[str, Any]) -> Exception:
        """Nothing has run, so the full checks can look for the argument that XLA refused."""
        with self._in_our_words():
            overload, call = self._choose(args, kwargs)
            overload.place(call.values)
        return cluster.explain(error)

    def _choose(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Overload, Call]:
        """The signature that a call fits best."""
        whole, bound = (*self._bound, *args), len(self._bound)
        fitting = self._fitting(lambda each: each.parameters.bind(whole, kwargs, each.check, bound))
        if len(fitting) == 1:
            return fitting[0]
        distances = [overload.distance(call) for overload, call in fitting]
        if (count := distances.count(min(distances))) > 1:
            raise ArgumentError(
                f"{self.name}: {count} signatures fit this call. Pass its static arguments "
                "too, and numpy values in place of Python numbers and callbacks."
            )
        return fitting[distances.index(min(distances))]

    def _fitting(self, check: Callable[[Overload], T]) -> list[tuple[Overload, T]]:
        """The signatures that pass `check`, and what that returned. There is at least one."""
        fitting, refusals = [], []
        for overload in self._open():
            try:
                fitting.append((overload, check(overload)))
            except ArgumentError as error:
                refusals.append(str(error))
        if fitting:
            return fitting
        reasons = list(dict.fromkeys(refusals))
        if len(reasons) > 1:
            reasons = ["\n  ".join([f"none of its {len(refusals)} signatures fits:", *reasons])]
        raise ArgumentError(f"{self.name}: {reasons[0]}")

    def _open(self) -> list[Overload]:
        if not self._overloads:
            raise ArgumentError(f"{self.name}: the model is closed. Load it again.")
        return self._overloads

    @contextlib.contextmanager
    def _in_our_words(self) -> Iterator[None]:
        """Puts this entry point's name in front of errors, and turns XLA's into prejit's."""
        try:
            yield
        except ArgumentError as error:
            named = str(error).startswith(f"{self.name}: ")
            raise error if named else ArgumentError(f"{self.name}: {error}") from None
        except jaxlib_runtime.XlaError as error:
            raise cluster.explain(error) from None


def _caller_level() -> int:
    """The `stacklevel` of the first frame outside the runtime."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    return level
