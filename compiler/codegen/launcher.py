"""Starts a server (see `server`), and runs jobs on it from any thread."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from typing import IO

import prejit
from prejit.compiler.codegen import files
from prejit.compiler.codegen.job import Job, Outcome
from prejit.runtime.io.files import scratch_file

# All that a worker inherits: what Python needs to start, and what finds a CUDA toolkit and a GPU.
_INHERITED = (
    "CUDA_HOME",
    "CUDA_PATH",
    "CUDA_ROOT",
    "CUDA_VISIBLE_DEVICES",
    "DYLD_LIBRARY_PATH",
    "LD_LIBRARY_PATH",
    "PATH",
    "PYTHONDONTWRITEBYTECODE",
    "PYTHONHOME",
    "PYTHONPYCACHEPREFIX",
)
_FIXED = {
    "JAX_PLATFORMS": "cpu",
    "OPENBLAS_NUM_THREADS": "1",  # Otherwise importing numpy starts threads, ahead of the fork.
    "PYTHONHASHSEED": "0",
    "PYTHONUNBUFFERED": "1",
    "PYTHONUTF8": "1",
    "TF_CPP_MIN_LOG_LEVEL": "1",
}
_LONGEST_LOG = 1 << 16
_ROOM = 64 << 20  # With less free space than this, that may be why a job failed.


class Launcher:
    """A server that is starting or running. It must be assigned a platform before it runs a job."""

    def __init__(self) -> None:
        # `tempfile` would not notice a new TMPDIR, which is the remedy for a full one.
        chosen = os.environ.get("TMPDIR", "")
        self._scratch = os.path.abspath(chosen) if os.path.isdir(chosen) else tempfile.gettempdir()
        self._lock = threading.Lock()
        self._channels: set[socket.socket] = set()
        self._log = scratch_file()
        self._control, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.server"],
                stdin=theirs.fileno(),
                stdout=self._log,
                stderr=self._log,
                cwd="/",
                env={**_environment(), "TMPDIR": self._scratch},
                start_new_session=True,  # Ctrl-C is the caller's to handle.
            )

    @property
    def alive(self) -> bool:
        """Whether the server can still take jobs."""
        return self._process.poll() is None

    def assign(self, platform: str) -> None:
        """Has the server load a platform's compiler, without waiting for it."""
        with contextlib.suppress(OSError):  # `run` reports a dead server.
            self._control.sendall(f"{platform}\n".encode())

    def run(self, job: Job) -> Outcome:
        """Compiles a job in a new process, and waits for it."""
        outcome = self._run(job)
        folder = self._scratch
        if outcome.error and (free := shutil.disk_usage(folder).free) < _ROOM:
            return Outcome(
                None,
                f"{outcome.error}\nThe compiler's scratch files go in {folder}, which has only "
                f"{free >> 10} KiB free. Make room there, or set TMPDIR to another folder.",
                outcome.log,
            )
        return outcome

    def _run(self, job: Job) -> Outcome:
        with contextlib.ExitStack() as stack:
            request, reply, log = (stack.enter_context(scratch_file()) for _ in range(3))
            request.write(files.encode_jobs([job]))
            request.seek(0)
            status = self._wait_for(request, reply, log)
            if status is None:
                with self._lock:
                    printed = "" if self._log.closed else _tail(self._log)
                error = "The compiler's process did not start, or was stopped. See its log."
                return Outcome(None, error, printed + _tail(log))
            if status:
                return Outcome(None, _explain(status), _tail(log))
            reply.seek(0)
            (outcome,) = files.decode_outcomes(reply.read())
            return Outcome(outcome.binary, outcome.error, _tail(log))

    def _wait_for(self, *streams: IO[bytes]) -> int | None:
        """Hands a job's files to the server. Returns the worker's exit code, if there is one."""
        channel, theirs = socket.socketpair()
        try:
            with theirs, self._lock:
                self._channels.add(channel)
                descriptors = [theirs.fileno(), *(stream.fileno() for stream in streams)]
                socket.send_fds(self._control, [b"."], descriptors)
            return int(channel.recv(16))
        except (OSError, ValueError):
            return None
        finally:
            with self._lock, channel:
                self._channels.discard(channel)

    def close(self) -> None:
        """Stops the server and any running job."""
        self._process.kill()
        self._process.wait()
        with self._lock:
            for channel in self._channels:
                with contextlib.suppress(OSError):
                    channel.shutdown(socket.SHUT_WR)
            self._control.close()
            self._log.close()


def _environment() -> dict[str, str]:
    """The import path, and none of the flags that XLA, JAX or libtpu would read."""
    paths = [os.path.abspath(entry) for entry in sys.path if entry]
    paths.append(os.path.dirname(os.path.dirname(os.path.abspath(prejit.__file__))))
    return {
        **{name: os.environ[name] for name in _INHERITED if name in os.environ},
        **_FIXED,
        "PYTHONPATH": os.pathsep.join(dict.fromkeys(paths)),
    }


def _tail(log: IO[bytes]) -> str:
    start = max(0, os.fstat(log.fileno()).st_size - _LONGEST_LOG)
    return os.pread(log.fileno(), _LONGEST_LOG, start).decode(errors="replace")


def _explain(status: int) -> str:
    if status == -signal.SIGKILL:
        return (
            "The compiler was killed (SIGKILL), most likely because this machine ran out of "
            "memory. Build with fewer jobs, or on a larger machine."
        )
    how = f"exited with status {status}"
    if status < 0:
        how = f"crashed ({signal.strsignal(-status)})"
    return f"The compiler {how}. Its log may name the operation or the option that caused it."
