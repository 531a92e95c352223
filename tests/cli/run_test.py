import jax
import numpy as np
import pytest
import safetensors.numpy
from jax.sharding import PartitionSpec as P

import prejit
from prejit.tuning import arrays
from tests.support import process

PARAMS = {"w": np.arange(6, dtype=np.float32).reshape(3, 2), "b": np.ones(2, np.float32)}
X = np.arange(24, dtype=np.float32).reshape(8, 3)
DTYPES = ["bfloat16", "float8_e4m3fn", "float8_e5m2", "int4", "bool", "complex64"]
NARROW = {name: np.array([0, 1, 2]).astype(name) for name in DTYPES}


def predict(params, x):
    y = x @ params["w"] + params["b"]
    return {"y": y, "total": y.sum()}


def flip(values, key):
    return jax.tree.map(jax.numpy.flip, values), jax.random.split(key)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    sharded = {"mesh": {"data": 2}, "in_shardings": (P(), P("data"))}
    programs = [prejit.Program.from_jax(predict, PARAMS, x, **sharded) for x in (X, X[:2])]
    programs.append(prejit.Program.from_jax(flip, NARROW, jax.random.key(0)))
    prejit.build(programs, targets=["cpu:2"]).save(folder / "m.prejit")
    safetensors.numpy.save_file(PARAMS, folder / "weights.safetensors")
    np.save(folder / "batch.npy", X[:2])
    np.save(folder / "doubles.npy", X.astype(np.float64))
    return folder


def run(folder, line, status=0):
    return process.command("run", *line.split(), cwd=folder, status=status)


def test_a_checkpoint_and_an_array_pick_their_signature_without_jax(folder):
    line = "run m.prejit weights.safetensors batch.npy --entry=predict --output=out.npz"
    done = process.run("-X", "importtime", "-m", "prejit", *line.split(), cwd=folder)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "jaxlib" in imported
    assert "jax" not in imported
    with np.load(folder / "out.npz") as results:
        for key, expected in predict(PARAMS, X[:2]).items():
            np.testing.assert_array_equal(results[f"result[{key!r}]"], expected, strict=True)


def test_narrow_types_and_keys(folder):
    key = jax.random.key(3)
    np.savez(folder / "narrow.npz", key=jax.random.key_data(key), **NARROW)
    run(folder, "m.prejit narrow.npz --entry=flip --output=out.safetensors")
    results = arrays.read(str(folder / "out.safetensors"))
    for name, array in NARROW.items():
        np.testing.assert_array_equal(results[f"result[0][{name!r}]"], array[::-1], strict=True)
    np.testing.assert_array_equal(results["result[1]"], jax.random.key_data(jax.random.split(key)))


def test_prints_a_summary(folder):
    np.savez(folder / "positions.npz", PARAMS["b"], PARAMS["w"], X)
    y = predict(PARAMS, X)["y"]
    lines = run(folder, "m.prejit positions.npz --entry=predict").stdout.splitlines()
    assert [" ".join(line.split()) for line in lines[1:]] == [
        f"result['total'] float32[] {y.sum():g}",
        f"result['y'] float32[8,2] min {y.min():g}, max {y.max():g}, mean {y.mean():g}",
    ]


def test_samples_are_seeded(folder):
    first, again, other = (run(folder, f"m.prejit --entry=flip --seed={n}") for n in (0, 0, 1))
    assert "running on samples from seed 0" in first.stderr
    assert first.stdout == again.stdout != other.stdout


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "flip, predict. Name one with --entry"),
        ("--entry=predict --output=never.csv", 2, "must end in .npz"),
        ("--entry=predict --output=never.npy", 2, "there are 2 results"),
        ("--entry=predict absent.npz --output=never.npz", 1, "Cannot read absent.npz"),
        (
            "--entry=predict params=weights.safetensors x=doubles.npy --output=never.npz",
            1,
            "Argument x is float64[8,3] ('x' in doubles.npy), but the bundle was built for float32",
        ),
    ],
)
def test_mistakes(folder, line, status, message):
    assert message in run(folder, f"m.prejit {line}", status).stderr
    assert not list(folder.glob("never.*"))
