"""`load`, and the model that it returns."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

from prejit.errors import UsageError, suggest
from prejit.runtime.calls.entry import Entry
from prejit.runtime.calls.overload import Overload, SignatureInfo
from prejit.runtime.cluster import cluster
from prejit.runtime.errors import ArgumentError
from prejit.runtime.format.bundle import Bundle
from prejit.runtime.format.records import Variant
from prejit.runtime.io.files import StrPath
from prejit.runtime.pjrt import selection
from prejit.runtime.pjrt.executor import Library


class UnknownEntryError(ArgumentError, KeyError):
    """The bundle has no entry point of that name."""

    __str__ = ArgumentError.__str__  # KeyError would put the message in quotes.


class _NoneChosen:
    """Stands for the only entry point of a model that has several."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names

    def call(self, /, *_: Any, **__: Any) -> Any:
        raise ArgumentError(
            f"The bundle has several entry points: {', '.join(self._names)}. Name one, as in "
            f"model[{self._names[0]!r}](...)."
        )

    put = bind = call


class Model:
    """One variant of a bundle, ready to call. `model[name]` is an entry point.

    A model with one entry point is also that entry point. Where there are several signatures, each
    one's machine code is loaded at its first call, so those that are never called cost nothing.

    Attributes:
        target: The canonical name of the variant.
        entry_points: The names of the entry points.
        devices: The devices that it runs on.
    """

    def __init__(self, library: Library, variant: Variant) -> None:
        self.target = variant.name
        self.entry_points = library.bundle.entry_points
        self.devices = tuple(dict.fromkeys(d for own in library.devices.values() for d in own))
        self._library: Library | None = library
        self._variant = variant
        self._entries: dict[str, Entry] = {}
        names = self.entry_points
        self._only: Any = self[names[0]] if len(names) == 1 else _NoneChosen(names)

    def __getitem__(self, name: str) -> Entry:
        if name in self._entries:
            return self._entries[name]
        if name not in self.entry_points:
            raise UnknownEntryError(
                f"There is no entry point {name!r}.{suggest(str(name), self.entry_points)} "
                f"The bundle has: {', '.join(self.entry_points)}."
            )
        # No lock, which a fork could leave held. Threads that race all get the first one's entry.
        library = self._library
        listed = enumerate(library.bundle.manifest.signatures) if library else ()
        overloads = [
            Overload(library, self._variant, index)
            for index, (entry, _) in listed
            if library and entry == name
        ]
        return self._entries.setdefault(name, Entry(name, overloads))

    def __iter__(self) -> Iterator[str]:
        return iter(self.entry_points)

    __call__: Callable[..., Any] = property(operator.attrgetter("_only.call"))  # type: ignore[assignment]

    @property
    def signatures(self) -> tuple[SignatureInfo, ...]:
        """Those of every entry point."""
        return tuple(signature for name in self for signature in self[name].signatures)

    def put(self, value: Any, arg: int | str = 0) -> Any:
        """See `Entry.put`."""
        return self._only.put(value, arg)

    def bind(self, *args: Any) -> Entry:
        """See `Entry.bind`."""
        bound: Entry = self._only.bind(*args)
        return bound

    def close(self) -> None:
        """Frees the code and the constants now. Results stay valid."""
        self._library = None
        for entry in list(self._entries.values()):
            entry.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Model(target={self.target!r}, entry_points={self.entry_points})"


def load(
    bundle: StrPath | Bundle,
    *,
    target: object = None,
    devices: Sequence[Any] | None = None,
    warm_up: bool = False,
    map_constants: bool = False,
) -> Model:
    """Loads the best variant of a bundle that this machine can run.

    Args:
        bundle: The path of a file, or what `prejit.build` returned.
        target: Forces a variant, by its name or the start of it, such as `cpu`.
        devices: The ids or `jax.Device`s to run on, in place of the first ones.
        warm_up: Loads all of the code and runs it once on zeros, before returning.
        map_constants: Reads large constants from the file, so that processes share them. The file
            must then be replaced only by renaming, as a shared library must.

    Raises:
        DamagedError: The file is not a whole bundle.
        IncompatibleError: No variant can run here.
        ClusterError: The hosts of the run did not all load this bundle.
    """
    opened = bundle if isinstance(bundle, Bundle) else Bundle.open(bundle)
    if devices is not None and not isinstance(devices, Iterable):
        raise UsageError(f"devices is {devices!r}. Give a list of ids or of jax.Devices.")
    chosen = None if devices is None else list(devices)
    variant = selection.choose(opened, target, chosen)
    opened = opened.holding(variant, map_constants)
    if any(needs.hosts > 1 for needs in variant.requirements):
        cluster.agree(opened, variant)
    model = Model(Library(opened, selection.acquire(variant, chosen)), variant)
    if len(opened.manifest.signatures) == 1:
        model[model.entry_points[0]].load()
    for name in model if warm_up else ():
        model[name].warm_up()
    return model
