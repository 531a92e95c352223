"""The stubs of glibc, against those that zig builds from the same table."""

import pytest
from elftools.elf.elffile import ELFFile

from prejit.compiler.native import glibc
from prejit.compiler.native.toolchain import Toolchain


def default_versions(path):
    with open(path, "rb") as file:
        library = ELFFile(file)
        defined = library.get_section_by_name(".gnu.version_d").iter_versions()
        names = {version["vd_ndx"]: next(own).name for version, own in defined}
        indices = memoryview(library.get_section_by_name(".gnu.version").data()).cast("H")
        symbols = library.get_section_by_name(".dynsym").iter_symbols()
        return {
            symbol.name: (names[index], symbol["st_info"]["type"], symbol["st_size"])
            for symbol, index in zip(symbols, indices, strict=True)
            if index in names and index > 1
        }


@pytest.mark.parametrize("architecture", ["x86_64", "aarch64"])
def test_stubs_export_what_zigs_do(architecture, tmp_path):
    toolchain = Toolchain(architecture, None, tmp_path)
    (tmp_path / "empty.c").write_text("")
    target = "-target", f"{architecture}-linux-gnu.2.{glibc.MINOR}"
    bare = "-fno-compiler-rt", "-fno-ubsan-rt", "-OReleaseFast", "-fstrip"
    toolchain.run("build-lib", "-dynamic", "-lc", *target, *bare, "empty.c")
    for stub in toolchain.system:
        expected = default_versions(next(tmp_path.glob(f"zig/o/*/{stub.name}")))
        assert expected
        assert default_versions(stub) == expected
