"""Links programs for Arm, to run under qemu."""

import platform
import shutil
from pathlib import Path

import pytest

ARM = "cpu:armv8-a"
GLIBC = Path("/usr/aarch64-linux-gnu")

needs_qemu = pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-aarch64") or not GLIBC.exists(),
    reason="needs x86-64, and the packages qemu-user and libc6-arm64-cross",
)


def link(toolchain, source, library, *flags):
    """The command that runs a C program, which is linked with a library or an object."""
    (toolchain.folder / "main.o").write_bytes(toolchain.compile(source, *flags))
    bare = "-fno-compiler-rt", "-fno-ubsan-rt", "-OReleaseFast", "-fstrip"
    target = "-target", "aarch64-linux-gnu.2.28"
    toolchain.run("build-exe", "main.o", library, "-lc", *target, *bare, "-rpath", library.parent)
    return "qemu-aarch64", "-cpu", "cortex-a53", "-L", GLIBC, toolchain.folder / "main"
