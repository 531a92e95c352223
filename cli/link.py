"""Makes one bundle of objects and other bundles.

Objects' symbols are resolved and their code is generated. Bundles' code is taken as it is, so this
also merges bundles that were built apart, and with --target cuts one down.
"""

from absl import flags

from prejit.cli import building

USAGE = "link FILE... [--target=T]... --output=F"


def define_flags(values: flags.FlagValues) -> None:
    """Defines the command's flags."""
    building.define_flags(values, "all that the files have")


def run(operands: list[str], values: flags.FlagValues) -> int:
    """Runs the command."""
    building.check_usage(operands, values, USAGE)
    from prejit.compiler.compiler import Compiler
    from prejit.compiler.link.objects import open_file

    files = [open_file(path) for path in operands]
    targets = building.targets(values) or sorted({name for file in files for name in file.targets})
    return building.write(
        lambda: Compiler(targets, **building.settings(values)).link(files), values
    )
