"""What makes a decoder fast: its rewrites, and a cache that costs only what is filled."""

import importlib.util
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import tw
from support.exporting import assert_close, assert_matches, export, primitives

pytestmark = pytest.mark.filterwarnings("ignore")
sdpa = F.scaled_dot_product_attention


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    "dtype", [torch.float32, pytest.param(torch.bfloat16, marks=pytest.mark.long)]
)
def test_rotary_embedding_and_what_resembles_it(dtype):
    def function(x, cos, sin):
        x = x.transpose(1, 2)
        a, b = x.chunk(2, -1)
        turned = torch.cat([-b, a], -1)
        line = x[0, :, :, 0].T[:, :2]
        rotary = [
            x * cos + turned * sin,
            sin[0] * turned + cos[:, :1] * x,
            line * 3 + torch.cat([-line[:, 1:], line[:, :1]], -1) * sin[:, :2],
        ]
        return *rotary, [
            x * cos - turned * sin,
            x.sin() * cos + turned * sin,
            x * cos + torch.cat([-a, b], -1) * sin,
            x * cos + torch.cat([b, a], -1) * sin,
            x * cos + torch.cat([-b, b], -1) * sin,
            x * cos + torch.cat([-x[..., 9:], x[..., :9]], -1) * sin,
            x * cos + torch.cat([-x[1:], x[:1]], 0) * sin,
        ]

    def inputs(length):
        return torch.randn(2, length, 3, 22, dtype=dtype), *torch.randn(2, length, 22, dtype=dtype)

    others = [inputs(1), inputs(300)]
    model = assert_matches(function, *inputs(5), dynamic=[(1,), (0,), (0,)], others=others)
    assert primitives(model)["rotary"] == 3


def test_only_the_last_query_attends():
    def function(x, bias):
        def layer(q, **options):
            return sdpa(q, x, x, **options).transpose(1, 2).flatten(2)

        shared = layer(x.cos())
        return (
            (layer(x, is_causal=True) * 2)[:, -1:],
            layer(x, attn_mask=bias)[..., 1:9].relu()[:, -1],
            layer(x.sin())[-1:],
            shared[:, -1],
            shared,
        )

    def inputs(length):
        return torch.randn(2, 3, length, 4), torch.randn(length, length)

    others = [inputs(2), inputs(40)]
    model = assert_matches(function, *inputs(5), dynamic=[(2,), (0, 1)], others=others)
    queries = re.findall(r"= attention .*? : float32 \(2, 3, (.*?), 4\)", model.graph)
    assert sum(each == "1" or each.startswith("min") for each in queries) == 2, queries


def test_a_soft_cap_is_fused():
    def function(q, k, bias):
        scores = q @ k.mT
        capped = (scores * 0.3 / 5).tanh() * 5
        fused = [capped, capped + bias, (capped / -2).masked_fill(bias < -1, -torch.inf)]
        others = [(scores + bias).tanh(), capped.tanh(), capped * q[..., :1]]
        return [each.softmax(-1) @ k for each in fused + others]

    def inputs(queries, keys):
        return torch.randn(1, 2, queries, 8) * 4, torch.randn(1, 2, keys, 8), torch.randn(keys)

    others = [inputs(1, 300), inputs(70, 200)]
    model = assert_matches(function, *inputs(3, 9), dynamic=[(2,), (2,), (0,)], others=others)
    assert primitives(model)["attention"] == 3


@pytest.mark.parametrize("hidden", [False, -np.inf, np.finfo(np.float32).min])
def test_the_unused_part_of_a_cache_is_not_read(hidden):
    q, k, v = (torch.randn(1, heads, keys, 24) for heads, keys in ((6, 1), (2, 1500), (2, 1500)))
    for begin, end in (0, 1), (0, 700), (290, 1217), (1499, 1500):
        mask = torch.full((1, 1500), hidden)
        mask[:, begin:end] = hidden is False
        poisoned = torch.full_like(v, torch.nan)
        poisoned[:, :, begin:end] = v[:, :, begin:end]
        expected = sdpa(q, k[:, :, begin:end], v[:, :, begin:end], enable_gqa=True)
        assert_close(tw.attention(q, k, poisoned, mask=mask), expected)


class Cache(torch.nn.Module):
    """A run fails after its writes if `pick` is out of range."""

    def __init__(self, capacity):
        super().__init__()
        self.keys = torch.nn.Buffer(torch.zeros(2, capacity, 256), persistent=False)
        self.values = torch.nn.Buffer(torch.zeros(capacity, 3), persistent=False)
        self.calls = torch.nn.Buffer(torch.ones(()))

    def forward(self, x, positions, pick):
        self.keys[:, positions] = x
        self.values.index_copy_(0, positions % len(self.values), x[0, :, :3])
        self.calls += 1
        return (self.keys[:, :, 0] + self.values[:, 0])[pick] * self.calls


def write(*positions, pick=1):
    return torch.randn(2, len(positions), 256), torch.tensor(positions), torch.tensor([pick])


def cache_of(capacity):
    return tw.Model(export(Cache(capacity), *write(0, 1), dynamic=[(1,), (0,), ()])), Cache(
        capacity
    )


def assert_agree(model, oracle, *positions):
    inputs = write(*positions)
    assert_close(model(*inputs), oracle(*inputs))


def test_cloning_resetting_and_failing():
    model, oracle = cache_of(16)
    assert_agree(model, oracle, 2, 0)
    # What a failed run appended is taken back.
    for failing in write(3, 9, pick=2), write(5, 16):
        with pytest.raises(IndexError):
            model(*failing)
        assert_agree(model, oracle, 1)
    assert_agree(model, oracle, -2)
    clone = model.clone()
    assert_agree(clone, oracle, 4)

    # What it overwrote is lost.
    with pytest.raises(IndexError):
        model(*write(0, 15, pick=2))
    for torn in model, model.clone():
        with pytest.raises(ValueError, match="must be reset"):
            torn(*write(1))
        torn.reset()
        assert_agree(torn, Cache(16), 3)
    assert_agree(clone, oracle, 5)


class Stacked(torch.nn.Module):
    def __init__(self):
        super().__init__()
        for name in "indexed", "sliced", "other":
            self.register_buffer(name, torch.zeros(2, 3, 1, 3, 3, 3))

    def forward(self, x, positions):
        for layer in 0, 1:
            self.indexed[layer, 2][:, :, positions] = x
            self.sliced[layer, 1, 0, :, 1:] = x[0]
            x = x + self.indexed[layer, 2, :, :, 1:] + self.sliced[layer, 1, :, :, :2]
        # These put a changed part somewhere else than where it came from.
        self.other[0] = self.other[1].index_copy(3, positions, x.expand(3, -1, -1, -1, -1))
        self.other[1] = self.other[1].index_add(3, positions, self.other[0, :, :, :, :2] + 1).mT
        return self.indexed + self.sliced * 2 + self.other * 3


def test_a_stack_of_caches_is_written_in_place():
    runs = [(torch.randn(1, 3, 2, 3), torch.tensor(each)) for each in ([0, 1], [2, 0], [1, 2])]
    model = assert_matches(Stacked(), *runs[0], others=runs[1:])
    assert len(re.findall(r"= overwrite .* float32", model.graph)) == 2
    assert_close(model(*runs[0]), (oracle := Stacked())(*runs[0]))
    assert_close(model.clone()(*runs[1]), oracle(*runs[1]))
    model.reset()
    assert_close(model(*runs[2]), Stacked()(*runs[2]))


def resident_bytes():
    return int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10


def test_a_clone_takes_memory_only_for_the_filled_part():
    model, oracle = cache_of(8192)
    assert_agree(model, oracle, *range(100))
    before = resident_bytes()
    clones = [model.clone() for _ in range(20)]
    clones[0].reset()
    assert resident_bytes() - before < 16 << 20  # one whole cache

    # This much moves the cache to huge pages.
    assert_agree(model, oracle, *range(100, 5000))
    inputs = write(5000)
    expected = oracle(*inputs)
    with ThreadPoolExecutor(2) as pool:
        for found in pool.map(lambda each: each(*inputs), [model, model.clone()]):
            assert_close(found, expected)
    model.reset()
    assert_agree(model, Cache(8192), 7)


SIZES = {
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "pad_token_id": 0,
}
DECODERS = {
    "Llama": {},
    "Qwen3": {},
    "Mistral": {"sliding_window": 20},
    "Gemma2": {"sliding_window": 20, "attn_logit_softcapping": 0.01},
    "Phi": {},
    "Phi3": {},
}


@pytest.mark.long
@pytest.mark.parametrize("form", ["plain", "decomposed", "float16 cache"])
@pytest.mark.parametrize("name", DECODERS)
def test_the_documented_export(name, form, tmp_path):
    import transformers

    source = Path(__file__).parents[2] / "examples" / "chat" / "export_decoder.py"
    spec = importlib.util.spec_from_file_location(source.stem, source)
    spec.loader.exec_module(example := importlib.util.module_from_spec(spec))
    config = getattr(transformers, f"{name}Config")(**SIZES | DECODERS[name])
    implementation = "eager" if name == "Gemma2" else "sdpa"
    oracle = transformers.AutoModelForCausalLM.from_config(
        config, attn_implementation=implementation
    )
    is_narrow = form == "float16 cache"
    program = example.export_decoder(oracle, 256, torch.float16 if is_narrow else None)
    path = tmp_path / "decoder.pt2"
    torch.export.save(program.run_decompositions() if form == "decomposed" else program, path)

    model, ids = tw.Model(path), torch.randint(50, (1, 150))
    with torch.no_grad():
        expected = oracle(ids).logits
    for start, end in (0, 140), (140, 141), (141, 144), (30, 31):
        found = model(ids[:, start:end], torch.arange(start, end))
        assert_close(found, expected[:, end - 1 : end], 2e-3 if is_narrow else None)
    counts = primitives(model)
    assert (counts["attention"], counts["rotary"], counts["softmax"]) == (2, 4, 0)
    assert len(re.findall(r"= attention .* \(1, 4, (?:1|min\(.*\)), 8\)", model.graph)) == 1
