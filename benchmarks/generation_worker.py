"""One library's side of generation.py, in a process of its own.

usage: generation_worker.py LIBRARY THREADS FOLDER NAME FORMAT

Each line of input is a request and the length of a prompt, and each line of output is one number.
"prompt" starts a conversation, and "generate" then takes STEPS steps. Both give tokens a second.
"error" compares the logits of those calls with transformers' logits in float32: it gives the root
mean square of the differences, over that of the expected logits.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

PROMPTS = [128, 2048]
STEPS = 32
CAPACITY = 2304
# llama.cpp's type with the bits of each of tw's formats.
TYPES = {"int8": "Q8_0", "int4": "Q4_0"}

# Takes the tokens from `start` up to `end`, and returns the logits of the last one.
Decode = Callable[[int, int], Any]


def load_tw(path: Path, threads: int, quantize: Any, tokens: Any) -> Decode:
    import tw

    tw.set_num_threads(threads)
    model = tw.Model(path.with_suffix(".pt2"), quantize=quantize)
    ids, positions = tokens[None], np.arange(len(tokens))
    return lambda start, end: model(ids[:, start:end], positions[start:end])[0, 0]


def load_llama(path: Path, threads: int, quantize: Any, tokens: Any, *, flash: bool) -> Decode:
    """This calls llama.cpp's C functions, with its default cache in float16."""
    import llama_cpp as llama
    from llama_cpp._logger import set_verbose

    set_verbose(False)
    llama.llama_backend_init()
    file = bytes(path.with_suffix(f".{TYPES[quantize]}.gguf"))
    model = llama.llama_model_load_from_file(file, llama.llama_model_default_params())
    options = llama.llama_context_default_params()
    options.n_ctx = options.n_batch = CAPACITY
    options.n_threads = options.n_threads_batch = threads
    options.flash_attn_type = int(flash)
    context = llama.llama_init_from_model(model, options)
    vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
    ids = (llama.llama_token * len(tokens))(*tokens)

    def decode(start: int, end: int) -> Any:
        if start == 0:
            llama.llama_memory_clear(llama.llama_get_memory(context), False)
        part = (llama.llama_token * (end - start)).from_buffer(ids, 4 * start)
        if llama.llama_decode(context, llama.llama_batch_get_one(part, end - start)) != 0:
            sys.exit("llama_decode failed")
        return np.ctypeslib.as_array(llama.llama_get_logits_ith(context, -1), (vocabulary,))

    return decode


LIBRARIES: dict[str, Callable[[Path, int, Any, Any], Decode]] = {
    "tw": load_tw,
    "llama": partial(load_llama, flash=False),
    "llama-flash": partial(load_llama, flash=True),
}


def centered(logits: Any) -> Any:
    """Adding one number to all logits of a token changes no probability."""
    return logits - np.mean(logits, axis=-1, keepdims=True)


def main() -> None:
    library, threads, folder, name, quantize = sys.argv[1:]
    path = Path(folder, name)
    arrays = np.load(path.with_suffix(".npz"))
    expected = dict(zip(arrays["positions"].tolist(), arrays["logits"], strict=True))
    decode = LIBRARIES[library](path, int(threads), quantize, arrays["tokens"])
    results: dict[int, Any] = {}

    def seconds(start: int, end: int) -> float:
        begin = time.perf_counter()
        logits = decode(start, end)
        elapsed = time.perf_counter() - begin
        results[end - 1] = logits.copy()
        return elapsed

    for line in sys.stdin:
        request, length = line.split()[0], int(line.split()[1])
        if request == "prompt":
            results.clear()
            answer = length / seconds(0, length)
        elif request == "generate":
            answer = STEPS / sum(seconds(i, i + 1) for i in range(length, length + STEPS))
        else:
            got, wanted = (centered([each[i] for i in results]) for each in (results, expected))
            answer = float(np.linalg.norm(got - wanted) / np.linalg.norm(wanted))
        print(answer, flush=True)


if __name__ == "__main__":
    main()
