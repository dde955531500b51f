"""GGUF files read as the gguf package reads them."""

import io
import struct

import gguf
import numpy as np
import pytest
from gguf import GGUFValueType as Kind

import tw
from support.files import zip_of
from support.gguf_files import DECODED, Type, random_blocks, values_of, write_gguf
from tw._cli import main

BLOCKS = random_blocks(Type.Q4_K, (3, 512))
TENSORS = {
    "a.weight": (BLOCKS, Type.Q4_K),
    "b": np.arange(5, dtype=np.float32),
    "c": (random_blocks(Type.Q8_0, (2, 32)), Type.Q8_0),
    "d.bias": np.arange(3, dtype=np.int16),
    "e": np.ones((1, 7), np.float16),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gguf"


def assert_same_bits(found, expected):
    """Only the sign and the payload of a NaN may differ."""
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    found, expected = (np.where(np.isnan(x), np.nan, x) for x in (found, expected))
    assert found.tobytes() == expected.tobytes()


def assert_holds_tensors(checkpoint):
    assert (list(checkpoint), checkpoint.warnings) == (list(TENSORS), ())
    for name, tensor in TENSORS.items():
        expected = values_of(*tensor) if isinstance(tensor, tuple) else tensor
        assert_same_bits(checkpoint[name].numpy(), expected)


def text(value):
    return struct.pack("<Q", len(value)) + value


def file_of(tensors=(), metadata=(), data=bytes(64), version=3):
    """Tensors are (name, sizes, type, offset), and the metadata is (key, type, bytes)."""
    header = b"GGUF" + struct.pack("<IQQ", version, len(tensors), len(metadata))
    for key, kind, value in metadata:
        header += text(key) + struct.pack("<I", kind) + value
    for name, sizes, kind, offset in tensors:
        header += text(name) + struct.pack(f"<I{len(sizes)}QIQ", len(sizes), *sizes, kind, offset)
    return header + bytes(-len(header) % 32) + data


@pytest.mark.parametrize("kind", DECODED, ids=lambda kind: kind.name)
def test_quantized_types_bit_for_bit(path, kind):
    shapes = {"matrix": (400, 768), "vector": (256,), "experts": (3, 5, 512)}
    blocks = {name: random_blocks(kind, shape) for name, shape in shapes.items()}
    write_gguf(path, {name: (data, kind) for name, data in blocks.items()})
    checkpoint, raw, loaded = (
        tw.open(path),
        tw.open(path, raw=True),
        tw.load(path, framework="numpy"),
    )
    assert checkpoint.format == "gguf"
    for name, data in blocks.items():
        assert_same_bits(checkpoint[name].numpy(), values_of(data, kind))
        np.testing.assert_array_equal(raw[name].numpy(), data, strict=True)
        np.testing.assert_array_equal(loaded[name], data, strict=True)
    part = tw.open(path, mmap=True)["matrix"][37:41, 5:700].numpy()
    assert_same_bits(part, values_of(blocks["matrix"], kind)[37:41, 5:700])


def test_q8_k(path):
    """The gguf package doesn't decode this type, so the layout is that of ggml's block_q8_K."""
    blocks = random_blocks(Type.Q8_K, (4, 512))
    fields = blocks.view([("scale", "<f4"), ("codes", "i1", 256), ("sums", "<i2", 16)])
    fields["scale"] = np.random.default_rng(0).normal(size=(4, 2))
    expected = (fields["scale"][..., None] * fields["codes"]).reshape(4, 512)
    assert_same_bits(tw.open(write_gguf(path, {"w": (blocks, Type.Q8_K)}))["w"].numpy(), expected)


def test_plain_types(path):
    values = np.arange(-12, 12).reshape(2, 3, 4)
    arrays = {code: values.astype(code) for code in ("f2", "f4", "f8", "i1", "i2", "i4", "i8")}
    brain = gguf.quantize(values.astype("f4"), Type.BF16)
    checkpoint = tw.open(write_gguf(path, arrays | {"brain": (brain, Type.BF16)}))
    for name, array in arrays.items():
        np.testing.assert_array_equal(checkpoint[name].numpy(), array, strict=True)
    assert checkpoint["brain"].dtype == "bfloat16"
    np.testing.assert_array_equal(checkpoint["brain"].to("float32").numpy(), values)


def test_other_types_are_listed_and_raise(path):
    plain = [kind for kind, (block, _) in gguf.GGML_QUANT_SIZES.items() if block == 1]
    others = set(gguf.GGML_QUANT_SIZES) - {*plain, *DECODED, Type.Q8_K, Type.Q8_1}
    blocks = {kind.name: (random_blocks(kind, (3, 512)), kind) for kind in sorted(others)}
    write_gguf(path, blocks | {"fine": np.ones(2, np.float32)})
    checkpoint, raw = tw.open(path), tw.open(path, raw=True)
    assert list(checkpoint.unreadable) == list(blocks)
    assert checkpoint["fine"].numpy().tolist() == [1, 1]
    for name, (data, _) in blocks.items():
        assert checkpoint[name].shape == (3, 512)
        with pytest.raises(tw.Error, match=f"type {name}"):
            checkpoint[name].numpy()
        np.testing.assert_array_equal(raw[name].numpy(), data)

    future = tw.open(file_of([(b"w", [7, 2], 999, 0)]))
    assert future["w"].shape == (2, 7)
    with pytest.raises(tw.Error, match="type number 999"):
        future["w"].numpy()


def test_metadata(path):
    scalars = {
        "u8": (255, Kind.UINT8),
        "i8": (-128, Kind.INT8),
        "u16": (65535, Kind.UINT16),
        "i16": (-32768, Kind.INT16),
        "u32": (2**32 - 1, Kind.UINT32),
        "i32": (-(2**31), Kind.INT32),
        "u64": (2**64 - 1, Kind.UINT64),
        "i64": (-(2**63), Kind.INT64),
        "f32": (0.375, Kind.FLOAT32),
        "f64": (0.1, Kind.FLOAT64),
        "flag": (True, Kind.BOOL),
        "a.long.text": ("é\0" * 40_000, Kind.STRING),
    }
    arrays = {"tokens": [f"Ġ{i}" for i in range(20_000)], "nested": [[1, 2], ["a"], [[0.5]]]}
    write_gguf(path, {"w": np.ones(1, np.float32)}, arrays | scalars)
    expected = {"general.architecture": "llama"} | {k: v for k, (v, _) in scalars.items()}

    loaded = tw.load(path, framework="numpy")
    assert loaded.pop("w").tolist() == [1]
    assert loaded == expected | arrays
    assert [type(loaded[key]) for key in expected] == [type(value) for value in expected.values()]
    expected |= {f"tokens.{i}": token for i, token in enumerate(arrays["tokens"])}
    expected |= {"nested.0.0": 1, "nested.0.1": 2, "nested.1.0": "a", "nested.2.0.0": 0.5}
    assert list(tw.open(path).metadata.items()) == list(expected.items())


def test_odd_but_valid_files():
    metadata = [
        (b"w", Kind.UINT8, b"\7"),
        (b"bytes", Kind.STRING, text(b"\xff")),
        (b"none", Kind.ARRAY, struct.pack("<IQ", Kind.STRING, 0)),
        (b"split.count", Kind.UINT16, bytes(2)),  # as after merging the parts
    ]
    tensors = [(b"w", [], Type.F32, 32), (b"empty", [0, 3], Type.Q4_0, 0), (b"v", [1], Type.I8, 0)]
    content = file_of(tensors, metadata, b"\5" + bytes(31) + struct.pack("<f", 2), version=2)
    checkpoint = tw.open(content)
    found = {name: tensor.numpy().tolist() for name, tensor in checkpoint.items()}
    assert found == {"w": 2, "empty": [[], [], []], "v": [5]}
    assert checkpoint.metadata == {"w#2": 7, "bytes": "ÿ", "split.count": 0}
    assert tw.load(content, framework="numpy")["none"] == []
    assert tw.open(file_of([], metadata, b"")).metadata["w"] == 7  # a vocabulary alone


@pytest.mark.parametrize("alignment", [1, 8, 4096])
def test_alignment_and_sources(path, alignment):
    content = write_gguf(path, TENSORS, alignment=alignment).read_bytes()
    for source in (path, path.parent, content, io.BytesIO(content), zip_of({"m.gguf": content})):
        assert_holds_tensors(tw.open(source))
    assert_holds_tensors(tw.open(path, mmap=True))


def write_parts(folder, tensors=TENSORS, name="model", **options):
    write_gguf(folder / f"{name}.gguf", tensors, {"only.first": 1}, split_max_tensors=2, **options)
    return sorted(folder.glob(f"{name}-0*.gguf"))


@pytest.mark.parametrize("options", [{}, {"small_first_shard": True}, {"alignment": 256}])
def test_a_split_model_opens_from_any_part(tmp_path, options):
    parts = write_parts(tmp_path, **options)
    assert len(parts) >= 3
    for source in (*parts, tmp_path):
        checkpoint = tw.open(source)
        assert_holds_tensors(checkpoint)
        assert checkpoint.metadata["only.first"] == 1


def test_missing_and_mismatched_parts(tmp_path):
    first, second, third = write_parts(tmp_path)
    content = second.read_bytes()
    with pytest.raises(tw.Error, match="one of the 3 parts"):
        tw.open(content)
    moved = second.rename(tmp_path / "moved")
    with pytest.raises(tw.Error, match="one of the 3 parts"):
        tw.open(moved)
    for source in (first, third, tmp_path):
        with pytest.raises(FileNotFoundError, match=f"{second.name}' is missing"):
            tw.open(source)

    (other := tmp_path / "other").mkdir()
    larger = write_parts(other, TENSORS | {"f": TENSORS["b"]}, "larger")
    reordered = write_parts(other, dict(reversed(TENSORS.items())), "reordered")
    for replacement, cause in [
        (third.read_bytes(), "not part 2 of the 3"),
        (larger[1].read_bytes(), "not part 2 of the 3"),
        (reordered[1].read_bytes(), "'b' twice"),
        (content[:-40], "truncated"),
        (b"<html>", "not a GGUF"),
    ]:
        second.write_bytes(replacement)
        with pytest.raises(tw.Error, match=f"{second.name}.*{cause}"):
            tw.open(first)


def test_a_folder_of_several_quantizations(tmp_path):
    write_parts(tmp_path, name="model-Q8_0")
    write_gguf(tmp_path / "model-Q4_K_M.gguf", TENSORS)
    with pytest.raises(tw.Error, match=r"several GGUF.*Q4_K_M.*Q8_0.*path of one"):
        tw.open(tmp_path)
    tw.save(tmp_path / "model.safetensors", {"w": np.ones(1)})
    assert list(tw.open(tmp_path)) == ["w"]


def test_every_truncation_is_noticed(path):
    content = write_gguf(path, TENSORS, {"list": ["a", "b"]}).read_bytes()
    padding = -TENSORS["e"].nbytes % 32
    assert_holds_tensors(tw.open(content[:-padding]))
    for size in range(4, len(content) - padding):
        with pytest.raises(tw.Error, match="truncated"):
            tw.open(content[:size])


HUGE = struct.pack("<Q", 2**62)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (file_of(version=1), "version 1"),
        (file_of(version=4), "version 4"),
        (file_of(version=3 << 24), "big-endian"),
        (b"GGUF\3\0\0\0" + HUGE + bytes(100), "truncated"),
        (file_of([], [(b"k", Kind.STRING, HUGE)]), "truncated"),
        (file_of([], [(b"k", Kind.ARRAY, bytes(4) + HUGE)]), "truncated"),
        (file_of([], [(b"k", Kind.ARRAY, struct.pack("<IQ", Kind.ARRAY, 1) * 99)]), "levels deep"),
        (file_of([], [(b"k", 13, b"")]), "unknown type 13"),
        (file_of([], [(b"k", Kind.BOOL, b"\1")] * 2), "'k' twice"),
        (file_of([], [(b"k" * 70_000, Kind.BOOL, b"\1")]), "max_name_bytes"),
        (file_of([], [(b"general.alignment", Kind.UINT8, b"\0")]), "power of two"),
        (file_of([], [(b"general.alignment", Kind.UINT8, b"\x30")]), "power of two"),
        (file_of([], [(b"split.count", Kind.STRING, text(b"2"))]), "not an integer"),
        (file_of([(b"w", [1], 0, 0), (b"w", [1], 0, 32)]), "'w' twice"),
        (file_of([(b"w", [9], 0, 0), (b"v", [1], 0, 32)]), "overlap"),
        (file_of([(b"w", [1], 0, 4)]), "multiple of 32"),
        (file_of([(b"w", [1], 0, 2**63)]), "negative"),
        (file_of([(b"w", [8], 0, 2**63 - 32)]), "truncated"),
        (file_of([(b"w", [16, 2], Type.Q4_0, 0)]), "whole blocks"),
        (file_of([(b"w", [], Type.Q4_0, 0)]), "whole blocks"),
        (file_of([(b"w", [2**40, 2**40], Type.Q4_0, 0)]), "damaged.*'w'"),
        (file_of([(b"w", [2**64 - 1], 0, 0)]), "damaged.*'w'"),
        (file_of([(b"w", [1] * 65, 0, 0)]), "65 dimensions"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(path, content, cause):
    path.write_bytes(content)
    with pytest.raises(tw.Error, match=f"model.gguf.*{cause}"):
        tw.open(path)


def test_metadata_counts_against_the_index_limit():
    content = file_of([], [(b"k", Kind.ARRAY, struct.pack("<IQ", 0, 10**5) + bytes(10**5))], b"")
    with pytest.raises(tw.Error, match="max_index_bytes"):
        tw.open(content, max_index_bytes=10**6)


@pytest.mark.parametrize("extension", ["safetensors", "pt", "npz"])
def test_a_conversion_keeps_the_blocks_and_opens_as_the_same_weights(path, extension):
    output = path.with_suffix(f".{extension}")
    write_gguf(path, TENSORS, {"list": ["a", "b"]})
    assert main(["convert", str(path), str(output)]) == 0
    assert_holds_tensors(tw.open(output))
    np.testing.assert_array_equal(tw.open(output, raw=True)["a.weight"].numpy(), BLOCKS)


def test_a_conversion_to_safetensors_leaves_out_the_vocabulary(path, capsys):
    write_gguf(path, TENSORS, {"tokens": ["a"] * 2000, "few": [3], "n": 4})
    for extension in (".pt", ".safetensors"):
        assert main(["convert", str(path), str(path.with_suffix(extension))]) == 0
    assert "long arrays, which a .pt would keep: tokens" in capsys.readouterr().out
    assert tw.load(path.with_suffix(".pt"), framework="numpy")["tokens"] == ["a"] * 2000
    metadata = tw.open(path.with_suffix(".safetensors")).metadata
    assert (metadata["few.0"], metadata["n"], "tokens.0" in metadata) == ("3", "4", False)


def test_salvage(path):
    path.write_bytes(write_gguf(path, TENSORS).read_bytes()[:-70])
    assert main(["convert", "--salvage", str(path), str(path.with_suffix(".pt"))]) == 0
    salvaged = tw.open(path.with_suffix(".pt"))
    assert list(salvaged) == ["a.weight", "b", "c"]
    assert_same_bits(salvaged["a.weight"].numpy(), values_of(BLOCKS, Type.Q4_K))


def test_inspect_names_the_types_and_folds_a_vocabulary(path, capsys):
    write_gguf(path, TENSORS, {"tokens": [f"t{i}" for i in range(500)], "later": [7] * 20, "n": 3})
    assert main(["inspect", str(path)]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) < 25
    for words in [("Q4_K", "4.5"), ("tokens", "'t0'", "500"), ("later", "20"), ("n ", "3")]:
        assert any(all(word in line for word in words) for line in lines), words
