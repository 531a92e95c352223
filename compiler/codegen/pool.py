"""Runs jobs in parallel, each in a process of its own."""

import concurrent.futures
import os
import threading
import weakref
from collections.abc import Iterable, Sequence
from typing import Self

from prejit.compiler import backends
from prejit.compiler.codegen import files
from prejit.compiler.codegen.cache import Cache
from prejit.compiler.codegen.job import Job, Outcome
from prejit.compiler.codegen.launcher import Launcher
from prejit.compiler.codegen.progress import Progress, TerminalProgress
from prejit.compiler.target import Target
from prejit.errors import Error, UsageError
from prejit.runtime.io.files import StrPath
from prejit.runtime.io.threads import cores
from prejit.runtime.platforms import canonical_platform

_REDRAW_SECONDS = 0.25

_Key = tuple[bytes, Target, str]


class Pool:
    """Generates code until it is closed. It starts warming up at once, in the background.

    Args:
        jobs: The most kernels to compile at a time. By default, one for each core.
        cache: A directory, a `Cache`, or None for no cache.
        platforms: The platforms that jobs will have, if known: their compilers load meanwhile.
    """

    def __init__(
        self,
        jobs: int | None = None,
        cache: Cache | StrPath | None = None,
        platforms: Iterable[str] = (),
    ) -> None:
        if jobs is not None and (type(jobs) is not int or jobs < 1):
            raise UsageError(
                f"jobs is how many kernels to compile at once: 1 or more, not {jobs!r}."
            )
        self._cache = cache if cache is None or isinstance(cache, Cache) else Cache(cache)
        self._threads = concurrent.futures.ThreadPoolExecutor(jobs or cores(), "prejit-codegen")
        self._lock = threading.Lock()
        self._started: dict[_Key, concurrent.futures.Future[Outcome]] = {}
        # One server for each platform, so that no job can tell what else was built. The one under
        # None is warming up for whichever platform comes first.
        try:
            self._launchers: dict[str | None, Launcher] = {None: Launcher()}
        except OSError as error:
            raise Error(_cannot_run(error)) from None
        self._stop = weakref.finalize(self, _close_all, self._launchers, os.getpid())
        for platform in map(canonical_platform, platforms):
            if not backends.missing_toolchain(platform):
                self._launcher(platform)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends every process of the pool, and any job that is still running."""
        self._threads.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            self._stop()
        self._threads.shutdown()

    def start(self, jobs: Sequence[Job]) -> None:
        """Sets to work on jobs that `generate` will be asked for, without waiting."""
        self._started.update(self._submit(jobs))

    def generate(self, jobs: Sequence[Job], progress: Progress | None = None) -> list[Outcome]:
        """Returns each job's outcome. One failure stops nothing else, and equal jobs run once.

        By default, progress is shown on standard error if that is a terminal.
        """
        keys = list(map(_key, jobs))
        distinct = dict(zip(keys, jobs, strict=True))
        futures = self._submit(jobs)
        progress = progress or TerminalProgress()
        try:
            pending = set(futures.values())
            while pending:
                pending = concurrent.futures.wait(pending, _REDRAW_SECONDS, "FIRST_COMPLETED")[1]
                running = [distinct[key] for key, future in futures.items() if future.running()]
                finished = [future.result() for future in futures.values() if future not in pending]
                progress.update(running, finished, len(futures))
        finally:
            for future in futures.values():
                future.cancel()
            progress.close()
        outcomes = [futures[key].result() for key in keys]
        if self._cache and not all(outcome.cached for outcome in outcomes):
            self._cache.trim()
        return outcomes

    def _submit(self, jobs: Sequence[Job]) -> dict[_Key, concurrent.futures.Future[Outcome]]:
        if not self._stop.alive:
            raise UsageError("This pool is closed. Make a new one.")
        started = self._started
        longest_first = {_key(job): job for job in sorted(jobs, key=lambda job: -len(job.module))}
        return {
            key: started.pop(key) if key in started else self._threads.submit(self._run, job)
            for key, job in longest_first.items()
        }

    def _run(self, job: Job) -> Outcome:
        try:
            backends.backend(job.target.platform).require()
            if self._cache and (found := self._cache.get(job)):
                return found
            outcome = self._launcher(job.target.platform).run(job)
        except (backends.ToolchainError, files.FormatError) as error:
            return Outcome(None, str(error))
        except OSError as error:
            return Outcome(None, _cannot_run(error))
        if self._cache:
            self._cache.put(job, outcome)
        return outcome

    def _launcher(self, platform: str) -> Launcher:
        with self._lock:
            if not self._stop.alive:
                raise UsageError("This pool was closed while it was generating code.")
            launchers = self._launchers
            if platform in launchers and not launchers[platform].alive:
                launchers.pop(platform).close()
            if platform not in launchers:
                launchers[platform] = launchers.pop(None) if None in launchers else Launcher()
                launchers[platform].assign(platform)
            return launchers[platform]


def generate(
    jobs: Sequence[Job],
    progress: Progress | None = None,
    *,
    workers: int | None = None,
    cache: Cache | StrPath | None = None,
) -> list[Outcome]:
    """`Pool(workers, cache).generate(jobs, progress)`, for one call."""
    with Pool(workers, cache) as pool:
        return pool.generate(jobs, progress)


def _key(job: Job) -> _Key:
    """Options count as text, so that 1, 1.0 and True stay apart."""
    return job.module, job.target, repr(job.options)


def _cannot_run(error: OSError) -> str:
    return f"Cannot run the compiler: {error}. Set TMPDIR to a folder that has free space."


def _close_all(launchers: dict[str | None, Launcher], owner: int) -> None:
    if os.getpid() == owner:  # A forked child that exits must not stop its parent's build.
        for launcher in launchers.values():
            launcher.close()
