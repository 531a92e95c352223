"""Every path flag expands `~`, and no command lets a name steer the terminal."""

import contextlib
import importlib
import warnings

import numpy as np
import pytest
from absl import flags

import prejit
from prejit.cli import main

NAME = "f\x1b[2J\x07\r\x9b"
MODULE = "func.func @main(%x: tensor<f32>) -> tensor<f32> { return %x : tensor<f32> }"


def command(*arguments):
    with warnings.catch_warnings(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(warnings, "formatwarning", warnings.formatwarning)
        with pytest.raises(SystemExit) as caught:
            main.main(list(arguments))
    return caught.value.code


def test_paths_are_found_in_the_home_folder(tmp_path, monkeypatch):
    home, work = tmp_path / "home", tmp_path / "work"
    home.mkdir()
    work.mkdir()
    monkeypatch.setenv("HOME", str(home))
    (home / "m.mlir").write_text(MODULE)
    (home / "t.toml").write_text("version = 1")
    np.save(home / "x.npy", np.float32(1))
    with contextlib.chdir(work):
        for line in (
            "build ~/m.mlir --target=cpu --cache=~/cache --tuning=~/t.toml --output=~/m.prejit",
            "run ~/m.prejit arg0=~/x.npy --output=~/y.npy",
            "check ~/m.prejit --snapshot=~/snapshot --update_snapshot --junit=~/junit.xml",
            "inspect ~/m.prejit --html=~/page.html",
        ):
            assert command(*line.split()) == 0
    assert not list(work.iterdir())
    made = {"cache", "m.prejit", "y.npy", "snapshot", "junit.xml", "page.html"}
    assert made <= {path.name for path in home.iterdir()}


@pytest.mark.parametrize("name", ["build", "compile", "link", "rebuild", "tune", "run"])
def test_every_output_flag_is_a_path(name, monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone")
    values = flags.FlagValues()
    importlib.import_module(f"prejit.cli.{name}").define_flags(values)
    values([name, "--output=~/file"])
    assert values.output == "/home/someone/file"


def test_names_are_escaped(tmp_path, capsys):
    tree, path = {NAME: np.ones(2, "float32")}, str(tmp_path / NAME)
    prejit.build(prejit.Program.from_jax(lambda x: x, tree, name=NAME), "cpu").save(path)
    for arguments in (
        ["run", path],
        ["run", path, "--entry=other"],
        ["inspect", path, "--grid"],
        ["check", path, "--max_memory=1B"],
        ["diff", path, path],
        ["link", path, f"--output={path}2"],
        ["inspect", f"{path}3"],
        ["targets", f"--{NAME}"],
    ):
        command(*arguments)
        printed = "".join(capsys.readouterr())
        assert printed
        assert printed.replace("\n", "").isprintable(), arguments


@pytest.mark.parametrize("kind", [prejit.Error, prejit.UsageError, prejit.BuildWarning])
def test_errors_and_warnings_escape_names(kind):
    assert str(kind(f"{NAME}: größe\nnext")) == "f\\x1b[2J\\x07\\r\\x9b: größe\nnext"
