"""The C compiler, the linker and glibc's interface, all from the `ziglang` wheel.

It calls the clang and the lld inside zig directly, so that zig builds no runtime of its own.
"""

import contextlib
import functools
import hashlib
import importlib.util
import subprocess
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from prejit.compiler.backends.interface import ToolchainError
from prejit.compiler.codegen.cache import Cache
from prejit.compiler.native import elf, glibc
from prejit.errors import Error
from prejit.runtime.io.files import write_atomically

SOURCES = Path(__file__).with_name("c")
FLAGS = (
    "-std=gnu11", "-fPIC", "-fvisibility=hidden", "-ffunction-sections", "-fdata-sections",
    "-fno-math-errno", "-fno-strict-aliasing", "-fno-stack-protector", "-fno-ident", "-DNDEBUG",
)  # fmt: skip

_FROM_LINKER = frozenset(("__dso_handle", "_GLOBAL_OFFSET_TABLE_", "pthread_atfork"))


class Toolchain:
    """Builds for Linux on one architecture. Any number of threads may use it.

    Args:
        architecture: `x86_64` or `aarch64`.
        cache: Where compiled C is kept, if anywhere.
        folder: A temporary folder, which the tools run in.
    """

    def __init__(self, architecture: str, cache: Cache | None, folder: Path) -> None:
        spec = importlib.util.find_spec("ziglang")
        if spec is None or spec.origin is None:
            raise ToolchainError(
                "A native library needs a C toolchain. Run pip install 'prejit[native]'."
            )
        self.architecture = architecture
        self.folder = folder
        self._cache = cache
        self._home = Path(spec.origin).parent

    def run(self, tool: str, *arguments: str | Path, source: bytes = b"") -> bytes:
        """Runs one of zig's commands on some input, and returns its output."""
        caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), "zig")
        # The environment is not the user's, in which CPATH and others would change the output.
        environment = {**caches, "ZIG_LIB_DIR": str(self._home / "lib"), "TMPDIR": str(self.folder)}
        command = [self._home / "zig", tool, *arguments]
        try:
            done = subprocess.run(
                command,
                input=source,
                capture_output=True,
                cwd=self.folder,
                env=environment,
                check=False,
            )
        except OSError as error:
            raise ToolchainError(f"Cannot run {command[0]}: {error.strerror}.") from None
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()[:4000]
            raise ToolchainError(f"zig {tool} ended with status {done.returncode}.\n{said}")
        return done.stdout

    def cached(self, key: Sequence[object], make: Callable[[], bytes]) -> bytes:
        """What `make` returns, or returned for an equal key and the same toolchain."""
        if self._cache is None:
            return make()
        name = hashlib.sha256(repr((self._version, self.architecture, *key)).encode()).hexdigest()
        path = Path(self._cache.directory, f"{name}.object")
        with contextlib.suppress(OSError):
            stored = path.read_bytes()
            if stored[:32] == hashlib.sha256(stored[32:]).digest():
                with contextlib.suppress(OSError):
                    path.touch()
                return stored[32:]
        made = make()
        with contextlib.suppress(Error), write_atomically(path) as file:
            file.write(hashlib.sha256(made).digest() + made)
        return made

    def compile(self, source: str, *flags: str) -> bytes:
        """An object, of C that may include the files in `SOURCES`."""
        own = ["-mno-outline-atomics"] if self.architecture == "aarch64" else []
        options = [*FLAGS, *own, "-fno-addrsig", f"-D__GLIBC_MINOR__={glibc.MINOR}", *flags]
        family = "x86" if self.architecture == "x86_64" else self.architecture
        system = f"{family}-linux-gnu", "generic-glibc", f"{family}-linux-any", "any-linux-any"
        folders = ["include", *(f"libc/include/{name}" for name in system)]

        def make() -> bytes:
            includes = (f"-isystem{self._home / 'lib' / folder}" for folder in folders)
            paths = "-nostdinc", *includes, f"-iquote{SOURCES}"
            return self._clang(*options, *paths, "-xc", "-", "-o", "-", source=source.encode())

        return self.cached((sources_digest(), options, source), make)

    def embed(self, symbol: str, parts: Iterable[bytes | memoryview]) -> Path:
        """An object that defines a hidden symbol as read-only data, which may be of any size."""
        with open(self.folder / "constants", "wb") as file:
            file.writelines(parts)
        flags = "al" if self.architecture == "x86_64" else "a"
        source = (
            f'.section .lrodata,"{flags}",%progbits\n.balign 64\n'
            f".globl {symbol}\n.hidden {symbol}\n"
            f'{symbol}:\n.incbin "constants"\n.byte 0\n.section .note.GNU-stack,"",%progbits\n'
        )
        self._clang("-xassembler", "-", "-o", "constants.o", source=source.encode())
        (self.folder / "constants").unlink()
        return self.folder / "constants.o"

    @functools.cached_property
    def system(self) -> list[Path]:
        """Stubs of glibc's libraries. They give each symbol its version."""

        @functools.cache
        def prepare() -> dict[str, glibc.Exports]:
            table = (self._home / "lib/libc/glibc/abilists").read_bytes()
            exports = glibc.exports(table, self.architecture)
            source = glibc.assembly({k: v for each in exports.values() for k, v in each.items()})
            self._clang("-xassembler", "-", "-o", "glibc.o", source=source.encode())
            return exports

        def stub(name: str) -> bytes:
            (self.folder / "glibc.map").write_text(glibc.version_script(prepare()[name]))
            names = f"--soname={name}", "--version-script=glibc.map", "-o", name
            self.run("ld.lld", "-shared", "--strip-all", *names, "glibc.o")
            return (self.folder / name).read_bytes()

        for name in glibc.SONAMES.values():
            data = self.cached((glibc.MINOR, name), functools.partial(stub, name))
            (self.folder / name).write_bytes(data)
        return [self.folder / name for name in glibc.SONAMES.values()]

    def missing(self, symbols: Iterable[str]) -> list[str]:
        """Those of some symbols that libc, libm and pthreads do not have."""
        libraries = (elf.Elf(path.read_bytes()) for path in self.system)
        return sorted(set(symbols).difference(_FROM_LINKER, *(e.defined() for e in libraries)))

    def link(self, objects: Sequence[Path], soname: str) -> Path:
        """A shared library."""
        safety = "-ztext", "-zdefs", "-znow", "-zrelro", "-znoexecstack", "-Bsymbolic"
        size = "--gc-sections", "--icf=all", "--discard-all", "--as-needed", "--hash-style=gnu"
        names = f"--soname={soname}", "--build-id=fast", "--eh-frame-hdr", "-o", "library"
        self.run("ld.lld", "-shared", *safety, *size, *names, self._listed(objects), *self.system)
        return self.folder / "library"

    def archive(self, objects: Sequence[Path]) -> Path:
        """A static library."""
        self.run("ar", "--format=gnu", "rcsD", "library", self._listed(objects))
        return self.folder / "library"

    def _listed(self, objects: Sequence[Path]) -> str:
        """A response file, since there may be more objects than a command line holds."""
        (self.folder / "objects").write_text("\n".join(path.name for path in objects))
        return "@objects"

    def _clang(self, *arguments: str, source: bytes) -> bytes:
        target = f"--target={self.architecture}-linux-gnu"
        return self.run("clang", target, "--no-default-config", "-c", *arguments, source=source)

    @functools.cached_property
    def _version(self) -> bytes:
        return self.run("version")


@functools.cache
def sources_digest() -> str:
    """Of all the hand-written C."""
    files = sorted(path for path in SOURCES.iterdir() if path.is_file())
    return hashlib.sha256(repr([(p.name, p.read_bytes()) for p in files]).encode()).hexdigest()
