"""Which Bazel ./bazelw runs. Scripts stand in for Bazel and the installer, and show their calls."""

import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

BAZELW = Path(__file__).parents[2] / "bazelw"

BAZEL = """#!/bin/sh
[ "$1" = --version ] && echo "bazel {version}" && exit
printf '%s\\n' "$0" "$@"
"""

INSTALLER = """#!/bin/sh
echo "$@" >>"$HOME/installs"
while [ "$1" != --prefix ]; do shift; done
mkdir -p "$2/bin" && sleep 0.3 && cp "$HOME/bazel-real" "$2/bin/"
"""


class Machine:
    """A home folder, and a PATH that has basic tools and what the test adds."""

    def __init__(self, home):
        self.home = home
        self.prefix = home / ".cache/prejit-tools/bazel-7.7.1"
        self.add("bazel-real", BAZEL.format(version="7.7.1"))
        (home / "bin").mkdir()
        for tool in ["bash", "cp", "dirname", "ln", "mkdir", "readlink", "rm", "sleep", "touch"]:
            (home / "bin" / tool).symlink_to(shutil.which(tool))

    def add(self, name, script):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(script)
        path.chmod(0o755)
        return path

    def start(self):
        return subprocess.Popen(
            [BAZELW, "query", "kind(rule, //...)"],
            env={"HOME": str(self.home), "PATH": f"{self.home}/bin:{self.home}/conda/bin"},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, status=0):
        process = self.start()
        out, err = process.communicate(timeout=60)
        assert process.returncode == status, err
        return (err if status else out).splitlines()

    def installs(self):
        return (self.home / "installs").read_text().splitlines()


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def conda_call(prefix):
    return [
        f"{prefix}/bin/bazel-real",
        f"--output_user_root={prefix}/share/bazel",
        f"--server_javabase={prefix}/lib/jvm",
        "query",
        "kind(rule, //...)",
    ]


@pytest.mark.parametrize("name", ["bazel", "bazelisk"])
def test_uses_a_suitable_bazel_on_path(machine, name):
    bazel = machine.add(f"bin/{name}", BAZEL.format(version="7.4.0"))
    machine.add("bin/micromamba", INSTALLER)
    assert machine.run() == [str(bazel), "query", "kind(rule, //...)"]


def test_calls_what_the_conda_wrapper_wraps(machine):
    for name in ["bazel", "bazel-real"]:
        machine.add(f"conda/bin/{name}", BAZEL.format(version="7.7.1- (@non-git)"))
    (machine.home / "conda/conda-meta").mkdir()
    assert machine.run() == conda_call(machine.home / "conda")


@pytest.mark.parametrize("installer", ["micromamba", "mamba", "conda"])
def test_installs_once_when_the_one_on_path_does_not_suit(machine, installer):
    machine.add("bin/bazel", BAZEL.format(version="4.2.3"))
    machine.add(f"bin/{installer}", INSTALLER)
    assert machine.run() == machine.run() == conda_call(machine.prefix)
    [install] = machine.installs()
    assert "--override-channels --channel conda-forge bazel=7.7.1" in install


def test_first_runs_at_the_same_time_share_one_install(machine):
    machine.add("bin/micromamba", INSTALLER)
    for process in [machine.start() for _ in range(3)]:
        assert process.communicate(timeout=60)[0].splitlines() == conda_call(machine.prefix)
    assert len(machine.installs()) == 1


def test_recovers_from_an_install_that_was_killed(machine):
    machine.add("bin/micromamba", "#!/bin/sh\nkill -9 $PPID\n")
    machine.run(status=-9)
    machine.add("bin/micromamba", INSTALLER)
    assert machine.run() == conda_call(machine.prefix)


def test_says_in_one_line_how_to_get_bazelisk(machine):
    [line] = machine.run(status=1)
    assert "Bazelisk" in line


INDEX = """#!/bin/sh
for name; do :; done
echo "$name" >>"$HOME/asked"
case " {offered} " in *" $name "*) ;; *) exit 1 ;; esac
"""


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="no libtpu")
@pytest.mark.parametrize(
    ("offered", "left_out", "asked"),
    [
        ("jaxlib libtpu", "", ["jaxlib", "libtpu"]),
        ("jaxlib", "libtpu", ["jaxlib", "libtpu"]),
        ("", "", ["jaxlib", "jaxlib"]),  # An index that is down has given no answer.
    ],
)
def test_libtpu_is_left_out_only_where_a_working_index_lacks_it(machine, offered, left_out, asked):
    machine.add("bin/python3", INDEX.format(offered=offered))
    machine.add("bin/bazel", BAZEL.format(version="7.7.1") + 'echo "$PREJIT_WITHOUT_WHEELS"')
    for _ in range(2):
        out, err = machine.start().communicate(timeout=60)
        assert out.splitlines()[-1] == left_out
        assert ("TPU tests are skipped" in err) == bool(left_out)
    assert (machine.home / "asked").read_text().split() == asked
