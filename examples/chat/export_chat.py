"""Write the folder that the chat program reads: model.pt2, tokenizer.json and chat.json."""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
from export_decoder import export_decoder
from transformers import AutoModelForCausalLM, AutoTokenizer


def template_of(tokenizer: Any, system: str | None) -> dict[str, str]:
    """Find the text that the chat template puts around messages, since Go can't run Jinja."""
    mark = "\N{OBJECT REPLACEMENT CHARACTER}"
    opening = [] if system is None else [{"role": "system", "content": system}]

    def pieces(exchanges: int) -> list[str]:
        roles = ["user", "assistant"] * exchanges + ["user"]
        messages = opening + [{"role": role, "content": mark} for role in roles]
        text = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        return str(text).split(mark)

    match pieces(0), pieces(2):
        case [start, prompt], [first, a, b, c, d, last] if (
            first == start and a == c == last == prompt and b == d
        ):
            return {"start": start, "after_message": prompt, "after_answer": b}
    raise SystemExit("the model's chat template doesn't put the same text around every exchange")


def export(
    name: str,
    folder: Path,
    capacity: int = 4096,
    system: str | None = None,
    cache_dtype: torch.dtype = torch.float32,
) -> None:
    tokenizer: Any = AutoTokenizer.from_pretrained(name)
    model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    ends = model.generation_config.eos_token_id
    if ends is None:
        ends = tokenizer.eos_token_id
    settings = {
        "template": template_of(tokenizer, system),
        "end_tokens": ends if isinstance(ends, list) else [ends],
        "capacity": capacity,
    }
    folder.mkdir(parents=True, exist_ok=True)
    torch.export.save(export_decoder(model, capacity, cache_dtype), folder / "model.pt2")
    tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat.json").write_text(json.dumps(settings, indent=2) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--capacity", type=int, default=4096, help="the tokens in the cache")
    parser.add_argument("--system", help="a system prompt, in place of the model's default")
    parser.add_argument("--cache-dtype", choices=["float32", "float16"], default="float32")
    args = parser.parse_args()
    export(args.model, args.folder, args.capacity, args.system, getattr(torch, args.cache_dtype))
