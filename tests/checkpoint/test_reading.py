"""Tensors read from torch's files have torch's values."""

import gc
import io
import os
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch

import tw
from support.files import Call, crafted, records_of, storage, strided, zip_of
from support.programs import ROOT, python, run
from support.tensors import ALL_DTYPES, assert_holds, assert_same, name_of, random_bits


def views():
    base = torch.arange(120.0).reshape(4, 5, 6)
    numbers = torch.complex(base + 1, -1 - base)  # torch negates a complex zero to either sign
    return {
        "base": base,
        "permuted": base.permute(2, 0, 1),
        "sliced": base[1:, ::2, 3:],
        "scalar": base[2, 3, 4],
        "expanded": base[:, :1].expand(4, 7, 6),
        "windows": base.flatten().unfold(0, 5, 2),
        "empty": base[4:],
        "nothing": torch.empty(0, 3),
        "rank_12": torch.arange(4096.0).reshape([2] * 12).permute(*range(11, -1, -1)),
        "parameter": torch.nn.Parameter(base[0]),
        "conjugate": numbers.conj()[1],
        "negated": torch._neg_view(base[2]),
        "both": torch._neg_view(numbers.conj()),
    }


@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=name_of)
def test_every_dtype(save, container, dtype):
    whole = random_bits(dtype, 4, 6)
    tensors = {"whole": whole, "view": whole.T[1:, ::2]}
    assert_holds(save(tensors, container), tensors)


@pytest.mark.parametrize("protocol", range(1, 6))
def test_views_in_every_protocol(save, container, protocol):
    tensors = views()
    assert_holds(save(tensors, container, pickle_protocol=protocol), tensors)


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("folder", ["", "a/", "ab/", "outer/data/"])
@pytest.mark.parametrize("zip64", [False, True])
def test_zipped_again(save, monkeypatch, compression, folder, zip64):
    tensors = views()
    records = dict(reversed(records_of(save(tensors)).items()))
    if zip64:
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 200)
    content = zip_of(records, folder, compression)
    assert (b"PK\6\6" in content) == zip64
    assert_holds(content, tensors)
    assert all(tensor.numpy().flags.aligned for tensor in tw.open(content).values())


@pytest.mark.parametrize("dtype", [torch.int16, torch.float32, torch.complex128, torch.uint32])
def test_big_endian(save, dtype):
    tensor = random_bits(dtype, 3, 4)
    records = records_of(save({"a": tensor, "b": tensor.T}))
    records |= {"byteorder": b"big", "data/0": tensor.numpy().byteswap().tobytes()}
    assert_holds(zip_of(records), {"a": tensor, "b": tensor.T})


def test_saved_on_a_gpu(save, container, monkeypatch):
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
    tensors = {"w": torch.randn(3, 2)}
    path = save(tensors, container)
    assert b"cuda:3" in path.read_bytes()
    assert_holds(path, tensors)
    assert tw.open(path)["w"].device == "cpu"


def test_saved_without_checksums(save):
    tensors = {"w": torch.randn(3)}
    torch.serialization.set_crc32_options(False)
    try:
        assert_holds(save(tensors), tensors)
    finally:
        torch.serialization.set_crc32_options(True)


def test_forms_from_old_releases():
    values = torch.arange(6.0)
    data = Call(torch.FloatTensor, state=(storage(6), 1, (2, 2), (1, 2)))
    content = crafted(
        {
            "instance": data,
            "parameter": Call(torch.nn.Parameter, state=(data, None, None, True, False)),
            "storage_view": strided(
                storage(6, "0", torch.FloatStorage, ("v", 2, 3)), 1, (2,), (1,)
            ),
            "bare_storage": storage(6),
            "xla": Call(
                torch._utils._rebuild_device_tensor_from_numpy,
                values.numpy(),
                torch.bfloat16,
                "xla",
                False,
            ),
        },
        s0=values.numpy().tobytes(),
    )
    square = values[1:5].view(2, 2).T
    expected = {"instance": square, "parameter": square, "storage_view": values[3:5]}
    assert_holds(content, expected | {"bare_storage": values, "xla": values.bfloat16()})


@pytest.mark.parametrize("protocol", range(6))
def test_numpy_arrays(save, protocol):
    rng = np.random.default_rng(0)
    cube = rng.normal(size=(2, 3, 4)) * 50
    arrays = {code: abs(cube).astype(code) for code in ["?", "i1", ">i2", "u8", "f2", ">f8", ">c8"]}
    arrays |= {
        "fortran": np.asfortranarray(cube),
        "permuted": cube.transpose(1, 0, 2),
        "strided": cube[:, ::-2],
        "scalar": np.array(1.5),
        "empty": np.zeros((0, 2)),
        "long": rng.normal(size=30_000),
        "bfloat16": cube.astype(ml_dtypes.bfloat16),
    }
    others = {"text": np.array(["a"]), "dates": np.zeros(2, "M8[D]")}
    with tw.open(save(arrays | others, pickle_protocol=protocol)) as checkpoint:
        assert list(checkpoint) == list(arrays)
        assert not checkpoint.metadata
        for name, array in arrays.items():
            native = array.astype(array.dtype.newbyteorder("="))
            np.testing.assert_array_equal(checkpoint[name].numpy(), native, strict=True)


@pytest.mark.filterwarnings("ignore")
def test_a_tensor_that_is_not_decoded_keeps_its_name(save):
    dense = torch.eye(4)
    tensors = {
        "dense": dense,
        "meta": torch.empty(4, 4, device="meta"),
        "nested": torch.nested.nested_tensor([dense, dense[:2]]),
        "lazy": torch.nn.LazyLinear(2).weight,
    }
    path = save(tensors)
    with tw.open(path) as checkpoint:
        outer = [name for name in checkpoint if not name.startswith("nested.")]
        assert ["dense", *checkpoint.unreadable] == outer == list(tensors)
        assert_same(checkpoint["dense"], dense)
        assert (checkpoint["meta"].dtype, checkpoint["meta"].shape) == ("float32", (4, 4))
        for name, warning in zip(list(tensors)[1:], checkpoint.warnings, strict=True):
            assert repr(name) in warning
            tensor = checkpoint[name]
            for read in (
                tw.Tensor.numpy,
                tw.Tensor.torch,
                tw.Tensor.tobytes,
                tw.Tensor.contiguous,
                tw.Linear,
            ):
                with pytest.raises(tw.UnsupportedError, match=f"{path}: tensor '{name}'"):
                    read(tensor)


def test_several_saves_in_one_file_warn(save):
    first, second = ({"w": torch.full((2,), value)} for value in (1.0, 2.0))
    content = save(first, "legacy").read_bytes() + save(second, "legacy").read_bytes()
    assert_holds(content, first)
    assert "only the first" in tw.open(content).warnings[0]


def test_every_kind_of_source(save, container, tmp_path):
    tensors = views()
    path = save(tensors, container)
    content = path.read_bytes()
    odd_name = path.rename(tmp_path / os.fsdecode(b"\xff.safetensors"))
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    writer = os.fdopen(os.open(pipe, os.O_RDWR), "wb")
    threading.Thread(target=lambda: (writer.write(content), writer.flush())).start()
    threading.Timer(0.5, writer.close).start()
    with odd_name.open("rb") as file:
        for source in (
            pipe,
            odd_name,
            str(odd_name),
            content,
            bytearray(content),
            io.BytesIO(content),
            file,
        ):
            assert_holds(source, tensors)


def test_tensors_outlive_the_checkpoint_and_its_bytes(save, container):
    weight = torch.randn(300, 300)
    with tw.open(save({"w": weight}, container).read_bytes()) as checkpoint:
        tensor = checkpoint["w"]
    with pytest.raises(ValueError, match="closed"):
        checkpoint["w"]
    del checkpoint
    gc.collect()
    assert_same(tensor, weight)


def test_writes_are_shared_by_tied_weights_and_never_reach_the_source(save, container):
    weight = torch.zeros(2, 2)
    path = save({"a": weight, "b": weight.T}, container)
    content = path.read_bytes()
    with tw.open(path) as checkpoint:
        held = checkpoint["a"].torch().add_(1)
        assert_same(checkpoint["b"], weight + 1)
        del held
        assert_same(checkpoint["b"], weight)
    with tw.open(content) as checkpoint:
        assert not checkpoint["a"].numpy().flags.writeable
        checkpoint["a"].torch().add_(1)
        torch.from_dlpack(checkpoint["a"]).add_(1)
    assert path.read_bytes() == content


def test_without_mmap_the_file_may_be_overwritten(save):
    weight = torch.randn(100, 100)
    path = save({"w": weight})
    with tw.open(path, mmap=False) as checkpoint:
        path.write_bytes(b"")
        assert_same(checkpoint["w"], weight)


def test_closing_unmaps_the_file(save):
    path = save({"w": torch.ones(1)})
    with tw.open(path, mmap=True) as checkpoint:
        tensor = checkpoint["w"]
    assert str(path) in Path("/proc/self/maps").read_text()
    del tensor
    assert str(path) not in Path("/proc/self/maps").read_text()


@pytest.mark.builds
def test_opening_touches_no_tensor_data(save, container):
    tensors = {f"w{i}": torch.ones(1 << 18) for i in range(100)} | {"array": np.ones(1 << 22)}
    code = """if True:
        import os, sys, tw
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        before = resident()
        checkpoint = tw.open(sys.argv[1])
        assert len([t.shape for t in checkpoint.values()]) == 101
        print(resident() - before)
    """
    assert int(python(code, save(tensors, container))) < 10e6


def test_many_threads_inflate_one_storage(save):
    weight = torch.randn(64, 1000)
    records = records_of(save({str(i): row for i, row in enumerate(weight)}))
    with (
        tw.open(zip_of(records, compression=zipfile.ZIP_DEFLATED)) as checkpoint,
        ThreadPoolExecutor(8) as pool,
    ):
        rows = list(pool.map(lambda name: checkpoint[name].numpy(), checkpoint))
    np.testing.assert_array_equal(rows, weight)


def test_it_is_a_mapping(save):
    checkpoint = tw.open(save({"b": torch.ones(1), "a": torch.ones(2)}))
    assert (len(checkpoint), "a" in checkpoint, 1 in checkpoint) == (2, True, False)
    assert checkpoint.get("c") is None
    assert "torch-zip, 2 tensors" in repr(checkpoint)
    with pytest.raises(KeyError, match="no tensor named 'c'") as caught:
        checkpoint["c"]
    assert isinstance(caught.value, tw.Error)


@pytest.mark.builds
def test_the_corpus_of_known_checkpoints():
    corpus = ROOT.parent / "shared" / "checkpoints"
    if not corpus.is_dir():
        pytest.skip("there is no corpus of checkpoints in ../shared")
    assert "checkpoints right" in run(
        sys.executable, corpus / "check.py", corpus / "made", corpus / "public"
    )
