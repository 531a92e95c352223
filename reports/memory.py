"""The most memory that each virtual device holds at once while a plan runs."""

import collections
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from prejit.reports import units
from prejit.reports.arrays import DeviceSet, shard_bytes
from prejit.runtime.format.records import Analysis, Buffer, Memory, Plan
from prejit.runtime.format.schedule import Schedule, stage_devices

_BUFFERS_KEPT = 10
_IDLE = Memory(0, 0, 0, 0, 0, 0)


@dataclass(frozen=True)
class Allocation:
    """A large buffer: its bytes and type on one device, and its name or source line."""

    size: int
    type: str
    what: str


@dataclass(frozen=True)
class Usage:
    """The peak memory of a set of devices that all use the same amount.

    Attributes:
        place: The devices.
        capacity: The memory of each, or None for a CPU.
        stage: The stage during or right after which the peak comes.
        kernel: The memory of the kernel that is running at the peak.
        held: The bytes of values that wait there for other stages.
        largest: The largest buffers at that time, largest first.
    """

    place: DeviceSet
    capacity: int | None
    stage: int
    kernel: Memory
    held: int
    largest: tuple[Allocation, ...]

    @property
    def peak(self) -> int:
        """The bytes on each device."""
        return self.kernel.peak + self.held

    @property
    def parts(self) -> dict[str, int]:
        """What takes the memory. A result that reuses an argument counts as that argument."""
        return {
            "arguments": self.kernel.arguments,
            "results": self.kernel.results - self.kernel.aliased,
            "temporaries": self.kernel.temporaries,
            "code": self.kernel.code,
            "held": self.held,
        }

    def against_capacity(self) -> str:
        """Such as `1.20 GiB of 15.7 GiB (7.6%)`."""
        if self.capacity is None:
            return units.size(self.peak)
        share = units.share(self.peak, self.capacity)
        share += ", does not fit" if self.peak > self.capacity else ""
        return f"{units.size(self.peak)} of {units.size(self.capacity)} ({share})"

    def breakdown(self) -> str:
        """The parts that are not empty."""
        return ", ".join(f"{name} {units.size(n)}" for name, n in self.parts.items() if n)


class _Moment(NamedTuple):
    peak: int
    stage: int
    running: bool
    waiting: frozenset[int]


def measure(
    plan: Plan,
    schedule: Schedule,
    analyses: Sequence[Analysis],
    names: Mapping[int, str],
    capacities: Mapping[str, int | None],
) -> tuple[Usage, ...]:
    """Finds each device's peak memory by simulating a plan stage by stage.

    Arguments and constants stay for the whole call unless a result reuses them. Other values
    live from the stage or transfer that makes them to their last use.

    Args:
        plan: The plan.
        schedule: Its schedule.
        analyses: One for each of its kernels.
        names: What to call a value, by its number.
        capacities: The memory of one device, by target.
    """
    places = [
        DeviceSet(kernel.target, stage_devices(kernel, stage))
        for stage in plan.stages
        for kernel in [plan.kernels[stage.kernel]]
    ]
    usages = []
    for place in _alike(places):
        sizes = {
            index: shard_bytes(copy.site.port)
            for index, copy in enumerate(schedule.copies)
            if _has(DeviceSet(copy.site.target, copy.site.devices), place)
            and not _is_host_memory(copy.site.port.memory, capacities[place.target])
        }
        peaks = {
            step: analyses[stage.kernel].memory.peak
            for step, stage in enumerate(plan.stages)
            if _has(places[step], place)
        }
        worst = max(_moments(plan, schedule, sizes, peaks), key=lambda moment: moment.peak)
        analysis = analyses[plan.stages[worst.stage].kernel]
        buffers = [_waiting(schedule, index, names) for index in sorted(worst.waiting)]
        if worst.running:
            buffers += [_named(b, schedule, worst.stage, names) for b in _counted(analysis)]
        buffers.sort(key=lambda buffer: -buffer.size)
        usages.append(
            Usage(
                place=place,
                capacity=capacities[place.target],
                stage=worst.stage,
                kernel=analysis.memory if worst.running else _IDLE,
                held=sum(sizes[index] for index in worst.waiting),
                largest=tuple(buffers[:_BUFFERS_KEPT]),
            )
        )
    return tuple(usages)


def _alike(places: Sequence[DeviceSet]) -> list[DeviceSet]:
    """Splits the devices into sets that take part in the same stages."""
    memberships: dict[tuple[str, int], list[int]] = collections.defaultdict(list)
    for number, place in enumerate(dict.fromkeys(places)):
        for device in place.devices:
            memberships[place.target, device].append(number)
    sets: dict[tuple[str, tuple[int, ...]], list[int]] = collections.defaultdict(list)
    for (target, device), numbers in sorted(memberships.items()):
        sets[target, tuple(numbers)].append(device)
    return [DeviceSet(target, tuple(devices)) for (target, _), devices in sets.items()]


def _has(outer: DeviceSet, alike: DeviceSet) -> bool:
    return outer.target == alike.target and alike.devices[0] in outer.devices


def _is_host_memory(kind: str, capacity: int | None) -> bool:
    """Whether a value is outside its device's memory. On a CPU, host memory is device memory."""
    return kind.endswith("_host") and capacity is not None


def _moments(
    plan: Plan, schedule: Schedule, sizes: Mapping[int, int], peaks: Mapping[int, int]
) -> Iterable[_Moment]:
    """One device's memory during each of its stages, and whenever a transfer reaches it."""
    live = {index for copies in schedule.given for index in copies if index in sizes}
    for number, step in enumerate(schedule.steps):
        if number in peaks:
            waiting = frozenset(live.difference(step.operands))
            yield _Moment(peaks[number] + sum(sizes[i] for i in waiting), number, True, waiting)
        aliases = plan.kernels[plan.stages[number].kernel].aliases
        live.difference_update(step.operands[parameter] for parameter, _ in aliases)
        live.update(index for index in step.results if index in sizes)
        if arriving := {t.destination for t in step.transfers if t.destination in sizes}:
            live |= arriving
            yield _Moment(sum(sizes[i] for i in live), number, False, frozenset(live))
        live.difference_update(step.frees)


def _counted(analysis: Analysis) -> list[Buffer]:
    """The buffers in device memory.

    A temporary larger than the total of temporaries must be elsewhere, as in a TPU's vector memory.
    """
    room = analysis.memory.temporaries
    return [b for b in analysis.buffers if b.role != "temporary" or b.size <= room]


def _waiting(schedule: Schedule, index: int, names: Mapping[int, str]) -> Allocation:
    value, (_, _, port) = schedule.copies[index]
    kind = port.dtype + units.shape(port.sharding.shard_shape(port.shape))
    return Allocation(shard_bytes(port), kind, names[value])


def _named(buffer: Buffer, schedule: Schedule, stage: int, names: Mapping[int, str]) -> Allocation:
    step = schedule.steps[stage]
    copies = {"argument": step.operands, "result": step.results}.get(buffer.role, ())
    if 0 <= buffer.position < len(copies):
        what = names[schedule.copies[copies[buffer.position]].value]
    else:
        what = f"{buffer.role} at {buffer.origin}" if buffer.origin else buffer.role
    return Allocation(buffer.size, buffer.type, what)
