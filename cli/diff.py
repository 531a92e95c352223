"""Shows what changed between two bundles in memory, FLOPs, collectives and shardings."""

import dataclasses
import json

from absl import flags as absl_flags

from prejit.cli import terminal
from prejit.errors import UsageError
from prejit.reports import difference
from prejit.reports.study import study

USAGE = "diff OLD NEW"


def define_flags(flags: absl_flags.FlagValues) -> None:
    """Defines this command's flags."""
    for name, purpose in {
        "all": "List every array that changed, without folding.",
        "exit_code": "Exit with 1 if anything changed.",
        "json": "Print JSON.",
    }.items():
        absl_flags.DEFINE_bool(name, False, purpose, flag_values=flags)
    absl_flags.DEFINE_multi_string(
        "target", [], "Compare only this variant. Repeat it for several.", flag_values=flags
    )


def run(operands: list[str], flags: absl_flags.FlagValues) -> int:
    """Runs the command."""
    if len(operands) != 2:
        raise UsageError(f"Give two bundles, not {len(operands)}. Usage: prejit {USAGE}")
    changes = difference.compare(*(study(path, flags.target) for path in operands))
    if flags.json:
        terminal.say(json.dumps([dataclasses.asdict(change) for change in changes], indent=2))
    else:
        terminal.say(difference.render(changes, unfold=flags.all))
    return 1 if changes and flags.exit_code else 0
