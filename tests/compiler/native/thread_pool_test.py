"""The thread pool of native libraries, driven by pool_check.c."""

import os
import subprocess
from pathlib import Path

import pytest

from prejit.compiler.native import contraction

SOURCES = Path(contraction.__file__).with_name("c")


def compiled(folder, sanitizers):
    program, source = folder / "check", Path(__file__).with_name("pool_check.c")
    flags = "-O1", "-Wall", "-Wextra", "-Werror", "-fno-sanitize-recover", "-frounding-math"
    command = ["gcc", *flags, f"-fsanitize={sanitizers}", f"-I{SOURCES}", source, "-o", program]
    subprocess.run([*command, "-lm", "-pthread"], check=True)
    return program


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("pool"), "undefined")


@pytest.mark.parametrize("name", ["loops", "sleep", "fork", "float_mode"])
def test_the_pool(check, name):
    subprocess.run([check, name], check=True)


def test_loops_have_no_data_race(tmp_path):
    subprocess.run([compiled(tmp_path, "thread"), "loops"], check=True)


def test_affinity_limits_the_cores(check):
    core = min(os.sched_getaffinity(0))
    assert subprocess.check_output(["taskset", "-c", str(core), check, "cores"]) == b"1\n"


@pytest.mark.parametrize(
    ("memberships", "files", "cores"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000"}, 64),
        ("0::/a/b", {"a/b/cpu.max": "250000 100000"}, 3),
        ("0::/a/b", {"a/b/cpu.max": "800000 100000", "a/cpu.max": "200000 100000"}, 2),
        ("0::/outside", {"cpu.max": "1000 100000"}, 1),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("3:cpu,cpuacct:/a", {"cpu/a/cpu.cfs_quota_us": 400, "cpu/a/cpu.cfs_period_us": 100}, 4),
        ("3:cpu:/a", {"cpu/a/cpu.cfs_quota_us": -1, "cpu/a/cpu.cfs_period_us": 100}, 64),
        ("3:cpuset:/a", {"cpu/a/cpu.cfs_quota_us": 400, "cpu/a/cpu.cfs_period_us": 100}, 64),
        ("nonsense", {}, 64),
    ],
)
def test_a_cgroup_quota_limits_the_cores(check, tmp_path, memberships, files, cores):
    for name, text in {**files, "memberships": memberships}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert int(subprocess.check_output([check, tmp_path / "memberships", tmp_path])) == cores
