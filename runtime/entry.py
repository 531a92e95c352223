"""An entry point: picks a signature for each call, and keeps repeated calls out of Python."""

import contextlib
import functools
import operator
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from prejit.runtime import adapter, clients, cluster, trees
from prejit.runtime.adapter import Shortcut
from prejit.runtime.dispatch import Dispatch
from prejit.runtime.errors import ArgumentError
from prejit.runtime.overload import Overload, SignatureInfo
from prejit.runtime.replay import MANY_BOUND, Replay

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
        clients.reset_when_jax_arrives(self)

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
                slices and returns that part of the array. Writable numpy arrays are copied.
            arg: The argument's position or name.
        """

        def check(overload: Overload) -> tuple[trees.Tree, trees.Match]:
            argument = overload.parameters.find(arg)
            found = trees.match(argument, value)
            values = overload.check(found.leaves, argument.tree.leaves)
            return argument.tree, found._replace(leaves=values)

        overload, (tree, found) = self._choose(check, any_will_do=True)
        with self._in_our_words():
            placed = list(map(overload.put, found.leaves, tree.leaves))
        return trees.build(tree, iter(placed), found.classes, is_argument=True)

    def bind(self, *args: Any) -> "Entry":
        """Fixes the leading arguments, such as weights, so that calls do not pay to check them."""
        first = len(self._bound)
        placed = [self.put(value, position) for position, value in enumerate(args, first)]
        for overload in self._overloads:
            for argument in overload.parameters.positional[first : first + len(args)]:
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
        return [overload.put(value, number) for number, value in enumerate(overload.check(leaves))]

    def call_flat(self, leaves: Sequence[Any], signature: int = 0) -> list[Any]:
        """Runs one of `signatures` on a value for each input. Returns one for each output."""
        overload = self._open()[signature]
        with self._in_our_words():
            return overload.executor.finish(overload.run(overload.check(leaves))[1])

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
        """Starts afresh, so that results suit a process that has since imported jax."""
        self._forget_calls()
        for overload in self._overloads:
            vars(overload).pop("executor", None)

    def close(self) -> None:
        """Lets go of the code and of bound arguments."""
        for entry in self._derived:
            entry.close()
        self._overloads, self._bound = [], ()
        self._dispatch.forget()
        self._forget_calls()

    def __repr__(self) -> str:
        return f"Entry({self.name!r}, {len(self._overloads)} signature(s))"

    def _forget_calls(self) -> None:
        self._replay: Replay | None = None
        donates = any(leaf.donated for each in self._overloads for leaf in each.signature.inputs)
        switch = functools.partial(setattr, self, "call")
        self._dispatch = Dispatch(self.name, self._full_call, self._explain, switch, donates)

    def _full_call(
        self, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[Any, Shortcut | None]:
        if (replay := self._replay) and (repeated := replay((args, kwargs))):
            return repeated[0], None
        with self._in_our_words():
            overload, (found, values) = self._choose(lambda o: self._check_call(o, args, kwargs))
            given, outputs = overload.run(values)
        result = overload.result(outputs, found.classes)
        if not found.in_order:
            return result, None
        passed = overload.parameters.dynamic[: len(self._bound)]
        bound = passed[-1].tree.leaves.stop if passed else 0
        shortcut = overload.shortcut(found.leaves, given, outputs, result, bound)
        replay_only = bound >= MANY_BOUND or len(overload.executor.executables) > 1
        if (shortcut is None or replay_only) and len(self._overloads) == 1:
            call = args, kwargs
            suits = Replay.suits(call, found.leaves[bound:], result, outputs)
            self._replay = Replay(overload, call, given, result, bound) if suits else None
            if suits and replay_only:
                self.call, shortcut = self._call_in_python, None
        return result, shortcut

    def _call_in_python(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._full_call(args, kwargs)[0]

    def _explain(self, error: Exception, args: Sequence[Any], kwargs: dict[str, Any]) -> Exception:
        """Nothing has run, so the full checks can look for the argument that XLA refused."""
        with self._in_our_words():
            overload, (_, values) = self._choose(lambda o: self._check_call(o, args, kwargs))
            overload.place(values)
        return cluster.explain(error)

    def _check_call(
        self, overload: Overload, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[trees.Match, list[Any]]:
        found = overload.parameters.match((*self._bound, *args), kwargs)
        return found, overload.check(found.leaves)

    def _choose(
        self, check: Callable[[Overload], T], any_will_do: bool = False
    ) -> tuple[Overload, T]:
        """The signature that passes `check`, and what that returned."""
        fitting, refusals = [], []
        for overload in self._open():
            try:
                fitting.append((overload, check(overload)))
            except ArgumentError as error:
                refusals.append(str(error))
        if len(fitting) == 1 or (fitting and any_will_do):
            return fitting[0]
        if fitting:
            raise ArgumentError(
                f"{self.name}: {len(fitting)} signatures fit this call. Pass its static arguments "
                "too, and numpy values in place of Python numbers and callbacks."
            )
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
        except adapter.XlaError as error:
            raise cluster.explain(error) from None
