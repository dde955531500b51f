"""Checkpoints that a pickle holds as bytes."""

import gzip
import io
import pickle
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch

import tw
from support.files import saved, written, zip_of
from support.losses import assert_loses, assert_loses_nothing
from support.tensors import assert_holds

TENSORS = {"b": torch.arange(40_000.0), "w": torch.ones(2, 3)}


def under(prefix, tensors=TENSORS):
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


INNER = {
    "zip": saved,
    "legacy": lambda tensors: saved(tensors, _use_new_zipfile_serialization=False),
    "pickle": pickle.dumps,
    "gzip": lambda tensors: gzip.compress(pickle.dumps(tensors), 1),
    "safetensors": safetensors.torch.save,
    "npz": lambda tensors: written(np.savez, **{key: t.numpy() for key, t in tensors.items()}),
}


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("kind", INNER)
def test_tensors_are_named_under_their_bytes(kind, protocol, save):
    for tensors in (TENSORS, {"w": torch.ones(1)}):
        value = {"module_": INNER[kind](tensors), "epoch": 3}
        for outer in (pickle.dumps(value, protocol), save(value, pickle_protocol=protocol)):
            assert_holds(outer, under("module_", tensors))
            assert_loses_nothing(outer)
            assert tw.load(outer) == value


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_every_holder_of_bytes(protocol):
    content = saved(TENSORS)
    value = {"array": bytearray(content), "file": io.BytesIO(content), "twice": [content, content]}
    outer = pickle.dumps(value, protocol)
    assert_holds(outer, under("array") | under("file") | under("twice.0") | under("twice.1"))
    loaded = tw.load(outer)
    assert (loaded["array"], loaded["file"].state[0]) == (content, content)
    assert loaded["twice"][0] is loaded["twice"][1]


def test_bytes_at_the_root_and_within_bytes():
    assert_holds(pickle.dumps(saved(TENSORS)), TENSORS)
    assert tw.load(pickle.dumps(saved(TENSORS))) == saved(TENSORS)
    npy = written(np.save, np.ones(2, "f4"))
    assert_holds(saved({"a": pickle.dumps({"b": npy})}), {"a.b": torch.ones(2)})


def test_bytes_within_too_many_bytes():
    content = saved({"w": torch.ones(1)})
    for _ in range(20):
        content = pickle.dumps([content])
    assert_loses(content, "too deep")


def test_the_data_of_an_array_is_not_searched():
    array = np.frombuffer(saved(TENSORS), "u1").copy()
    assert_holds(pickle.dumps({"a": array}), {"a": torch.from_numpy(array)})


@pytest.mark.parametrize(
    "content",
    [
        b"PK\3\4" + bytes(200),
        b"\x80\x04" + b"\xff" * 200,
        b"\x78\x9c" + bytes(range(200)),
        gzip.compress(bytes(range(200))),
        pickle.dumps(list(range(200))),
        zip_of({"notes.txt": b"x" * 200}, compression=zipfile.ZIP_DEFLATED),
    ],
    ids=range(6),
)
def test_bytes_without_tensors_stay_bytes(content):
    outer = saved({"blob": content, "w": TENSORS["w"]})
    assert_holds(outer, {"w": TENSORS["w"]})
    assert (tw.open(outer).metadata, list(tw.open(outer).warnings)) == ({}, [])
    assert tw.load(outer)["blob"] == content


@pytest.mark.parametrize("kind", ["zip", "legacy", "pickle", "safetensors", "npz"])
def test_a_checkpoint_that_is_cut_short_is_reported(kind):
    outer = saved({"blob": INNER[kind](TENSORS)[:-100], "w": TENSORS["w"]})
    assert_holds(outer, {"w": TENSORS["w"]})
    assert_loses(outer, "truncated")
    assert_loses(saved(INNER[kind](TENSORS)[:-100]), "truncated")


def test_loading_gives_the_bytes_of_tensors_that_cannot_be_read():
    flipped = bytearray(saved(TENSORS))
    flipped[50_000] ^= 1
    value = {"flipped": bytes(flipped), "meta": saved(torch.empty(2, device="meta"))}
    with pytest.raises(tw.FormatError, match="checksum"):
        tw.open(saved(value))["flipped.b"].tobytes()
    assert tw.load(saved(value)) == value
