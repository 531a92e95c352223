"""Builds a shared or static library, and its C header, that runs without Python or jaxlib.

SOURCE is whatever `prejit build` takes, or an object or a bundle. The output's name ends in .so
or .a. A library may hold several CPU levels, and picks the best when it is opened.
"""

import zipfile

from absl import flags

from prejit.cli import building, paths, terminal

USAGE = "native SOURCE... [--target=T]... --output=libmodel.so"


def define_flags(values: flags.FlagValues) -> None:
    """Defines the command's flags."""
    building.define_flags(values, "those of the objects and bundles, or this machine")
    building.define_source_flags(values)
    del values.keep_going  # A library with fewer levels than were asked for would mislead.
    flags.DEFINE_string("prefix", None, "What the functions' names start with.", values)
    paths.define_flag(
        values, "header", "The header to write. Default: PREFIX.h, beside the output."
    )
    paths.define_flag(values, "sources", "A folder that gets the generated C.")


def run(operands: list[str], values: flags.FlagValues) -> int:
    """Runs the command."""
    building.check_usage(operands, values, USAGE)
    if values.header:
        building.protect(operands, "--header", values.header)
    from prejit.compiler.native.build import build_native

    files = [each for each in operands if zipfile.is_zipfile(each)]
    programs = building.programs([each for each in operands if each not in files], values)
    made = build_native(
        [*programs, *files],
        building.targets(values),
        values.output,
        prefix=values.prefix,
        header=values.header,
        sources=values.sources,
        **building.settings(values),
    )
    terminal.say(f"Wrote {made.path} and {made.header} for {', '.join(made.targets)}.")
    return 0
