"""What a file holds besides the tensors that get names, and files of other kinds."""

import io
import pickle
import struct
import zipfile

import numpy as np
import pytest
import torch

import tw
from support.files import records_of, saved, written, zip_of
from support.losses import assert_loses, assert_loses_nothing
from support.tensors import assert_holds

TENSORS = {"w": torch.ones(2)}


def legacy(value):
    return saved(value, _use_new_zipfile_serialization=False)


@pytest.mark.parametrize("dumps", [saved, legacy, pickle.dumps])
def test_several_saves(dumps):
    with pytest.raises(tw.UnsupportedError, match="only the first"):
        tw.open(dumps({"epoch": 1}) + dumps(2) + dumps(TENSORS))
    assert_loses(dumps(TENSORS) + dumps(TENSORS), "only the first")
    assert_loses_nothing(dumps(TENSORS) + bytes(100))


def test_later_pickles_without_tensors_are_no_loss():
    content = pickle.dumps(TENSORS) + b"".join(pickle.dumps({"step": i}) for i in range(1000))
    assert_loses_nothing(content)
    assert "only the first" in tw.open(content).warnings[0]


def test_several_arrays_in_one_npy():
    assert_loses(written(np.save, np.ones(2)) * 2, "only the first")


def test_members_of_an_archive_that_are_not_read():
    model = {"model.pt": saved(TENSORS)}
    assert_loses(zip_of(model | {"stats.pkl": pickle.dumps(np.ones(2))}), "stats.pkl")
    assert_loses_nothing(zip_of(model | {"args.pkl": pickle.dumps({"lr": 0.1})}))
    assert (
        "TensorFlow" in tw.open(zip_of(model | {"m.tflite": b"1234TFL3" + bytes(40)})).warnings[0]
    )
    records = records_of(io.BytesIO(saved(TENSORS)))
    two = {f"{folder}/{name}": data for folder in "ab" for name, data in records.items()}
    assert_loses(zip_of(two, ""), "only 'a/data.pkl'")


def test_records_of_a_torch_zip_that_nothing_refers_to():
    records = records_of(io.BytesIO(saved(TENSORS)))
    assert_loses(zip_of(records | {"data/7": bytes(8)}), "data/7")
    assert_loses(zip_of(records | {"extra/ema.pt": saved(TENSORS)}), "extra/ema.pt")
    harmless = {"data/": b"", "data/.DS_Store": b"x", "extra/config.json": b"{}"}
    assert not tw.open(zip_of(records | harmless)).warnings


def test_records_of_a_pt2_that_nothing_refers_to():
    layer = torch.nn.Linear(2, 2)
    program = torch.export.export(layer, (torch.ones(2),))
    content = written(lambda file: torch.export.save(program, file))
    assert not tw.open(content).warnings
    records = records_of(io.BytesIO(content))
    assert_loses(zip_of(records | {"data/weights/weight_9": bytes(8)}), "weight_9")


@pytest.mark.parametrize("field", ["descr", "shape", "fortran_order", 'it\'s: ("shape")}'])
def test_an_npz_of_records_with_a_field_named_like_a_key(field):
    records = np.zeros(2, [(field, "f4"), ("b", "i2", (2,))])
    content = written(np.savez, table=records, w=np.ones(2, "f4"))
    assert_holds(content, TENSORS)
    assert_loses(content, "'table.npy' holds")
    with pytest.raises(tw.UnsupportedError, match="records"):
        tw.open(written(np.save, records))


def test_strings_in_an_npz_are_no_loss():
    names = np.zeros(2, [("f4", "U3"), (("i8", "i2"), "S2")])
    assert_loses_nothing(written(np.savez, s=np.array(["a"]), names=names, w=np.ones(2, "f4")))


def test_the_keys_of_a_header_come_in_any_order():
    header = b'{"shape":(2L,),  "fortran_order":False,"descr":"<f4"}\n'
    content = b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + bytes(8)
    assert_holds(content, {"tensor": torch.zeros(2)})


def test_an_npz_with_other_members():
    buffer = io.BytesIO(written(np.savez, w=np.ones(2, "f4")))
    with zipfile.ZipFile(buffer, "a") as archive:
        archive.writestr("meta.json", "{}")
        archive.writestr("__MACOSX/._w.npy", b"\0\5\x16\7")
        archive.writestr("bare", written(np.save, np.zeros(1, "f4")))
    theirs = np.load(io.BytesIO(buffer.getvalue()))
    assert_holds(buffer.getvalue(), {key: torch.from_numpy(theirs[key]) for key in ("w", "bare")})
    assert_loses_nothing(buffer.getvalue())
    with zipfile.ZipFile(buffer, "a") as archive:
        archive.writestr("more.pkl", pickle.dumps(np.ones(2)))
    assert_loses(buffer.getvalue(), "more.pkl")


@pytest.mark.parametrize(
    ("start", "words"),
    [
        (struct.pack("<3i", 4, 1, 3) + b"V 1\r\0\0\0nn.Sequential", "Lua.*torchfile"),
        (struct.pack("<3i", 4, 1, 9) + b"nn.Linear", "Lua"),
        (struct.pack("<5i", 3, 1, 2, 2, 5) + b"model", "Lua"),
        (b"4\n1\n3\nV 1\n17\ntorch.FloatTensor\n", "Lua"),
        (b"3\n1\n2\n2\n5\nmodel\n", "Lua"),
        (b"\x1c\0\0\0ET12", "ExecuTorch.*pt2"),
        (b"\x04\x22\x4d\x18", "lz4.*joblib"),
    ],
)
def test_other_formats_are_named(start, words):
    with pytest.raises(tw.FormatError, match=words):
        tw.open(start + bytes(64))


def test_records_before_an_empty_directory_are_not_an_empty_zip():
    content = saved(TENSORS)
    content = content[: content.index(b"PK\1\2")] + b"PK\5\6" + bytes(18)
    with pytest.raises(tw.FormatError, match="directory"):
        tw.open(content)
    assert list(tw.open(content, salvage=True)) == ["w"]


@pytest.mark.parametrize("zip64", [False, True])
def test_salvage_of_a_deflated_zip_that_was_streamed(save, zip64):
    class Pipe(io.BytesIO):
        def seek(self, *_):
            raise OSError

    value, pipe = {"empty": torch.zeros(0), "w": torch.arange(999.0)}, Pipe()
    with (
        zipfile.ZipFile(save(value)) as saved,
        zipfile.ZipFile(pipe, "w", zipfile.ZIP_DEFLATED) as out,
    ):
        for name in saved.namelist():
            with out.open(name, "w", force_zip64=zip64) as member:
                member.write(saved.read(name))
    content = pipe.getvalue()
    with tw.open(content[: content.index(b"PK\1\2")], salvage=True) as opened:
        torch.testing.assert_close({name: each.torch() for name, each in opened.items()}, value)
