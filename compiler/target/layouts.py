"""The ways to arrange a chip's devices: equal hosts, or slices of a pod."""

import bisect
import functools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

Layout = tuple[int, ...]

MAX_DEVICES = 1 << 20
"""The most devices that a target may have, over all hosts and slices."""

MAX_DEVICES_PER_HOST = 2048
"""JAX numbers each host's CPU devices from a multiple of this."""

_CUBE_SIDE = 4


class InvalidError(ValueError):
    """Part of a target is wrong. The message continues a sentence that names the target."""


def spell(layout: Layout) -> str:
    """Writes a layout as a target has it: `2x4`."""
    return "x".join(map(str, layout))


@dataclass(frozen=True)
class Hosts:
    """`N` devices on one host, or `HxN`: N on each of H hosts.

    Attributes:
        usual: How many devices fill a host, when only their total is given.
    """

    usual: int
    devices_per_chip: int = 1
    cloud_names: tuple[str, ...] = ()
    multislice: ClassVar[bool] = False

    def canonical(self, layout: Layout) -> Layout:
        """The one way to write `layout`, whose numbers are positive. Raises `InvalidError`."""
        if len(layout) > 2:
            raise InvalidError(
                "a layout is N for the devices of one host, or HxN for H hosts of N."
            )
        if layout[-1] > MAX_DEVICES_PER_HOST:
            raise InvalidError(
                f"one host has at most {MAX_DEVICES_PER_HOST} devices. Write HxN for H hosts of N."
            )
        return layout[-1:] if math.prod(layout[:-1]) == 1 else layout

    def with_devices(self, count: int) -> Layout:
        """The usual layout of exactly `count` devices. Raises `InvalidError`."""
        if count <= self.usual:
            return (count,)
        hosts, left = divmod(count, self.usual)
        if left:
            raise InvalidError(
                f"{count} devices do not fill hosts of {self.usual}. The nearest sizes are "
                f"{count - left} and {count - left + self.usual}; or write the layout as HxN, "
                "for H hosts of N."
            )
        return (hosts, self.usual)

    def from_cloud_name(self, prefix: str, number: int) -> Layout | None:
        """None, because only slices are rented by name."""
        return None

    def cloud_names_of(self, layout: Layout) -> tuple[str, ...]:
        """No names, because only slices are rented by name."""
        return ()

    def host_bounds(self, layout: Layout) -> Layout:
        """The devices of one host."""
        return layout[-1:]

    def wrap(self, layout: Layout) -> tuple[bool, ...]:
        """A host's devices never count as a ring."""
        return (False,)

    def synonyms(self, layout: Layout) -> tuple[Layout, ...]:
        """Other ways to write a canonical layout."""
        return ((1, *layout),) if len(layout) == 1 else ()

    def summary(self) -> str:
        """The valid layouts, in a few words."""
        return "N, HxN"


@dataclass(frozen=True)
class Slices:
    """A grid of chips in a TPU pod. A host has 2x2 of them, unless it holds the whole slice.

    Attributes:
        shapes: The slices that are smaller than a cube of 4x4x4 chips, or that a flat pod has.
        cloud_names: What stands before the dash in the cloud's names, the official one first.
        most_cubes: Up to this many cubes join into any box whose sides do not decrease.
        most_chips_on_one_host: The largest slice that is a single host.
        devices_per_chip: How many JAX devices one chip appears as.
        cloud_units_per_chip: 2 where the cloud's names count cores, 1 where they count chips.
        least_cloud_chips: Smaller slices are part of a host, and have no cloud name.
    """

    shapes: tuple[Layout, ...]
    cloud_names: tuple[str, ...]
    most_cubes: int = 0
    most_chips_on_one_host: int = 4
    devices_per_chip: int = 1
    cloud_units_per_chip: int = 1
    least_cloud_chips: int = 1
    multislice: ClassVar[bool] = True

    @functools.cached_property
    def valid(self) -> frozenset[Layout]:
        """Every slice."""
        return frozenset((*self.shapes, *_boxes(self.most_cubes)))

    @functools.cached_property
    def usual(self) -> dict[int, Layout]:
        """For each number of chips, the slice that the cloud gives: the one most like a cube."""
        usual: dict[int, Layout] = {}
        for shape in sorted(self.valid, key=lambda shape: (math.prod(shape), sum(shape), shape)):
            usual.setdefault(math.prod(shape), shape)
        return usual

    def canonical(self, layout: Layout) -> Layout:
        """The one way to write a slice. One number counts devices; a flat one may end in `x1`."""
        if len(layout) == 1:
            return self.with_devices(layout[0])
        if layout in self.valid:
            return layout
        if layout[2:] == (1,) and layout[:2] in self.valid:
            return layout[:2]
        ascending = tuple(sorted(layout))
        similar = ascending if ascending in self.valid else self.usual.get(math.prod(layout))
        hint = f" Did you mean {spell(similar)!r}?" if similar else ""
        raise InvalidError(f"there is no such slice.{hint} Slices: {self.summary()}.")

    def with_devices(self, count: int) -> Layout:
        """The usual slice of exactly `count` devices. Raises `InvalidError`."""
        sizes = {chips * self.devices_per_chip: shape for chips, shape in self.usual.items()}
        if count not in sizes:
            near = (f"{size} ({spell(sizes[size])})" for size in _neighbours(count, sizes))
            devices = "1 device" if count == 1 else f"{count} devices"
            raise InvalidError(
                f"no slice has exactly {devices}. Nearest: {' and '.join(near)}. Shard the program "
                "over that many."
            )
        return sizes[count]

    def from_cloud_name(self, prefix: str, number: int) -> Layout | None:
        """The slice rented as `prefix-number`, or None if the prefix is not this chip's."""
        if prefix not in self.cloud_names:
            return None
        rented = {
            chips * self.cloud_units_per_chip: shape
            for chips, shape in self.usual.items()
            if chips >= self.least_cloud_chips
        }
        if number not in rented:
            near = " and ".join(f"{prefix}-{size}" for size in _neighbours(number, rented))
            unit = "chips" if self.cloud_units_per_chip == 1 else "cores"
            raise InvalidError(f"no slice has that many {unit}. Nearest: {near}.")
        return rented[number]

    def cloud_names_of(self, layout: Layout) -> tuple[str, ...]:
        """The names that a canonical layout is rented under."""
        chips = math.prod(layout)
        if chips < self.least_cloud_chips or self.usual[chips] != layout:
            return ()
        return tuple(f"{name}-{chips * self.cloud_units_per_chip}" for name in self.cloud_names)

    def host_bounds(self, layout: Layout) -> Layout:
        """The chips of one host, along each dimension."""
        return (*layout, 1)[:3] if math.prod(layout) <= self.most_chips_on_one_host else (2, 2, 1)

    def wrap(self, layout: Layout) -> tuple[bool, ...]:
        """Which sides are rings: all those of whole cubes, and those that span a flat pod."""
        if self.most_cubes:
            return (layout not in self.shapes,) * 3
        pod = max(self.shapes)
        return (layout[0] == pod[0], layout[1] == pod[1], False)

    def synonyms(self, layout: Layout) -> tuple[Layout, ...]:
        """Other ways to write a canonical layout."""
        chips = math.prod(layout)
        return ((chips * self.devices_per_chip,),) if self.usual[chips] == layout else ()

    def summary(self) -> str:
        """The valid layouts, in a few words."""
        listed = " ".join(map(spell, self.shapes))
        if not self.most_cubes:
            return listed
        return f"{listed}, 4Ax4Bx4C up to {self.most_cubes * _CUBE_SIDE**3} chips"


Layouts = Hosts | Slices
"""The layouts that one chip comes in. Each describes one slice."""


def _boxes(most_cubes: int) -> Iterator[Layout]:
    for x in range(1, most_cubes + 1):
        for y in range(x, most_cubes // x + 1):
            for z in range(y, most_cubes // (x * y) + 1):
                yield (x * _CUBE_SIDE, y * _CUBE_SIDE, z * _CUBE_SIDE)


def _neighbours(wanted: int, sizes: Iterable[int]) -> list[int]:
    """The next size below `wanted` and the next above, as far as they exist."""
    ascending = sorted(sizes)
    at = bisect.bisect(ascending, wanted)
    return ascending[max(at - 1, 0) : at + 1]
