"""How the parts of quantized weights become one tensor, and that codes never pass for weights."""

import json

import ml_dtypes
import numpy as np
import pytest

import tw
from support.coded import FP8, GPTQ, SHAPE, fp8_layer, gptq_layer, write_folder

PARTS, WEIGHT = gptq_layer("h.0.q.")
NORM = {"h.0.norm.weight": np.ones(4, np.float32)}


def assert_is_joined(source, name="h.0.q.weight", weight=WEIGHT, **options):
    checkpoint = tw.open(source, **options)
    assert (checkpoint[name].dtype, checkpoint.warnings) == ("float32", ())
    np.testing.assert_array_equal(checkpoint[name].numpy(), weight)
    return checkpoint


@pytest.mark.parametrize("mmap", [None, True, False])
def test_a_weight_takes_the_place_of_its_parts(tmp_path, mmap):
    tensors = {"first": np.zeros(2)} | PARTS | NORM
    write_folder(tmp_path, tensors, GPTQ, "pytorch_model.bin")
    checkpoint = assert_is_joined(tmp_path, mmap=mmap)
    assert list(checkpoint) == ["first", "h.0.q.weight", "h.0.norm.weight"]
    nbytes = sum(part.nbytes for part in PARTS.values())
    assert checkpoint.quantized == {"h.0.q.weight": ("GPTQ", nbytes, 8 * nbytes / WEIGHT.size)}
    assert checkpoint.verify() > 0

    raw = tw.open(tmp_path, raw=True)
    assert (list(raw), raw.quantized) == (list(tensors), {})
    for source in (tmp_path, checkpoint):
        loaded = tw.load(source, framework="numpy")
        assert list(loaded) == list(tensors)
        np.testing.assert_array_equal(loaded["h.0.q.qweight"], PARTS["h.0.q.qweight"])


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("config.json", {"text_config": {"quantization_config": GPTQ}}),
        ("config.json", {"llm_config": {"quantization_config": GPTQ}}),
        ("config.json", {"compression_config": GPTQ}),
        ("quantize_config.json", {"bits": 4, "group_size": 32, "sym": False}),
    ],
)
def test_places_of_the_config(tmp_path, file, content):
    write_folder(tmp_path, PARTS, None)
    (tmp_path / file).write_text(json.dumps(content), encoding="utf-8-sig")
    assert_is_joined(tmp_path)
    assert_is_joined(tmp_path / "model.safetensors")


def test_a_config_inside_the_file_comes_first(tmp_path):
    write_folder(tmp_path, NORM, {"quant_method": "awq", "bits": 4})
    tw.save(tmp_path / "a.safetensors", PARTS, metadata={"quantization_config": json.dumps(GPTQ)})
    assert_is_joined((tmp_path / "a.safetensors").read_bytes())
    assert_is_joined(tmp_path / "a.safetensors")
    tw.save(tmp_path / "b.pt", {"model": PARTS, "config": {"quantization_config": GPTQ}})
    assert_is_joined(tmp_path / "b.pt", "model.h.0.q.weight")


def test_the_quantizers_file_completes_the_config(tmp_path):
    parts, weight = gptq_layer("h.0.q.", zeros_less=0)
    write_folder(tmp_path, parts, GPTQ)
    (tmp_path / "quantize_config.json").write_text('{"checkpoint_format": "gptq_v2"}')
    assert_is_joined(tmp_path, weight=weight)
    write_folder(tmp_path, parts, GPTQ | {"checkpoint_format": "gptq"})
    with pytest.warns(UserWarning, match="differ in checkpoint_format"):
        tw.open(tmp_path)


def test_parts_in_different_shards(tmp_path):
    write_folder(tmp_path, PARTS, GPTQ, max_shard_bytes=1)
    assert_is_joined(tmp_path)
    assert_is_joined(tmp_path / "model.safetensors.index.json")
    with pytest.warns(UserWarning, match="'qzeros' is missing"):
        assert list(tw.open(tmp_path / "model-00001-of-00004.safetensors")) == ["h.0.q.qweight"]


def test_weights_with_the_same_parts_are_tied(tmp_path, command):
    twin = {name.replace("h.0.q", "head"): part for name, part in PARTS.items()}
    write_folder(tmp_path, PARTS | twin, GPTQ, "pytorch_model.bin")
    assert_is_joined(tmp_path, "head.weight")
    report = json.loads(command("inspect", tmp_path, "--json"))
    assert report["tensors"][1]["tied_to"] == "h.0.q.weight"
    assert report["totals"]["bytes"] == sum(part.nbytes for part in PARTS.values())


def test_decoding_is_not_limited_as_an_expansion(tmp_path):
    params = tw.ParamsProvider(name_mapping=str.upper)
    params.load(tw.open(write_folder(tmp_path, PARTS, GPTQ), max_expanded_bytes=1))
    assert list(params) == ["H.0.Q.WEIGHT"]
    np.testing.assert_array_equal(params["H.0.Q.WEIGHT"], WEIGHT)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (None, "quantization_config is missing"),
        ('{"quantization_config": {"quant_method": "novel"}}', "'novel'"),
        ('{"quantization_config": {"quant_me', "config.json is not valid JSON"),
        ("", "config.json is empty"),
    ],
)
def test_codes_that_cannot_be_decoded(tmp_path, command, config, cause):
    tensors = PARTS | gptq_layer("h.1.q.")[0] | NORM
    write_folder(tmp_path, tensors, None)
    if config is not None:
        (tmp_path / "config.json").write_text(config)
    with pytest.warns(UserWarning, match=f"'h.0.q.qweight'.*{cause}.*2 such layers") as caught:
        assert list(tw.open(tmp_path)) == list(tensors)
    assert len(caught) == 1
    assert list(tw.load(tmp_path)) == list(tensors)

    params = tw.ParamsProvider("float64")
    with pytest.raises(tw.UnsupportedError, match=f"{tmp_path.name}.*'h.0.q.qweight'.*{cause}"):
        params.load(tmp_path)
    with pytest.warns(UserWarning, match="skipped the tensor"):
        params.load(tmp_path, skip_unreadable=True)
    assert "h.0.norm.weight" in params
    assert "h.0.q.qweight" not in params
    params.load(tw.open(tmp_path, raw=True))
    np.testing.assert_array_equal(params["h.0.q.qweight"], PARTS["h.0.q.qweight"])

    output = tmp_path / "out.pt"
    assert cause in command("convert", tmp_path, output, "--dtype", "bf16", status=2)
    assert not output.exists()


def test_a_broken_config_does_not_affect_other_files(tmp_path):
    write_folder(tmp_path, NORM | {"mask": np.ones((4, 4), np.uint8)}, None)
    (tmp_path / "config.json").write_text("{")
    assert tw.open(tmp_path).warnings == ()


def test_a_weight_never_hides_a_tensor_of_its_name(tmp_path):
    write_folder(tmp_path, PARTS | {"h.0.q.weight": np.zeros(3)}, GPTQ)
    with pytest.warns(UserWarning, match="another tensor named 'h.0.q.weight'"):
        assert len(tw.open(tmp_path)) == 5


def test_codes_that_were_cast_to_floats(tmp_path):
    parts, _ = fp8_layer("a.")
    write_folder(tmp_path, parts, FP8, float_dtype="bfloat16")
    with pytest.raises(tw.UnsupportedError, match="weight_scale_inv"):
        tw.ParamsProvider().load(tmp_path)


def test_salvage_loses_a_weight_with_any_of_its_parts(tmp_path, command):
    file = write_folder(tmp_path, PARTS | gptq_layer("b.")[0], GPTQ) / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-1])
    report = command("convert", file, tmp_path / "out.pt", "--salvage")
    assert "lost b.qweight: it belongs with 'b.scales'" in report
    assert "b.qweight" not in assert_is_joined(tmp_path / "out.pt")


def test_inspect(tmp_path, command):
    write_folder(tmp_path, PARTS | gptq_layer("h.1.q.")[0], GPTQ)
    nbytes = sum(part.nbytes for part in PARTS.values())
    bits = 8 * nbytes / WEIGHT.size
    text = command("inspect", tmp_path)
    assert f"GPTQ: 2 tensors, {2 * nbytes / 1000:.1f} kB, {bits:.2f} bits per weight" in text
    assert text.count(f"GPTQ, {bits:.2f} bits") == 1  # the two layers fold into one row
    report = json.loads(command("inspect", tmp_path, "--json"))
    facts = {"scheme": "GPTQ", "bits_per_weight": bits}
    described = {"name": "h.0.q.weight", "dtype": "float32", "shape": list(SHAPE), "bytes": nbytes}
    assert report["tensors"][0] == described | facts
    sums = {"tensors": 2, "elements": 2 * WEIGHT.size, "bytes": 2 * nbytes}
    assert (report["totals"], report["quantization"]) == (sums, [sums | facts])
    assert "qzeros" in command("inspect", tmp_path, "--raw")


def test_a_layer_keeps_the_codes(tmp_path):
    weight = tw.open(write_folder(tmp_path, PARTS, GPTQ))["h.0.q.weight"]
    bias = np.arange(SHAPE[0], dtype=np.float32)
    identity = np.eye(SHAPE[1], dtype=np.float32)
    # Rounding the values to int4 again would be off by several percent.
    for quantize in (None, "int8", "int4"):
        for rows in (slice(None), slice(5, 18)):
            y = tw.Linear(weight[rows], bias[rows], quantize=quantize)(identity)
            np.testing.assert_allclose(y, WEIGHT[rows].T + bias[rows], rtol=1e-5, atol=1e-5)
    np.testing.assert_array_equal(tw.Linear(weight[:, :40])(identity[:40, :40]), WEIGHT[:, :40].T)

    weight.numpy()[0] = 0
    assert not tw.Linear(weight)(identity)[:, 0].any()


def test_a_layer_rounds_wider_codes_if_it_is_asked_to(tmp_path):
    parts, values = fp8_layer("")
    weight = tw.open(write_folder(tmp_path, parts, FP8))["weight"]
    x = np.random.default_rng(0).standard_normal((3, SHAPE[1]), np.float32)
    for quantize in ("int8", "int4"):
        expected = tw.Linear(values, quantize=quantize)(x)
        np.testing.assert_array_equal(tw.Linear(weight, quantize=quantize)(x), expected)


def test_load_weights_gives_each_model_the_form_that_it_has(tmp_path):
    import torch

    from tw.utils import load_weights

    parts, values = fp8_layer("")
    write_folder(tmp_path, parts, FP8)
    plain = torch.nn.Linear(*SHAPE[::-1], bias=False)
    load_weights(plain, tmp_path, strict=True)
    np.testing.assert_array_equal(plain.weight.detach(), values)

    coded = torch.nn.Module()
    coded.register_buffer("weight", torch.zeros(SHAPE, dtype=torch.float8_e4m3fn))
    coded.register_buffer("weight_scale_inv", torch.zeros(parts["weight_scale_inv"].shape))
    load_weights(coded, tmp_path, strict=True)
    codes = coded.weight.view(torch.uint8).numpy().view(ml_dtypes.float8_e4m3fn)
    np.testing.assert_array_equal(codes, parts["weight"])


def test_a_model_gets_the_form_that_its_program_takes(tmp_path):
    import torch

    from support.exporting import export

    class Decoding(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("weight", torch.ones(SHAPE, dtype=torch.int8))
            self.register_buffer("weight_scale", torch.ones(SHAPE[0], 1))

        def forward(self, x):
            return x @ (self.weight * self.weight_scale).T

    x = torch.eye(SHAPE[1])
    plain = export(torch.nn.Linear(*SHAPE[::-1], bias=False), x)
    parts, values = gptq_layer("")
    write_folder(tmp_path, parts, None)
    with pytest.raises(tw.UnsupportedError, match=r"'qweight'.*quantization_config is missing"):
        tw.Model(plain, weights=tmp_path)
    write_folder(tmp_path, parts, GPTQ)
    np.testing.assert_allclose(tw.Model(plain, weights=tmp_path)(x), values.T, rtol=1e-5)

    program = export(Decoding(), x)
    np.testing.assert_array_equal(tw.Model(program)(x), np.ones(SHAPE[::-1]))
    codes = {"weight": np.full(SHAPE, 3, np.int8), "weight_scale": np.full((SHAPE[0], 1), 2, "f4")}
    np.testing.assert_array_equal(tw.Model(program, weights=codes)(x), np.full(SHAPE[::-1], 6))
