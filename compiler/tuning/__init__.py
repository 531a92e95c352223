"""The file that `prejit tune` writes and builds read: XLA options, by platform or target.

The measuring is in `prejit.tuning.tuner`, because it needs the runtime as well as the compiler.
"""

import json
import os
import re
import tomllib
from dataclasses import dataclass
from typing import Any

from prejit.compiler.config import VirtualDevice
from prejit.compiler.options import OptionSet
from prejit.errors import Error, UsageError
from prejit.runtime.format.records import Options
from prejit.runtime.io.files import StrPath, write_atomically

VERSION = 1

_HEADER = "# XLA options that `prejit tune` measured. Pass this file to builds as their tuning.\n"
_REMEDY = "Correct it, or delete it and run `prejit tune`."


class TuningError(Error):
    """A tuning file cannot be read, or a program cannot be measured."""


@dataclass(frozen=True)
class Tuning:
    """The content of a tuning file.

    Attributes:
        tables: For each platform or target, its options. Both are sorted by name.
    """

    tables: tuple[tuple[str, Options], ...] = ()

    @classmethod
    def of(cls, tuning: "StrPath | Tuning | None") -> "Tuning":
        """Reads a file. None is no tuning."""
        if tuning is None or isinstance(tuning, Tuning):
            return tuning or cls()
        if not isinstance(tuning, str | os.PathLike):
            raise UsageError(f"tuning= takes the path of a file, not {tuning!r:.80}.")
        name = os.fspath(tuning)
        try:
            with open(name, "rb") as file:
                return cls._parse(file.read())
        except OSError as error:
            raise TuningError(
                f"Cannot read the tuning file {name}: {error.strerror}. Check the path, or write "
                "it with `prejit tune`."
            ) from None
        except (ValueError, RecursionError, UsageError) as error:
            reason = str(error).rstrip(".")
            raise TuningError(f"{name} is not a usable tuning file: {reason}. {_REMEDY}") from None

    @property
    def options(self) -> OptionSet:
        """What a build starts from."""
        return _Defaults(tuple((VirtualDevice(scope), options) for scope, options in self.tables))

    def __or__(self, other: "Tuning") -> "Tuning":
        """The tables of both. Where both have one, the other's replaces this one's."""
        kept = {VirtualDevice(table[0]): table for table in (*self.tables, *other.tables)}
        return Tuning(tuple(sorted(kept.values())))

    def __str__(self) -> str:
        lines = [f"{_HEADER}version = {VERSION}"]
        for scope, options in self.tables:
            lines.append(f"\n[{_key(scope)}]")
            lines += [f"{_key(name)} = {_literal(value)}" for name, value in options]
        return "\n".join(lines) + "\n"

    def save(self, path: StrPath) -> None:
        """Writes the file. Equal tunings give the same bytes."""
        with write_atomically(path) as file:
            file.write(str(self).encode())

    @classmethod
    def _parse(cls, data: bytes) -> "Tuning":
        # Bytes of another encoding can only be in comments: XLA's options are ASCII.
        text = re.sub(r"\r+\n?", "\n", data.decode(json.detect_encoding(data), errors="replace"))
        document = tomllib.loads(text.rstrip("\x1a").replace("\xa0", " "))
        version = document.pop("version", None)
        if type(version) is not int:
            raise ValueError(f"it must start with `version = {VERSION}`, with no quotes")
        if version != VERSION:
            raise ValueError(f"it has version {version}, and this prejit reads version {VERSION}")
        tables: dict[VirtualDevice, tuple[str, Options]] = {}
        for scope, table in document.items():
            if not isinstance(table, dict):
                raise ValueError(f"{scope} must come under a platform or a target, such as [cpu]")
            for name, value in table.items():
                if type(value) not in (bool, int, float, str):
                    raise ValueError(f"{name} in [{scope}] must be a bool, a number or a string")
            first, _ = tables.setdefault(
                VirtualDevice(scope), (scope, tuple(sorted(table.items())))
            )
            if first != scope:
                raise ValueError(f"[{first}] and [{scope}] are the same target")
        return cls(tuple(sorted(tables.values())))


class _Defaults(OptionSet):
    """Options that give way to any that are joined on, even to those of a wider scope."""

    def __or__(self, other: OptionSet) -> OptionSet:
        def kept(scope: Any, options: Options) -> Options:
            wider = None, VirtualDevice(scope.platform)
            given = {name for where, own in other.scoped if where in wider for name, _ in own}
            return tuple(option for option in options if option[0] not in given)

        return OptionSet(tuple((scope, kept(scope, own)) for scope, own in self.scoped)) | other


def _key(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else _literal(name)


def _literal(value: bool | float | str) -> str:
    if not isinstance(value, str):
        return str(value).lower()
    if "\n" in value and "'''" not in value and value.replace("\n", "").isprintable():
        return f"'''\n{value}'''"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
