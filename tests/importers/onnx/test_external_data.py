"""Weights in files beside the model."""

import pickle

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

import gpurt
from gpurt import importers

from models import assert_same, f32, graph, i64, session

WEIGHTS = f32([1, 2, 3])


def save_model(path, location, dtype="float", length=3, **entries):
    """A model that gathers from the external tensor `w`."""
    model = graph(f"g (int64[N] i) => ({dtype}[N] y) {{ y = Gather(w, i) }}")
    tensor = model.graph.initializer.add(name="w", dims=[length], data_location="EXTERNAL")
    tensor.data_type = TensorProto.DataType.Value(dtype.upper())
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key.rstrip("_"), value=str(value))
    return write(path, model.SerializeToString())


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(bytes(content))
    return path


def assert_has_weights(loaded):
    assert_same(loaded.run(None, {"i": i64([0, 1, 2])}), [WEIGHTS])


@pytest.mark.parametrize("offset", [0, 3, 4096])
def test_any_offset(device, tmp_path, offset):
    write(tmp_path / "data" / "w.bin", bytes(offset) + WEIGHTS.tobytes() + b"more")
    path = save_model(tmp_path / "m.onnx", "data/w.bin", offset=offset, length_=12)
    assert_has_weights(session(path, device))


def test_relative_path_outlives_the_working_directory(tmp_path, monkeypatch):
    write(tmp_path / "w.bin", WEIGHTS)
    monkeypatch.chdir(save_model(tmp_path / "m.onnx", "w.bin").parent)
    pickled = pickle.dumps(session("m.onnx", "cpu"))
    monkeypatch.chdir(tmp_path.parent)
    assert_has_weights(pickle.loads(pickled))


def test_file_past_two_gigabytes_is_mapped_not_read(tmp_path):
    count = 2**29 + 2**20
    with (tmp_path / "w.bin").open("wb") as file:  # a hole, which takes no disk space
        file.seek(4 * (count - 3))
        file.write(WEIGHTS.tobytes())
    path = save_model(tmp_path / "m.onnx", "w.bin", length=count)
    owner = importers.load(importers.Source.read(path)).graph.constants["w"]
    while isinstance(owner, np.ndarray) and not isinstance(owner, np.memmap):
        owner = owner.base
    assert isinstance(owner, np.memmap)
    assert_same(session(path, "cpu").run(None, {"i": i64([0, count - 1])}), [f32([0, 3])])
    assert_has_weights(session(save_model(path, "w.bin", offset=4 * (count - 3)), "cpu"))


def test_packed_four_bit(device, tmp_path):
    write(tmp_path / "w.bin", [0xF7, 0x08])
    model = graph("g () => (int4[3] w) { unused = Identity(w) }")
    tensor = model.graph.initializer.add(name="w", dims=[3], data_type=TensorProto.INT4)
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="w.bin")
    loaded = session(write(tmp_path / "m.onnx", model.SerializeToString()), device)
    assert_same(loaded.run(None, {}), [np.array([7, -1, -8], ml_dtypes.int4)])


def test_narrow_tensor_without_a_length_ends_where_its_shape_says(tmp_path):
    weights = WEIGHTS.astype(ml_dtypes.bfloat16)
    write(tmp_path / "w.bin", weights.tobytes() + b"the next tensor")
    loaded = session(save_model(tmp_path / "m.onnx", "w.bin", "bfloat16"), "cpu")
    assert_same(loaded.run(None, {"i": i64([0, 1, 2])}), [weights])


def test_hugging_face_cache(tmp_path):
    write(tmp_path / "blobs" / "9f86", WEIGHTS)
    save_model(tmp_path / "blobs" / "2c26", "model.onnx_data")
    snapshot = tmp_path / "snapshots" / "main" / "onnx"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../../blobs/2c26")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/9f86")
    assert_has_weights(session(snapshot / "model.onnx", "cpu"))


@pytest.mark.parametrize(
    "location",
    ["../other/w.bin", "sub/../../other/w.bin", "..\\other\\w.bin", "{}", "file", "folder/w.bin"],
)
def test_nothing_outside_the_folder_is_read(tmp_path, location):
    outside = write(tmp_path / "other" / "w.bin", WEIGHTS)
    path = save_model(tmp_path / "model" / "m.onnx", location.format(outside))
    (path.parent / "sub").mkdir()
    (path.parent / "file").symlink_to(outside)
    (path.parent / "folder").symlink_to(outside.parent)
    with pytest.raises(gpurt.ModelError, match="(inside|out of) the model's folder"):
        session(path, "cpu")


@pytest.mark.parametrize(
    ("location", "entries", "message"),
    [
        ("gone.bin", {}, "'gone.bin' is missing"),
        (".", {}, "is missing"),
        ("n" * 5000, {}, "external data"),
        ("empty.bin", {}, "needs 12 bytes"),
        ("w.bin", {"offset": 4}, "needs 12 bytes"),
        ("w.bin", {"offset": -4}, "bytes -4 to"),
        ("w.bin", {"length_": 16}, "which has 12 bytes"),
        ("w.bin", {"offset": "four"}, "tensor 'w'"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_missing_or_short_data(tmp_path, location, entries, message):
    write(tmp_path / "w.bin", WEIGHTS)
    write(tmp_path / "empty.bin", b"")
    with pytest.raises(gpurt.ModelError, match=message):
        session(save_model(tmp_path / "m.onnx", location, **entries), "cpu")


def test_bytes_have_no_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path / "w.bin", WEIGHTS).parent)
    with pytest.raises(gpurt.ModelError, match="opened by its path"):
        session(save_model(tmp_path / "m.onnx", "w.bin").read_bytes(), "cpu")


def test_a_location_that_is_not_utf8(tmp_path):
    path = save_model(tmp_path / "m.onnx", "w.bin")
    write(path, path.read_bytes().replace(b"w.bin", b"\xff.bin"))
    with pytest.raises(gpurt.ModelError, match="the location of tensor 'w' is not UTF-8"):
        session(path, "cpu")
