"""The lock that Bazel uses satisfies the requirements that pip uses."""

import runpy
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
LOCK = runpy.run_path(str(ROOT / "third_party/lock.bzl"), {"struct": dict})["LOCK"]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = "cuda", "cudnn", "tpu", "native", "gpt2"
HOSTS = {
    "linux-aarch64": {"sys_platform": "linux", "platform_machine": "aarch64"},
    "linux-x86_64": {"sys_platform": "linux", "platform_machine": "x86_64"},
    "macos-aarch64": {"sys_platform": "darwin", "platform_machine": "arm64"},
}


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13"])
def test_lock_is_up_to_date(python, host):
    extras = [PROJECT["optional-dependencies"][name] for name in EXTRAS]
    for text in (text for group in [PROJECT["dependencies"], *extras] for text in group):
        wanted = Requirement(text)
        if not wanted.marker or wanted.marker.evaluate({"python_version": python, **HOSTS[host]}):
            locked = LOCK[python].get(wanted.name.replace("-", "_"))
            assert locked, f"{text}: run tools/lock.py"
            assert locked["version"] in wanted.specifier, f"{text}: run tools/lock.py"
            assert host in locked["hosts"]
