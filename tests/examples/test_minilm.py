"""examples/minilm gives what transformers gives, and explains the input that it refuses."""

import json
import random
import shutil
import string
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from support.programs import ROOT

pytestmark = pytest.mark.builds

TEXTS = [
    "The quick brown fox jumps over the lazy dog.",
    "",
    " \t ",
    "Crème brûlée in İstanbul, Ångström, Straße, cafe\u0301, ǅ and ΟΔΟΣ",
    "Йошкар-Ола, Việt Nam, हिन्दी, বাংলো, مَرْحَبًا, שָׁלוֹם, ภาษาไทย",
    "東京タワーはがぎぐ, a中b \uf900 \U0002f800 \U0002b820 \U0002b920",
    "안녕하세요 한국어 가 힣",
    "a\x01b\x0bc\x7fd\x85e\xadf\u200bg\ufeffh\ufffdi\ue000j a\xa0b\u2028c\u3000d\re",
    "I ❤\ufe0f Go 👩\u200d💻 👍🏽 🇳🇴 fine😀",
    "don't--stop... (a+b)^2 ≠ $5.00 «ok» “no” ¿qué? ##ing a_b@c.io",
    f"{'a' * 100} {'a' * 101} {'é' * 100} {'é' * 101} {'가' * 50} {'가' * 51} end",
    "[CLS] a[SEP]b [sep] [[MASK]] [PAD][UNK] [SEP [S\u200bEP] [unused1]",
    "unaffable " * 300,
    "x" + " y" * 252 + " unaffable",  # the cut falls within a word
]


@pytest.fixture(scope="module")
def program(toolchain):
    return toolchain.go(ROOT / "examples" / "minilm")


def answers(program, *arguments, lines=()):
    text = "".join(f"{line}\n" for line in lines).encode(errors="surrogateescape")
    done = subprocess.run([program, *arguments], input=text, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    return [json.loads(line) for line in done.stdout.splitlines()]


def tokenizer_of(folder):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder)


def embeddings_by_transformers(folder, texts):
    from transformers import AutoModel

    tokenizer, model = tokenizer_of(folder), AutoModel.from_pretrained(folder, dtype=torch.float32)
    limit = min(256, model.config.max_position_embeddings)
    inputs = (tokenizer(t, truncation=True, max_length=limit, return_tensors="pt") for t in texts)
    with torch.inference_mode():
        means = [model(**one).last_hidden_state.mean(1) for one in inputs]
    return torch.nn.functional.normalize(torch.cat(means))


def assert_embeds(program, expected, *arguments, lines=TEXTS, tolerance=1e-5):
    found = torch.tensor(answers(program, *arguments, lines=lines))
    torch.testing.assert_close(found, expected, rtol=0, atol=tolerance)


def assert_tokenizes(program, folder, texts):
    expected = tokenizer_of(folder)(texts, truncation=True, max_length=256)["input_ids"]
    found = answers(program, "-tokens", folder, lines=texts)
    for text, ours, theirs in zip(texts, found, expected, strict=True):
        assert ours == theirs, ascii(text)


def shuffled_texts(count):
    """Fragments of the tricky texts, joined at random."""
    rng = random.Random(0)

    def fragment():
        text = rng.choice(TEXTS)
        start = rng.randrange(len(text) + 1)
        return text[start : start + rng.randint(1, 12)]

    return ["".join(fragment() for _ in range(rng.randint(1, 20))) for _ in range(count)]


def save_tiny_bert(folder, **settings):
    from transformers import BertConfig, BertModel

    letters = [*string.ascii_lowercase, *"οδσиас中京ᄀ", *map(chr, range(0x1161, 0x1176))]
    vocabulary = ["[PAD]", "the", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "un", "##aff", "##able"]
    vocabulary += [*string.punctuation, *letters, *(f"##{letter}" for letter in letters)]
    sizes = {"hidden_size": 30, "num_attention_heads": 3, "intermediate_size": 50}
    torch.manual_seed(0)
    model = BertModel(BertConfig(vocab_size=160, num_hidden_layers=2, **sizes | settings))
    for parameter in model.parameters():  # as initialised, each bias is 0 and attention is flat
        parameter.data += 0.3 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(vocabulary) + "\n", "utf-8")
    return folder


@pytest.fixture
def tiny(tmp_path):
    return save_tiny_bert(tmp_path)


@pytest.fixture(scope="module")
def minilm():
    from huggingface_hub import hf_hub_download

    names = ["config.json", "tokenizer_config.json", "tokenizer.json", "vocab.txt"]
    try:
        for name in [*names, "model.safetensors"]:
            path = hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", name)
    except Exception as error:
        pytest.skip(f"all-MiniLM-L6-v2 can't be downloaded: {type(error).__name__}")
    return Path(path).parent


def test_the_real_model(program, minilm, save):
    expected = embeddings_by_transformers(minilm, TEXTS)
    assert_embeds(program, expected, minilm)
    pt = save(load_file(minilm / "model.safetensors"))
    assert_embeds(program, expected, "-weights", pt, minilm)
    pt.unlink()


def test_the_real_vocabulary(program, minilm):
    assert_tokenizes(program, minilm, TEXTS + shuffled_texts(2000))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"hidden_act": "gelu_new", "layer_norm_eps": 0.1},
        {"hidden_act": "relu", "max_position_embeddings": 9, "num_attention_heads": 1},
    ],
    ids=str,
)
def test_a_tiny_model(program, tmp_path, settings):
    save_tiny_bert(tmp_path, **settings)
    assert_embeds(program, embeddings_by_transformers(tmp_path, TEXTS), tmp_path)


def test_attention_so_sharp_that_exp_would_overflow(program, tiny):
    weights = load_file(tiny / "model.safetensors")
    weights["encoder.layer.1.attention.self.query.bias"] *= 1000
    save_file(weights, tiny / "model.safetensors")
    expected = embeddings_by_transformers(tiny, TEXTS[:1])
    # The rounding errors of the scores grow with them.
    assert_embeds(program, expected, tiny, lines=TEXTS[:1], tolerance=1e-4)


@pytest.mark.parametrize("name", ["pytorch_model.bin", "any.pt"])
def test_a_file_from_torch_with_older_names(program, tiny, save, container, name):
    expected = embeddings_by_transformers(tiny, TEXTS)
    weights = {
        "bert." + key.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): value
        for key, value in load_file(tiny / "model.safetensors").items()
    }
    weights["bert.embeddings.position_ids"] = torch.arange(512).expand(1, -1)
    weights["cls.predictions.bias"] = torch.zeros(160)
    save(weights, container).rename(tiny / name)
    (tiny / "model.safetensors").unlink()
    assert_embeds(program, expected, tiny)


def test_sentences_as_arguments(program, tiny):
    texts = ["two\nlines", "", "-tokens"]
    assert_embeds(program, embeddings_by_transformers(tiny, texts), tiny, *texts, lines=["unread"])


def test_tokens_of_tricky_text(program, tiny):
    assert_tokenizes(program, tiny, [*TEXTS, "a" * 200_000 + " b", *shuffled_texts(2000)])


def test_tokens_of_every_character(program, tiny):
    """Each is in the vocabulary, so that no mistake hides behind [UNK].

    If a release of tokenizers moves to a newer Unicode, run `go generate` in examples/minilm.
    """
    codes = [*range(0xD800), *range(0xE000, 0x32000), *range(0xE0000, 0xE0200), sys.maxunicode]
    characters = [chr(code) for code in codes if chr(code) not in "\n\r"]
    pieces = [prefix + c for c in characters if not c.isspace() for prefix in ("", "##")]
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *pieces]
    (tiny / "vocab.txt").write_text("\n".join(vocabulary), "utf-8")
    edit_config(tiny, vocab_size=len(vocabulary))
    words = [f"a{character}b" for character in characters]
    assert_tokenizes(program, tiny, [" ".join(words[i : i + 50]) for i in range(0, len(words), 50)])


def test_bytes_that_are_not_utf8_are_dropped(program, tiny):
    broken = b"th\xffe \xe4\xb8 \xed\xa0\x80un\xc3".decode(errors="surrogateescape")
    found, expected = answers(program, "-tokens", tiny, lines=[broken, "the un"])
    assert found == expected


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def assert_refused(program, folder, file, cause):
    done = subprocess.run([program, folder, "text"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    [message] = done.stderr.splitlines()
    assert str(folder / file) in message
    assert cause in message


@pytest.mark.parametrize(
    ("changes", "file", "cause"),
    [
        ({"model_type": "roberta"}, "config.json", 'model_type is "roberta"'),
        ({"is_decoder": True}, "config.json", "is_decoder is true"),
        ({"position_embedding_type": "relative_key"}, "config.json", "relative_key"),
        ({"hidden_act": "mish"}, "config.json", 'hidden_act is "mish"'),
        ({"layer_norm_eps": -1}, "config.json", "layer_norm_eps is negative"),
        ({"hidden_size": "30"}, "config.json", "hidden_size"),
        ({"num_attention_heads": 0}, "config.json", "num_attention_heads is missing, or less"),
        ({"num_attention_heads": 4}, "config.json", "not a multiple"),
        ({"max_position_embeddings": 1}, "config.json", "less than 2"),
        ({"vocab_size": 100}, "vocab.txt", "embeds only 100"),
        ({"vocab_size": 2**62}, "model.safetensors", "has the shape [160 30]"),
        ({"intermediate_size": 2**62}, "model.safetensors", "has the shape [50 30]"),
        ({"num_hidden_layers": 2**62}, "model.safetensors", 'layer.2.attention.self.query.weight"'),
        ({"num_hidden_layers": 1}, "model.safetensors", "has no place"),
    ],
    ids=str,
)
def test_a_wrong_config(program, tiny, changes, file, cause):
    edit_config(tiny, **changes)
    assert_refused(program, tiny, file, cause)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("encoder.layer.1.attention.self.key.bias", None, '"{}" is missing'),
        ("encoder.layer.1.output.LayerNorm.weight", None, '"{}" is missing'),
        (
            "encoder.layer.0.attention.self.value.weight",
            torch.ones(900),
            '"{}" has the shape [900]',
        ),
        ("encoder.layer.0.output.dense.weight", torch.ones(50, 30), "calls for [30 50]"),
        ("embeddings.LayerNorm.bias", torch.tensor(1.0), '"{}" has the shape []'),
        ("embeddings.LayerNorm.bias", torch.ones(30, dtype=torch.complex64), "complex64"),
        ("embeddings.LayerNorm.bias", torch.full([30], torch.nan), "not finite"),
    ],
)
def test_a_wrong_weight(program, tiny, name, value, cause):
    weights = load_file(tiny / "model.safetensors") | {name: value}
    save_file({k: v for k, v in weights.items() if v is not None}, tiny / "model.safetensors")
    assert_refused(program, tiny, "model.safetensors", cause.format(name))


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("config.json", None, "no such file"),
        ("config.json", b"{", "unexpected end of JSON"),
        ("tokenizer_config.json", b'{"do_lower_case": false}', "do_lower_case is false"),
        ("vocab.txt", None, "no such file"),
        ("vocab.txt", b"", "[CLS] is missing"),
        ("vocab.txt", b"\xff\xfe[\0", "not UTF-8"),
        ("model.safetensors", b"", "empty"),
        ("model.safetensors", b"<!DOCTYPE html>", "HTML"),
    ],
)
def test_a_wrong_file(program, tiny, file, content, cause):
    if content is None:
        (tiny / file).unlink()
    else:
        (tiny / file).write_bytes(content)
    assert_refused(program, tiny, file, cause)


@pytest.mark.parametrize("count", [0, 2])
def test_no_obvious_file_of_weights(program, tiny, count):
    for number in range(count):
        shutil.copy(tiny / "model.safetensors", tiny / f"{number}.pt")
    (tiny / "model.safetensors").unlink()
    assert_refused(program, tiny, "", f"{count} .pt files; name one with -weights")
