"""Buffer locations, transfers and lifetimes, derived from a plan."""

from typing import NamedTuple

from prejit.runtime.format.records import Kernel, Plan, Port, Stage


class Site(NamedTuple):
    """A location: some devices of a target, by position, with the sharding and layout of `port`."""

    target: str
    devices: tuple[int, ...]
    port: Port


class Copy(NamedTuple):
    """A value at one site. A value has a copy wherever a stage makes it or reads it."""

    value: int
    site: Site


class Transfer(NamedTuple):
    """Makes the copy `destination` from the copy `source`."""

    source: int
    destination: int


class Step(NamedTuple):
    """A stage, in terms of copies.

    Attributes:
        operands: The copies that it reads.
        results: The copies that it makes.
        transfers: Start once it has been launched: each result goes to every other site that
            reads it, so that the transfer overlaps with whatever runs in between.
        frees: The copies that nothing needs afterwards.
    """

    operands: tuple[int, ...]
    results: tuple[int, ...]
    transfers: tuple[Transfer, ...]
    frees: tuple[int, ...]


class Schedule(NamedTuple):
    """A plan, with every buffer's location and lifetime worked out.

    Attributes:
        copies: Everything else here is an index into these.
        given: For each input and then each constant, its copies; none if nothing reads it.
        steps: One for each stage.
        outputs: The copy that is each output.
    """

    copies: tuple[Copy, ...]
    given: tuple[tuple[int, ...], ...]
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]


def stage_devices(kernel: Kernel, stage: Stage) -> tuple[int, ...]:
    """For each partition of a stage, its device's position in the target."""
    return tuple(stage.first_device + position for position in kernel.device_order)


def schedule(plan: Plan, inputs: int) -> Schedule:
    """Derives the schedule of a plan whose signature has `inputs` leaves.

    Raises:
        ValueError: The plan contradicts itself.
    """
    copies: dict[Copy, int] = {}
    given = inputs + len(plan.constants)
    by_value: list[list[int]] = [[] for _ in range(given)]
    last_use: dict[int, int] = {}
    reads, makes = [], []

    def copy_at(value: int, site: Site, step: int) -> int:
        if not 0 <= value < len(by_value):
            raise ValueError(f"stage {step} reads value {value}, which does not exist yet")
        if site.port.sharding.device_count != len(site.devices):
            raise ValueError(f"stage {step} has a sharding for another number of devices")
        count = len(copies)
        index = copies.setdefault(Copy(value, site), count)
        if index == count:
            by_value[value].append(index)
        last_use[index] = step
        return index

    for step, stage in enumerate(plan.stages):
        if not 0 <= stage.kernel < len(plan.kernels):
            raise ValueError(f"stage {step} runs a kernel that does not exist")
        kernel = plan.kernels[stage.kernel]
        where = (kernel.target, stage_devices(kernel, stage))
        operands = zip(stage.operands, kernel.parameters, strict=True)
        reads.append(tuple(copy_at(value, Site(*where, port), step) for value, port in operands))
        first = len(by_value)
        by_value += [[] for _ in kernel.results]
        results = enumerate(kernel.results, first)
        makes.append(tuple(copy_at(value, Site(*where, port), step) for value, port in results))

    if not all(given <= value < len(by_value) for value in plan.outputs):
        raise ValueError("an output is not the result of any stage")
    outputs = tuple(by_value[value][0] for value in plan.outputs)
    listed, kept = tuple(copies), set(outputs)
    frees: list[list[int]] = [[] for _ in plan.stages]
    for index, step in last_use.items():
        if index not in kept and listed[index].value >= given:
            frees[step].append(index)
    steps = tuple(
        Step(
            operands,
            results,
            tuple(
                Transfer(made, to) for made in results for to in by_value[listed[made].value][1:]
            ),
            tuple(freed),
        )
        for operands, results, freed in zip(reads, makes, frees, strict=True)
    )
    return Schedule(listed, tuple(map(tuple, by_value[:given])), steps, outputs)
