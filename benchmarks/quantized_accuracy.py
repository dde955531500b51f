"""Measure the accuracy and the memory of a quantized SmolLM2-135M, beside llama.cpp's.

Each model reads a chapter of Python's language reference a token at a time, in a process of its
own. The error is the root mean square of the differences from transformers' logits in float32, over
that of those logits. The memory is the process's, in MB, after loading and at its peak until then.
"""

import argparse
import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

from generation import prepare
from generation_worker import TYPES, Decode, centered, load_llama
from machine import cpu_name
from models import HERE

# "tw" quantizes the .pt2 as it loads, and "tw-gguf" takes llama.cpp's file as its weights.
LIBRARIES = ["llama", "tw", "tw-gguf"]


def load(library: str, path: Path, quantize: Any, threads: int, tokens: Any) -> Decode:
    if library == "llama":
        return load_llama(path, threads, quantize, tokens, flash=False)
    import tw

    tw.set_num_threads(threads)
    weights = path.with_suffix(f".{TYPES[quantize]}.gguf") if library == "tw-gguf" else None
    model = tw.Model(path.with_suffix(".pt2"), weights, None if weights else quantize)
    return lambda start, end: model(tokens[None, start:end], np.arange(start, end))[0, 0]


def megabytes(field: str) -> float:
    """Unlike ru_maxrss, the peak in this file doesn't start at the parent process's."""
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024e-6


def run(library: str, path: Path, quantize: str, threads: int, tokens: Any) -> Any:
    """Return the logits after each token, and the seconds and the memory that loading took."""
    begin = time.perf_counter()
    decode = load(library, path, quantize, threads, tokens)
    costs = time.perf_counter() - begin, megabytes("VmRSS"), megabytes("VmHWM")
    return np.array([decode(i, i + 1).copy() for i in range(len(tokens))]), costs


def reference(count: int) -> Any:
    import torch
    import transformers

    from generation_zoo import SMOLLM2, build

    model, _ = build("smollm2")
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
    text = " ".join(topics["execmodel"].split())
    tokens = torch.tensor(tokenizer(text)["input_ids"][:count])
    with torch.inference_mode():
        return tokens.numpy(), model(tokens[None]).logits[0].numpy()


def perplexity(logits: Any, tokens: Any) -> float:
    shifted = logits[:-1] - logits[:-1].max(axis=1, keepdims=True)
    losses = np.log(np.exp(shifted).sum(axis=1)) - shifted[np.arange(len(shifted)), tokens[1:]]
    return float(np.exp(losses.mean()))


def norm(logits: Any) -> float:
    return float(np.sqrt(np.square(centered(logits)).sum(dtype=np.float64)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=1024)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--formats", nargs="+", choices=list(TYPES), default=list(TYPES))
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=LIBRARIES)
    parser.add_argument(
        "--folder", type=Path, default=HERE.parent / "build" / "decoders", help="keeps the models"
    )
    args = parser.parse_args()
    path = args.folder / "smollm2"
    prepare(path)

    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        tokens, expected = pool.submit(reference, args.tokens).result()
        columns = ["perplexity", "error", "load, s", "memory", "peak"]
        print(f"{cpu_name()}\n{'':14}{''.join(f'{each:>12}' for each in columns)}")
        print(f"{'float32':<14}{perplexity(expected, tokens):12.4g}")
        for quantize in args.formats:
            for library in args.libraries:
                job = pool.submit(run, library, path, quantize, args.threads, tokens)
                logits, costs = job.result()
                figures = perplexity(logits, tokens), norm(logits - expected) / norm(expected)
                row = "".join(f"{each:12.4g}" for each in (*figures, *costs))
                print(f"{f'{library} {quantize}':<14}{row}", flush=True)


if __name__ == "__main__":
    main()
