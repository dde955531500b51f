"""examples/minilm gives what transformers gives, and explains the input that it refuses."""

import json
import runpy
import shutil
import string
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from support.programs import DIGITS, ROOT
from support.shuffling import shuffled_texts

pytestmark = pytest.mark.builds
EXAMPLE = ROOT / "examples" / "minilm"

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
    return toolchain.go(EXAMPLE)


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


def assert_embeds(program, expected, *arguments, lines=TEXTS):
    found = torch.tensor(answers(program, *arguments, lines=lines))
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-5)


def assert_tokenizes(program, folder, texts):
    expected = tokenizer_of(folder)(texts, truncation=True, max_length=256)["input_ids"]
    found = answers(program, "-tokens", folder, lines=texts)
    for text, ours, theirs in zip(texts, found, expected, strict=True):
        assert ours == theirs, ascii(text)


def export(source, folder):
    runpy.run_path(EXAMPLE / "export_embedder.py")["export"](str(source), folder)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A folder with a small BERT as transformers saves it, and as the example exports it."""
    from transformers import BertConfig, BertModel

    folder = tmp_path_factory.mktemp("tiny")
    letters = [*string.ascii_lowercase, *"οδσиас中京ᄀ", *map(chr, range(0x1161, 0x1176))]
    vocabulary = ["[PAD]", "the", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "un", "##aff", "##able"]
    vocabulary += [*string.punctuation, *letters, *(f"##{letter}" for letter in letters)]
    sizes = {"hidden_size": 30, "num_attention_heads": 3, "intermediate_size": 50}
    torch.manual_seed(0)
    model = BertModel(BertConfig(vocab_size=160, num_hidden_layers=2, **sizes))
    for parameter in model.parameters():  # as initialised, each bias is 0 and attention is flat
        parameter.data += 0.3 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(vocabulary) + "\n", "utf-8")
    export(folder, folder)
    return folder


@pytest.fixture
def scratch(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "model")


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


@pytest.mark.long
def test_the_real_model(program, minilm, tmp_path):
    export(minilm, tmp_path)
    assert_embeds(program, embeddings_by_transformers(minilm, TEXTS), tmp_path)
    (tmp_path / "model.pt2").unlink()


def test_the_real_vocabulary(program, minilm, scratch):
    for name in ("tokenizer_config.json", "tokenizer.json", "vocab.txt"):
        shutil.copy(minilm / name, scratch)
    assert_tokenizes(program, scratch, TEXTS + shuffled_texts(TEXTS, 2000, 20))


def test_a_tiny_model(program, tiny):
    assert_embeds(program, embeddings_by_transformers(tiny, TEXTS), tiny)


@pytest.fixture(scope="module")
def post(program, tiny):
    """Start the service on loopback, and yield a function that returns a status and a body."""
    command = [program, "-listen", "127.0.0.1:0", tiny]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        url = server.stderr.readline().split()[-1] + "/embed"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def post(body):
            try:
                with opener.open(url, body, timeout=60) as response:
                    return response.status, response.read()
            except urllib.error.HTTPError as error:
                with error:
                    return error.code, error.read()

        yield post
        server.terminate()
        assert (server.wait(), server.stderr.read()) == (0, "")


def test_the_service_pads_batches_and_answers_many_requests_at_once(post, tiny):
    texts = TEXTS + shuffled_texts(TEXTS, 40, 20)
    expected = embeddings_by_transformers(tiny, texts)
    starts = range(0, len(texts), 7)
    bodies = [json.dumps({"texts": texts[start:]}).encode() for start in starts]
    with ThreadPoolExecutor(len(bodies)) as pool:
        for start, (status, body) in zip(starts, pool.map(post, bodies), strict=True):
            assert status == 200
            found = torch.tensor(json.loads(body)["embeddings"])
            torch.testing.assert_close(found, expected[start:], rtol=0, atol=1e-5)


def test_the_service_refuses_bad_requests(post):
    assert post(b'{"texts": []}') == (200, b'{"embeddings":[]}\n')
    assert post(None)[0] == 405
    assert [post(body)[0] for body in (b"{", b"{}", b'{"texts": [1]}')] == [400] * 3
    assert post(json.dumps({"texts": [""] * 1025}).encode())[0] == 413
    assert post(json.dumps({"texts": ["a" * 2**20]}).encode())[0] == 413


def test_sentences_as_arguments(program, tiny):
    texts = ["two\nlines", "", "-tokens"]
    assert_embeds(program, embeddings_by_transformers(tiny, texts), tiny, *texts, lines=["unread"])


def test_tokens_of_tricky_text(program, tiny):
    assert_tokenizes(
        program, tiny, [*TEXTS, "a" * 200_000 + " b", *shuffled_texts(TEXTS, 2000, 20)]
    )


def test_tokens_of_every_character(program, scratch):
    """Each is in the vocabulary, so that no mistake hides behind [UNK].

    If a release of tokenizers moves to a newer Unicode, run `go generate` in examples/minilm.
    """
    codes = [*range(0xD800), *range(0xE000, 0x32000), *range(0xE0000, 0xE0200), sys.maxunicode]
    characters = [chr(code) for code in codes if chr(code) not in "\n\r"]
    pieces = [prefix + c for c in characters if not c.isspace() for prefix in ("", "##")]
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *pieces]
    (scratch / "vocab.txt").write_text("\n".join(vocabulary), "utf-8")
    words = [f"a{character}b" for character in characters]
    texts = [" ".join(words[i : i + 50]) for i in range(0, len(words), 50)]
    assert_tokenizes(program, scratch, texts)


def test_bytes_that_are_not_utf8_are_dropped(program, tiny):
    broken = b"th\xffe \xe4\xb8 \xed\xa0\x80un\xc3".decode(errors="surrogateescape")
    found, expected = answers(program, "-tokens", tiny, lines=[broken, "the un"])
    assert found == expected


def test_a_cased_model_is_not_exported(scratch):
    (scratch / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    with pytest.raises(SystemExit, match="not an uncased BERT"):
        export(scratch, scratch)


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("vocab.txt", None, "no such file"),
        ("vocab.txt", b"", "[CLS] is missing"),
        ("vocab.txt", b"\xff\xfe[\0", "not UTF-8"),
        ("model.pt2", None, "No such file"),
        ("model.pt2", b"<!DOCTYPE html>", "HTML"),
        ("model.pt2", DIGITS / "model.pt2", "not token ids and a mask"),
    ],
)
def test_a_wrong_file(program, scratch, file, content, cause):
    (scratch / file).unlink()
    if content is not None:
        (scratch / file).write_bytes(content.read_bytes() if isinstance(content, Path) else content)
    done = subprocess.run([program, scratch, "text"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    [message] = done.stderr.splitlines()
    assert str(scratch / file) in message
    assert cause in message
