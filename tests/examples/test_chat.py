"""examples/chat says what transformers says, and splits text as tokenizers does."""

import importlib
import json
import random
import shutil
import signal
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest
import tokenizers
import torch
from tokenizers import pre_tokenizers

from support.gguf_files import write_model
from support.programs import ROOT
from support.shuffling import shuffled_texts

pytestmark = pytest.mark.builds
EXAMPLE = ROOT / "examples" / "chat"

TEXTS = [
    "The quick brown fox doesn't jump; we'll see, THEY'RE sure, it'ſ I'M o'clock 's",  # noqa: RUF001
    "",
    "  two  spaces,   three\ttabs\t\tand \n\n lines \r\n\r\n  end   ",
    "a\xa0b \xa0c\u2028\u2029d\u3000\u3000e\x85f\x0b\x0cg\x1c\x1fh\u200bi\ufeffj \x04\0\x7f",
    "1234567 3.14 x2 ٣٤٥٦ ½ Ⅻ ²³ 一二三 $5,000.00",
    "Crème brûlée, Straße, cafe\u0301, Йошкар-Ола, हिन्दी, مَرْحَبًا, ภาษาไทย, 東京タワー, 안녕하세요",
    "I ❤\ufe0f Go 👩\u200d💻 👍🏽 fine😀 \U0010ffff",
    "if (a+b)^2 != c {\n\treturn -->\n\n} // ======== aaaaaaaaaaa",
    "<|im_start|>user <|im_end|><|im_end|>x<|im_end| <|im_<|im_end|>\n",
]
LLAMA_3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CAPACITY = 160


@pytest.fixture(scope="module")
def program(toolchain):
    return toolchain.go(EXAMPLE)


def run(program, *arguments, lines=(), status=0):
    text = "".join(f"{line}\n" for line in lines).encode()
    done = subprocess.run([program, *map(str, arguments)], input=text, capture_output=True)
    assert done.returncode == status, done.stderr
    return done.stdout.decode(), done.stderr.decode()


def trained_tokenizer(first_step, use_regex, size, **options):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(**options))
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=use_regex)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*first_step, byte_level])
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=["<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(shuffled_texts(TEXTS, 200, 12), trainer)
    return tokenizer


def assert_tokenizes(program, folder, texts):
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    output, _ = run(program, "-tokens", folder, lines=map(json.dumps, texts))
    for text, line in zip(texts, output.splitlines(), strict=True):
        assert json.loads(line) == tokenizer.encode(text, add_special_tokens=False).ids, ascii(text)


@pytest.mark.parametrize("family", ["GPT-2", "SmolLM", "Llama 3"])
def test_tokens_of_tricky_text(program, tmp_path, family):
    first_step = {
        "GPT-2": [],
        "SmolLM": [pre_tokenizers.Digits(individual_digits=True)],
        "Llama 3": [pre_tokenizers.Split(tokenizers.Regex(LLAMA_3_WORDS), "isolated")],
    }[family]
    is_llama = family == "Llama 3"
    tokenizer = trained_tokenizer(first_step, not is_llama, 900, ignore_merges=is_llama)
    tokenizer.add_tokens(["<|im_", "fox d"])
    content = json.loads(tokenizer.to_str())
    merges = content["model"]["merges"]
    if is_llama:
        random.Random(0).shuffle(merges)  # a merge may now make a pair of a lower rank
    else:
        merges[:] = map(" ".join, merges)
    (tmp_path / "tokenizer.json").write_text(json.dumps(content))
    assert_tokenizes(program, tmp_path, [*TEXTS, "a" * 20_000, *shuffled_texts(TEXTS, 500, 12)])


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        (["normalizer"], {"type": "NFC"}),
        (["decoder"], {"type": "Metaspace"}),
        (["model", "type"], "Unigram"),
        (["model", "byte_fallback"], True),
        (["pre_tokenizer"], None),
        (["pre_tokenizer"], {"type": "ByteLevel", "add_prefix_space": True}),
        (["pre_tokenizer"], {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "."}}),
        (["added_tokens"], [{"id": 0, "content": "a", "lstrip": True}]),
    ],
)
def test_other_tokenizers_are_refused(program, tmp_path, keys, value):
    content = part = {
        "model": {"type": "BPE", "vocab": {}, "merges": []},
        "pre_tokenizer": {"type": "ByteLevel"},
        "decoder": {"type": "ByteLevel"},
    }
    for key in keys[:-1]:
        part = part[key]
    part[keys[-1]] = value
    (tmp_path / "tokenizer.json").write_text(json.dumps(content))
    _, errors = run(program, "-tokens", tmp_path, status=1)
    assert "tokenizer.json" in errors
    assert "implemented" in errors


def export(source, folder, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLE)
        importlib.import_module("export_chat").export(str(source), folder, **options)


def load(folder):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return model, AutoTokenizer.from_pretrained(folder)


def chat_of_transformers(model, tokenizer, lines, max_tokens, capacity=sys.maxsize):
    """Return what the program should print."""
    messages, output = [], ""
    for line in lines:
        messages.append({"role": "user", "content": line})
        while True:
            inputs = tokenizer.apply_chat_template(
                messages, add_generation_prompt=True, return_tensors="pt"
            )
            length = inputs["input_ids"].shape[1]
            if len(messages) == 1 or length + min(max_tokens, capacity // 4) <= capacity:
                break
            del messages[:2]
        limit = min(max_tokens, capacity + 1 - length)
        tokens = model.generate(**inputs, do_sample=False, max_new_tokens=limit)[0, length:]
        answer = tokenizer.decode(tokens, skip_special_tokens=True)
        messages.append({"role": "assistant", "content": answer})
        output += "".join(map(shown, answer)) + "\n"
    return output


def shown(character):
    is_control = unicodedata.category(character) == "Cc" and character not in "\n\t"
    return f"\\u{ord(character):04x}" if is_control or character == "\u061c" else character


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A small Llama, as transformers saves it and as the example exports it. Most of its tokens are
    single bytes, so it utters controls, and both whole and broken characters."""
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    folder = tmp_path_factory.mktemp("tiny")
    backend = trained_tokenizer([], True, 300)
    PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=TEMPLATE).save_pretrained(
        folder
    )
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "vocab_size": 300}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    torch.manual_seed(0)
    config = LlamaConfig(**sizes, **heads, eos_token_id=1, initializer_range=0.3)
    LlamaForCausalLM(config).save_pretrained(folder)
    export(folder, folder, capacity=CAPACITY)
    return folder


def test_a_conversation_that_outgrows_the_cache(program, tiny):
    lines = ["Hello", "東京 é", "and then?", "more", "the end"]
    expected = chat_of_transformers(*load(tiny), lines, 20, CAPACITY)
    assert "\ufffd" in expected
    assert "\\u00" in expected
    assert any("\xa0" < character < "\ufffd" for character in expected)
    assert run(program, "-max-tokens", 20, tiny, lines=lines) == (expected, "")


def test_a_message_and_an_answer_that_fill_the_cache(program, tiny):
    lines = ["\1" * CAPACITY, "\1" * (CAPACITY - 30), " ", "Hello"]
    expected = chat_of_transformers(*load(tiny), lines[1::2], 25, CAPACITY)
    output, errors = run(program, "-max-tokens", 25, tiny, lines=lines)
    assert output == "\n" + expected
    too_long, cut_short = errors.splitlines()
    assert "too long" in too_long
    assert "cache is full" in cut_short


def test_other_weights(program, tiny, tmp_path):
    model, tokenizer = load(tiny)
    model.lm_head.weight.data.neg_()
    write_model(tmp_path / "model.gguf", model)
    options = ["-max-tokens", 8, "-weights", tmp_path / "model.gguf"]
    expected = chat_of_transformers(model, tokenizer, ["Hello"], 8)
    assert run(program, *options, tiny, lines=["Hello"]) == (expected, "")


@pytest.mark.parametrize("file", ["model.pt2", "chat.json", "tokenizer.json"])
def test_a_missing_file(program, tiny, tmp_path, file):
    folder = shutil.copytree(tiny, tmp_path / "model", ignore=shutil.ignore_patterns(file))
    assert str(folder / file) in run(program, folder, status=1)[1]


@pytest.fixture(scope="module")
def smol(tmp_path_factory):
    from huggingface_hub import snapshot_download

    try:
        source = snapshot_download(
            "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"]
        )
    except Exception as error:
        pytest.skip(f"SmolLM2 can't be downloaded: {type(error).__name__}")
    folder = tmp_path_factory.mktemp("smol")
    export(source, folder, capacity=512)
    yield Path(source), folder
    (folder / "model.pt2").unlink()


@pytest.mark.long
def test_the_real_model(program, smol):
    source, folder = smol
    lines = ["What is the capital of France?", "Say it in Japanese, with an emoji.", "Why?"]
    expected = chat_of_transformers(*load(source), lines, 40)
    assert run(program, "-max-tokens", 40, folder, lines=lines) == (expected, "")
    for quantize in ("int8", "int4"):
        assert (
            "Paris"
            in run(program, "-quantize", quantize, "-max-tokens", 12, folder, lines=lines[:1])[0]
        )


@pytest.mark.long
def test_the_real_vocabulary(program, smol):
    """Python's Unicode must not be newer than Go's, or the two disagree on the new characters."""
    known = [
        chr(code) for code in range(0x20000) if unicodedata.category(chr(code)) not in ("Cn", "Cs")
    ]
    words = [f"a{character}1 {character}" for character in known]
    texts = ["".join(words[i : i + 50]) for i in range(0, len(words), 50)]
    assert_tokenizes(program, smol[1], TEXTS + shuffled_texts(TEXTS, 2000, 12) + texts)


@pytest.mark.long
def test_an_interrupt_cancels_only_the_answer(program, smol):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([program, smol[1]], **pipes) as chat:
        chat.stdin.write(b"Write a long story about a dragon.\n")
        chat.stdin.flush()
        assert chat.stdout.read(1)
        chat.send_signal(signal.SIGINT)
        assert chat.stderr.readline() == b"chat: canceled\n"
        output, _ = chat.communicate(b"Never mind. What is the capital of France?\n")
    assert chat.returncode == 0
    assert b"Paris" in output
