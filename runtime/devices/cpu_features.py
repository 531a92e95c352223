"""Which instructions this CPU has. The compiler asks too, so that it uses none that are missed."""

import functools
import importlib

_EVERY_X86_64 = frozenset(("64bit", "cmov", "cx8", "fxsr", "x87"))

# LLVM's name for a feature, where numpy's is not just that in capitals.
_IN_NUMPY = {
    "sse4.1": "SSE41",
    "sse4.2": "SSE42",
    "crc32": "SSE42",
    "fma": "FMA3",
    "sahf": "LAHF",
    "xsave": "AVX",
    "neon": "ASIMD",
    "fp-armv8": "ASIMD",
    "fullfp16": "ASIMDHP",
    "dotprod": "ASIMDDP",
    "fp16fml": "ASIMDFHM",
}
# Likewise for Linux, apart from dots, dashes and underscores.
_IN_LINUX = {
    "bmi": "bmi1",
    "lzcnt": "abm",
    "sahf": "lahflm",
    "prfchw": "3dnowprefetch",
    "pclmul": "pclmulqdq",
    "sha": "shani",
    "rdrnd": "rdrand",
    "lse": "atomics",
    "crc": "crc32",
    "rdm": "asimdrdm",
}


def has_feature(feature: str) -> bool:
    """Whether this CPU and its operating system support a feature that LLVM names.

    numpy has asked the processor itself. `/proc/cpuinfo` serves only for what numpy does not
    list, since under an emulator it describes the machine underneath.
    """
    if feature in _EVERY_X86_64:
        return True
    detected = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
    known = detected.get(_IN_NUMPY.get(feature, feature.upper()))
    if known is not None:
        return bool(known)
    return _IN_LINUX.get(feature, _bare(feature)) in _linux_flags()


def _bare(name: str) -> str:
    return name.replace(".", "").replace("-", "").replace("_", "")


@functools.cache
def _linux_flags() -> frozenset[str]:
    try:
        with open("/proc/cpuinfo") as file:
            line = next((line for line in file if line.startswith(("flags", "Features"))), "")
    except OSError:
        line = ""
    return frozenset(map(_bare, line.partition(":")[2].split()))
