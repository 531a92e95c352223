"""Runs a measurement in a fresh process."""

import os
import subprocess
import sys
from collections.abc import Mapping

from prejit.errors import Error


class TrialError(Error):
    """A process that was measuring failed."""


def launch(
    module: str, *arguments: str, patience: float | None = None, env: Mapping[str, str] = {}
) -> str:
    """Runs a module in a fresh process that can import what this one can. Returns its output."""
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", module, *arguments],
            env={**os.environ, "PYTHONPATH": path, **env},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=patience,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise TrialError(f"it did not end in {patience:.0f} s") from None
    if done.returncode:
        raise TrialError(done.stderr.strip()[-2000:] or f"it ended with status {done.returncode}")
    return done.stdout
