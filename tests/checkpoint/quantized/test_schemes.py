"""Each scheme against what its own package wrote and dequantized, and against damaged files."""

import io
import json
import random
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.torch
import torch

import tw
from support.files import records_of, saved, zip_of
from support.recorded import RECORDINGS

FLOAT8 = torch.float8_e4m3fn
# safetensors can't load this dtype from bytes.
EXPONENTS_AS_BYTES = b'"F8_E8M0"', b'"U8"     '
FLAT = [case for case in RECORDINGS if not case.startswith("torchao")]


def parts_of(case):
    parts = safetensors.torch.load(
        RECORDINGS[case].files["model.safetensors"].replace(*EXPONENTS_AS_BYTES)
    )
    return {name.removeprefix("layer."): part for name, part in parts.items()}


def file_of(parts, config=None):
    parts = {f"layer.{name}": part.contiguous() for name, part in parts.items() if part is not None}
    return safetensors.torch.save(parts, config and {"quantization_config": json.dumps(config)})


def edited(case, parts=None, **settings):
    """Return a recording with some parts and settings replaced. A part that is None is left out."""
    config = RECORDINGS[case].config
    return file_of(parts_of(case) | (parts or {}), config and config | settings)


def weight_in(content, name="layer.weight"):
    with tw.open(content) as checkpoint:
        assert name in checkpoint.quantized, checkpoint.warnings
        return checkpoint[name].numpy()


def assert_decodes(content, expected):
    np.testing.assert_array_equal(weight_in(content), expected)


def assert_refused(content, reason):
    with pytest.warns(UserWarning, match=reason):
        checkpoint = tw.open(content)
    assert not checkpoint.quantized
    assert list(checkpoint) == list(tw.open(content, raw=True))


@pytest.mark.parametrize("case", RECORDINGS)
def test_a_weight_equals_its_packages_own_dequantization(case, tmp_path):
    recording = RECORDINGS[case]
    with tw.open(recording.write(tmp_path)) as checkpoint:
        assert list(checkpoint) == list(checkpoint.quantized) == [recording.name]
        assert not checkpoint.warnings
        tensor = checkpoint[recording.name]
        rows = np.stack([tensor[row].numpy() for row in range(len(recording.weight))])
        del tensor
        for weight in rows, checkpoint[recording.name].numpy():
            np.testing.assert_allclose(weight, recording.weight, recording.tolerance, strict=True)


@pytest.mark.parametrize("case", [case for case in RECORDINGS if RECORDINGS[case].weight.ndim == 2])
def test_a_layer_multiplies_by_the_same_weight(case, tmp_path):
    recording = RECORDINGS[case]
    layer = tw.Linear(tw.open(recording.write(tmp_path))[recording.name])
    weight = layer(np.eye(recording.weight.shape[1], dtype=np.float32)).T
    tolerance = max(recording.tolerance, 1e-5) * np.abs(recording.weight).max()
    np.testing.assert_allclose(weight, recording.weight, 0, tolerance)


@pytest.mark.parametrize("case", ["fp8-blocks", "mxfp4-gpt-oss", "torchao-affine-fp8"])
def test_a_converted_file_opens_as_the_same_weight(case, tmp_path, command):
    recording, output = RECORDINGS[case], tmp_path / "converted" / "model.safetensors"
    output.parent.mkdir()
    command("convert", recording.write(tmp_path), output)
    np.testing.assert_array_equal(weight_in(output, recording.name), recording.weight)


def tiled(case, times):
    """Repeat a recording's outputs, and give each repetition scales of its own."""
    parts = parts_of(case)
    factors = 2.0 ** (torch.arange(times) % 7)
    factors = factors.repeat_interleave(parts["scales"].shape[1])
    parts |= {name: parts[name].repeat(1, times) for name in ("qweight", "qzeros", "scales")}
    parts["scales"] = parts["scales"] * factors
    return parts, np.tile(RECORDINGS[case].weight, (times, 1)) * factors.numpy()[:, None]


@pytest.mark.parametrize("case", ["gptq-3", "gptq-desc-act", "awq-gemm"])
@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_rows_of_transposed_parts_read_in_any_order_from_many_threads(case, compression, tmp_path):
    parts, expected = tiled(case, 300)
    state = {f"{layer}.{name}": part for layer in range(40) for name, part in parts.items()}
    content = saved(state | {"quantization_config": RECORDINGS[case].config})
    path = tmp_path / "model.pt"
    path.write_bytes(zip_of(records_of(io.BytesIO(content)), compression=compression))
    with tw.open(path) as checkpoint:

        def check(seed):
            generator = random.Random(seed)
            first = generator.randrange(len(expected))
            rows = slice(first, first + generator.randrange(1, 200))
            assert np.array_equal(checkpoint[f"{seed % 40}.weight"][rows].numpy(), expected[rows])

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(check, range(80)))
        np.testing.assert_array_equal(checkpoint["0.weight"].numpy(), expected)


def test_a_corrupt_part_fails_its_checksum(tmp_path):
    parts = parts_of("gptq-4")
    content = bytearray(saved(parts | {"quantization_config": RECORDINGS["gptq-4"].config}))
    content[content.index(parts["qweight"].numpy().tobytes()) + 500] ^= 1
    (tmp_path / "model.pt").write_bytes(content)
    with pytest.raises(tw.FormatError, match="CRC"):
        tw.open(tmp_path / "model.pt")["weight"][0].numpy()


@pytest.mark.parametrize("case", FLAT)
@pytest.mark.filterwarnings("ignore:.*can't be decoded")
def test_a_truncated_mistyped_or_missing_part_never_gives_other_values(case):
    recording = RECORDINGS[case]
    for name, part in parts_of(case).items():
        changes = [None, part.flatten()[:0], torch.zeros(part.shape, dtype=torch.complex64)]
        changes += [
            part.narrow(dim, 0, size - 1) for dim, size in enumerate(part.shape) if size > 2
        ]
        for change in changes:
            checkpoint = tw.open(edited(case, {name: change}))
            if not checkpoint.quantized:
                continue
            # Fewer rows or columns of codes may be a smaller weight with the same scales.
            weight = checkpoint[recording.name].numpy()
            expected = recording.weight[tuple(slice(size) for size in weight.shape)]
            np.testing.assert_allclose(weight, expected, recording.tolerance, err_msg=name)


def test_gptq_takes_the_convention_from_symmetric_zero_points():
    expected, qzeros = RECORDINGS["gptq-sym"].weight, parts_of("gptq-sym")["qzeros"]
    assert qzeros.unique().tolist() == [0x77777777]
    assert_decodes(edited("gptq-sym", checkpoint_format="gptq_v2"), expected)
    for label in "gptq", "gptq_v2":
        plain = {"qzeros": qzeros + 0x11111111}
        assert_decodes(edited("gptq-sym", plain, checkpoint_format=label), expected)


def test_gptq_follows_its_config_unless_every_zero_point_belies_it():
    qzeros = parts_of("gptq-sym")["qzeros"].clone()
    qzeros[0] += 0x11111111
    expected = RECORDINGS["gptq-sym"].weight.copy()
    expected[:, :32] -= parts_of("gptq-sym")["scales"][0].float().numpy()[:, None]
    assert_decodes(edited("gptq-sym", {"qzeros": qzeros}), expected)


def test_gptq_takes_overridden_settings_from_the_shapes():
    dynamic = {"+:.*layer": {"bits": 8, "group_size": 32}}
    for parts in {}, {"g_idx": None}:
        content = edited("gptq-8", parts, bits=4, group_size=128, dynamic=dynamic)
        assert_decodes(content, RECORDINGS["gptq-8"].weight)


def test_compressed_tensors_picks_the_group_that_fits():
    def groups_of(*cases):
        return {case: RECORDINGS[case].config["config_groups"]["group_0"] for case in cases}

    cases = "compressed-4", "compressed-8-padded", "compressed-fp8-channel", "compressed-mxfp4"
    for case in cases:
        content = edited(case, format="mixed-precision", config_groups=groups_of(*cases))
        assert_decodes(content, RECORDINGS[case].weight)


def g_idx_with(value):
    g_idx = parts_of("gptq-4")["g_idx"].clone()
    g_idx[5] = value
    return {"g_idx": g_idx}


def json_tensor(**entries):
    return torch.tensor(list(json.dumps(entries).encode()), dtype=torch.uint8)


def nf4_state(**entries):
    state = {"quant_type": "nf4", "blocksize": 64, "shape": [8, 128]} | entries
    return {"weight.quant_state.bitsandbytes__nf4": json_tensor(**state)}


@pytest.mark.parametrize(
    ("case", "parts", "settings", "reason"),
    [
        ("gptq-4", g_idx_with(2), {}, "names the group 2"),
        ("gptq-4", g_idx_with(-1), {}, "names the group -1"),
        ("gptq-4", {"g_idx": torch.zeros(64)}, {}, "should be integers"),
        ("gptq-4", {"g_idx": None}, {"group_size": 16}, "don't fit the group_size 16"),
        ("gptq-4", {}, {"bits": 8}, "don't fit the config's bits"),
        ("gptq-4", {}, {"checkpoint_format": "marlin"}, "'marlin'"),
        ("gptq-4", {}, {"rotation": "hadamard"}, "doesn't undo transforms"),
        ("gptq-4", {}, {"quant_method": "paroquant"}, "'paroquant'"),
        ("gptq-desc-act", {"g_idx": None}, {}, "'g_idx' is missing"),
        ("gptqmodel-3", {}, {"meta": {"quantizer": ["gptqmodel:2.2.0"]}}, "doesn't settle"),
        ("auto_round", {}, {"packing_format": "auto_round:other"}, "doesn't settle"),
        ("awq-gemm", {}, {"version": "gemv_fast"}, "'gemv_fast'"),
        ("awq-gemm", {}, {"version": "gemv"}, "should be of shape"),
        ("awq-gemv", {}, {"group_size": 128}, "don't fit the group_size"),
        ("fp8-blocks", {"weight_scale_inv": None}, {}, "scales are missing"),
        ("fp8-blocks", {}, {"weight_block_size": [128, 128]}, "one for each block"),
        ("fp8-blocks", {"weight": torch.ones(16, 32)}, {}, "either codes or weights"),
        ("fp8-blocks", {"weight_scale": torch.ones(1)}, {}, "has both"),
        ("nvfp4-modelopt", {"pre_quant_scale": torch.ones(64)}, {}, "scales its input"),
        ("bnb-int8", {"weight_format": torch.tensor(2, dtype=torch.uint8)}, {}, "tiled"),
        ("bnb-nf4", nf4_state(blocksize=0), {}, "no positive blocksize"),
        ("bnb-nf4", nf4_state(shape=[2**40, 2**40]), {}, "can't be decoded"),
        ("bnb-nf4", nf4_state(quant_type="fp4"), {}, "quant_type 'fp4'"),
        ("bnb-bfloat16-storage", dict.fromkeys(nf4_state()), {}, "quant_state is missing"),
        ("compressed-4", {"weight_shape": torch.tensor([12, 2**62])}, {}, "weight_shape"),
        ("compressed-4", {}, {"transform_config": {"config_groups": {}}}, "transforms"),
        ("compressed-4", {}, {"format": "marlin-24"}, "sparse"),
        ("compressed-4-zeros", {"weight_zero_point": None}, {}, "no zero points"),
        ("compressed-actorder", {"weight_g_idx": None}, {}, "no g_idx"),
    ],
)
def test_a_file_that_makes_no_sense_is_refused_with_the_cause(case, parts, settings, reason):
    assert_refused(edited(case, parts, **settings), reason)


@pytest.mark.parametrize("case", ["gptq-4", "awq-gemm", "compressed-4", "nvfp4-modelopt"])
def test_some_schemes_need_their_config(case):
    assert_refused(file_of(parts_of(case)), "quantization_config is missing")


def test_codes_beyond_their_declared_width_raise():
    codes = parts_of("compressed-int4-bytes")["weight"].clone()
    codes[3, 3] = 8
    with pytest.raises(tw.FormatError, match="doesn't fit in 4 bits"):
        weight_in(edited("compressed-int4-bytes", {"weight": codes}))


def test_bitsandbytes_reads_a_format_that_was_saved_as_text():
    parts = parts_of("bnb-int8")
    weight = weight_in(saved(parts | {"weight_format": "row"}), "weight")
    np.testing.assert_allclose(weight, RECORDINGS["bnb-int8"].weight, 2**-22)
    assert_refused(saved(parts | {"weight_format": "col_turing"}), "tiled")


def test_a_part_that_the_file_does_not_store_is_refused():
    parts = {"weight": torch.ones(1, dtype=torch.int8).expand(2**12, 2**12)}
    assert_refused(saved(parts | {"SCB": torch.ones(2**12)}), "not a plain dense tensor")


@pytest.mark.parametrize("dtype", [FLOAT8, torch.float8_e5m2, torch.float8_e4m3fnuz])
@pytest.mark.parametrize(
    ("name", "shape", "stored", "block"),
    [
        ("weight_scale", (6, 10), (), (6, 10)),
        ("scale_weight", (4, 3, 2, 2), (1,), (4, 3, 2, 2)),
        ("weight_scale", (6, 6), (6,), (1, 6)),
        ("weight_scale", (6, 10), (6, 1), (1, 10)),
        ("weight_scale", (3, 6, 10), (3,), (1, 6, 10)),
        ("weight_scale", (3, 6, 10), (3, 1, 10), (1, 6, 1)),
        ("weight_scale", (16, 32), (2, 1, 4, 1), (8, 8)),
        ("weight_scale_inv", (201, 131), (2, 2), (128, 128)),
    ],
)
def test_fp8_needs_no_config_if_its_blocks_are_evident(dtype, name, shape, stored, block):
    codes, scales = torch.randn(shape).to(dtype), torch.rand(stored)
    spread = scales.reshape([-(-size // step) for size, step in zip(shape, block, strict=True)])
    for dim, step in enumerate(block):
        spread = spread.repeat_interleave(step, dim).narrow(dim, 0, shape[dim])
    content = saved({"layer.weight": codes, f"layer.{name}": scales})
    assert_decodes(content, codes.float() * spread)


def test_fp8_blocks_that_could_have_two_sizes_need_a_config():
    parts = {"weight": torch.ones(192, 192).to(FLOAT8), "weight_scale_inv": torch.rand(2, 2)}
    assert_refused(file_of(parts), "no evident blocks")
    for size in 96, 128:
        config = {"quant_method": "fp8", "weight_block_size": [size, size]}
        expected = torch.kron(parts["weight_scale_inv"], torch.ones(size, size))[:192, :192]
        assert_decodes(file_of(parts, config), expected)


def test_gptqmodel_divides_by_its_fp8_scales():
    parts = {"weight": torch.randn(4, 8).to(FLOAT8), "weight_scale_inv": torch.rand(4) + 100}
    weight = weight_in(file_of(parts, {"quant_method": "fp8", "weight_scale_semantics": "inverse"}))
    expected = parts["weight"].float() / parts["weight_scale_inv"][:, None]
    np.testing.assert_allclose(weight, expected, 2**-22)


def test_scales_of_activations_stay_listed():
    scales = dict.fromkeys(["input_scale", "k_scale"])
    content = edited("fp8-blocks", {name: torch.ones(()) for name in scales})
    assert set(tw.open(content)) == {"layer.weight", "layer.input_scale", "layer.k_scale"}


def zeros(dtype, *shape):
    return torch.zeros(shape or (4, 8), dtype=dtype)


INT8, UINT8, INT32, HALF = torch.int8, torch.uint8, torch.int32, torch.float16


@pytest.mark.parametrize(
    ("dtypes", "config"),
    [
        ({"B": INT32, "s": HALF}, None),
        ({"q_weight": INT32, "q_scale": INT32}, None),
        ({"W_q": UINT8, "scale": HALF, "zero": HALF}, None),
        ({"weight._data": INT8, "weight._scale": HALF}, None),
        ({"weight._data._data": UINT8, "weight._scale": HALF}, None),
        ({"codes": torch.int16, "codebooks": HALF, "scales": HALF}, None),
        ({"weight": INT8, "weight_scales": HALF}, None),
        ({"weight": UINT8, "weight_scale": HALF}, {"quant_method": "bitnet"}),
        ({"weight": torch.uint32, "scales": HALF, "biases": HALF}, {"bits": 4}),
        ({"weight": FLOAT8, "weight_scale": HALF}, {"quant_method": "quark"}),
        ({"weight": FLOAT8, "scale": HALF}, None),
        ({"compressed": HALF, "bitmask": UINT8}, None),
        ({"up_proj_packed": INT32, "up_proj_scale": HALF}, {"quant_method": "compressed-tensors"}),
        ({"w1": FLOAT8}, {"quant_method": "fp8"}),
        ({"lattice": torch.int16}, {"quant_method": "new"}),
        ({"weight": UINT8}, {"quant_method": "bitsandbytes"}),
        ({"_weight_qdata": INT8, "_weight_scale": HALF}, None),
    ],
)
def test_codes_of_other_schemes_are_recognized(dtypes, config):
    parts = {name: zeros(dtype) for name, dtype in dtypes.items()}
    assert_refused(file_of(parts, config), "can't be decoded")


@pytest.mark.parametrize(
    ("dtypes", "config"),
    [
        ({"weight": FLOAT8, "bias": HALF}, None),
        ({"weight": FLOAT8, "scale": FLOAT8, "weight_scale": FLOAT8}, None),
        ({"weight": HALF, "scale": HALF, "weight_scale": HALF}, None),
        ({"weight": HALF, "weight_scale": HALF, "weight_zero_point": INT32}, None),
        (
            {"weight": HALF, "weight_scale": HALF, "weight_zero_point": INT8},
            {"quant_method": "compressed-tensors", "quantization_status": "frozen"},
        ),
        ({"weight": INT8, "indices": INT32, "codes": UINT8, "scale_factor": HALF}, None),
        ({"exp_avg": FLOAT8, "exp_avg_scale": HALF, "state1": UINT8, "absmax1": HALF}, None),
        ({"weight": HALF, "bias": UINT8}, {"quant_method": "gptq"}),
        ({"weight": HALF}, {"quant_method": "new"}),
    ],
)
@pytest.mark.filterwarnings("error")
def test_ordinary_tensors_are_left_alone(dtypes, config):
    parts = {name: zeros(dtype) for name, dtype in dtypes.items()}
    with tw.open(file_of(parts, config)) as checkpoint:
        assert set(checkpoint) == {f"layer.{name}" for name in parts}
        assert not checkpoint.quantized
        assert not checkpoint.warnings


@pytest.mark.filterwarnings("error")
def test_a_vector_holds_codes_only_as_a_layers_weight():
    assert len(tw.open(file_of({"blocks": zeros(INT32, 4), "scales": zeros(HALF, 4)}))) == 2
    flat = file_of({"weight": zeros(UINT8, 32)}, {"quant_method": "bitsandbytes"})
    assert_refused(flat, "its scales are missing")


@pytest.mark.parametrize("case", ["torchao-intx", "torchao-affine-dynamic"])
def test_torchao_keeps_its_parts_for_raw_and_load(case):
    content = RECORDINGS[case].files["pytorch_model.bin"]
    raw = tw.open(content, raw=True)
    assert "layer.weight" in raw.unreadable
    assert any(name.endswith(("qdata", "int_data")) for name in raw)
    assert isinstance(tw.load(content)["layer.weight"], tw.Record)


def torchao_with(case, old, new):
    records = records_of(io.BytesIO(RECORDINGS[case].files["pytorch_model.bin"]))
    assert old in records["data.pkl"]
    return zip_of(records | {"data.pkl": records["data.pkl"].replace(old, new)})


@pytest.mark.parametrize(
    ("case", "old", "new", "reason"),
    [
        ("torchao-int8", b"\nInt8Tensor\n", b"\nInt4OpaqueTensor\n", "'Int4OpaqueTensor'"),
        ("torchao-affine-int8", b"\nPlainAQT", b"\nTensorCoreTiledAQT", "'TensorCoreTiled"),
        ("torchao-int8", b"\x05\x00\x00\x00scale", b"\x05\x00\x00\x00other", "'scale' is missing"),
        ("torchao-intx", b"K\x01K ", b"K\x01K\x10", "should be of shape"),
        ("torchao-intx", b"K\x01K ", b"K\x01K\x00", "block_size doesn't fit"),
        ("torchao-nf4", b"quantized_scalers", b"quantized_scalerz", "is missing"),
    ],
)
def test_a_torchao_tensor_that_makes_no_sense_is_refused(case, old, new, reason):
    assert_refused(torchao_with(case, old, new), reason)
