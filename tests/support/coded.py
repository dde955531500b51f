"""Small quantized layers, each with the weight that its scheme's definition gives."""

import json

import ml_dtypes
import numpy as np

import tw

SHAPE = (24, 64)
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": False}
FP8 = {"quant_method": "fp8", "weight_block_size": [8, 32]}


def _packed(fields):
    """Pack each 8 rows of nibbles into one row of int32, with the first in the lowest bits."""
    shifts = 4 * np.arange(8, dtype=np.uint32)[:, None]
    words = fields.reshape(-1, 8, fields.shape[1]).astype(np.uint32) << shifts
    return words.sum(1, np.uint32).view(np.int32)


def gptq_layer(prefix, zeros_less=1):
    random = np.random.default_rng(list(prefix.encode()))
    outputs, inputs = SHAPE
    groups = np.arange(inputs, dtype=np.int32) // 32
    codes = random.integers(2, 13, (inputs, outputs))
    zeros = random.integers(1, 16, (inputs // 32, outputs))
    scales = random.uniform(0.01, 0.02, zeros.shape).astype(np.float16)
    parts = {
        "qweight": _packed(codes),
        "qzeros": _packed(zeros.T - zeros_less).T.copy(),
        "scales": scales,
        "g_idx": groups,
    }
    weight = (codes - zeros[groups]).astype(np.float32) * scales[groups]
    return {prefix + name: part for name, part in parts.items()}, weight.T.copy()


def fp8_layer(prefix):
    random = np.random.default_rng(list(prefix.encode()))
    codes = random.uniform(-400, 400, SHAPE).astype(ml_dtypes.float8_e4m3fn)
    scales = random.uniform(1e-4, 2e-4, (SHAPE[0] // 8, SHAPE[1] // 32)).astype(np.float32)
    weight = codes.astype(np.float32) * scales.repeat(8, 0).repeat(32, 1)
    return {f"{prefix}weight": codes, f"{prefix}weight_scale_inv": scales}, weight


def write_folder(folder, tensors, config, name="model.safetensors", **options):
    tw.save(folder / name, tensors, **options)
    if config:
        (folder / "config.json").write_text(json.dumps({"quantization_config": config}))
    return folder
