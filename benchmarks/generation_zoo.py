"""The decoders that generation.py times, in the files that each library reads.

usage: generation_zoo.py FOLDER NAME

A model gives NAME.pt2, a GGUF for each of llama.cpp's types, and NAME.npz. The last holds the
`tokens` of a text, and the `logits` that transformers gives in float32 at each of the `positions`.
"""

import ctypes
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
import transformers

from generation_worker import CAPACITY, PROMPTS, STEPS, TYPES

ROOT = Path(__file__).resolve().parent.parent
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M"


def build(name: str) -> tuple[Any, torch.Tensor]:
    """Return the model, and tokens that fill its cache."""
    auto: Any = transformers.AutoModelForCausalLM
    if name == "smollm2":
        tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
        text = (ROOT / "docs" / "architecture.md").read_text()
        model = auto.from_pretrained(SMOLLM2, dtype=torch.float32)
        return model.eval(), torch.tensor(tokenizer(text)["input_ids"][:CAPACITY])
    sizes: dict[str, Any] = {"hidden_size": 1024, "intermediate_size": 3072, "vocab_size": 32000}
    sizes |= {"num_hidden_layers": 16, "num_attention_heads": 8, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(**sizes, max_position_embeddings=CAPACITY)
    torch.manual_seed(0)
    return auto.from_config(config).eval(), torch.randint(config.vocab_size, (CAPACITY,))


def interleave_halves(weight: torch.Tensor, heads: int) -> torch.Tensor:
    """llama.cpp rotates adjacent elements of a head, where transformers rotates its two halves."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).transpose(1, 2).flatten(0, 2)


def write_gguf(model: Any, path: Path) -> None:
    """Write a Llama in float32, with no tokenizer."""
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    rotated = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    for name, weight in model.named_parameters():
        heads = rotated.get(name.split(".")[-2])
        stored = interleave_halves(weight, heads) if heads else weight
        writer.add_tensor(str(names.get_name(name, [".weight"])), stored.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantize_gguf(source: Path, path: Path, kind: str) -> None:
    """Quantize as llama-quantize does, which gives the output layer more bits than the others."""
    import llama_cpp

    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if llama_cpp.llama_model_quantize(bytes(source), bytes(path), ctypes.byref(options)) != 0:
        sys.exit(f"llama.cpp can't quantize {source}")


def main() -> None:
    sys.path.append(str(ROOT / "examples" / "chat"))
    from export_decoder import export_decoder

    path = Path(sys.argv[1], sys.argv[2])
    model, tokens = build(path.name)
    torch.export.save(export_decoder(model, CAPACITY), path.with_suffix(".pt2"))
    write_gguf(model, path.with_suffix(".F32.gguf"))
    for kind in TYPES.values():
        quantize_gguf(path.with_suffix(".F32.gguf"), path.with_suffix(f".{kind}.gguf"), kind)
    positions = [length - 1 + step for length in PROMPTS for step in range(STEPS + 1)]
    with torch.inference_mode():
        logits = model(tokens[None], logits_to_keep=torch.tensor(positions)).logits[0]
    np.savez(path.with_suffix(".npz"), tokens=tokens, positions=positions, logits=logits)


if __name__ == "__main__":
    main()
