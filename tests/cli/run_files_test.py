"""The files of `prejit run` against numpy and safetensors, and how keys find arguments."""

import io
import random

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy

from prejit.errors import Error
from prejit.runtime.format.records import Leaf
from prejit.tuning import arrays, inputs

NATIVE = ["bool", "uint8", "int16", "int64", "float16", "float32", "float64", "complex64"]
NARROW = ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float4_e2m1fn", "int4"]
X = np.arange(6, dtype=np.float32).reshape(2, 3)
LEAVES = [
    Leaf(path, (), "float32")
    for path in ("params['h'][0].w", "params['b']", "state['b']", "params['a.b']", "x")
]


def assert_same(got, expected):
    assert got.keys() == expected.keys()
    for key, array in expected.items():
        np.testing.assert_array_equal(got[key], array, strict=True)


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
def test_every_dtype_and_shape_comes_back(suffix, tmp_path):
    written = {name: X.astype(name) for name in [*NATIVE, *NARROW]}
    written |= {"a/['b']": X.T, "scalar": np.array(1 + 2j), "empty": np.zeros((0, 3), "complex128")}
    path = str(tmp_path / f"all{suffix}")
    arrays.write(path, written)
    assert_same(arrays.read(path), written)
    if suffix == ".npz":
        with np.load(path) as theirs:
            assert all(theirs[k].tobytes() == array.tobytes() for k, array in written.items())
    else:
        with safetensors.safe_open(path, "np") as theirs:
            assert_same({k: theirs.get_tensor(k) for k in NATIVE}, {k: written[k] for k in NATIVE})
            np.testing.assert_array_equal(theirs.get_tensor("int4"), X)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed, None])
def test_reads_what_the_libraries_write_whatever_the_name(save, tmp_path):
    written, path = {name: X.astype(name) for name in NATIVE}, tmp_path / "arrays.bin"
    if save is None:
        written["bfloat16"] = X.astype(ml_dtypes.bfloat16)
        safetensors.numpy.save_file(written, path)
    else:
        written |= {"fortran": np.asfortranarray(X), "swapped": X.astype(">f4")}
        with path.open("wb") as file:
            save(file, **written)
    assert_same(arrays.read(str(path)), written)


@pytest.mark.parametrize("dtype", NARROW)
def test_narrow_types_from_numpy_save_take_the_arguments_dtype(dtype, tmp_path):
    np.save(tmp_path / "x.npy", X.astype(dtype))
    given = inputs.read(str(tmp_path / "x.npy"))
    _, (value,), _ = inputs.choose("f", [[Leaf("x", X.shape, dtype)]], given)
    np.testing.assert_array_equal(value, X.astype(dtype), strict=True)


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".safetensors"])
def test_files_are_mapped_and_damage_is_an_error(suffix, tmp_path):
    path = tmp_path / f"x{suffix}"
    arrays.write(str(path), {"x": X})
    whole, (given,) = path.read_bytes(), inputs.read(str(path))
    with path.open("r+b") as file:
        file.seek(whole.index(X.tobytes()))
        file.write(np.float32(7).tobytes())
    assert given.array[0, 0] == 7
    rng, refused = random.Random(0), 0
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(Error, match=rf"x\{suffix}"):
            arrays.read(str(path))
        path.write_bytes(whole[:size] + rng.randbytes(1) + whole[size + 1 :])
        try:
            arrays.read(str(path))
        except Error:
            refused += 1
    assert refused > len(whole) / 3


def test_never_unpickles(tmp_path):
    buffer = io.BytesIO()
    np.savez(buffer, params={"w": X})
    (tmp_path / "pickled.npz").write_bytes(buffer.getvalue())
    with pytest.raises(Error, match="pickled objects"):
        arrays.read(str(tmp_path / "pickled.npz"))


def matched(*keys, leaves=LEAVES):
    given = [inputs.Input(f"{i}.npy", key, X) for i, key in enumerate(keys)]
    return [int(each.file[0]) for each in inputs.match(leaves, given)[0]]


@pytest.mark.parametrize(
    "key",
    [
        "params['h'][0].w",
        'params["h"][0]["w"]',
        "params.h.0.w",
        "params/h/0/w",
        "h.0.w",
        "arr_0",
        "0",
    ],
)
def test_spellings_of_a_key(key):
    assert matched("x", "params.b", key, None, "a.b", "extra") == [2, 1, 3, 4, 0]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["b"], r"could be params\['b'\] or state\['b'\]"),
        (["x", "arr_4"], "Argument x is given twice"),
        (["0", "1", "2", "3"], "No input gives x. Name each"),
        (["0", "1", "stat.b", "3", "4"], "Did you mean 'state.b'"),
        ([None] * 6, "No argument is left for 5.npy"),
    ],
)
def test_keys_that_do_not_fit(keys, message):
    with pytest.raises(Error, match=message):
        matched(*keys)


def test_file_names_that_contradict_their_order():
    leaves = [Leaf("x", (), "float32"), Leaf("y", (), "float32")]
    x, y = (inputs.Input(f"in/{name}.npy", None, X) for name in "xy")
    assert inputs.match(leaves, [x, x])[0] == [x, x]
    with pytest.raises(Error, match=r"Say which: x=in/y\.npy or y=in/y\.npy"):
        inputs.match(leaves, [y, x])
