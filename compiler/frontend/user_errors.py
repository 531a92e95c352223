"""Reports an exception in the user's code with their frames, and none of prejit's or JAX's."""

import os
import traceback

import prejit
from prejit.compat import messages
from prejit.errors import Error

_OWN = os.path.dirname(prejit.__file__) + os.sep
_MACHINERY = (messages.JAX_INTERNALS, "<frozen ", "importlib", "contextlib.py")


class UserCodeError(Error):
    """The user's program raised an exception, which is this error's `__cause__`."""


def describe(error: BaseException) -> str:
    """The user's frames of the traceback, and the exception. prejit's own errors need no type."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(_OWN) and not any(m in frame.filename for m in _MACHINERY)
    ]
    if isinstance(error, Error):
        return f"{frames[-1].filename}:{frames[-1].lineno}: {error}" if frames else str(error)
    summary = traceback.TracebackException.from_exception(error)
    summary.__notes__ = None  # JAX's note is about the frames that it has hidden.
    message = "".join(summary.format_exception_only()).rstrip()
    if not frames:
        return message
    return "".join(
        ["Traceback (most recent call last):\n", *traceback.format_list(frames), message]
    )
