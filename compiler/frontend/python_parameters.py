"""The parameters of a Python function, which its decorators may have changed."""

import inspect
from collections.abc import Collection, Mapping, Sequence
from inspect import Parameter
from typing import Any

_STARS = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD


def of(function: Any) -> list[Parameter]:
    """Those of the function inside any wrappers, unless a wrapper lists some of them itself."""
    inner = _listed(function, follow_wrapped=True)
    known = {each.name for each in inner if each.kind not in _STARS}
    for wrapper in _wrappers(function):
        own = _listed(wrapper, follow_wrapped=False)
        if own and known.issuperset(each.name for each in own):
            return own
    return inner


def names(function: Any) -> list[str]:
    """The names of its parameters, without `*args` and `**kwargs`."""
    return [each.name for each in of(function) if each.kind not in _STARS]


def declared(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Parameter]:
    """Its parameters, or none if a wrapper takes other arguments or may supply other defaults."""
    parameters = of(function)
    try:
        inspect.Signature(parameters).bind(*args, **kwargs)
    except (TypeError, ValueError):
        return []
    optional = {each.name for each in parameters if each.default is not each.empty}
    for wrapper in _wrappers(function):
        own = _listed(wrapper, follow_wrapped=False)
        if [each.name for each in own] == [each.name for each in parameters]:
            break
        constants = getattr(getattr(wrapper, "__code__", None), "co_consts", ())
        mentions = optional.intersection(each for each in constants if isinstance(each, str))
        if mentions or any(each.default is not each.empty for each in own):
            return []
    return parameters


def positional_names(function: Any, count: int, keywords: Collection[str]) -> list[str]:
    """A name for each positional argument. One that is positional only may share a keyword's."""
    parameters = of(function)
    found = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
    found += [f"{rest}[{index}]" for index in range(count - len(found))]
    return [f"{name}/" if name in keywords else name for name in found[:count]]


def _listed(function: Any, follow_wrapped: bool) -> list[Parameter]:
    try:
        return list(inspect.signature(function, follow_wrapped=follow_wrapped).parameters.values())
    except (TypeError, ValueError):
        return []


def _wrappers(function: Any) -> list[Any]:
    """Each function that `functools.wraps` another, outermost first."""
    found: list[Any] = []
    while hasattr(function, "__wrapped__") and not any(each is function for each in found):
        found.append(function)
        function = function.__wrapped__
    return found
