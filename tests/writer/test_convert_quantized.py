"""What tw convert makes of quantized weights."""

import json

import ml_dtypes
import numpy as np
import pytest

import tw
from support.coded import FP8, GPTQ, fp8_layer, gptq_layer, write_folder
from support.gguf_files import Type, values_of, write_gguf
from support.recorded import RECORDINGS
from tw._checkpoint import open_quietly

PARTS, WEIGHT = gptq_layer("m.q.")
NORM = {"m.norm.weight": np.ones(4, np.float32)}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


def assert_same_weights(output, source, prefix=""):
    after, before = tw.open(output), tw.open(source)
    assert after.warnings == ()
    assert [prefix + name for name in after] == list(before)
    assert {prefix + name: scheme for name, scheme in after.quantized.items()} == before.quantized
    for name, tensor in after.items():
        assert tensor.tobytes() == before[prefix + name].tobytes()


@pytest.mark.parametrize("case", RECORDINGS)
def test_every_scheme_is_carried_along(tmp_path, folder, command, case):
    RECORDINGS[case].write(folder)
    first, second, third = (tmp_path / name for name in ("a.pt", "b.safetensors", "c.pt"))
    assert "kept the stored parts of 1 quantized weight" in command("convert", folder, first)
    assert_same_weights(first, folder)
    command("convert", first, second, "--strip-prefix", "layer.")
    assert_same_weights(second, folder, "layer.")
    command("convert", second, third, "--rename", "^", "layer.")
    assert_same_weights(third, folder)

    command("convert", folder, second, "--dtype", "float32")
    decoded, name = tw.open(second, raw=True), RECORDINGS[case].name
    assert decoded[name].tobytes() == tw.open(folder)[name].tobytes()
    assert dict(decoded.metadata) == {"format": "pt"}


@pytest.mark.parametrize("name", ["out.pt", "out.safetensors", "out.npz"])
@pytest.mark.parametrize("shards", [[], ["--max-shard-size", "1"]])
def test_each_format_keeps_the_parts_and_the_scheme(tmp_path, folder, command, name, shards):
    write_folder(folder, PARTS | NORM, GPTQ)
    command("convert", folder, tmp_path / name, *shards)
    output = tmp_path / (f"{name}.index.json" if shards else name)
    assert_same_weights(output, folder)
    loaded = tw.load(output, framework="numpy")
    assert list(loaded) == list(PARTS | NORM)
    for part, stored in PARTS.items():
        np.testing.assert_array_equal(loaded[part], stored, strict=True)


def test_other_readers_open_the_output(tmp_path, folder, command):
    import torch

    write_folder(folder, PARTS, GPTQ)
    command("convert", folder, tmp_path / "out.pt")
    assert list(torch.load(tmp_path / "out.pt", weights_only=True, mmap=True)) == list(PARTS)
    command("convert", folder, tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as arrays:
        np.testing.assert_array_equal(arrays["m.q.qweight"], PARTS["m.q.qweight"])


@pytest.mark.parametrize("name", ["out.pt", "out.safetensors", "out.npz"])
def test_gguf_blocks_keep_their_types(tmp_path, command, name):
    blocks = np.random.default_rng(0).integers(0, 60, (3, 2 * 18), np.uint8)
    source = write_gguf(tmp_path / "in.gguf", {"blk.0.up.weight": (blocks, Type.Q4_0)})
    command("convert", source, tmp_path / name, "--rename", r".*", "w", "--rename", "ww", "up")
    output = tw.open(tmp_path / name)
    assert output.quantized["up"] == ("Q4_0", blocks.size, 4.5)
    np.testing.assert_array_equal(output["up"].numpy(), values_of(blocks, Type.Q4_0))
    np.testing.assert_array_equal(tw.open(tmp_path / name, raw=True)["up"].numpy(), blocks)


def test_patterns_and_names_apply_to_whole_weights(tmp_path, folder, command):
    write_folder(folder, PARTS | NORM, GPTQ)
    output = tmp_path / "out.pt"
    command("convert", folder, output, "--include", "q.weight", "--rename", "q.weight", "k.weight")
    assert list(tw.open(output)) == ["m.k.weight"]
    np.testing.assert_array_equal(tw.open(output)["m.k.weight"].numpy(), WEIGHT)
    command("convert", folder, output, "--exclude", "q.weight")
    assert (list(tw.open(output)), dict(tw.open(output).metadata)) == (list(NORM), {})
    command("convert", folder, output, "--include", "scales")
    assert list(tw.open(output)) == ["m.q.scales"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--exclude", "scale"], "without 'a.weight_scale_inv'"),
        (["--rename", "_scale_inv", "_factor"], "would no longer open as that weight"),
    ],
)
def test_a_weight_is_taken_apart_only_raw(tmp_path, folder, command, options, cause):
    write_folder(folder, fp8_layer("a.")[0], FP8)
    output = tmp_path / "out.pt"
    assert cause in command("convert", folder, output, *options, status=2)
    assert not output.exists()
    assert "no longer open" in command("convert", folder, output, *options, "--raw")
    assert tw.open(output, raw=True)["a.weight"].dtype == "float8_e4m3fn"


def test_a_dtype_writes_the_values(tmp_path, folder, command):
    parts, weight = fp8_layer("a.")
    tw.save(folder / "in.pt", {"model": parts, "quantization_config": FP8, "epoch": 3})
    output = tmp_path / "out.safetensors"
    report = command("convert", folder, output, "--dtype", "bf16")
    assert "dequantized 1 tensor: model.a.weight" in report
    written = tw.open(output, raw=True)
    assert dict(written.metadata) == {"format": "pt", "epoch": "3"}
    assert list(written) == ["model.a.weight"]
    assert written["model.a.weight"].tobytes() == weight.astype(ml_dtypes.bfloat16).tobytes()
    assert "raw conversion" in command("convert", folder, output, "--dtype=bf16", "--raw", status=2)


def test_converting_within_the_folder(folder, command):
    write_folder(folder, PARTS, GPTQ)
    file = folder / "model.safetensors"
    assert "dequantized" in command("convert", file, file, "--dtype", "bf16", status=2)
    report = command("convert", file, folder / "float.pt", "--dtype", "float32")
    assert "its folder has a quantization config" in report
    np.testing.assert_array_equal(tw.open(folder / "float.pt")["m.q.weight"].numpy(), WEIGHT)
    assert command("diff", file, folder / "float.pt") == "equal: 1 tensor\n"

    command("convert", file, folder / "parts.pt")
    for path in (file, folder / "parts.pt"):
        command("convert", path, path)
        np.testing.assert_array_equal(tw.open(path.read_bytes())["m.q.weight"].numpy(), WEIGHT)


def test_an_unknown_scheme_is_carried_along_too(tmp_path, folder, command):
    config = {"quant_method": "novel", "bits": 2.5, "skip": ["a", None, True], "é": {}}
    write_folder(folder, PARTS, config)
    command("convert", folder, tmp_path / "out.pt")
    output = tw.open(tmp_path / "out.pt", raw=True)
    assert list(output) == list(PARTS)
    assert json.loads(output.metadata["quantization_config"]) == config


def test_damaged_notes_on_the_parts_raise_only_errors_of_the_file(tmp_path, folder, command):
    RECORDINGS["torchao-affine-dynamic"].write(folder)
    command("convert", folder, tmp_path / "out.safetensors")
    content = (tmp_path / "out.safetensors").read_bytes()
    start = content.index(b"quantization_parts")
    outcomes = set()
    for at in range(start, content.index(b']"', start), 3):
        for byte in (b"-", b"9"):
            try:
                checkpoint = open_quietly(content[:at] + byte + content[at + 1 :])
                outcomes.add(len([checkpoint[name].tobytes() for name in checkpoint.quantized]))
            except tw.FormatError:
                outcomes.add("damaged")
    assert outcomes == {0, 1, "damaged"}
