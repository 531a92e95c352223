"""Learns from each checked call how to repeat it: by jaxlib's dispatcher, or by a replay."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from prejit.compat.jaxlib_runtime import Array, Shortcut
from prejit.runtime.calls.overload import Overload
from prejit.runtime.calls.parameters import Call
from prejit.runtime.pjrt.dispatch import Dispatch
from prejit.runtime.pjrt.replay import MANY_BOUND, Replay


class Made(NamedTuple):
    """A call that was checked and launched.

    Attributes:
        overload: The signature that it fitted.
        call: How.
        given: Its arrays on their devices, by copy.
        donated: The kinds of those that were donated, by copy.
        outputs: The plain arrays that the code returned.
        finished: The same as leaves of the result.
        result: What the caller gets.
    """

    overload: Overload
    call: Call
    given: Mapping[int, Array]
    donated: Mapping[int, Any]
    outputs: Sequence[Array]
    finished: Sequence[Any]
    result: Any


class Repeater:
    """The quickest safe way to make the calls that have been made before.

    Args:
        name: What profilers call it.
        overloads: The signatures that calls choose among.
        full_call: Checks a call and makes it.
        explain: See `Dispatch`.
        on_switch: Is given the function to call from now on.
    """

    def __init__(
        self,
        name: str,
        overloads: Sequence[Overload],
        full_call: Callable[[Sequence[Any], dict[str, Any]], Made],
        explain: Callable[[Exception, Sequence[Any], dict[str, Any]], Exception],
        on_switch: Callable[[Callable[..., Any]], None],
    ) -> None:
        self._full_call, self._on_switch, self._alone = full_call, on_switch, len(overloads) == 1
        self._replay: Replay | None = None
        donates = any(leaf.donated for each in overloads for leaf in each.signature.inputs)
        self._dispatch = Dispatch(name, self._miss, explain, on_switch, donates)

    @property
    def is_stale(self) -> bool:
        """Whether jax has been imported since this was made, or the process has forked."""
        return self._dispatch.is_stale

    def forget(self) -> None:
        """Lets go of the code and the arrays that it holds."""
        self._replay = None
        self._dispatch.forget()

    def call_safely(self, /, *args: Any, **kwargs: Any) -> Any:
        """Makes any call, without the dispatcher."""
        return self._miss(args, kwargs)[0]

    def _miss(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, Shortcut | None]:
        if (replay := self._replay) and not self.is_stale and (repeated := replay((args, kwargs))):
            return repeated[0], None
        overload, call, given, donated, outputs, _, result = self._full_call(args, kwargs)
        if not call.repeats or self.is_stale:
            return result, None
        passed, bound = call.match.leaves, call.bound
        shortcut = overload.shortcut(passed, given, outputs, result, bound)
        replay_only = bound >= MANY_BOUND or len(overload.executor.executables) > 1
        if (shortcut is None or replay_only) and self._alone:
            whole = args, kwargs
            suits = Replay.suits(whole, passed[bound:], result, outputs)
            self._replay = Replay(overload, whole, given, donated, result, bound) if suits else None
            if suits and replay_only:
                self._on_switch(self.call_safely)
                shortcut = None
        return result, shortcut
