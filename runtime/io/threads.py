"""Runs start-up's slow steps side by side. `concurrent.futures` takes too long to import."""

import collections
import os
import threading
from collections.abc import Callable, Sequence


def cores() -> int:
    """How many cores this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def run_all(tasks: Sequence[Callable[[], object]]) -> None:
    """Runs tasks on this thread and on one for each further core, and raises the first error.

    This thread starts from the first task, and the others from the last.
    """
    waiting = collections.deque(tasks)
    errors: list[BaseException] = []

    def work(take: Callable[[], Callable[[], object]]) -> None:
        while not errors:
            try:
                task = take()
            except IndexError:
                return
            try:
                task()
            except BaseException as error:
                errors.append(error)

    helpers = []
    for _ in range(min(len(tasks), cores()) - 1):
        helper = threading.Thread(target=work, args=(waiting.pop,), name="prejit-load")
        try:
            helper.start()
        except RuntimeError:  # The process is at its limit, or is exiting.
            break
        helpers.append(helper)
    work(waiting.popleft)
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[0]
