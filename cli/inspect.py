"""Shows a bundle, a native library, an object, a StableHLO module or a serialized jax.export.

For each argument and result: its path, type, declared and final sharding, and one device's share.
For a bundle also memory against the chip's capacity, collectives and stages.
"""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from absl import flags as absl_flags

from prejit.cli import paths, terminal
from prejit.errors import UsageError, printable
from prejit.reports import page, plain, text
from prejit.reports.arrays import PlacedArray
from prejit.reports.study import labels, select, study
from prejit.reports.units import plural
from prejit.runtime.errors import FileError
from prejit.runtime.format.archive import Archive
from prejit.runtime.format.bundle import MANIFEST
from prejit.runtime.io.files import is_library, write_atomically

USAGE = "inspect FILE [--json | --html=F | --grid[=PATH]] [--all] [--target=T]"

_Section = tuple[str, Sequence[PlacedArray]]


@dataclass(frozen=True)
class _Views:
    """The ways to show one file."""

    sections: Sequence[_Section]
    text: Callable[[], str]
    json: Callable[[], dict[str, Any]]
    html: Callable[[], str]


def define_flags(flags: absl_flags.FlagValues) -> None:
    """Defines this command's flags."""
    absl_flags.DEFINE_bool("all", False, "List everything, without folding.", flag_values=flags)
    absl_flags.DEFINE_bool("json", False, "Print JSON.", flag_values=flags)
    paths.define_flag(flags, "html", "Write a page to this file.")
    absl_flags.DEFINE_string("entry", None, "A module's function to show.", flag_values=flags)
    absl_flags.DEFINE_multi_string(
        "target", [], "Show only this variant. Repeat it for several.", flag_values=flags
    )
    purpose = "Draw which devices hold each tile: of every array, or of those under =PATH."
    # absl lets only a boolean flag stand without a value, and then gives it "true".
    parser: Any = absl_flags.ArgumentParser()
    grid = absl_flags.Flag(parser, None, "grid", None, purpose, boolean=True)
    absl_flags.DEFINE_flag(grid, flag_values=flags)


def run(operands: list[str], flags: absl_flags.FlagValues) -> int:
    """Runs the command."""
    if len(operands) != 1:
        raise UsageError(f"Give one file, not {len(operands)}. Usage: prejit {USAGE}")
    (path,) = operands
    draws = flags.grid not in (None, "false")
    if flags.json + draws + (flags.html is not None) > 1:
        raise UsageError("Give only one of --json, --html and --grid.")
    if flags.html is not None and (
        not flags.html or os.path.realpath(flags.html) == os.path.realpath(path)
    ):
        raise UsageError("--html needs a file of its own to write, as in --html=report.html.")
    views = _reader(path)(path, flags)
    if flags.html:
        with write_atomically(flags.html) as file:
            file.write(views.html().encode())
    elif flags.json:
        terminal.say(json.dumps(views.json(), indent=2))
    elif draws:
        terminal.say(text.grids(views.sections, "" if flags.grid == "true" else flags.grid))
    else:
        terminal.say(views.text())
    return 0


def _reader(path: str) -> Callable[[str, absl_flags.FlagValues], _Views]:
    """Recognises a file by its content. A pipe can only be a module, and is left unread."""
    if os.path.exists(path) and not os.path.isfile(path):
        return _module
    try:
        with open(path, "rb") as file:
            start = file.read(2)
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if is_library(path):
        return _library
    if start != b"PK" and not path.endswith(".prejit"):
        return _module
    return _bundle if MANIFEST in Archive(path) else _object


def _bundle(path: str, flags: absl_flags.FlagValues) -> _Views:
    _refuse(flags, "entry", f"{path} is a bundle")
    found = study(path, flags.target)
    return _Views(
        [(f"{call.label} on {call.target}", call.arrays) for call in found.calls],
        lambda: text.describe(found, unfold=flags.all),
        lambda: plain.bundle(found),
        lambda: page.page(found, unfold=flags.all),
    )


def _object(path: str, flags: absl_flags.FlagValues) -> _Views:
    from prejit.compiler.link.objects import Object, open_file

    _refuse(flags, "entry", f"{path} is an object")
    found = open_file(path)
    assert isinstance(found, Object)
    sections, described = [], []
    for config in select(path, found.targets, flags.target):
        units = [unit for unit in found.units if unit.config == config]
        signatures = [found.signature(unit) for unit in units]
        for unit, signature, label in zip(units, signatures, labels(signatures), strict=True):
            arrays = [
                PlacedArray(role, leaf.path, leaf.shape, leaf.dtype, sharding, donated=leaf.donated)
                for role, leaves, shardings in (
                    ("argument", signature.inputs, unit.declared_inputs),
                    ("result", signature.outputs, unit.declared_outputs),
                )
                for leaf, sharding in zip(leaves, shardings, strict=True)
            ]
            sections.append((f"{label} on {config}", arrays))
            head = {"target": config, "entry": unit.entry, "signature": label}
            described.append({**head, "stages": len(unit.stages), **plain.interface(arrays)})
    needs = ", ".join(found.needs) or "nothing"
    title = f"{path}: an object that defines {', '.join(found.defines)} and needs {needs}"
    facts = {"kind": "object", "defines": found.defines, "needs": found.needs, "calls": described}
    return _unbuilt(path, title, sections, facts, flags.all)


def _library(path: str, flags: absl_flags.FlagValues) -> _Views:
    """It is read and never loaded, so it may be for any machine."""
    from prejit.runtime.native import elf

    for name in ("entry", "target"):
        _refuse(flags, name, f"{path} is a native library")
    with open(path, "rb") as file:
        found = elf.describe(file, path)
    signatures = [elf.signature(each, path) for each in found["signatures"]]
    sections, described = [], []
    for own, signature, label in zip(
        found["signatures"], signatures, labels(signatures), strict=True
    ):
        arrays = [
            PlacedArray(role, leaf.path, leaf.shape, leaf.dtype, donated=leaf.donated)
            for role, leaves in (("argument", signature.inputs), ("result", signature.outputs))
            for leaf in leaves
        ]
        sections.append((f"{label}, in C {own['function']}", arrays))
        head = {"entry": signature.entry, "signature": label, "function": own["function"]}
        described.append({**head, **plain.interface(arrays)})
    title = f"{path}: a native library for {', '.join(found['targets'])}"
    facts = {name: found[name] for name in ("abi", "prefix", "architecture", "targets")}
    return _unbuilt(
        path, title, sections, {"kind": "library", **facts, "calls": described}, flags.all
    )


def _module(path: str, flags: absl_flags.FlagValues) -> _Views:
    from prejit.sharding import collect

    _refuse(flags, "target", f"{path} is not built for any target")
    found = collect(Path(path), flags.entry)
    arrays = [
        PlacedArray(
            role, v.path, v.shape, v.dtype, v.sharding if v.declared else None, donated=v.donated
        )
        for role, values in (("argument", found.arguments), ("result", found.results))
        for v in values
    ]
    title = f"{path}: a module for {plural(found.device_count, 'device')}"
    title += f", in {found.replicas} replicas" if found.replicas > 1 else ""
    title += f", with {found.dialect} shardings" if found.dialect else ""
    facts = {
        "kind": "module",
        "entry": found.entry,
        "dialect": found.dialect,
        "devices": found.device_count,
        "replicas": found.replicas,
        **plain.interface(arrays),
    }
    return _unbuilt(path, title, [(found.entry, arrays)], facts, flags.all)


def _unbuilt(
    path: str, title: str, sections: Sequence[_Section], facts: dict[str, Any], unfold: bool
) -> _Views:
    tables = (
        f"{text.heading(name, arrays)}\n{text.array_table(arrays, unfold=unfold, built=False)}"
        for name, arrays in sections
    )
    return _Views(
        sections,
        lambda: "\n\n".join((printable(title), *tables)),
        lambda: facts,
        lambda: page.declared_page(path, sections, unfold=unfold),
    )


def _refuse(flags: absl_flags.FlagValues, name: str, reason: str) -> None:
    if flags[name].present:
        raise UsageError(f"--{name} does not apply: {reason}. Leave it out.")
