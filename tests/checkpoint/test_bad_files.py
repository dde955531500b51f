"""A bad file gets an error that names it and the cause: no crash, hang or wrong value."""

import gzip
import pickle
import random
import zipfile

import numpy as np
import pytest
import torch

import tw
from support.files import Reference, crafted, records_of, storage, strided, zip_of
from support.programs import python
from support.tensors import assert_same

SIX_FLOATS = bytes(24)


def read_everything(source, **options):
    with tw.open(source, **options) as checkpoint:
        return {name: tensor.tobytes() for name, tensor in checkpoint.items()}, dict(
            checkpoint.metadata
        )


@pytest.fixture
def refused(tmp_path):
    def refused(content, cause, kind=tw.FormatError, **options):
        path = tmp_path / "bad.pt"
        path.write_bytes(content)
        with pytest.raises(kind, match=f"^{path}: .*{cause}.*; ") as caught:
            read_everything(path, **options)
        assert str(caught.value).isprintable()

    return refused


def sample():
    weight = torch.arange(12.0).reshape(3, 4)
    return {"w": weight, "t": weight.T, "n": np.arange(3), "m": torch.nn.ReLU(), "x": (1, "a", 2.5)}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "LFS"),
        (b"\xef\xbb\xbf\n <!DOCTYPE html><html>", "web page"),
        (b"\x08\x09\x12\x07pytorch", "ONNX"),
        (b"\x89HDF\r\n\x1a\n", "HDF5"),
        (bytes(1000), "zeros"),
        (b"Entry not found", "not a PyTorch checkpoint"),
        (zip_of({"\x1b[2Jnotes.txt": b""}), "no data.pkl"),
    ],
    ids=range(8),
)
def test_no_checkpoint_at_all(refused, content, cause):
    refused(content, cause)


def test_paths_that_are_no_file(tmp_path):
    for path, kind in [(tmp_path / "missing.pt", FileNotFoundError), ("/dev/zero", ValueError)]:
        with pytest.raises(kind, match=str(path)) as caught:
            tw.open(path)
        assert isinstance(pickle.loads(pickle.dumps(caught.value)), tw.Error)
    with pytest.raises(tw.Error, match=str(tmp_path)):
        tw.open(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"end\.pt: .*No such file"):
        tw.open("long/" * 500 + "end.pt")
    with pytest.raises(ValueError, match="NUL"):
        tw.open("a\0b")
    with pytest.raises(TypeError, match="int"):
        tw.open(3)


def test_cut_short_at_every_byte(save, container):
    content = save(sample(), container).read_bytes()
    for size in range(1, len(content)):
        with pytest.raises(tw.FormatError, match="truncated"):
            tw.open(content[:size])


def test_any_changed_byte_is_survived(save, container):
    content = save(sample(), container, pickle_protocol=4).read_bytes()
    rng = random.Random(0)
    errors = 0
    for position in [*range(len(content))] * 4:
        changed = bytearray(content)
        changed[position] = rng.randrange(256)
        try:
            read_everything(changed)
        except tw.Error:
            errors += 1
    assert errors > len(content) / 2


def test_a_flipped_bit_in_the_pickle_or_in_deflated_data(save, refused):
    path = save({"name": torch.randn(100)})
    refused(path.read_bytes().replace(b"name", b"nbme"), "CRC")
    records = records_of(path)
    content = bytearray(zip_of(records, compression=zipfile.ZIP_DEFLATED))
    content[content.index(b"data/0") + 100] ^= 1
    refused(content, "tensor 'name': .*damaged")


@pytest.mark.parametrize(
    ("offset", "shape", "strides", "cause"),
    [
        (1, (2, 3), (3, 1), "bounds"),
        (6, (), (), "bounds"),
        (0, (2, 3), (4, 1), "bounds"),
        (2**62, (1,), (1,), "bounds"),
        (-1, (2,), (1,), "negative"),
        (3, (2,), (-1,), "negative"),
        (0, (-2,), (1,), "negative"),
        (0, (2, 3), (1,), "strides"),
        (0, (2**32, 2**32), (0, 0), "overflow"),
        (0, (5,), (2**62,), "overflow"),
        (0, (2**64,), (1,), "too large"),
        (0, (1,) * 65, (1,) * 65, "dimensions"),
        (0, ("2",), (1,), "no sense"),
    ],
)
def test_geometry_is_checked_against_the_storage(refused, offset, shape, strides, cause):
    refused(crafted(strided(storage(6), offset, shape, strides), s0=SIX_FLOATS), cause)


def test_storages_are_checked_against_the_file(refused):
    refused(crafted(storage(7), s0=SIX_FLOATS), "too short")
    refused(crafted(storage(6, "1"), s0=SIX_FLOATS), "missing")
    refused(crafted(storage(2**62), s0=SIX_FLOATS), "overflow")
    refused(crafted(storage(6, "0", torch.FloatStorage, ("v", 4, 3)), s0=SIX_FLOATS), "bounds")
    refused(crafted(Reference("row", 3)), "outside data", tw.UnsupportedError)


def test_a_legacy_storage_with_the_wrong_count(save, refused):
    content = bytearray(save(torch.zeros(6), "legacy").read_bytes())
    content[-32] = 5
    refused(content, "5 elements, not 6")


def test_an_unknown_storage_type_spoils_only_its_tensor():
    value = {
        "odd": strided(storage(6, "0", zipfile.ZipFile), 0, (6,), (1,)),
        "fine": storage(6, "1"),
    }
    checkpoint = tw.open(crafted(value, s0=SIX_FLOATS, s1=SIX_FLOATS))
    assert_same(checkpoint["fine"], torch.zeros(6))
    with pytest.raises(tw.UnsupportedError, match="storage type, 'ZipFile'"):
        checkpoint["odd"].numpy()


@pytest.mark.parametrize(
    "content",
    [
        b".",
        b"h\x05.",
        b"K\x01K\x02a.",
        b"(K\x01d.",
        b"t.",
        b"NNR.",
        b"\xff",
        b"X\x01\0\0\0\xff.",
        b"Ix\n.",
    ],
)
def test_malformed_pickles(refused, content):
    refused(zip_of({"data.pkl": content}), "damaged")


@pytest.mark.parametrize("leaf", [torch.ones(1), 1, []], ids=["tensor", "scalar", "nothing"])
def test_shared_references_that_multiply(save, refused, leaf):
    for _ in range(40):
        leaf = [leaf, leaf]
    refused(save(leaf).read_bytes(), "max_paths", tw.LimitError)


def test_a_key_that_multiplies(refused):
    refused(zip_of({"data.pkl": b"})" + b"2\x86" * 60 + b"Ns."}), "max_name_bytes", tw.LimitError)


def test_deep_nesting_needs_no_native_stack(refused):
    content = zip_of({"data.pkl": b"N" + b"\x85" * 20_000 + b"."})
    refused(content, "nesting.*max_depth", tw.LimitError)
    assert len(tw.open(content, max_depth=10**6).metadata) == 1


@pytest.mark.parametrize(
    ("limit", "value"),
    [
        ("max_name_bytes", {"n" * 70_000: torch.ones(1)}),
        ("max_expanded_bytes", torch.ones(1).expand(2**40)),
    ],
    ids=["name", "expansion"],
)
def test_a_limit_can_be_raised(save, refused, limit, value):
    path = save(value)
    refused(path.read_bytes(), limit, tw.LimitError)
    (tensor,) = tw.open(path, **{limit: 2**50}).values()
    assert tensor.numpy()[-1] == 1


@pytest.mark.parametrize("limit", ["max_pickle_bytes", "max_index_bytes"])
def test_a_limit_can_be_lowered(save, container, refused, limit):
    content = save(list(range(100_000)), container).read_bytes()
    refused(content, limit, tw.LimitError, **{limit: 200_000})


@pytest.mark.parametrize("size", [8, 1000, 3_000_001])
def test_every_read_that_copies_checks_the_checksum(save, tmp_path, size):
    weight = torch.randn(1, size)
    path = save({"w": weight})
    tw.open(path).verify()
    content = bytearray(path.read_bytes())
    content[content.index(weight.numpy().tobytes()) + 4 * size - 7] ^= 4
    path.write_bytes(content)
    mapped = tw.open(path, mmap=True)["w"]
    assert mapped.numpy().shape == (1, size)
    for read in (
        mapped.tobytes,
        mapped.contiguous,
        lambda: tw.Linear(mapped),
        lambda: tw.save(tmp_path / "out.npz", {"w": mapped}),
        lambda: tw.open(path, mmap=False)["w"].numpy(),
        lambda: tw.load(path),
        lambda: tw.ParamsProvider().load(path),
    ):
        with pytest.raises(tw.FormatError, match=r"tensor 'w'.*CRC"):
            read()


@pytest.mark.builds
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("bomb", ["zip", "gzip", "sparse", "values"])
def test_bombs_are_refused_within_2_gb(save, tmp_path, bomb):
    path, limit = tmp_path / "bomb", "max_inflation"
    if bomb == "zip":
        with (
            zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive,
            archive.open("a/data.pkl", "w") as record,
        ):
            record.writelines([bytes(1 << 20)] * 700)
    elif bomb == "gzip":
        path.write_bytes(gzip.compress(bytes(1 << 24)) * 200)
    elif bomb == "sparse":
        path, limit = save(torch.sparse_coo_tensor([[0]], [1.0], (2**33,))), "max_expanded_bytes"
    else:
        path.write_bytes(zip_of({"data.pkl": b"]" * 10**8}, compression=zipfile.ZIP_DEFLATED))
        limit = "max_index_bytes"
    code = """if True:
        import resource, sys, tw
        resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))
        try:
            tw.load(sys.argv[1])
        except tw.LimitError as error:
            print(error)
    """
    assert limit in python(code, path)


@pytest.mark.parametrize(
    "value", [np.ones(2_000_000, "u1"), "\1" * 2_000_000], ids=["array", "text"]
)
def test_a_flipped_bit_deep_in_a_large_pickle(save, refused, value):
    content = bytearray(save([value], pickle_protocol=4).read_bytes())
    content[1_000_000] ^= 2
    refused(content, "CRC")
    with pytest.raises(tw.FormatError, match="CRC"):
        tw.load(content)
