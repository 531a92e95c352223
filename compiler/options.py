"""XLA options, for all targets or for some."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from prejit.compiler.config import VirtualDevice
from prejit.compiler.target import Target
from prejit.errors import UsageError
from prejit.runtime.format.records import Options


@dataclass(frozen=True)
class OptionSet:
    """Options with the platform or target that each is for. The most specific one wins."""

    scoped: tuple[tuple[VirtualDevice | None, Options], ...] = ()

    @classmethod
    def of(cls, options: "Mapping[Any, Any] | OptionSet | None") -> "OptionSet":
        """Reads `{"xla_flag": value, "cuda": {...}, "cpu:avx512": {...}}`."""
        if isinstance(options, OptionSet):
            return options
        if not isinstance(options or {}, Mapping):
            raise UsageError(f"options= takes a dict of XLA options, not {options!r}.")
        items = (options or {}).items()
        nested = [(VirtualDevice(k), _checked(v)) for k, v in items if isinstance(v, Mapping)]
        common = _checked({k: v for k, v in items if not isinstance(v, Mapping)})
        return cls(((None, common), *nested))

    @classmethod
    def parse(cls, flags: list[str]) -> "OptionSet":
        """Reads `name=value` and `target/name=value`, as the command line has them."""
        scoped = []
        for flag in flags:
            key, equals, text = flag.partition("=")
            scope, _, name = key.rpartition("/")
            if not equals or not name:
                raise UsageError(f"The option {flag!r} is not NAME=VALUE or TARGET/NAME=VALUE.")
            text = os.path.expanduser(text)  # For a folder, such as xla_dump_to.
            scoped.append((VirtualDevice(scope) if scope else None, ((name, _value(text)),)))
        return cls(tuple(scoped))

    def __or__(self, other: "OptionSet") -> "OptionSet":
        return OptionSet(self.scoped + other.scoped)

    def __call__(self, target: Target) -> Options:
        """The options of one target."""
        chip = Target(target.platform, target.chip)
        merged: dict[str, Any] = {}
        for wanted in (None, VirtualDevice(target.platform), *map(VirtualDevice, (chip, target))):
            for scope, options in self.scoped:
                merged.update(options if scope == wanted else ())
        return tuple(sorted(merged.items()))


def _checked(options: Mapping[Any, Any]) -> Options:
    for name, value in options.items():
        if not isinstance(name, str) or type(value) not in (bool, int, float, str):
            raise UsageError(
                f"The option {name!r} is {value!r}. Give it a bool, a number or a string."
            )
    return tuple(options.items())


def _value(text: str) -> bool | int | float | str:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            continue
    return text
