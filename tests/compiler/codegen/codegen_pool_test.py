"""Workers: isolated from each other and from the caller, and gone when it is."""

import concurrent.futures
import contextlib
import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax.numpy as jnp
import pytest

from prejit import Error
from prejit.compiler import backends, codegen
from prejit.compiler.target import Target
from tests.compiler.codegen.programs import array, built, job, tiny
from tests.support import process

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture(scope="module")
def slow():
    """Takes XLA several seconds."""

    def many_kernels(x):
        return [jnp.sin(x[:size]).sum() for size in range(1, 500)]

    return job(many_kernels, array((512,)))


def family(root):
    """The live descendants of a process, a list for each generation."""
    parents = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, parent = path.read_text().rpartition(")")[2].split()[:2]
            if state != "Z":
                parents[int(path.parent.name)] = int(parent)
    generations = [[root]]
    while children := [pid for pid, parent in parents.items() if parent in generations[-1]]:
        generations.append(children)
    return generations[1:]


def running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def until(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


def working(root):
    """Waits for a server, a guard and a worker under a process, and returns them."""
    until(lambda: len(family(root)) >= 3)
    return [pid for generation in family(root) for pid in generation]


class Recorder:
    def __init__(self):
        self.counts, self.closed = [], False

    def update(self, running, finished, total):
        self.counts.append((len(finished), total))

    def close(self):
        self.closed = True


def test_outcomes_keep_their_order_and_equal_jobs_run_once():
    recorder = Recorder()
    with codegen.Pool(jobs=2) as pool:
        first, second, third = pool.generate([tiny(), tiny(scale=3), tiny()], recorder)
        assert pool.generate([]) == []
        assert pool.generate([tiny(scale=3)]) == [second]
    assert built(first) == built(third) != built(second)
    assert (recorder.counts[-1], recorder.closed) == ((2, 2), True)
    with pytest.raises(Error, match="closed"):
        pool.generate([tiny()])


@pytest.mark.parametrize("jobs", [0, -1, 1.5, "2"])
def test_a_bad_number_of_jobs(jobs):
    with pytest.raises(Error, match="1 or more"):
        codegen.Pool(jobs)


def test_a_failure_costs_one_job_and_brings_its_log():
    exits = tiny(xla_backend_extra_options="-no-such-llvm-flag")
    garbage = codegen.Job(b"ML\xefR not a module", Target.parse("cpu:1"))
    died, refused, fine = codegen.generate([exits, garbage, tiny()])
    assert "exited with status 1" in died.error
    assert "no-such-llvm-flag" in died.log
    assert refused.binary is None
    assert "module" in refused.error
    assert built(fine)


@needs_proc
@pytest.mark.parametrize(
    ("victim", "number", "message"),
    [
        (-1, signal.SIGKILL, "ran out of memory"),
        (-1, signal.SIGABRT, "crashed (Aborted)"),
        (-2, signal.SIGKILL, "was stopped"),
    ],
)
def test_a_killed_job_fails_alone(slow, victim, number, message, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with codegen.Pool(jobs=1) as pool, concurrent.futures.ThreadPoolExecutor() as threads:
        outcomes = threads.submit(pool.generate, [slow, tiny()])
        processes = working(os.getpid())
        until(lambda: len(os.listdir(f"/proc/{processes[-1]}/task")) > 1)
        os.kill(processes[victim], number)
        killed, fine = outcomes.result()
    assert message in killed.error
    assert built(fine)
    assert not any(map(running, processes))


@needs_proc
def test_the_server_has_one_thread_and_is_replaced_if_it_dies():
    with codegen.Pool() as pool:
        before = pool.generate([tiny()])
        (server,) = family(os.getpid())[0]
        assert len(os.listdir(f"/proc/{server}/task")) == 1
        os.kill(server, signal.SIGKILL)
        until(lambda: not running(server))
        assert pool.generate([tiny()]) == before


BUILD = """
import pathlib, signal, sys
from prejit.compiler import codegen
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores it.
assert "jax" not in sys.modules
print("started", flush=True)
outcomes = codegen.generate(codegen.decode_jobs(pathlib.Path("jobs").read_bytes()))
print(*(outcome.error or "built" for outcome in outcomes))
"""


def start(folder, jobs, **streams):
    (folder / "jobs").write_bytes(codegen.encode_jobs(jobs))
    (folder / "build.py").write_text(BUILD)
    (folder / "scratch").mkdir()
    variables = process.environment(TMPDIR=str(folder / "scratch"), TERM="xterm")
    command = [sys.executable, "build.py"]
    return subprocess.Popen(command, cwd=folder, env=variables, stdout=subprocess.PIPE, **streams)


@needs_proc
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_nothing_outlives_the_caller(slow, tmp_path, number):
    with start(tmp_path, [slow], stderr=subprocess.DEVNULL) as caller:
        processes = working(caller.pid)
        os.kill(processes[-1], signal.SIGSTOP)  # So that it cannot end by finishing.
        caller.send_signal(number)
    until(lambda: not any(map(running, processes)))
    assert not list((tmp_path / "scratch").iterdir())


def test_progress_is_drawn_on_a_terminal_and_the_script_runs_once(tmp_path):
    terminal, theirs = pty.openpty()
    with start(tmp_path, [tiny(), tiny("cpu:2")], stderr=theirs) as caller:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError), open(terminal, "rb", buffering=0) as screen:
            while chunk := screen.read(4096):
                shown += chunk
        assert caller.stdout.read() == b"started\nbuilt built\n"
    assert b"Generating code [2/2]" in shown
    assert str(Target.parse("cpu:1")).encode() in shown
    assert shown.endswith(b"\r\x1b[K")
    assert b"\n" not in shown


def test_workers_do_not_import_from_the_current_directory(tmp_path, monkeypatch):
    (tmp_path / "numpy.py").write_text("raise SystemExit('the wrong numpy')")
    jobs = [tiny()]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", ["", *sys.path])
    assert built(codegen.generate(jobs)[0])


@pytest.mark.parametrize(
    ("target", "finder", "wheel"),
    [("gpu:1", "cuda.toolkit", "jax-cuda13-plugin=="), ("v5e-1", "tpu", "libtpu")],
)
def test_a_missing_toolchain_fails_its_jobs_with_the_command(target, finder, wheel, monkeypatch):
    platform = Target.parse(target).platform
    jobs = [tiny(target), tiny()]
    monkeypatch.setattr(f"prejit.compiler.backends.{finder}.find_file", lambda _: None)
    command = backends.missing_toolchain(platform)
    assert command.startswith(f'pip install "{wheel}')
    assert f"[{platform}]" in command
    missing, fine = codegen.generate(jobs)
    assert command in missing.error
    assert built(fine)
    with pytest.raises(backends.ToolchainError, match="pip install"):
        backends.devices(target)


def test_a_job_that_was_started_early_is_not_generated_again(tmp_path):
    with codegen.Pool(cache=tmp_path) as pool:
        pool.start([tiny()])
        until(lambda: list(tmp_path.glob("*.kernel")))
        (early,), (later,) = pool.generate([tiny()]), pool.generate([tiny()])
    assert built(early) == built(later)
    assert (early.cached, later.cached) == (False, True)
