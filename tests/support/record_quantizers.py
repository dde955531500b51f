"""Record what the quantizers' own packages write and dequantize, in recordings/GROUP.zip.

usage: record_quantizers.py quantizers|earlier-quantizers

It needs the packages of that dependency group: `make record-quantizers` installs and runs both.
"""

import __future__

import ast
import contextlib
import importlib.util
import io
import json
import sys
import types
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import safetensors.torch
import torch


def definitions(package, *files, **given):
    """Run some of a package's files alone, since importing all of it needs a GPU or an old stack.

    Whatever fails at the top level of a file is left undefined.
    """
    folder = Path(importlib.util.find_spec(package).origin).parent
    scope = {"__name__": package} | given
    flags = __future__.annotations.compiler_flag
    for file in files:
        for statement in ast.parse((folder / file).read_text()).body:
            module = getattr(statement, "module", None) or ""
            if getattr(statement, "level", 0) or module.startswith(package.split("_")[0]):
                continue
            with contextlib.suppress(ImportError, NameError, AttributeError):
                exec(compile(ast.Module([statement], []), file, "exec", flags), scope)
    return types.SimpleNamespace(**scope)


def saved(write, *args):
    buffer = io.BytesIO()
    write(buffer, *args)
    return buffer.getvalue()


def case(parts, weight, config=None, *, tolerance=0.0, name="weight", metadata=None, pickled=False):
    parts = {f"layer.{key}": part for key, part in parts.items()}
    if pickled:
        files = {"pytorch_model.bin": saved(lambda file: torch.save(parts, file))}
    else:
        parts = {key: part.contiguous() for key, part in parts.items()}
        files = {"model.safetensors": safetensors.torch.save(parts, metadata)}
    if config:
        files["config.json"] = json.dumps({"quantization_config": config}).encode()
    return files, f"layer.{name}", weight.detach().float().contiguous().numpy(), tolerance


def linear_of(weight):
    layer = torch.nn.Linear(weight.shape[1], weight.shape[0], bias=False)
    layer.weight = torch.nn.Parameter(weight.clone(), requires_grad=False)
    return layer


def on_grid(bits, group_size, shape=(32, 64), sym=False, least_zero=1, g_idx=None):
    """Return a layer whose weights need no rounding, with its scales and zero points."""
    outputs, inputs = shape
    if g_idx is None:
        g_idx = torch.arange(inputs) // (inputs if group_size < 0 else group_size)
    grid = outputs, int(g_idx.max()) + 1
    scales = torch.randint(1, 16, grid) / 512
    zeros = torch.full(grid, 2 ** (bits - 1)) if sym else torch.randint(least_zero, 2**bits, grid)
    weight = (torch.randint(2**bits, shape) - zeros[:, g_idx]) * scales[:, g_idx]
    return linear_of(weight), scales, zeros.float()


def multiplied(layer, inputs):
    """Return the weight that a layer multiplies by."""
    return layer(torch.eye(inputs)).T


def gptq_cases():
    auto_gptq = definitions("auto_gptq", "nn_modules/qlinear/qlinear_cuda_old.py")
    ordered = definitions("auto_gptq", "nn_modules/qlinear/qlinear_cuda.py")

    def packed(bits, group_size, shape=(32, 64), g_idx=None, **options):
        source = auto_gptq if g_idx is None else ordered
        layer = source.QuantLinear(bits, group_size, shape[1], shape[0], False)
        original, scales, zeros = on_grid(bits, group_size, shape, g_idx=g_idx, **options)
        layer.pack(original, scales, zeros, g_idx)
        weight = multiplied(layer, shape[1])
        assert options.get("least_zero") == 0 or torch.equal(weight, original.weight)
        config = {"quant_method": "gptq", "bits": bits, "group_size": group_size}
        config |= {"sym": options.get("sym", False), "desc_act": g_idx is not None}
        return case(layer.state_dict() | {"scales": layer.scales.half()}, weight, config)

    for bits in 2, 3, 4, 8:
        yield f"gptq-{bits}", packed(bits, 32)
    yield "gptq-sym", packed(4, 32, sym=True)
    yield "gptq-one-group", packed(4, -1, (32, 32))
    yield "gptq-zero-wraps", packed(2, 32, least_zero=0)
    yield "gptq-desc-act", packed(4, 64, (32, 96), (torch.randperm(96) // 64).int())
    yield "gptq-uneven-groups", packed(4, 16, g_idx=torch.randint(4, (64,)).int())


def plain_zeros_cases():
    """auto-round's packer stores plain zero points, and GPTQModel converts those to v1."""
    helpers = vars(definitions("auto_round", "utils/bit_packing.py"))
    helpers |= {"get_packing_device": lambda device: "cpu"}
    plain = definitions("auto_round_extension", "torch/qlinear_torch.py", **helpers)
    less_one = definitions(
        "auto_round_extension", "torch/qlinear_torch.py", "torch/qlinear_torch_zp.py", **helpers
    )
    files = "utils/planar_packing.py", "utils/model_dequant.py", "utils/model.py"
    gptqmodel = definitions("gptqmodel", *files, log=mock.Mock(), BaseQuantLinear=object)

    def packed(source, bits, group_size=32, **options):
        layer = source.QuantLinear(bits, group_size, 64, 32, False)
        original, scales, zeros = on_grid(bits, group_size, **options)
        layer.device = "cpu"
        layer.pack(original, scales, zeros.int())
        return layer, original.weight, {"bits": bits, "group_size": group_size, "sym": False}

    layer, weight, config = packed(plain, 4, least_zero=0)
    config |= {"quant_method": "gptq", "checkpoint_format": "gptq_v2"}
    yield "gptq-v2", case(layer.state_dict(), weight, config)
    for source, packing in (plain, "auto_round"), (less_one, "auto_round:auto_gptq"):
        layer, weight, config = packed(source, 2, 16)
        config |= {"quant_method": "auto-round", "packing_format": packing, "bits": 4}
        config |= {"group_size": 32, "extra_config": {"layer": {"bits": 2, "group_size": 16}}}
        yield packing.replace(":", "-"), case(layer.state_dict(), weight, config)
    for bits in 2, 3, 4:
        layer, weight, config = packed(plain, bits, least_zero=0)
        layer.qzero_format = mock.Mock()
        options = types.SimpleNamespace(bits=bits, pack_dtype=torch.int32)
        gptqmodel.convert_gptq_v2_to_v1_format_module(layer, options)
        config |= {"quant_method": "gptq", "checkpoint_format": "gptq"}
        config |= {"meta": {"quantizer": ["gptqmodel:7.7.0"]}}
        yield f"gptqmodel-{bits}", case(layer.state_dict(), weight, config)


def awq_cases():
    files = "utils/packing_utils.py", "modules/linear/gemm.py", "modules/linear/gemv.py"
    awq = definitions("awq", *files, get_best_device=lambda: "cpu")
    config = {"quant_method": "awq", "bits": 4, "group_size": 32, "zero_point": True}
    original, scales, zeros = on_grid(4, 32, (32, 64), least_zero=0)
    layer = awq.WQLinear_GEMM.from_linear(original, 4, 32, scales=scales.T, zeros=zeros.T)
    weight = awq.dequantize_gemm(layer.qweight, layer.qzeros, layer.scales.float(), 4, 32).T
    yield "awq-gemm", case(layer.state_dict(), weight, config | {"version": "gemm"})
    original, scales, zeros = on_grid(4, 32, (8, 96), least_zero=0)
    layer = awq.WQLinear_GEMV.from_linear(original, 4, 32, scales=scales, zeros=zeros)
    yield "awq-gemv", case(layer.state_dict(), original.weight, config | {"version": "GEMV"})


def transformers_cases():
    from transformers.integrations import finegrained_fp8, mxfp4

    for name, shape, block, scale_format in (
        ("fp8-blocks", (16, 32), [8, 16], "float"),
        ("fp8-experts", (2, 16, 16), [8, 8], "ue8m0"),
    ):
        config = {"quant_method": "fp8", "weight_block_size": block, "scale_fmt": scale_format}
        quantizer = types.SimpleNamespace(quantization_config=types.SimpleNamespace(**config))
        parts = finegrained_fp8.Fp8Quantize(quantizer)._quantize_one("a.weight", torch.randn(shape))
        weight = finegrained_fp8.Fp8Dequantize(None)._dequantize_one(*parts.values(), torch.float32)
        yield name, case({key[2:]: part for key, part in parts.items()}, weight, config)

    codes = torch.randint(256, (8, 32), dtype=torch.uint8).view(torch.int8)
    scales = torch.randint(115, 130, (8, 2), dtype=torch.uint8).view(torch.float8_e8m0fnu)
    weight = finegrained_fp8.Fp8Dequantize(None)._dequantize_one(codes, scales, torch.float32)
    config = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    yield "mxfp4-deepseek", case({"weight": codes, "scale": scales}, weight, config)

    blocks = torch.randint(256, (2, 5, 2, 16), dtype=torch.uint8)
    scales = torch.randint(115, 130, (2, 5, 2), dtype=torch.uint8)
    weight = mxfp4.convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    parts = {"down_proj_blocks": blocks, "down_proj_scales": scales}
    yield "mxfp4-gpt-oss", case(parts, weight, {"quant_method": "mxfp4"}, name="down_proj")


def modelopt_cases():
    files = "utils/numeric_utils.py", "utils/core_utils.py", "qtensor/base_qtensor.py"
    files = [f"torch/quantization/{file}" for file in (*files, "qtensor/nvfp4_tensor.py")]
    nvfp4 = definitions("modelopt", *files).NVFP4QTensor
    tensor, scales, factor = nvfp4.quantize(torch.randn(8, 64), 16)
    weight = tensor.dequantize(scale=scales, double_scale=factor, block_sizes={-1: 16})
    parts = {"weight": tensor._quantized_data, "weight_scale": scales, "weight_scale_2": factor}
    yield "nvfp4-modelopt", case(parts, weight, {"quant_method": "modelopt", "quant_algo": "NVFP4"})


def bitsandbytes_cases():
    import bitsandbytes as bnb

    layer = bnb.nn.Linear8bitLt(48, 8, bias=False, has_fp16_weights=False).to("cpu")
    weight = bnb.functional.int8_vectorwise_dequant(layer.weight.data, layer.weight.SCB)
    yield "bnb-int8", case(layer.state_dict(), weight, tolerance=2**-22)
    for name, shape, options in (
        ("nf4", (8, 128), {"quant_type": "nf4"}),
        ("fp4", (8, 64), {"quant_type": "fp4", "blocksize": 128}),
        ("nested", (8, 96), {"quant_type": "nf4", "compress_statistics": True}),
        ("odd", (7, 37), {"quant_type": "nf4"}),
        ("bfloat16-storage", (8, 64), {"quant_type": "nf4", "quant_storage": torch.bfloat16}),
    ):
        codes, state = bnb.functional.quantize_4bit(torch.randn(shape), **options)
        parts = {f"weight.{key}": part for key, part in state.as_dict(packed=True).items()}
        weight = bnb.functional.dequantize_4bit(codes, state)
        yield f"bnb-{name}", case({"weight": codes} | parts, weight)


def compressed_tensors_cases():
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationScheme, preset_name_to_scheme
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    def compressed(layout, weights, block, shape=(12, 64), tolerance=0.0):
        scheme = QuantizationScheme(targets=["Linear"], weights=weights)
        original = torch.randn(shape)
        rows = [row.split(block[1], 1) for row in original.split(block[0])]
        least, most = (
            torch.tensor([[f(b) for b in r] for r in rows]) for f in (torch.min, torch.max)
        )
        if scheme.weights.strategy == "tensor":
            least, most = least[0], most[0]
        parts = {"weight": original}
        if layout.startswith("nvfp4"):
            parts["weight_global_scale"] = generate_gparam(original.min(), original.max())
        parts["weight_scale"], parts["weight_zero_point"] = calculate_qparams(
            least, most, scheme.weights, parts.get("weight_global_scale")
        )
        compressor = BaseCompressor.get_value_from_registry(layout)
        parts = compressor.compress(parts, scheme)
        weight = compressor.decompress(parts, scheme)["weight"]
        groups = {"group_0": scheme.model_dump(mode="json", exclude_none=True)}
        config = {"quant_method": "compressed-tensors", "format": layout, "config_groups": groups}
        return case(
            parts, weight, config | {"quantization_status": "compressed"}, tolerance=tolerance
        )

    group, channel = {"strategy": "group", "group_size": 32}, {"strategy": "channel"}
    asymmetric, float8 = {"symmetric": False}, {"type": "float", "num_bits": 8}
    tiles = {"strategy": "block", "block_structure": [8, 32]}
    for name, *arguments in (
        ("4", "pack-quantized", {"num_bits": 4} | group, (1, 32)),
        ("4-zeros", "pack-quantized", {"num_bits": 4} | group | asymmetric, (1, 32)),
        ("3-zeros", "pack-quantized", {"num_bits": 3} | group | asymmetric, (1, 32)),
        ("8-padded", "pack-quantized", {"num_bits": 8} | channel | asymmetric, (1, 37), (9, 37)),
        ("int8", "int-quantized", {"num_bits": 8} | channel, (1, 32), (8, 32)),
        ("int8-tensor", "int-quantized", {"strategy": "tensor"} | asymmetric, (8, 32), (8, 32)),
        ("int4-bytes", "naive-quantized", {"num_bits": 4} | group | asymmetric, (1, 32)),
        ("fp8-tensor", "float-quantized", float8 | {"strategy": "tensor"}, (8, 32), (8, 32)),
        ("fp8-channel", "float-quantized", float8 | channel, (1, 32), (8, 32)),
        ("fp8-partial-blocks", "float-quantized", float8 | tiles, (8, 32), (12, 40)),
    ):
        yield f"compressed-{name}", compressed(*arguments)
    # These decompress to bfloat16.
    for preset, layout, size, tolerance in (
        ("NVFP4A16", "nvfp4-pack-quantized", 16, 2**-7),
        ("MXFP4A16", "mxfp4-pack-quantized", 32, 0.0),
        ("MXFP8A16", "mxfp8-quantized", 32, 0.0),
    ):
        weights = preset_name_to_scheme(preset, ["Linear"]).weights
        yield f"compressed-{layout[:5]}", compressed(layout, weights, (1, size), (8, 64), tolerance)


def quantized_by(config, shape=(8, 64)):
    from torchao.quantization import quantize_

    layer = linear_of(torch.randn(shape))
    quantize_(layer, config)
    return layer.weight


def torchao_cases():
    from torchao import quantization as ao
    from torchao.prototype.safetensors.safetensors_support import flatten_tensor_state_dict
    from torchao.quantization.quantize_.workflows.int4 import int4_tensor
    from torchao.quantization.quantize_.workflows.nf4.nf4_tensor import to_nf4

    def both_forms(name, tensor, weight):
        yield f"torchao-{name}", case({"weight": tensor}, weight, pickled=True)
        parts, metadata = flatten_tensor_state_dict({"layer.weight": tensor})
        parts = {key.removeprefix("layer."): part for key, part in parts.items()}
        yield f"torchao-{name}-flat", case(parts, weight, metadata=metadata)

    intx = ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32), ao.MappingType.ASYMMETRIC)
    for name, tensor in (
        ("int8", quantized_by(ao.Int8WeightOnlyConfig(), (8, 32))),
        ("intx", quantized_by(intx)),
        ("fp8", quantized_by(ao.Float8WeightOnlyConfig(), (8, 32))),
    ):
        yield from both_forms(name, tensor, tensor.dequantize())
    tensor = ao.Float8Tensor.from_hp(torch.randn(8, 32), granularity=ao.PerRow()).t()
    yield "torchao-fp8-transposed", case({"weight": tensor}, tensor.dequantize(), pickled=True)

    # torchao takes these two functions from FBGEMM, and has no dequantization for this class.
    fbgemm = definitions("fbgemm_gpu", "experimental/gen_ai/quantize.py")
    int4_tensor.int4_row_quantize_zp = fbgemm.int4_row_quantize_zp
    int4_tensor.pack_int4 = fbgemm.pack_int4
    codes = torch.randint(16, (8, 2, 32))
    codes[..., :2] = torch.tensor([0, 15])
    weight = (codes * torch.randint(1, 8, (8, 2, 1)) + torch.randint(-60, 0, (8, 2, 1))).view(
        8, 64
    ) / 64
    yield from both_forms(
        "int4", int4_tensor.Int4Tensor.from_hp(weight.bfloat16(), [1, 32]), weight
    )

    for name, dtype, tolerance in (
        ("nf4", torch.float32, 0.0),
        ("nf4-bfloat16", torch.bfloat16, 2**-8),
    ):
        tensor = to_nf4(torch.randn(8, 48, dtype=dtype), 32, 4)
        weight = tensor.get_original_weight()
        yield f"torchao-{name}", case({"weight": tensor}, weight, pickled=True, tolerance=tolerance)


def earlier_cases():
    """Formats that are widely published, and that the packages' current releases have dropped."""
    from compressed_tensors.compressors import PackedQuantizationCompressor
    from compressed_tensors.quantization import QuantizationArgs
    from torchao import dtypes
    from torchao import quantization as ao

    weights = {"num_bits": 4, "strategy": "group", "group_size": 16, "actorder": "group"}
    settings, compressor = QuantizationArgs(**weights), PackedQuantizationCompressor()
    scales, g_idx = torch.rand(8, 4) / 4 + 0.2, (torch.randperm(64) // 16).int()
    parts = compressor.compress_weight(torch.randn(8, 64), scales, settings, g_idx=g_idx)
    parts |= {"weight_scale": scales, "weight_g_idx": g_idx}
    config = {"quant_method": "compressed-tensors", "format": "pack-quantized"}
    config["config_groups"] = {"group_0": {"targets": ["Linear"], "weights": weights}}
    yield "compressed-actorder", case(parts, compressor.decompress_weight(parts, settings), config)

    int4 = torch.randn(8, 64), ao.MappingType.ASYMMETRIC, (1, 32), torch.int8, -8, 7
    for name, tensor in (
        ("int8", quantized_by(ao.Int8WeightOnlyConfig(), (8, 32))),
        ("dynamic", quantized_by(ao.Int8DynamicActivationInt8WeightConfig(), (8, 32))),
        ("fp8", quantized_by(ao.Float8WeightOnlyConfig(version=1), (8, 32))),
        ("int4", dtypes.to_affine_quantized_intx(*int4)),
    ):
        weight = getattr(tensor, "original_weight_tensor", tensor).dequantize()
        yield f"torchao-affine-{name}", case({"weight": tensor}, weight, pickled=True)


GROUPS = {
    "quantizers": [
        gptq_cases,
        plain_zeros_cases,
        awq_cases,
        transformers_cases,
        modelopt_cases,
        bitsandbytes_cases,
        compressed_tensors_cases,
        torchao_cases,
    ],
    "earlier-quantizers": [earlier_cases],
}


def main(group):
    torch.manual_seed(0)
    records, cases = {}, {}
    for suite in GROUPS[group]:
        for label, (files, name, weight, tolerance) in suite():
            records |= {f"{label}/{file}": content for file, content in files.items()}
            records[f"{label}.npy"] = saved(np.save, weight)
            cases[label] = {"files": list(files), "name": name, "tolerance": tolerance}
    with zipfile.ZipFile(Path(__file__).with_name("recordings") / f"{group}.zip", "w") as archive:
        for name, content in (records | {"cases.json": json.dumps(cases)}).items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    main(sys.argv[1])
