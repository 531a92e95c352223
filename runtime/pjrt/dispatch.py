"""Keeps repeated calls out of Python, except for what jaxlib's dispatcher would get wrong.

The dispatcher takes a byte-swapped or masked numpy array for a plain one, and reports an array
that is passed twice and donated without naming it. So a call goes to it directly only while neither
could happen, and else through a guard that looks where they could. Each way has a dispatcher of its
own, so that what was learnt behind the guard is never used without it.
"""

import functools
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from prejit.compat import jaxlib_runtime
from prejit.compat.jaxlib_runtime import Shortcut
from prejit.runtime.calls.trees import UNFLATTENABLE
from prejit.runtime.pjrt import forks

FullCall = Callable[[Sequence[Any], dict[str, Any]], tuple[Any, Shortcut | None]]

_HOST = np.ndarray, np.generic
_NUMPY = np.ndarray
_UNNOTICED = not jaxlib_runtime.NOTICES_DELETED
_thread = threading.local()
_is_native = operator.attrgetter("dtype.isnative")


def epoch() -> tuple[bool, int]:
    """Changes when jax is imported and in a forked child. What is made for one suits no other."""
    forks.check_usable()
    return bool(jaxlib_runtime.loaded_jax()), forks.depth


class Dispatch:
    """The quick way into an entry point.

    Args:
        name: What profilers call it.
        full_call: Checks a call, makes it, and says how to repeat it.
        explain: Raises prejit's error for one of XLA's, given the call that met it.
        on_switch: Is given the function to call from now on: a guard, or `direct`.
        always_guard: Whether `direct` is never safe.

    Attributes:
        direct: The dispatcher itself.
    """

    def __init__(
        self,
        name: str,
        full_call: FullCall,
        explain: Callable[[Exception, Sequence[Any], dict[str, Any]], Exception],
        on_switch: Callable[[Callable[..., Any]], None],
        always_guard: bool,
    ) -> None:
        self._epoch = epoch()
        self._full_call, self._explain, self._on_switch = full_call, explain, on_switch
        self._hosted: tuple[Any, ...] = ()  # The positions and names where numpy has been seen.
        self._flatten = jaxlib_runtime.dispatch_registry().flatten
        self._switch = jaxlib_runtime.x64_switch()
        self._behind_guard = jaxlib_runtime.dispatcher(name, functools.partial(self._miss, True))
        self.direct = jaxlib_runtime.dispatcher(name, functools.partial(self._miss, False))
        self._usual = self.guarded if always_guard or _UNNOTICED else self.direct
        on_switch(self._usual)
        forks.forget_in_child(self)

    @property
    def is_stale(self) -> bool:
        """Whether jax has been imported since this was made, or the process has forked.

        Either way the next call is a full one: jax's flags are part of the dispatcher's key.
        """
        return self._epoch != epoch()

    def guarded(self, /, *args: Any, **kwargs: Any) -> Any:
        """Makes any call safely."""
        for key in self._hosted:
            try:
                value = args[key] if type(key) is int else kwargs[key]
                plain = value.dtype.isnative if type(value) is _NUMPY else self._plain(value)
            except LookupError:
                continue
            except UNFLATTENABLE:
                plain = False
            if not plain:
                return self._full_call(args, kwargs)[0]
        if _UNNOTICED and not self._usable((args, kwargs)):
            return self._full_call(args, kwargs)[0]
        switch = self._switch
        before = _thread.x64 = switch and switch(True)
        try:
            return self._behind_guard(*args, **kwargs)
        except ValueError as error:
            self._reraise(error, args, kwargs)
        finally:
            if switch:
                switch(before)

    def forget(self) -> None:
        """Lets go of the code and the arrays that it holds, without waiting for a collection."""
        jaxlib_runtime.clear_dispatcher(self.direct)
        jaxlib_runtime.clear_dispatcher(self._behind_guard)

    def _guard(self) -> Callable[..., Any]:
        """`guarded`, or less where numpy has been seen at one position only, as in most servers."""
        position, *others = self._hosted
        if others or type(position) is not int or self._switch or _UNNOTICED:
            return self.guarded
        dispatch = self._behind_guard

        def guard(*args: Any, **kwargs: Any) -> Any:
            value = args[position] if position < len(args) else None
            if type(value) is not _NUMPY or not value.dtype.isnative or len(self._hosted) > 1:
                return self.guarded(*args, **kwargs)
            try:
                return dispatch(*args, **kwargs)
            except ValueError as error:
                self._reraise(error, args, kwargs)

        return guard

    def _reraise(self, error: ValueError, args: Sequence[Any], kwargs: dict[str, Any]) -> NoReturn:
        if type(error) is ValueError and str(error).partition(":")[0].isupper():  # A status.
            raise self._explain(error, args, kwargs) from None
        raise error

    def _miss(self, guarded: bool, /, *args: Any, **kwargs: Any) -> tuple[Any, Shortcut | None]:
        try:  # noqa: SIM105  `contextlib.suppress` would meet the error first.
            self._flatten(0)  # jaxlib leaves an error set if a pytree is too deep: this raises it.
        except (SystemError, RecursionError):
            pass
        if guarded and self._switch:  # The user's callbacks must see the mode that the user set.
            self._switch(_thread.x64)
        result, shortcut = self._full_call(args, kwargs)
        if self.is_stale:
            return result, None
        hosted = shortcut and [
            key
            for key, value in (*enumerate(args), *kwargs.items())
            if any(isinstance(leaf, _HOST) for leaf in self._flatten(value)[0])
        ]
        if hosted:
            self._hosted = tuple(dict.fromkeys((*self._hosted, *hosted)))
        if shortcut:
            self._on_switch(self._guard() if hosted else self._usual)
        return result, shortcut if guarded or not hosted else None

    def _plain(self, value: Any) -> bool:
        leaves = self._flatten(value)[0]
        if set(map(type, leaves)) != {np.ndarray}:
            leaves = [leaf for leaf in leaves if isinstance(leaf, np.ndarray)]
            if any(hasattr(leaf, "mask") for leaf in leaves):
                return False
        return all(map(_is_native, leaves))

    def _usable(self, call: Any) -> bool:
        """Whether every device array of a call is alive, and there only once."""
        try:
            arrays = [
                leaf for leaf in self._flatten(call)[0] if type(leaf) is jaxlib_runtime.ArrayType
            ]
        except UNFLATTENABLE:
            return False
        distinct = len(set(map(id, arrays))) == len(arrays)
        return distinct and not any(map(jaxlib_runtime.ArrayType.is_deleted, arrays))
