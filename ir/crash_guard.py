"""Runs MLIR on input from outside in a new interpreter, where a crash or a hang does no harm.

MLIR's bytecode reader aborts on some damaged files, and its text parser overflows the stack on deep
nesting. A fork would be quicker, but a child of a threaded process may wait forever for a lock, and
forking runs the host's own hooks. Only this process's child ever writes what is unpickled here.
"""

import os
import pickle
import resource
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

import prejit
from prejit.errors import Error

T = TypeVar("T")

_SECONDS = 60
_BYTES_PER_SECOND = 100_000
_STARTED = b"!"


class CrashError(Exception):
    """The work ended its process, or ran out of time."""


def call(function: Callable[..., T], *arguments: Any) -> T:
    """Returns or raises what a module-level function does. It should not import jax.

    Raises:
        CrashError: It did neither.
    """
    request = pickle.dumps((function, arguments))
    seconds = _SECONDS + len(request) // _BYTES_PER_SECOND
    paths = [*filter(None, sys.path), os.path.dirname(os.path.dirname(prejit.__file__))]
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", __name__, str(seconds)],
            input=request,
            capture_output=True,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(paths), "OPENBLAS_NUM_THREADS": "1"},
            check=False,
        )
    except OSError as error:
        raise _cannot_start(str(error)) from None
    _, started, reply = done.stdout.partition(b"\0" + _STARTED)
    if not started:
        raise _cannot_start(done.stderr.decode(errors="replace").strip().rpartition("\n")[2])
    try:  # The exit status is lost to a host that ignores SIGCHLD, so a whole reply is the sign.
        result, failure = pickle.loads(reply)
    except (EOFError, pickle.UnpicklingError):
        raise CrashError from None
    if failure is not None:
        raise failure
    returned: T = result
    return returned


def _cannot_start(reason: str) -> Error:
    return Error(
        f"Modules are read in a second process, and {sys.executable} did not start: {reason}. "
        "Check the free memory, the limit on processes, and that sys.executable can import prejit."
    )


def _serve(seconds: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    function, arguments = pickle.load(sys.stdin.buffer)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    signal.alarm(seconds)
    sys.stdout.flush()
    with open(os.dup(1), "wb") as reply:
        os.dup2(2, 1)
        reply.write(b"\0" + _STARTED)
        reply.flush()
        outcome: tuple[Any, Exception | None]
        try:
            outcome = function(*arguments), None
        except Error as error:
            outcome = None, error
        except Exception as error:  # The exceptions of MLIR's bindings cannot be pickled.
            outcome = None, RuntimeError(traceback.format_exception_only(error)[0].strip())
        pickle.dump(outcome, reply)


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
    os._exit(0)  # Freeing a large module takes as long as reading it.
