"""Formats other than torch.save's two, each written by the library that owns it."""

import gzip
import io
import json
import pickle
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch

import tw
from support.files import first_container, records_of, tar_of, zip_of
from support.tensors import (
    ALL_DTYPES,
    PACKED,
    assert_holds,
    assert_same,
    name_of,
    quantized_tensors,
    random_bits,
    sparse_tensors,
)

pytestmark = pytest.mark.filterwarnings("ignore")
TENSORS = {
    "a.weight": torch.arange(6.0).reshape(2, 3),
    "é\n": torch.tensor(7),
    "b": torch.ones(0, 2),
}


def test_sparse_tensors_read_as_dense(save, container):
    tensors = sparse_tensors()
    assert_holds(save(tensors, container), {name: t.to_dense() for name, t in tensors.items()})


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.sparse_coo_tensor([[3]], [1.0], (3,), check_invariants=False),
        lambda: torch.sparse_coo_tensor([[-1]], [1.0], (3,), check_invariants=False),
        lambda: torch.sparse_csr_tensor([0, 1], [2], [1.0], (1, 2), check_invariants=False),
        lambda: torch.sparse_csr_tensor([0, 5, 1], [0], [1.0], (2, 2), check_invariants=False),
    ],
)
def test_a_sparse_index_out_of_bounds(save, make):
    path = save({"s": make()})
    with pytest.raises(tw.FormatError, match=r"'s'.*bounds"):
        tw.open(path)["s"].numpy()
    with pytest.raises(tw.FormatError, match=path.name):
        tw.load(path, framework="torch")


def test_quantized_tensors_read_as_float32(save, container):
    tensors = quantized_tensors()
    for dtype in (torch.quint4x2, torch.quint2x4):
        tensors[name_of(dtype)] = torch.quantize_per_tensor(
            torch.arange(15.0).view(3, 5) / 9, 0.25, 1, dtype
        )
    assert_holds(save(tensors, container), {name: t.dequantize() for name, t in tensors.items()})


def test_the_first_container(tmp_path):
    content, tensors = first_container()
    (tmp_path / "old.pth").write_bytes(content)
    assert_holds(content, tensors)
    assert_holds(content, torch.load(tmp_path / "old.pth", weights_only=False))


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 3)
        self.register_buffer("scale", torch.arange(6.0)[::2])

    def forward(self, x):
        return self.layer(x) * self.scale


@pytest.mark.parametrize("way", ["script", "trace", "export", "fx", "compile"])
def test_models_have_the_names_of_their_state_dict(tmp_path, way):
    model, x, path = Model(), torch.ones(2), tmp_path / "model.pt2"
    if way == "export":
        torch.export.save(torch.export.export(model, (x,)), path)
    elif way in ("script", "trace"):
        (torch.jit.script(model) if way == "script" else torch.jit.trace(model, x)).save(path)
    else:
        model = torch.fx.symbolic_trace(model) if way == "fx" else torch.compile(model)
        torch.save(model, path)
    with tw.open(path) as checkpoint:
        assert (set(checkpoint), checkpoint.metadata) == (set(model.state_dict()), {})
        for name, tensor in model.state_dict().items():
            assert_same(checkpoint[name], tensor)


def test_safetensors():
    lacking = [torch.complex32, torch.complex128, *PACKED[1:]]
    tensors = {name_of(d): random_bits(d, 3, 2) for d in ALL_DTYPES if d not in lacking} | TENSORS
    content = safetensors.torch.save(tensors, {"format": "pt"})
    with tw.open(content) as checkpoint:
        assert (set(checkpoint), checkpoint.metadata) == (set(tensors), {"format": "pt"})
        for name, tensor in tensors.items():
            assert_same(checkpoint[name], tensor)
    assert set(tw.load(content)) == set(tensors)


def safetensors_of(header, data=bytes(8)):
    text = header.encode() if isinstance(header, str) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


ONE = {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ({"a": ONE | {"shape": [2]}}, "needs 8 bytes"),
        ({"a": ONE | {"data_offsets": [8, 12]}}, "truncated"),
        ({"a": ONE | {"data_offsets": [4, 0]}}, "out of order"),
        ({"a": ONE | {"shape": [2**40, 2**40]}}, "overflow"),
        ({"a": ONE, "b": ONE}, "overlap"),
        ({"a": 1}, "malformed"),
        (f'{{"a": {json.dumps(ONE)}, "a": {json.dumps(ONE)}}}', "twice"),
        ('{"a" 1}', "JSON"),
        ('{"a": ' + "[" * 1000, "nesting"),
    ],
)
def test_bad_safetensors(header, cause):
    with pytest.raises(tw.Error, match=cause):
        tw.open(safetensors_of(header))


@pytest.mark.parametrize("size", [0x0280, 0x8B1F, 0x088B1F, 0x7B, ord("(") + 256])
def test_a_header_size_that_looks_like_another_format(tmp_path, size):
    (tmp_path / "file").write_bytes(safetensors_of(json.dumps({"a": ONE}).ljust(size), bytes(4)))
    assert_holds(tmp_path / "file", {"a": torch.zeros(1)})


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_npy_and_npz(tmp_path, write):
    cube = np.arange(24).reshape(2, 3, 4)
    arrays = {
        "c": cube.astype("f2"),
        "a/f": np.asfortranarray(cube.astype(">c8")),
        "s": np.array(True),
        "e": cube[:0],
    }
    write(tmp_path / "a.npz", **arrays, text=np.array(["a"]), options={"lr": 0.5})
    with tw.open(tmp_path / "a.npz") as checkpoint:
        assert (list(checkpoint), checkpoint.metadata) == (list(arrays), {"options.lr": 0.5})
        assert "'text.npy'" in checkpoint.warnings[0]
        for name, array in arrays.items():
            np.testing.assert_array_equal(checkpoint[name], array)
            for version in [(1, 0), (2, 0), (3, 0)]:
                np.lib.format.write_array(file := io.BytesIO(), array, version)
                np.testing.assert_array_equal(tw.load(file.getvalue(), framework="numpy"), array)


def test_a_flipped_bit_in_an_npz(tmp_path):
    np.savez(tmp_path / "a.npz", a=np.frombuffer(b"weights!", "u1"))
    with pytest.raises(tw.FormatError, match="CRC"):
        tw.load((tmp_path / "a.npz").read_bytes().replace(b"weights!", b"weightz!"))


@pytest.mark.parametrize("protocol", range(6))
def test_plain_pickles(protocol):
    tensors = TENSORS | {"long": torch.arange(50_000), "view": TENSORS["a.weight"].T}
    assert_holds(pickle.dumps(tensors, protocol), tensors)


def test_packed_again(save, container):
    content = save(TENSORS, container).read_bytes()
    files = {"README": b"hello", "run/" + "long" * 40 + ".pth": content}
    for packed in (
        gzip.compress(content),
        gzip.compress(content[:100]) + gzip.compress(content[100:]),
        zip_of(files),
        zip_of(files, compression=zipfile.ZIP_DEFLATED),
        gzip.compress(tar_of(files)),
    ):
        assert_holds(packed, TENSORS)
    assert list(tw.open(zip_of({"x.pt": content, "y.pt": content}, "")))[::3] == [
        "x.pt.a.weight",
        "y.pt.a.weight",
    ]


def test_a_gzip_that_is_larger_than_its_trailer_says(save):
    tensors = {"w": torch.arange(200_000)}
    content = save(tensors).read_bytes()
    assert_holds(gzip.compress(content[:-9], 1) + gzip.compress(content[-9:]), tensors)


def test_unzipped(save, tmp_path):
    path = save(TENSORS)
    zipfile.ZipFile(path).extractall(tmp_path / "out")
    inner = tmp_path / "out" / path.stem
    for source in (inner.parent, inner, inner / "data.pkl"):
        assert_holds(source, TENSORS)
    with pytest.raises(tw.FormatError, match="without its storages"):
        tw.open(records_of(path)["data.pkl"])


def test_every_format_cut_short_is_an_error(save):
    np.save(npy := io.BytesIO(), np.ones(3))
    old = first_container()[0].rstrip(b"\0")
    for content in (
        safetensors.torch.save(TENSORS),
        npy.getvalue(),
        pickle.dumps(TENSORS),
        gzip.compress(pickle.dumps(TENSORS)),
        old,
    ):
        for size in range(len(content)):
            with pytest.raises(tw.FormatError):
                tw.load(content[:size])


@pytest.fixture
def sharded(tmp_path):
    """Returns a function that writes an index of two shards, one of which is a link."""
    folder = tmp_path / "model"
    folder.mkdir()
    first, *rest = TENSORS
    torch.save({first: TENSORS[first]}, tmp_path / "blob")
    (folder / "one.bin").symlink_to("../blob")
    safetensors.torch.save_file({name: TENSORS[name] for name in rest}, folder / "two.safetensors")

    def write(**changes):
        weight_map = {first: "one.bin"} | dict.fromkeys(rest, "two.safetensors") | changes
        (folder / "model.index.json").write_text(json.dumps({"weight_map": weight_map}, indent=1))
        return folder

    return write


def test_a_sharded_model(sharded):
    folder = sharded()
    index = folder / "model.index.json"
    assert_holds(folder, TENSORS)
    index.write_bytes(b"\xef\xbb\xbf" + index.read_bytes().replace(b"\n", b"\r\n"))
    assert_holds(index, TENSORS)
    index.unlink()
    with pytest.raises(tw.FormatError, match="several checkpoints"):
        tw.open(folder)


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ("../blob", "outside"),
        ("/etc/hostname", "outside"),
        ("x/../../blob", "outside"),
        ("gone.bin", "'gone.bin' is missing"),
        (3, "no file"),
    ],
)
def test_a_bad_index(sharded, file, cause):
    with pytest.raises(tw.Error, match=cause):
        tw.open(sharded(b=file))


def test_a_lone_shard_is_not_taken_for_the_model(tmp_path):
    torch.save(TENSORS, tmp_path / "model-00001-of-00002.bin")
    with pytest.raises(tw.FormatError, match="index is missing"):
        tw.open(tmp_path)


def test_a_distributed_checkpoint_is_never_read_in_part(tmp_path):
    from torch.distributed import checkpoint

    folder = tmp_path / "saved"
    checkpoint.save({"stale": torch.zeros(2)}, checkpoint_id=folder, use_collectives=False)
    checkpoint.save(TENSORS, checkpoint_id=folder)
    assert_holds(folder, TENSORS)
    for source in (
        folder / "__0_0.distcp",
        tar_of({f.name: f.read_bytes() for f in folder.iterdir()}),
    ):
        with pytest.raises(tw.Error, match=r"distributed checkpoint; .*folder"):
            tw.open(source)


def test_what_is_not_listed_is_warned_of(save):
    mixed = zip_of({"data.pkl": pickle.dumps([1]), "model.pt": save(TENSORS).read_bytes()})
    assert_holds(mixed, TENSORS)
    assert "'archive/data.pkl' was not read" in tw.open(mixed).warnings[0]
