"""Configs and virtual devices: which targets cooperate in one run, and where a value lives.

A config's name joins its targets with `+`, and then whatever differs from the defaults:

    cuda:h100+cpu:x86-64-v3:2+host=cpu:x86-64-v4+default=cpu:x86-64-v3:2/1/pinned_host
"""

import dataclasses
import itertools
import numbers
from collections.abc import Callable, Iterable

from prejit.compiler.target import Target
from prejit.compiler.target.layouts import MAX_DEVICES
from prejit.errors import UsageError, suggest
from prejit.runtime import platforms

DEFAULT_MEMORY = "device"
MEMORY_KINDS = (DEFAULT_MEMORY, "pinned_host", "unpinned_host")

_MOST_SPELLINGS = 64


class ConfigError(UsageError):
    """A config breaks one of its rules, or has no device like the one asked for."""


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class VirtualDevice:
    """Where a value lives. After `CompilationConfig.canonical`, equal means the same place.

    Attributes:
        platform: The canonical platform.
        target: The target, or None if only a platform was named.
        index: Which of the target's devices.
        memory: One of JAX's memory kinds, or None for the device's own memory.
    """

    platform: str
    target: Target | None
    index: int
    memory: str | None

    def __init__(
        self, platform_or_target: str | Target, index: int = 0, memory: str | None = None
    ) -> None:
        where = platform_or_target
        if where is None or where == "":
            raise ConfigError("A virtual device names at least a platform: cpu, cuda or tpu.")
        if isinstance(where, str) and platforms.is_platform(where):
            platform, target = platforms.canonical_platform(where), None
        else:
            target = Target.parse(where)
            platform = target.platform
        is_integer = isinstance(index, numbers.Integral) and not isinstance(index, bool)
        if not (is_integer and 0 <= index < MAX_DEVICES):
            raise ConfigError(f"A device's index is a whole number from 0, not {index!r}.")
        if memory is not None and memory not in MEMORY_KINDS:
            raise ConfigError(
                f"Unknown memory kind {memory!r}.{suggest(str(memory), MEMORY_KINDS)} "
                f"Use one of: {', '.join(MEMORY_KINDS)}."
            )
        memory = None if memory == DEFAULT_MEMORY else memory
        vars(self).update(platform=platform, target=target, index=int(index), memory=memory)

    @classmethod
    def parse(cls, name: "str | Target | VirtualDevice") -> "VirtualDevice":
        """Reads `where[/index][/memory]`, as `str` writes it."""
        if isinstance(name, VirtualDevice):
            return name
        if not isinstance(name, str):
            return cls(name)
        where, *rest = (part.strip() for part in name.lower().split("/"))
        has_index = rest and rest[0].isascii() and rest[0].isdecimal() and len(rest[0]) < 20
        index = int(rest.pop(0)) if has_index else 0
        return cls(where, index, "/".join(rest) if rest else None)

    def __str__(self) -> str:
        parts = (self.target or self.platform, self.index, self.memory)
        return "/".join(str(part) for part in parts if part)

    def __repr__(self) -> str:
        where = str(self.target or self.platform)
        return f"VirtualDevice({where!r}, index={self.index}, memory={self.memory!r})"


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class CompilationConfig:
    """Targets that cooperate in one run.

    Attributes:
        primitive_targets: The targets that kernels are built for, in the order given.
        host_target: The CPU that drives them: the one given, else the first CPU target, else
            the default CPU.
        default_device: Where work goes that nothing else places, in canonical form: the one
            given, else the only platform, else the only accelerator platform, else the CPU.
    """

    primitive_targets: tuple[Target, ...]
    host_target: Target
    default_device: VirtualDevice

    def __init__(
        self,
        targets: str | Target | Iterable[str | Target],
        host: str | Target | None = None,
        default: str | Target | VirtualDevice | None = None,
    ) -> None:
        if isinstance(targets, str):
            targets, host, default = _read_name(targets, host, default)
        primitives = _distinct(targets if isinstance(targets, Iterable) else [targets])
        host = _implied_host(primitives) if host is None else Target.parse(host)
        if host.platform != platforms.CPU:
            raise ConfigError(
                f"The host target must be a CPU, not {host}. Leave it out, or use cpu."
            )
        default = _implied_default(primitives) if default is None else default
        if default is None:
            raise ConfigError(
                f"The targets {_listed(primitives)} have several accelerator platforms and no CPU, "
                f"so none is the default device. Add a CPU target, or name one: "
                f"default={primitives[0].platform}."
            )
        default = _resolve(VirtualDevice.parse(default), primitives, "The default device")
        vars(self).update(primitive_targets=primitives, host_target=host, default_device=default)

    @classmethod
    def parse(cls, name: "str | Target | CompilationConfig") -> "CompilationConfig":
        """Reads a config's name. One target is a config too."""
        return name if isinstance(name, CompilationConfig) else cls(name)

    @property
    def homogeneous_target(self) -> Target | None:
        """The target, if there is exactly one."""
        return self.primitive_targets[0] if len(self.primitive_targets) == 1 else None

    def canonical(self, device: VirtualDevice) -> VirtualDevice:
        """Fills in the device's target, so that two results are equal only if they are one place.

        A bare platform means the first target of that platform. A target without a layout means
        itself if it is in the config, else the first target with its chip.

        Raises:
            ConfigError: No target matches, or the target has no device of that index.
        """
        return _resolve(VirtualDevice.parse(device), self.primitive_targets, "The device")

    def map_targets(self, change: Callable[[Target], Target]) -> "CompilationConfig":
        """The same config with each target changed, for example to fill in its layout."""
        changed = {target: change(target) for target in self.primitive_targets}
        device = self.default_device
        assert device.target is not None
        return CompilationConfig(
            changed.values(),
            host=changed.get(self.host_target, self.host_target),
            default=VirtualDevice(changed[device.target], device.index, device.memory),
        )

    def spellings(self) -> tuple[str, ...]:
        """Some other lower-case names that parse to this config: the shortest, if it has many."""
        each = [sorted((str(t), *t.spellings()), key=len) for t in self.primitive_targets]
        combinations = itertools.islice(itertools.product(*each), _MOST_SPELLINGS)
        names = {"+".join((*names, *self._settings())) for names in combinations}
        return tuple(sorted(names - {str(self)}))

    def __str__(self) -> str:
        return "+".join((*map(str, self.primitive_targets), *self._settings()))

    def __repr__(self) -> str:
        return f"CompilationConfig({str(self)!r})"

    def _settings(self) -> list[str]:
        """The parts of the name that the targets do not imply."""
        settings = []
        if self.host_target != _implied_host(self.primitive_targets):
            settings.append(f"host={self.host_target}")
        implied = _implied_default(self.primitive_targets)
        if implied is None or self.default_device != self.canonical(implied):
            settings.append(f"default={self.default_device}")
        return settings


def _read_name(
    name: str, host: str | Target | None, default: str | Target | VirtualDevice | None
) -> tuple[list[str], str | Target | None, str | Target | VirtualDevice | None]:
    """Splits a name into targets, host and default device, each given only once."""
    targets = []
    for part in name.split("+") if name.strip() else ():
        setting, is_setting, value = part.strip().lower().partition("=")
        if not is_setting:
            targets.append(part)
        elif setting == "host" and host is None:
            host = value
        elif setting == "default" and default is None:
            default = value
        else:
            raise ConfigError(
                f"Unexpected {part.strip()[:80]!r} in a config. After its targets it takes "
                "+host=TARGET and +default=DEVICE, each at most once."
            )
    return targets, host, default


def _distinct(names: Iterable[str | Target]) -> tuple[Target, ...]:
    typed: dict[Target, str | Target] = {}
    for name in names:
        target = Target.parse(name)
        if target in typed:
            raise ConfigError(
                f"The config has {target} twice, as {str(typed[target])!r} and {str(name)!r}. "
                "List it once; a layout gives it more devices."
            )
        typed[target] = name
    if not typed:
        raise ConfigError("A config needs at least one target, such as 'cpu' or 'cuda:h100+cpu'.")
    return tuple(typed)


def _implied_host(targets: tuple[Target, ...]) -> Target:
    return next((t for t in targets if t.platform == platforms.CPU), Target.parse(platforms.CPU))


def _implied_default(targets: tuple[Target, ...]) -> VirtualDevice | None:
    present = {target.platform for target in targets}
    accelerators = present - {platforms.CPU}
    if len(accelerators) == 1:
        return VirtualDevice(accelerators.pop())
    return VirtualDevice(platforms.CPU) if platforms.CPU in present else None


def _resolve(device: VirtualDevice, targets: tuple[Target, ...], subject: str) -> VirtualDevice:
    wanted = device.target
    if wanted is None:
        matches = [target for target in targets if target.platform == device.platform]
    elif wanted in targets:
        matches = [wanted]
    else:
        matches = [target for target in targets if Target(target.platform, target.chip) == wanted]
    if not matches:
        raise ConfigError(
            f"{subject} {device} matches none of the targets: {_listed(targets)}. "
            "Name one of them, or add a target for it."
        )
    count = matches[0].device_count
    if count is not None and device.index >= count:
        raise ConfigError(
            f"{subject} {device} has index {device.index}, but the devices of {matches[0]} end "
            f"at {count - 1}. Use a lower index, or a larger layout."
        )
    return VirtualDevice(matches[0], device.index, device.memory)


def _listed(targets: tuple[Target, ...]) -> str:
    return ", ".join(map(str, targets))
