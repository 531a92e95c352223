"""Makes XLA's x86-64 objects position-independent.

XLA compiles for a JIT, in the large code model, so its code loads each address as a 64-bit
immediate. Those loads become relative to the instruction pointer, in the same ten bytes. A table of
addresses, such as a jump table, moves to where the dynamic loader may fill it in.
"""

from typing import Any

from prejit.compiler.native import elf
from prejit.compiler.native.executable import UnsupportedError

_ABSOLUTE_64, _PC32, _PLT32, _PC64, _REX_GOTPCRELX = 1, 2, 4, 24, 42  # R_X86_64_*.
_RELATIVE = _PC32, _PLT32, _PC64
_LARGE = 0x1000_0000  # SHF_X86_64_LARGE, which has the linker put a section out of 32-bit reach.

_REX_W, _MOVABS, _LEA, _LOAD = 0x48, 0xB8, 0x8D, 0x8B
_FROM_RIP = 0x05
_NOP = b"\x0f\x1f\x00"


def position_independent(data: bytes) -> bytes:
    """An object that can go in a shared library.

    Raises:
        UnsupportedError: It has a relocation of a kind that has not been seen in XLA's code.
    """
    file = elf.Elf(data)
    for section, relocations in file.relocations():
        name, is_code = file.section_name(section), section["flags"] & elf.EXECUTE
        for relocation in relocations:
            if relocation["type"] in _RELATIVE or not section["flags"] & elf.ALLOC:
                continue
            if relocation["type"] != _ABSOLUTE_64 or name == ".eh_frame":
                raise _unknown(f"a relocation of type {relocation['type']} in {name}")
            if is_code:
                is_external = not file.symbols[relocation["symbol"]]["section"]
                _rewrite_load(file.contents(section), relocation, is_external)
            else:
                section["flags"] |= elf.WRITE
    for section in file.sections:
        name, flags = file.section_name(section), int(section["flags"])
        if flags & elf.ALLOC:
            # The linker would merge constants by an addend that now points four bytes early.
            section["flags"], section["entry_size"] = flags & ~(_LARGE | elf.MERGE | elf.STRINGS), 0
        if flags & elf.WRITE and name.startswith((".rodata", ".lrodata")):
            file.rename_section(section, ".data.rel.ro")
        elif name.startswith((".ltext", ".lrodata", ".ldata", ".lbss")):
            file.rename_section(section, "." + name[2:])
    return file.to_bytes()


def _rewrite_load(code: memoryview, relocation: Any, is_external: bool) -> None:
    """`movabs $symbol, %r` becomes `lea symbol(%rip), %r`, or a load from the GOT."""
    at = int(relocation["offset"]) - 2
    if at < 0 or code[at] & ~1 != _REX_W or code[at + 1] & ~7 != _MOVABS:
        raise _unknown("an absolute address in an instruction other than movabs")
    if is_external and relocation["addend"]:
        raise _unknown("an offset from an external symbol")
    prefix, operands = _REX_W | (code[at] & 1) << 2, _FROM_RIP | (code[at + 1] & 7) << 3
    code[at : at + 10] = (
        bytes([prefix, _LOAD if is_external else _LEA, operands, 0, 0, 0, 0]) + _NOP
    )
    relocation["type"] = _REX_GOTPCRELX if is_external else _PC32
    relocation["offset"] += 1
    relocation["addend"] -= 4


def _unknown(what: str) -> UnsupportedError:
    return UnsupportedError(f"XLA's code has {what}, which prejit cannot make position-independent")
