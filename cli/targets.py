"""Lists the chips that prejit builds for, or explains one target.

NAME is a target in any spelling, or a config such as cuda:h100+cpu.
"""

import json
from typing import Any

from absl import flags as absl_flags

from prejit.cli import terminal
from prejit.compiler import backends
from prejit.compiler.config import CompilationConfig
from prejit.compiler.target import Target, catalogue
from prejit.compiler.target.catalogue import Chip
from prejit.errors import UsageError
from prejit.reports import units
from prejit.reports.table import table
from prejit.runtime.platforms import PLATFORMS

USAGE = "targets [NAME]"

_GRAMMAR = """\
A target is platform[:chip][:layout]. A bare platform means its chip marked *.
A layout is N devices on one host, HxN on H hosts, or a TPU slice and then :S for S slices.
For example: cpu:4, cuda:h100:2x8, tpu:v5e:2x4, v5p-128, v5e-256:2."""


def define_flags(flags: absl_flags.FlagValues) -> None:
    """Defines this command's flags."""
    absl_flags.DEFINE_bool("json", False, "Print JSON.", flag_values=flags)


def run(operands: list[str], flags: absl_flags.FlagValues) -> int:
    """Runs the command."""
    if len(operands) > 1:
        raise UsageError(f"Give at most one name, not {len(operands)}. Usage: prejit {USAGE}")
    if not operands:
        chips = [_chip_facts(chip) for chip in catalogue.chips()]
        terminal.say(json.dumps(chips, indent=2) if flags.json else _listing())
        return 0
    config = CompilationConfig.parse(operands[0])
    terminal.say(json.dumps(_facts(config), indent=2) if flags.json else _explanation(config))
    return 0


def _listing() -> str:
    missing = {platform: backends.missing_toolchain(platform) for platform in PLATFORMS}
    rows = [
        (
            f"{chip.platform}:{chip.name}" + " *" * (chip == catalogue.default_chip(chip.platform)),
            ", ".join(chip.aliases),
            "" if chip.memory is None else units.size(chip.memory),
            _toolchain(chip),
            chip.layouts.summary(),
        )
        for chip in catalogue.chips()
    ]
    chips = table(("target", "aliases", ">memory", "toolchain", "layouts"), rows)
    remedies = (f"To build for {name}: {command}" for name, command in missing.items() if command)
    return "\n\n".join((chips, _GRAMMAR, *remedies))


def _toolchain(chip: Chip) -> str:
    if backends.missing_toolchain(chip.platform):
        return "missing"
    if chip.features and chip.architecture != catalogue.host_architecture():
        return f"on {chip.architecture}"  # jaxlib generates CPU code for its own architecture.
    return "installed"


def _explanation(config: CompilationConfig) -> str:
    parts = [_explain_target(target) for target in config.primitive_targets]
    if str(config) != str(config.homogeneous_target):
        roles = [("host", str(config.host_target)), ("default device", str(config.default_device))]
        parts.insert(0, f"{config}\n{table((), roles, indent=2)}")
    return "\n\n".join(parts)


def _explain_target(target: Target) -> str:
    chip = target.hardware
    install = backends.missing_toolchain(target.platform)
    devices = "as many as the program's mesh needs"
    if target.device_count is not None:
        devices = f"{target.device_count} on {units.plural(target.host_count, 'host')}"
    rows = {
        "device kind": chip.device_kind,
        "architecture": "" if chip.architecture == chip.device_kind else chip.architecture,
        "features": " ".join(chip.features),
        "memory": "" if chip.memory is None else f"{units.size(chip.memory)} on each device",
        "devices": devices,
        "slices": "" if target.slices == 1 else str(target.slices),
        "layouts": chip.layouts.summary(),
        "also written": " ".join(sorted(target.spellings(), key=len)[:8]),
        "toolchain": _toolchain(chip) + (f": {install}" if install else ""),
    }
    return f"{target}\n{table((), [row for row in rows.items() if row[1]], indent=2)}"


def _facts(config: CompilationConfig) -> dict[str, Any]:
    if config.homogeneous_target is not None and str(config) == str(config.homogeneous_target):
        return _target_facts(config.homogeneous_target)
    return {
        "name": str(config),
        "host": str(config.host_target),
        "default_device": str(config.default_device),
        "targets": [_target_facts(target) for target in config.primitive_targets],
    }


def _target_facts(target: Target) -> dict[str, Any]:
    return {
        **_chip_facts(target.hardware),
        "name": str(target),
        "layout": target.layout,
        "slices": target.slices,
        "devices": target.device_count,
        "hosts": target.host_count,
        "spellings": target.spellings(),
    }


def _chip_facts(chip: Chip) -> dict[str, Any]:
    return {
        "name": f"{chip.platform}:{chip.name}",
        "platform": chip.platform,
        "chip": chip.name,
        "aliases": chip.aliases,
        "device_kind": chip.device_kind,
        "architecture": chip.architecture,
        "features": chip.features,
        "memory": chip.memory,
        "layouts": chip.layouts.summary(),
        "missing_toolchain": backends.missing_toolchain(chip.platform),
    }
