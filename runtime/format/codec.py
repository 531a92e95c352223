"""Turns records into JSON and back, by their annotations, refusing whatever does not fit them.

`dataclasses` and shardings are imported only when a record has one, since a signature has neither.
"""

import functools
import json
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar, Union, get_args, get_origin

T = TypeVar("T")
_Decoder = Callable[[Any], Any]


def encode(record: object) -> bytes:
    """Writes a named tuple or dataclass as JSON: the same bytes for the same record."""
    return json.dumps(to_plain(record), separators=(",", ":")).encode() + b"\n"


def decode(kind: type[T], data: bytes) -> T:
    """Reads what `encode` wrote. Unknown fields are skipped, so later releases can add some.

    Raises:
        ValueError: The data is not JSON, or not a `kind`.
    """
    try:
        return from_plain(kind, json.loads(data, object_hook=_sharing_meshes(data)))
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


def _sharing_meshes(data: bytes) -> Callable[[dict[str, Any]], Any] | None:
    """For a large document, keeps one copy of each mesh, which `archive.excess` relies on."""
    if len(data) < 1 << 19:
        return None
    seen: dict[str, Any] = {}
    return lambda plain: seen.setdefault(repr(plain), plain) if "axes" in plain else plain


def to_plain(value: Any) -> Any:
    """Converts a record to lists, dictionaries and scalars, leaving out fields at their default."""
    if not isinstance(value, tuple) and not _is_dataclass(value):
        return value
    if type(value) is tuple:
        return [to_plain(item) for item in value]
    if _is_sharding(type(value)):
        from prejit.runtime.format.shardings import StoredSharding

        value = StoredSharding.of(value)
    kind: Any = type(value)
    defaults = _defaults(kind)
    fields = ((name, getattr(value, name)) for name in kind.__annotations__)
    return {
        name: to_plain(item)
        for name, item in fields
        if name not in defaults or item != defaults[name]
    }


def from_plain(kind: type[T], plain: object) -> T:
    """The inverse of `to_plain`."""
    record: T = _decoder(kind)(plain)  # type: ignore[arg-type]
    return record


@functools.cache
def _defaults(kind: Any) -> dict[str, Any]:
    if _is_dataclass(kind):
        import dataclasses

        fields = dataclasses.fields(kind)
        return {f.name: f.default for f in fields if f.default is not dataclasses.MISSING}
    return dict(kind._field_defaults)


@functools.cache
def _decoder(kind: Any) -> _Decoder:
    origin, parts = get_origin(kind), get_args(kind)
    if _is_sharding(kind):
        return _sharding
    if origin is tuple:
        return _sequence(parts[0]) if parts[-1] is ... else _row(parts)
    if origin in (Union, types.UnionType):
        return _either(parts)
    return _either((kind,)) if kind in _SCALARS else _record(kind)


_SCALARS = (str, bool, int, float, types.NoneType)


def _is_dataclass(value: Any) -> bool:
    return hasattr(value, "__dataclass_fields__")


def _is_sharding(kind: Any) -> bool:
    return kind is getattr(sys.modules.get("prejit.sharding.spec"), "Sharding", ...)


def _sharding(plain: Any) -> Any:
    return _sharding_from_text(json.dumps(plain))  # Hundreds of leaves have a few between them.


@functools.lru_cache(maxsize=256)
def _sharding_from_text(text: str) -> Any:
    from prejit.runtime.format.shardings import StoredSharding

    return from_plain(StoredSharding, json.loads(text)).restore()


def _expect(kind: type, plain: Any) -> Any:
    if type(plain) is not kind:
        raise ValueError(f"expected {kind.__name__}, found {type(plain).__name__}")
    return plain


def _either(kinds: tuple[Any, ...]) -> _Decoder:
    """A union of scalars and at most one other type."""
    scalars = {kind for kind in kinds if kind in _SCALARS}
    other = next((_decoder(kind) for kind in kinds if kind not in _SCALARS), None)
    otherwise = other or functools.partial(_expect, kinds[0])
    return lambda plain: plain if type(plain) in scalars else otherwise(plain)


def _sequence(kind: Any) -> _Decoder:
    item = _decoder(kind)
    return lambda plain: tuple(map(item, _expect(list, plain)))


def _row(kinds: tuple[Any, ...]) -> _Decoder:
    items = [_decoder(kind) for kind in kinds]
    return lambda plain: tuple(
        item(value) for item, value in zip(items, _expect(list, plain), strict=True)
    )


def _record(kind: Any) -> _Decoder:
    fields = {name: _decoder(annotation) for name, annotation in kind.__annotations__.items()}
    required = fields.keys() - _defaults(kind).keys()

    def read(plain: Any) -> Any:
        if missing := required - _expect(dict, plain).keys():
            raise ValueError(f"{kind.__name__} lacks {', '.join(sorted(missing))}")
        return kind(**{name: fields[name](item) for name, item in plain.items() if name in fields})

    return read
