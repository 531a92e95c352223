"""Runs on many hosts, over JAX's distributed runtime: joining one, and agreeing on a bundle."""

import hashlib
import itertools
import re
import time
from typing import TYPE_CHECKING, Any, NamedTuple

from prejit.compat import jax_state, jaxlib_runtime, messages
from prejit.errors import Error, UsageError
from prejit.runtime.errors import ClusterError, ExecutionError
from prejit.runtime.format import codec
from prejit.runtime.format.bundle import Bundle
from prejit.runtime.format.records import Variant
from prejit.runtime.pjrt import forks

if TYPE_CHECKING:
    from prejit.runtime.cluster.membership import Membership

TIMEOUT = 120.0
"""By default, the seconds that a host waits for the others to start, or to load a bundle."""

SILENCE = 30.0
"""By default, the seconds after which a silent host counts as lost."""


class Cluster(NamedTuple):
    """The run that this process is one host of. `membership` is None under `jax.distributed`."""

    client: Any
    num_processes: int
    process_id: int
    timeout: float = TIMEOUT
    membership: "Membership | None" = None


_joined: list[Cluster] = []
_loads = itertools.count()


def initialize(
    coordinator: str,
    num_processes: int,
    process_id: int,
    *,
    timeout: float = TIMEOUT,
    silence: float = SILENCE,
) -> None:
    """Joins a run on many hosts. Call it on each before `load`, unless `jax.distributed` is up.

    Once a host is lost, reading a result raises `ClusterError`. A process that is waiting inside a
    collective, or does not read one within five seconds, prints the cause and exits with 1.

    Args:
        coordinator: `HOST:PORT`, where process 0 is to listen.
        num_processes: The number of hosts.
        process_id: Which one this is, from 0.
        timeout: Seconds to wait for the others to start, and later to load each bundle.
        silence: Seconds after which a host that has not died but says nothing counts as lost.

    Raises:
        ClusterError: The hosts did not all arrive, or disagree on their number.
    """
    if not 0 <= process_id < num_processes:
        raise UsageError(
            f"process_id is {process_id}. With {num_processes} processes it must be from 0 to "
            f"{num_processes - 1}."
        )
    if (running := current()) is not None:
        if (running.num_processes, running.process_id) == (num_processes, process_id):
            return
        raise UsageError(
            f"This is already process {running.process_id} of {running.num_processes}. Start a new "
            "process for another run."
        )
    from prejit.runtime.cluster.membership import Membership

    # Such an import can hold the interpreter for seconds, in which this host would seem silent.
    for pending in jaxlib_runtime.pending_imports():
        pending()
    member = Membership(coordinator, num_processes, process_id, timeout, silence)
    forks.watch(member.client)
    _joined.append(Cluster(member.client, num_processes, process_id, timeout, member))


def shutdown() -> None:
    """Leaves the run that `initialize` joined. The process's exit does this too."""
    for joined in _joined:
        if joined.membership:
            joined.membership.leave()


def current() -> Cluster | None:
    """The run that `initialize` or `jax.distributed` has joined, if any."""
    if _joined:
        return _joined[0]
    theirs = jax_state.jax_cluster()
    return theirs and Cluster(*theirs)


def agree(bundle: Bundle, variant: Variant) -> None:
    """Waits until every host has chosen this same code: other code would hang in a collective."""
    run = current()
    assert run is not None  # Or the variant could not have been chosen.
    if forks.is_inherited(run.client):
        raise forks.refusal("its place among the hosts of a run")
    digest = hashlib.sha256(codec.encode((bundle.manifest.signatures, variant.plans))).hexdigest()
    own, key = f"{variant.name} with digest {digest[:16]}", f"prejit/load/{next(_loads)}"
    run.client.key_value_set(f"{key}/{run.process_id}", own)
    deadline = time.monotonic() + run.timeout
    while len(chosen := dict(run.client.key_value_dir_get(key))) < run.num_processes:
        if run.membership and run.membership.failure:
            raise _lost(run.membership, "")
        if time.monotonic() > deadline:
            raise ClusterError(
                f"Only {len(chosen)} of {run.num_processes} hosts loaded {bundle.name} within "
                f"{run.timeout:g} s. Every host must load the same bundles in the same order."
            )
        time.sleep(0.02)
    for other, theirs in sorted(chosen.items()):
        if theirs != own:
            raise ClusterError(
                f"The hosts loaded different bundles: process {run.process_id} has {own} from "
                f"{bundle.name}, and process {other.rpartition('/')[2]} has {theirs}. Copy one "
                "file to all of them, and pass target= if their hardware differs."
            )


def explain(error: Exception) -> Error:
    """The error to raise for one of XLA's while running."""
    run = current()
    if run is None or not re.search(messages.LOST_HOST, str(error)):
        return ExecutionError(f"XLA failed while running: {error}")
    return _lost(run.membership, f" ({error})")


def _lost(member: "Membership | None", detail: str) -> ClusterError:
    if member:
        member.noticed.set()
        for _ in range(20):  # The collective may hear of it before the coordinator does.
            time.sleep(0 if member.failure else 0.05)
    cause = member and member.failure
    return ClusterError(
        f"This run cannot go on: {cause or f'another host is gone{detail}'}. Restart every host."
    )
