"""CPU levels: what C is compiled for, and how a library recognizes a processor that has one."""

from collections.abc import Iterable
from typing import NamedTuple

from prejit.compiler.native.executable import UnsupportedError
from prejit.compiler.target import catalogue

_EAX, _EBX, _ECX, _EDX = range(4)

# The bit of each LLVM feature that compiled code may use, by CPUID's leaf, subleaf and register.
# LLVM keeps the others, such as AES and RDRAND, for intrinsics that XLA does not call.
_CPUID = {
    (1, 0, _ECX): {
        "sse3": 0, "ssse3": 9, "fma": 12, "cx16": 13, "sse4.1": 19, "sse4.2": 20, "movbe": 22,
        "popcnt": 23, "xsave": 26, "avx": 28, "f16c": 29,
    },
    (7, 0, _EBX): {
        "bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "adx": 19, "avx512ifma": 21,
        "avx512cd": 28, "avx512bw": 30, "avx512vl": 31,
    },
    (7, 0, _ECX): {
        "avx512vbmi": 1, "avx512vbmi2": 6, "gfni": 8, "vaes": 9, "vpclmulqdq": 10, "avx512vnni": 11,
        "avx512bitalg": 12, "avx512vpopcntdq": 14,
    },
    (7, 0, _EDX): {"avx512vp2intersect": 8, "avx512fp16": 23},
    (7, 1, _EAX): {"avxvnni": 4, "avx512bf16": 5, "avxifma": 23},
    (7, 1, _EDX): {
        "avxvnniint8": 4, "avxneconvert": 5, "avxvnniint16": 10, "avx10.1": 19,
        "avx10.1-256": 19, "avx10.1-512": 19,
    },
    (0x8000_0001, 0, _ECX): {"sahf": 0, "lzcnt": 5, "sse4a": 6, "xop": 11, "fma4": 16, "tbm": 21},
}  # fmt: skip
_HWCAP = {
    (0, 0, 0): {
        "fp-armv8": 0, "neon": 1, "lse": 8, "fullfp16": 10, "rdm": 12, "complxnum": 14, "rcpc": 15,
        "sha3": 17, "dotprod": 20, "sve": 22, "fp16fml": 23,
    },
}  # fmt: skip
_UNDETECTED = "avx", "egpr", "ndd", "ccmp", "push2pop2", "ppx", "sve", "sme", "bf16", "i8mm"
_REGISTERS = {"avx": 0x06, "avx512f": 0xE6}  # Bits of XCR0.


class Level(NamedTuple):
    """What one copy of a library's code needs of a processor.

    Attributes:
        name: The canonical target.
        architecture: `x86_64` or `aarch64`.
        features: As LLVM spells them.
    """

    name: str
    architecture: str
    features: frozenset[str]

    @classmethod
    def of(cls, name: str, architecture: str, features: Iterable[str]) -> "Level":
        """Refuses features that code may use and that a library could not check for."""
        level = cls(name, architecture, frozenset(features))
        unknown = level.features.difference(*level._bits.values())
        if unchecked := sorted(each for each in unknown if each.startswith(_UNDETECTED)):
            raise UnsupportedError(
                f"it cannot check a processor for {', '.join(unchecked)}, which the code may use. "
                f"Name a level, such as cpu:{level.march}"
            )
        return level

    @property
    def march(self) -> str:
        """The best level in the catalogue that this one includes."""
        chips = (chip for chip in catalogue.chips("cpu") if chip.architecture == self.architecture)
        within = (chip for chip in chips if self.features.issuperset(chip.features))
        best = max(within, key=lambda chip: len(chip.features), default=None)
        return best.name if best and best.features else base_march(self.architecture)

    @property
    def checks(self) -> list[tuple[int, ...]]:
        """The fields of each `prejit_features`."""
        masks = (
            (*where, sum({1 << bits[name] for name in self.features & bits.keys()}))
            for where, bits in self._bits.items()
        )
        return [each for each in masks if each[-1]]

    @property
    def registers(self) -> int:
        """The register files that the operating system must save."""
        return max((bits for name, bits in _REGISTERS.items() if name in self.features), default=0)

    @property
    def _bits(self) -> dict[tuple[int, int, int], dict[str, int]]:
        return _CPUID if self.architecture == "x86_64" else _HWCAP


def base_march(architecture: str) -> str:
    """What every processor of an architecture runs."""
    return "x86-64" if architecture == "x86_64" else "armv8-a"
