"""Measures compiler options on this machine, and writes those that win to a file.

SOURCE is as for `prejit build`. Pass the file to builds with --tuning. If it exists, its tables
for other targets are kept.
"""

import os

from absl import flags

from prejit.cli import building, terminal
from prejit.errors import UsageError

USAGE = "tune SOURCE... --output=F [--target=T] [--goal=steady|startup] [--tolerance=X]"


def define_flags(values: flags.FlagValues) -> None:
    """Defines the command's flags."""
    building.define_flags(values, "this machine")
    building.define_source_flags(values)
    for unused in ("tuning", "keep_going"):
        delattr(values, unused)
    values["target"].help = "A target that this machine can run. Default: its best."
    flags.DEFINE_enum(
        "goal",
        "steady",
        ["steady", "startup"],
        "`steady` shortens each call (the default); `startup`, the load and the first call.",
        flag_values=values,
    )
    flags.DEFINE_float(
        "tolerance",
        1e-4,
        "How far a result may move, as a share of its largest element. Default: 1e-4.",
        flag_values=values,
    )
    flags.DEFINE_multi_string(
        "inputs", [], "A file of arguments, as for `prejit run`. Default: seeded samples.", values
    )


def run(operands: list[str], values: flags.FlagValues) -> int:
    """Runs the command."""
    building.check_usage(operands, values, USAGE)
    targets = building.targets(values)
    if len(targets) > 1:
        raise UsageError("tune measures one target at a time. Run it for each, with one --output.")
    from prejit.compiler.tuning import Tuning
    from prejit.tuning import tuner

    flags.DEFINE_string("tuning", None, "None: measuring starts from no tuning.", values)
    programs = building.programs(operands, values)
    exists = os.path.isfile(values.output) and os.path.getsize(values.output)
    earlier = Tuning.of(values.output if exists else None)
    found = tuner.tune(
        programs,
        *targets,
        goal=values.goal,
        tolerance=values.tolerance,
        inputs=values.inputs,
        report=terminal.say,
        **building.settings(values),
    )
    (earlier | found).save(values.output)
    ((scope, options),) = found.tables
    verdict = "" if options else ": the defaults are best"
    terminal.say(f"Wrote {values.output} for {scope}{verdict}.")
    return 0
