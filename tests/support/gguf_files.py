"""GGUF files, written by the gguf package."""

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

DECODED = [
    Type[name]
    for name in (
        *("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"),
        *("IQ4_NL", "IQ4_XS", "MXFP4"),
    )
]


def random_blocks(kind, shape, seed=0):
    """Random bytes, which use every bit of a block, and make some scales infinite or NaN."""
    byte_shape = gguf.quant_shape_to_byte_shape(shape, kind)
    return np.random.default_rng(seed).integers(0, 256, byte_shape, np.uint8)


def values_of(blocks, kind):
    with np.errstate(all="ignore"):
        return gguf.dequantize(blocks, kind)


def write_gguf(path, tensors, metadata=(), architecture="llama", alignment=None, **options):
    """A tensor is an array, or its bytes and its type. A value may be paired with its type too."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    if alignment:
        writer.add_custom_alignment(alignment)
    for key, value in dict(metadata).items():
        typed = value if isinstance(value, tuple) else (value, gguf.GGUFValueType.get_type(value))
        writer.add_key_value(key, *typed)
    for name, tensor in tensors.items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_model(path, model, kinds=lambda name: None, metadata=(), extra=(), architecture=None):
    """Write a decoder of transformers as llama.cpp's converter does, and return the state dict that
    the file holds. `kinds` gives the type of each matrix, from its name in the file."""
    config = model.config
    own = {"mistral": "llama"}.get(config.model_type, config.model_type)
    (number,) = (key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == own)
    names = gguf.get_tensor_name_map(number, config.num_hidden_layers)
    heads = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    tensors, state = dict(extra), {}
    for name, parameter in model.named_parameters():
        new_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
        data = state[name] = parameter.detach().float().numpy()
        if kind := data.ndim == 2 and kinds(new_name):
            data = gguf.quantize(data, kind)
            state[name] = gguf.dequantize(data, kind)
        if not own.startswith("qwen") and (count := heads.get(name.split(".")[-2])):
            data = data.reshape(count, 2, -1, *data.shape[1:]).swapaxes(1, 2).reshape(data.shape)
        tensors[new_name] = (data, kind or None)
    settings = {
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "vocab_size": config.vocab_size,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "rope.freq_base": float(config.rope_parameters["rope_theta"]),
    } | dict(metadata)
    own = architecture or own
    settings = {f"{own}.{key}": value for key, value in settings.items() if value is not None}
    write_gguf(path, tensors, settings, own)
    return state
