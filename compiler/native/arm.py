"""Arm kernels from an x86-64 machine, whose jaxlib has no Arm back end.

XLA compiles each job for a stand-in x86 level and dumps its optimized LLVM IR, from which clang
generates Arm code. The thunks and the buffers are the same on both architectures.
"""

import concurrent.futures
import dataclasses
import io
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

from prejit.compat import llvm_ir
from prejit.compiler import codegen
from prejit.compiler.backends.interface import ToolchainError, version
from prejit.compiler.codegen.cache import Cache
from prejit.compiler.codegen.job import Job, Outcome
from prejit.compiler.native.toolchain import Toolchain
from prejit.errors import UsageError
from prejit.runtime.io.threads import cores

STAND_IN = "cpu:x86-64-v3"  # The lowest level for which XLA compiles every dtype.

_CLANG = (
    "--target=aarch64-linux-gnu", "-march=armv8-a", "--no-default-config", "-Wno-override-module",
    "-fPIC", "-ffunction-sections", "-fdata-sections", "-fno-addrsig", "-fverify-intermediate-code",
    "-O2", "-Xclang", "-disable-llvm-passes",  # XLA has optimized the IR already.
    "-c", "-xir", "-", "-o", "-",
)  # fmt: skip

Generated = tuple[Outcome, list[bytes]]


def generate(jobs: Sequence[Job], pool: codegen.Pool, cache: Cache | None) -> list[Generated]:
    """For each job, XLA's outcome and the Arm objects that replace its own."""
    if clashing := {name for job in jobs for name, _ in job.options} & llvm_ir.RESERVED_OPTIONS:
        raise UsageError(
            f"prejit sets the option {min(clashing)} itself when it builds for Arm on x86-64. "
            "Leave it out, or give it only to other targets."
        )
    found = [cache.get(_cache_key(job)) if cache else None for job in jobs]
    missing = [job for job, entry in zip(jobs, found, strict=True) if entry is None]
    made = _generate(missing, pool)
    if cache:
        for job, generated in zip(missing, made, strict=True):
            cache.put(_cache_key(job), _packed(*generated))
    return [made.pop(0) if entry is None else _unpacked(entry) for entry in found]


def compile_module(module: str, toolchain: Toolchain) -> bytes:
    """An Arm object, from a module of XLA's LLVM IR for x86-64.

    Raises:
        UnknownIrError: prejit or clang does not recognize some part of the module.
    """
    try:
        return toolchain.run("clang", *_CLANG, source=llvm_ir.portable(module).encode())
    except ToolchainError as error:
        raise llvm_ir.UnknownIrError(str(error)) from None


def _generate(jobs: Sequence[Job], pool: codegen.Pool) -> list[Generated]:
    with (
        tempfile.TemporaryDirectory(prefix="prejit-") as folder,
        concurrent.futures.ThreadPoolExecutor(cores()) as threads,
    ):
        toolchain = Toolchain("aarch64", None, Path(folder))

        def translate(outcome: Outcome, dump: Path) -> Generated:
            modules = llvm_ir.dumped(dump) if outcome.binary else []
            try:
                return outcome, list(threads.map(lambda m: compile_module(m, toolchain), modules))
            except llvm_ir.UnknownIrError as error:
                return Outcome(None, str(error)), []

        dumps = [Path(folder, str(at)) for at in range(len(jobs))]
        dumping = [
            dataclasses.replace(job, options=job.options + llvm_ir.dump_options(dump))
            for job, dump in zip(jobs, dumps, strict=True)
        ]
        return list(map(translate, pool.generate(dumping), dumps))


def _cache_key(job: Job) -> Job:
    """A job that is never run, so that its entry in the cache can hold the Arm objects too."""
    return dataclasses.replace(job, options=(*job.options, ("arm_objects", version("ziglang"))))


def _packed(outcome: Outcome, objects: Sequence[bytes]) -> Outcome:
    """An outcome whose code is an archive of XLA's executable and the objects."""
    if outcome.binary is None:
        return outcome
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for at, part in enumerate([outcome.binary.code, *objects]):
            archive.writestr(str(at), part)
    binary = dataclasses.replace(outcome.binary, code=data.getvalue())
    return dataclasses.replace(outcome, binary=binary)


def _unpacked(entry: Outcome) -> Generated:
    assert entry.binary is not None  # The cache keeps no failure.
    with zipfile.ZipFile(io.BytesIO(entry.binary.code)) as archive:
        code, *objects = map(archive.read, archive.namelist())
    return dataclasses.replace(entry, binary=dataclasses.replace(entry.binary, code=code)), objects
