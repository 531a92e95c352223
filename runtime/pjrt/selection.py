"""Picks the best variant that this machine can run, and the devices to run it on."""

import operator
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from prejit.compat import jaxlib_runtime
from prejit.compat.jaxlib_runtime import Device
from prejit.errors import UsageError, suggest
from prejit.runtime import platforms
from prejit.runtime.cluster import cluster
from prejit.runtime.errors import IncompatibleError
from prejit.runtime.format.bundle import Bundle
from prejit.runtime.format.consistency import MAX_LOCAL_DEVICES
from prejit.runtime.format.records import Requirements, Variant
from prejit.runtime.io import wheels
from prejit.runtime.pjrt import arrays, clients, drivers

_id = operator.attrgetter("id")


def choose(bundle: Bundle, target: object = None, devices: Sequence[Any] | None = None) -> Variant:
    """The best variant, among those that `target` names and that `devices` can serve.

    It warns if it passes over an accelerator that this machine has.
    """
    variants = bundle.manifest.variants if target is None else named(bundle, str(target))
    obstacles = {variant: next(_obstacles(bundle, variant, devices), None) for variant in variants}
    suitable = [variant for variant in variants if not obstacles[variant]]
    for best in sorted(suitable, key=_fitness, reverse=True):
        try:
            _try_accelerators(best, devices)
        except IncompatibleError as error:
            obstacles[best] = str(error)
            continue
        passed = {v: why for v, why in obstacles.items() if why and _has_idle_hardware(v, best)}
        if passed and not any(hasattr(device, "client") for device in devices or ()):
            warnings.warn(
                f"{bundle.name} runs as {best.name}, and not on this machine's accelerator:"
                f"{_listed(passed)}\nTo choose so on purpose, load it with target={best.name!r}.",
                RuntimeWarning,
                stacklevel=4,
            )
        return best
    advice = "\nTo add one for this machine, build with its target: `prejit targets` lists them."
    raise IncompatibleError(
        f"{bundle.name} has no variant that can run here:{_listed(obstacles)}"
        + ("" if suitable else advice)
    )


def _listed(obstacles: Mapping[Variant, str | None]) -> str:
    return "".join(f"\n  {variant.name}: {why}" for variant, why in obstacles.items())


def _try_accelerators(variant: Variant, chosen: Sequence[Any] | None) -> None:
    """Raises for what shows only once libraries are loaded and devices are open."""
    for needs in variant.requirements:
        if accelerator := drivers.accelerator(needs.platform):
            accelerator.load_software(needs)
            # GPU hosts open their devices together, so they must first agree on the variant.
            if needs.hosts == 1 or needs.platform != platforms.CUDA:
                _devices(needs, chosen if needs == _main(variant) else None, variant)


def _has_idle_hardware(variant: Variant, best: Variant) -> bool:
    unused = {n.platform for n in variant.requirements} - {n.platform for n in best.requirements}
    found = map(drivers.accelerator, unused.intersection(platforms.PLATFORMS))
    return any(accelerator and accelerator.is_present() for accelerator in found)


def named(bundle: Bundle, target: str) -> list[Variant]:
    """The variants that a name means: one spelt in full, or all that start that way."""
    typed = "+".join(map(_canonical_start, target.strip().lower().split("+")))
    spellings = {v: (v.name, *v.aliases) for v in bundle.manifest.variants}
    exact = [v for v, names in spellings.items() if typed in names and ":" in typed]
    starting = [
        v for v, names in spellings.items() if any(f"{n}:".startswith(f"{typed}:") for n in names)
    ]
    if exact or starting:
        return exact or starting
    raise IncompatibleError(
        f"{bundle.name} has no variant {target!r}.{suggest(typed, bundle.targets)} "
        f"It has: {', '.join(bundle.targets)}."
    )


def _canonical_start(name: str) -> str:
    first, colon, rest = name.partition(":")
    return platforms.ALIASES.get(first, first) + colon + rest


def _local(needs: Requirements) -> int:
    return needs.devices // needs.hosts


def _fitness(variant: Variant) -> tuple[Any, ...]:
    each = (drivers.driver(n.platform).fitness(n, _local(n)) for n in variant.requirements)
    return max(needs.hosts for needs in variant.requirements), sorted(each, reverse=True)


def _obstacles(bundle: Bundle, variant: Variant, devices: Sequence[Any] | None) -> Iterator[str]:
    for needs in variant.requirements:
        if needs.platform not in platforms.PLATFORMS:
            yield f"this prejit does not know the platform {needs.platform!r}"
        if why := drivers.driver(needs.platform).obstacle(needs, _local(needs)):
            yield why
        for package, built in needs.versions:
            installed = jaxlib_runtime.VERSION if package == "jaxlib" else wheels.version(package)
            if installed != built:
                import shlex

                yield (
                    f"it was built with {package} {built}, and this machine has "
                    f"{installed or 'none'}. Run `prejit rebuild {shlex.quote(bundle.name)}` here, "
                    f"or `pip install {shlex.quote(f'{package}=={built}')}`"
                )
        running = cluster.current()
        if needs.hosts > 1 and running is None:
            yield f"it runs on {needs.hosts} hosts: call prejit.runtime.initialize on each first"
        elif needs.hosts > 1 and running and running.num_processes != needs.hosts:
            yield f"it runs on {needs.hosts} hosts, and this run has {running.num_processes}"
    if devices is not None:
        main = _main(variant)
        kinds = {_platform(device) for device in devices if hasattr(device, "client")}
        if len(devices) != main.devices:
            yield f"it runs on {main.devices} device(s), and devices= names {len(devices)}"
        if kinds - {main.platform}:
            yield f"it runs on {main.platform}, and devices= has {', '.join(sorted(kinds))} devices"


def _platform(device: Device) -> str:
    return platforms.canonical_platform(device.platform)


def _main(variant: Variant) -> Requirements:
    """The target that `devices=` is about: the accelerator, or the one with the most devices."""
    return max(variant.requirements, key=lambda n: (n.platform != platforms.CPU, n.devices))


def acquire(variant: Variant, chosen: Sequence[Any] | None) -> dict[str, Sequence[Device]]:
    """Starts the clients, registers the handlers, and returns the devices of each target."""
    devices: dict[str, Sequence[Device]] = {}
    # The largest comes first, so that the targets of a platform share one client.
    for needs in sorted(variant.requirements, key=lambda n: (n != _main(variant), -n.devices)):
        own = chosen if needs == _main(variant) else None
        devices[needs.target] = _devices(needs, own, variant)
        host = drivers.driver(needs.platform)
        if missing := needs.handlers and host.provide_handlers(needs.handlers):
            raise IncompatibleError(
                f"{needs.target} calls the custom-call handler {', '.join(map(repr, missing))}, "
                "which is not registered. Call prejit.runtime.register_handler(name, handler, "
                f"{needs.platform!r}) before loading."
            )
    return devices


def _devices(needs: Requirements, chosen: Sequence[Any] | None, variant: Variant) -> list[Device]:
    ids = None if chosen is None else _ids(chosen)
    if chosen is not None and len(set(chosen)) != len(chosen):
        raise UsageError(f"devices= names a device twice: {list(chosen)}. Name each once.")
    accelerator = drivers.accelerator(needs.platform)
    if chosen is not None and all(hasattr(device, "client") for device in chosen):
        devices = list(chosen)
    else:
        # Stages hand arrays from target to target, so those of one platform share a client.
        alone = [each.platform for each in variant.requirements].count(needs.platform) == 1
        opened = None
        if accelerator and alone and needs.hosts == 1:
            opened = accelerator.partial_devices(ids or range(needs.devices))
        devices = opened or (_first(needs) if ids is None else _with_ids(needs, ids))
    if sum(map(arrays.is_local, devices)) != _local(needs):
        raise IncompatibleError(f"devices= must name {_local(needs)} of this host's devices.")
    if accelerator and (why := accelerator.misfit(needs, devices)):
        raise IncompatibleError(why)
    return devices


def _ids(chosen: Sequence[Any]) -> list[int]:
    ids = [getattr(device, "id", device) for device in chosen]
    if not all(hasattr(number, "__index__") and number >= 0 for number in ids):
        raise UsageError(f"devices= takes device ids or jax.Devices, not {list(chosen)!r}.")
    return list(map(operator.index, ids))


def _first(needs: Requirements) -> list[Device]:
    client = clients.client(needs.platform, _local(needs), needs.hosts > 1)
    by_host: dict[int, list[Device]] = {}
    found = client.devices() if needs.hosts > 1 else client.local_devices()
    for device in sorted(found, key=_id):
        by_host.setdefault(device.process_index, []).append(device)
    devices = [device for own in by_host.values() for device in own[: _local(needs)]]
    if len(devices) != needs.devices:
        raise IncompatibleError(
            f"{needs.target} needs {_local(needs)} devices on each of {needs.hosts} host(s), but "
            f"the {needs.platform} client has started with {len(found)} on {len(by_host)}. Load "
            "the bundle that needs the most devices first, before jax starts its backends."
        )
    return sorted(devices, key=_id)


def _with_ids(needs: Requirements, ids: Sequence[int]) -> list[Device]:
    wanted = min(max(ids) + 1, MAX_LOCAL_DEVICES) if needs.hosts == 1 else _local(needs)
    client = clients.client(needs.platform, wanted, needs.hosts > 1)
    known = {device.id: device for device in client.devices()}
    if unknown := [number for number in ids if number not in known]:
        raise IncompatibleError(
            f"No {needs.platform} device has id {unknown[0]}. There are {sorted(known)[:16]}."
        )
    return [known[number] for number in ids]
