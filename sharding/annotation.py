"""One array's sharding annotation, in a form that is common to Shardy and GSPMD."""

from dataclasses import dataclass

from prejit.sharding.spec import Sharding, ShardingError


@dataclass(frozen=True)
class Annotation:
    """A sharding as written, which may not know how many devices the program spans.

    With neither `sharding` nor `device`, the array is replicated.

    Attributes:
        sharding: The tiling, if the attribute lists its devices.
        device: The only device that holds the array, if it is maximal.
        open: Whether the compiler may split the array further.
        partial: `manual` or `unreduced` if the devices hold something other than slices.
    """

    sharding: Sharding | None = None
    device: int | None = None
    open: bool = False
    partial: str = ""

    @property
    def device_count(self) -> int:
        """The fewest devices that this needs."""
        return self.sharding.device_count if self.sharding else (self.device or 0) + 1

    def resolve(self, rank: int, devices: int) -> Sharding:
        """The sharding of an array with `rank` dimensions in a program that spans `devices`."""
        if self.partial:
            raise ShardingError(
                f"it is {self.partial}, so its devices do not hold slices of one array. "
                "Give it a sharding that is tiled or replicated"
            )
        self.check_fits(devices)
        if self.device is not None:
            return Sharding.maximal(rank, self.device, devices)
        if self.sharding is not None and len(self.sharding.tiles) != rank:
            raise ShardingError(
                f"the sharding has {len(self.sharding.tiles)} dimensions, but the array has {rank}"
            )
        if self.sharding is None or self.device_count != devices:
            return Sharding.replicated(rank, devices)
        return self.sharding

    def check_fits(self, devices: int) -> None:
        """Raises `ShardingError` unless this can be part of a program that spans `devices`."""
        if self.device is not None and not 0 <= self.device < devices:
            raise ShardingError(f"it is on device {self.device}, but the module spans {devices}")
        if self.device is None and self.device_count not in (1, devices):
            raise ShardingError(
                f"it spans {self.device_count} devices, but the module spans {devices}"
            )
