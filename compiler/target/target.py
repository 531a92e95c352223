"""Targets: a platform, a chip and a device layout, with one canonical spelling.

platform[:chip][:layout[:slices]]      cuda:h100:2x8, tpu:v5e:16x16:2
[tpu:]cloud-name[:slices]              v5litepod-8, v5e-256:2
"""

import contextlib
import dataclasses
import difflib
import math
import re
from collections.abc import Iterator

from prejit.compiler.target import catalogue
from prejit.compiler.target.catalogue import Chip
from prejit.compiler.target.layouts import MAX_DEVICES, InvalidError, Layout, spell
from prejit.errors import UsageError, suggest
from prejit.runtime import platforms

_LONGEST_NAME = 100
_LAYOUT = re.compile(r"[0-9]+(x[0-9]+)*")
_CLOUD_NAME = re.compile(r"([a-z0-9]+)-([0-9]+)")
_FORM = "A target is platform[:chip][:layout], such as cpu:4, cuda:h100:8 or tpu:v5e:2x4."
_LISTING = "`prejit targets` lists them."


class TargetError(UsageError):
    """A name is not a target, or a target cannot have the devices that were asked for."""


@dataclasses.dataclass(frozen=True, repr=False)
class Target:
    """What code is generated for. Every instance is valid and canonical.

    Attributes:
        platform: The canonical platform.
        chip: The chip's name in the catalogue.
        layout: `(devices,)` or `(hosts, devices)`; for a TPU, the chips along each side of a
            slice. None takes as many devices as the program needs.
        slices: The number of TPU slices, else 1.
    """

    platform: str
    chip: str
    layout: Layout | None = None
    slices: int = 1

    def __post_init__(self) -> None:
        with _about(str(self)):
            chip = _find_chip(platforms.canonical_platform(self.platform), self.chip)
            layout = _check_layout(chip, self.layout, self.slices)
        for name, value in ("platform", chip.platform), ("chip", chip.name), ("layout", layout):
            object.__setattr__(self, name, value)

    @classmethod
    def parse(cls, name: "str | Target") -> "Target":
        """Reads a target in any of its spellings and any letter case.

        Raises:
            TargetError: The name is not a target. The message suggests one where it can.
        """
        if isinstance(name, Target):
            return name
        if not isinstance(name, str):
            raise TargetError(f"Expected the name of a target, got {type(name).__name__}. {_FORM}")
        text = name.strip().lower()
        if len(text) > _LONGEST_NAME:
            raise TargetError(f"{text[:40]!r}... is too long to be a target. {_FORM}")
        with _about(name.strip()):
            chip, layout, slices = _read(text.split(":"))
            return cls(chip.platform, chip.name, _check_layout(chip, layout, slices), slices)

    def __str__(self) -> str:
        layout = "" if self.layout is None else f":{spell(self.layout)}"
        return f"{self.platform}:{self.chip}{layout}{self._slices_suffix}"

    def __repr__(self) -> str:
        return f"Target.parse({str(self)!r})"

    @property
    def hardware(self) -> Chip:
        """The chip's row in the catalogue."""
        return _find_chip(self.platform, self.chip)

    @property
    def device_count(self) -> int | None:
        """The JAX devices over all hosts and slices, or None without a layout."""
        if self.layout is None:
            return None
        return math.prod(self.layout) * self.hardware.devices_per_chip * self.slices

    @property
    def host_bounds(self) -> Layout | None:
        """One host's chips: for a TPU, libtpu's `chips_per_host_bounds`. None without a layout."""
        return None if self.layout is None else self.hardware.layouts.host_bounds(self.layout)

    @property
    def wrap(self) -> tuple[bool, ...] | None:
        """Which sides of a TPU slice close into rings: libtpu's `wrap`, which defaults to none."""
        return None if self.layout is None else self.hardware.layouts.wrap(self.layout)

    @property
    def devices_per_host(self) -> int | None:
        """The JAX devices of one host, or None without a layout."""
        bounds = self.host_bounds
        return None if bounds is None else math.prod(bounds) * self.hardware.devices_per_chip

    @property
    def host_count(self) -> int:
        """The hosts over all slices. A target without a layout has one until it is given more."""
        return (self.device_count or 1) // (self.devices_per_host or 1)

    def with_device_count(self, count: int) -> "Target":
        """Fills in a missing layout with the usual one of exactly `count` devices.

        Raises:
            TargetError: There is none, or this target already has another number of devices.
        """
        if self.device_count == count:
            return self
        with _about(str(self)):
            if self.layout is not None:
                raise InvalidError(
                    f"it has {self.device_count} devices, but {count} are needed. "
                    f"{self.advice_for(count)}."
                )
            if not 1 <= count <= MAX_DEVICES:
                raise InvalidError(f"a target has from 1 to {MAX_DEVICES} devices, not {count}.")
            layout = self.hardware.layouts.with_devices(count)
        return dataclasses.replace(self, layout=layout)

    def advice_for(self, count: int) -> str:
        """What to do with a program of `count` devices: a sentence, without its full stop."""
        try:
            layout = self.hardware.layouts.with_devices(count)
            return f"Build for {Target(self.platform, self.chip, layout)}"
        except (InvalidError, TargetError) as error:
            return f"On {self.platform}:{self.chip}, {str(error).rstrip('.')}"

    def spellings(self) -> tuple[str, ...]:
        """Other lower-case names that parse to this target, under its canonical platform."""
        chip = self.hardware
        heads = [f"{self.platform}:{name}" for name in (chip.name, *chip.aliases)]
        if chip == catalogue.default_chip(self.platform):
            heads.append(self.platform)
        if self.layout is not None:
            layouts = (self.layout, *chip.layouts.synonyms(self.layout))
            heads = [f"{head}:{spell(layout)}" for head in heads for layout in layouts]
            for cloud_name in chip.layouts.cloud_names_of(self.layout):
                heads += [cloud_name, f"{self.platform}:{cloud_name}"]
        return tuple(sorted({head + self._slices_suffix for head in heads} - {str(self)}))

    @property
    def _slices_suffix(self) -> str:
        return "" if self.slices == 1 else f":{self.slices}"


@contextlib.contextmanager
def _about(name: str) -> Iterator[None]:
    """Names the target in front of whatever is wrong with it."""
    try:
        yield
    except (InvalidError, platforms.PlatformError) as error:
        raise TargetError(f"Target {name!r}: {error}") from None


def _read(parts: list[str]) -> tuple[Chip, Layout | None, int]:
    if "" in parts:
        raise InvalidError(f"a part is empty. {_FORM}")
    platform = None
    if platforms.is_platform(parts[0]):
        platform, parts = platforms.canonical_platform(parts[0]), parts[1:]
    if parts and (rented := _read_cloud_name(platform, parts[0])):
        return *rented, _read_slices(parts[1:])
    if platform is None:
        raise InvalidError(_unknown_start(parts))
    if parts and not _LAYOUT.fullmatch(parts[0]):
        chip, parts = _find_chip(platform, parts[0]), parts[1:]
    else:
        chip = catalogue.default_chip(platform)
    if not parts:
        return chip, None, 1
    if not _LAYOUT.fullmatch(parts[0]):
        raise InvalidError(f"{parts[0]!r} is not a layout. Layouts: {chip.layouts.summary()}.")
    return chip, tuple(map(int, parts[0].split("x"))), _read_slices(parts[1:])


def _read_cloud_name(platform: str | None, text: str) -> tuple[Chip, Layout] | None:
    if match := _CLOUD_NAME.fullmatch(text):
        for chip in catalogue.chips(platform):
            if layout := chip.layouts.from_cloud_name(match[1], int(match[2])):
                return chip, layout
    return None


def _read_slices(parts: list[str]) -> int:
    text = ":".join(parts) or "1"
    if not (text.isascii() and text.isdecimal()):
        raise InvalidError(f"only a number of TPU slices can follow the layout, not {text!r}.")
    return int(text)


def _find_chip(platform: str, name: str) -> Chip:
    if chip := catalogue.find(platform, name):
        return chip
    known = {
        spelling: chip.platform
        for chip in catalogue.chips()
        for spelling in (chip.name, *chip.aliases)
    }
    if name in known:
        hint = f" Did you mean '{known[name]}:{name}'?"
    else:
        own = [spelling for spelling, owner in known.items() if owner == platform]
        hint = suggest(name, [*own, *_cloud_names_like(name, platform)])
    names = ", ".join(chip.name for chip in catalogue.chips(platform))
    raise InvalidError(f"{platform} has no chip {name!r}.{hint} Chips: {names}.")


def _unknown_start(parts: list[str]) -> str:
    """Explains a name that starts with neither a platform nor a cloud name."""
    first, rest = parts[0], "".join(f":{part}" for part in parts[1:])
    meanings = {name: name for name in (*platforms.PLATFORMS, *platforms.ALIASES)}
    meanings |= {name: name for name in _cloud_names_like(first, None)}
    for chip in catalogue.chips():
        meanings |= {name: f"{chip.platform}:{name}" for name in (chip.name, *chip.aliases)}
    closest = difflib.get_close_matches(first, list(meanings), n=1)
    hint = f" Did you mean {meanings[closest[0]] + rest!r}?" if closest else ""
    return f"{first!r} is not a platform.{hint} {_FORM} {_LISTING}"


def _cloud_names_like(text: str, platform: str | None) -> list[str]:
    """The cloud names that end in the same number as `text`."""
    match = re.search(r"[-_]([0-9]+)$", text)
    return [
        f"{prefix}-{match[1]}"
        for chip in catalogue.chips(platform)
        for prefix in chip.layouts.cloud_names
        if match
    ]


def _check_layout(chip: Chip, layout: Layout | None, slices: int) -> Layout | None:
    """Returns the canonical form of a layout that `chip` can have."""
    if slices != 1 and not (chip.layouts.multislice and layout):
        raise InvalidError(
            "only a TPU target with a layout has slices. Write HxN for H hosts of N."
        )
    if layout is None:
        return None
    if not layout or min(*layout, slices) < 1:
        raise InvalidError("the numbers of devices, hosts and slices start at 1.")
    layout = chip.layouts.canonical(tuple(layout))
    if math.prod(layout) * chip.devices_per_chip * slices > MAX_DEVICES:
        raise InvalidError(f"a target has at most {MAX_DEVICES} devices.")
    return layout
