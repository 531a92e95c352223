"""The warm process that workers are forked from. `launcher.Launcher` is its other end.

XLA's output depends on what a process has compiled before, so each job gets a process that has
compiled nothing. This one imports jaxlib, is told its platform, loads that compiler, and then
only forks, with a single thread. Each job is two processes: the worker, and a guard that reports
how the worker ended and cleans up after it, or kills it if the caller hangs up or dies first.
"""

import contextlib
import ctypes
import functools
import gc
import os
import resource
import select
import signal
import socket
import sys
import tempfile
import traceback
from collections.abc import Callable

from prejit.compiler.codegen import files, worker

_PR_SET_PDEATHSIG = 1


def serve(control: socket.socket) -> None:
    """Reads a platform's name, then starts a job for each request until the caller hangs up."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with control.makefile("rb", buffering=0) as stream:
        platform = stream.readline().decode().strip()
    if not platform:
        return
    worker.warm(platform)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(control, 1, 4)[1]:
        _fork(functools.partial(_guard, control, *descriptors))
        for descriptor in descriptors:
            os.close(descriptor)


def _fork(body: Callable[[], None]) -> int:
    if child := os.fork():
        return child
    status = 1
    try:
        body()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        os._exit(status)


def _guard(control: socket.socket, channel: int, request: int, reply: int, log: int) -> None:
    """Runs one worker, and writes its exit code to `channel`."""
    control.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for descriptor in channel, request, reply, log:
        os.set_inheritable(descriptor, False)
    for stream in sys.stdout, sys.stderr:
        os.dup2(log, stream.fileno())
    ended, alive = os.pipe()
    with tempfile.TemporaryDirectory(prefix="prejit-") as directory:

        def work() -> None:
            os.close(channel)
            gc.disable()  # A collection would copy the server's pages, and the exit frees all.
            _isolate(directory)
            with open(request, "rb") as source, open(reply, "wb") as sink:
                (job,) = files.decode_jobs(source.read())
                sink.write(files.encode_outcomes([worker.run(job)]))

        child = _fork(work)
        os.close(alive)
        hung_up = channel in select.select([ended, channel], [], [])[0]
        if hung_up:
            os.kill(child, signal.SIGKILL)
        status = os.waitpid(child, 0)[1]
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child, signal.SIGKILL)  # Tools that it started, such as ptxas.
    with contextlib.suppress(OSError):
        os.write(channel, str(os.waitstatus_to_exitcode(status)).encode())


def _isolate(directory: str) -> None:
    """Gives a worker a process group and a directory of its own, and ties it to its guard."""
    os.setpgid(0, 0)
    os.chdir(directory)
    os.environ["TMPDIR"] = directory
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
            score.write("500")  # Out of memory, the system should take this job, not the build.


if __name__ == "__main__":
    serve(socket.socket(fileno=sys.stdin.fileno()))
    os._exit(0)
