"""How a model holds its weights: as a checkpoint's codes, quantized at loading, or tied."""

import gguf
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tw
from support import coded
from support.exporting import Function, assert_close, assert_matches, export, primitives
from support.gguf_files import Type, values_of, write_gguf

WIDTH, WORDS = 64, 200
IDS = torch.tensor([[1, 199, 2, 0, 64], [0, 3, 3, 77, 150]])
# A product with codes also rounds its input to 8 bits.
ROUNDED_INPUTS = 0.02


class Decoder(nn.Module):
    """The layers of a language model, without its attention."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed = nn.Embedding(WORDS, WIDTH)
        self.q, self.k, self.v, self.gate, self.up, self.down = (
            nn.Linear(WIDTH, WIDTH, bias=index == 0) for index in range(6)
        )
        self.head = nn.Linear(WIDTH, WORDS, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, ids):
        words = self.embed(ids)
        x = self.q(words) * 0.5 + self.k(words) * self.v(words)
        x = x + self.down(F.silu(self.gate(x)) * self.up(x))
        return words, self.head(x) / 3


class Views(nn.Module):
    """Products by the rows of weights, in the ways in which programs take them."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.fused, self.first, self.second, self.left, self.normed = (
            nn.Parameter(torch.randn(96, WIDTH)) for _ in range(5)
        )
        self.stack, self.experts = (nn.Parameter(torch.randn(4, 32, WIDTH)) for _ in range(2))
        self.norm = nn.BatchNorm1d(96)
        self.norm.running_var.uniform_(0.5, 2)

    def forward(self, x, picks):
        heads = self.fused.view(2, 3, 16, WIDTH)
        return (
            F.linear(x, heads[:, 0].reshape(32, WIDTH)),
            F.linear(x + 1, heads[:, 1:].reshape(64, WIDTH)),
            F.linear(x + 2, torch.cat([self.first[16:], self.second[::2]])),
            self.left @ x.T,
            self.norm(F.linear(x + 3, self.normed)),
            (x @ self.stack.mT).relu(),
            torch.bmm(self.experts[picks], x[..., None]),
        )


def quantized_checkpoint(path, module, kinds=()):
    """Write the matrices as Q8_0 or as their type in `kinds`, and give `module` their values."""
    state = module.state_dict()
    tensors = {name: each.float().numpy() for name, each in state.items() if each.ndim == 1}
    for name, weight in module.named_parameters():
        if weight.ndim >= 2:
            kind = dict(kinds).get(name, Type.Q8_0)
            tensors[name] = gguf.quantize(weight.float().numpy(), kind), kind
            weight.copy_(torch.from_numpy(values_of(*tensors[name])))
    return write_gguf(path, tensors)


def elements(module):
    return sum(weight.numel() for weight in module.parameters())


@pytest.mark.parametrize(
    ("dtype", "decompose"),
    [
        (torch.float32, False),
        (torch.bfloat16, False),
        pytest.param(torch.float16, True, marks=pytest.mark.long),
        pytest.param(torch.float32, True, marks=pytest.mark.long),
    ],
)
def test_codes_are_kept(tmp_path, dtype, decompose):
    decoder = Decoder().to(dtype).requires_grad_(False)
    path = export(decoder, IDS, decompose=decompose)
    weights = quantized_checkpoint(tmp_path / "a.gguf", decoder, {"k.weight": Type.Q4_1})
    words, logits = decoder(IDS)
    for options in {}, {"optimize": False}, {"quantize": "int8"}:
        model = tw.Model(path, weights, max_bytes=int(1.4 * elements(decoder)), **options)
        assert torch.equal(model(IDS)[0], words)
        assert_close(model(IDS)[1], logits, ROUNDED_INPUTS)
    assert primitives(model)["matmul"] == 5  # Q and V; K; gate and up; down; the head
    smaller = tw.Model(path, weights, "int4", max_bytes=int(0.9 * elements(decoder)))
    assert_close(smaller(IDS)[1], logits, 0.1)
    with pytest.raises(tw.LimitError, match="constants"):
        tw.Model(path, weights, max_bytes=elements(decoder))
    with pytest.raises(IndexError, match=r"'ids'.*index 200 is out of range"):
        model(IDS + 1)


@pytest.mark.parametrize(
    ("make", "config"), [(coded.gptq_layer, coded.GPTQ), (coded.fp8_layer, coded.FP8)]
)
def test_what_a_quantizer_adds_is_not_left_over(tmp_path, make, config):
    outputs, inputs = coded.SHAPE
    x = torch.randn(3, inputs)
    path = export(nn.Sequential(nn.Linear(inputs, outputs, bias=False)), x)
    parts, weight = make("0.")
    zeros, one = torch.zeros(outputs, dtype=torch.float16), torch.ones(())
    spare = {"0.bias": zeros, "0.input_scale": one, "attention.k_scale": one}
    model = tw.Model(path, coded.write_folder(tmp_path, parts | spare, config))
    assert_close(model(x), x @ torch.from_numpy(weight).T, ROUNDED_INPUTS)
    for name, needed in ("0.bias", zeros + 1), ("act.scales", one):
        with pytest.raises(ValueError, match=f"left over: '{name}'"):
            tw.Model(path, coded.write_folder(tmp_path, parts | {name: needed}, config))


def test_a_wrapped_program_takes_its_own_codes():
    def parts():
        return {"weight": torch.randint(-9, 9, (4, 8)).char(), "weight_scale": torch.rand(4, 1)}

    layer = Function(
        lambda x: F.linear(x, layer.weight * layer.weight_scale),
        **{name: nn.Buffer(part) for name, part in parts().items()},
    )
    x, others = torch.randn(3, 8), parts()
    model = tw.Model(export(nn.Sequential(layer), x), others)
    assert_close(model(x), x @ (others["weight"] * others["weight_scale"]).T)


def test_views_of_codes_stay_small(tmp_path):
    views = Views().eval().requires_grad_(False)
    inputs = torch.randn(3, WIDTH), torch.tensor([3, 0, -2])
    path = export(views, *inputs)
    floats = views(*inputs)
    model = tw.Model(path, quantize="int8", max_bytes=2 * elements(views))
    assert_close(model(*inputs), floats, ROUNDED_INPUTS)

    weights = quantized_checkpoint(tmp_path / "a.gguf", views, {"experts": Type.Q5_0})
    model = tw.Model(path, weights, max_bytes=int(1.2 * elements(views)))
    assert_close(model(*inputs), views(*inputs), ROUNDED_INPUTS)
    with pytest.raises(IndexError, match="index 4 is out of range"):
        model(inputs[0], inputs[1] + 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_tied_head_of_floats_is_one_copy(dtype):
    embed = nn.Embedding(301, 37, dtype=dtype)
    module = Function(lambda ids: (embed(ids), F.linear(embed(ids), embed.weight) * 2), embed=embed)
    ids = torch.tensor([0, 300, 17, 288, 16])
    assert_matches(module, ids)
    model = tw.Model(export(module, ids), max_bytes=int(1.2 * embed.weight.nbytes))
    assert torch.equal(model(ids)[0], embed.weight[ids])


@pytest.mark.parametrize("quantize", ["int8", "int4"])
def test_quantized_layers_give_what_linear_gives(quantize):
    decoder = Decoder().requires_grad_(False)
    model = tw.Model(export(decoder, IDS), quantize=quantize, max_bytes=2 * elements(decoder))

    def layer(name, quantize=quantize):
        part = getattr(decoder, name)
        return tw.Linear(part.weight, part.bias, quantize=quantize)

    words, logits = model(IDS)
    assert_close(words, decoder.embed(IDS), 0.005)
    x = layer("q")(words) * 0.5 + layer("k")(words) * layer("v")(words)
    x = x + layer("down")(F.silu(layer("gate")(x)) * layer("up")(x))
    assert_close(logits, layer("head", "int8")(x) / 3, 0.003)


def test_only_layers_are_quantized():
    def products(x):
        angles = torch.outer(torch.arange(64.0), torch.arange(64.0)) / 10
        computed = torch.nn.functional.normalize(module.weight)
        return x @ angles.cos(), x @ module.basis, module.narrow(x), x @ computed, x @ module.weight

    module = Function(
        products,
        basis=nn.Buffer(torch.randn(64, 64)),
        narrow=nn.Linear(64, 8),
        weight=nn.Parameter(torch.randn(64, 64)),
    ).requires_grad_(False)
    x = torch.randn(3, 64)
    found, expected = tw.Model(export(module, x), quantize="int4")(x), module(x)
    assert_close(found[:3], expected[:3])
    for ours, theirs in zip(found[3:], expected[3:], strict=True):
        assert 0.02 < (ours - theirs).norm() / theirs.norm() < 0.15


def test_a_vocabulary_takes_4_bits_and_its_head_6():
    embed, middle, head = nn.Embedding(8192, 32), nn.Linear(32, 8192), nn.Linear(32, 8192)

    def layers(ids, x):
        return embed(ids), head(x), F.linear(hidden := middle(x), module.last), hidden

    module = Function(
        layers, embed=embed, middle=middle, head=head, last=nn.Parameter(torch.randn(2, 8192))
    ).requires_grad_(False)
    inputs = torch.arange(8000, 8100), torch.randn(9, 32)
    pairs = zip(
        tw.Model(export(module, *inputs), quantize="int4")(*inputs), module(*inputs), strict=True
    )
    words, logits, _, hidden = ((ours - theirs).norm() / theirs.norm() for ours, theirs in pairs)
    assert 0.04 < words < 0.1
    assert 0.04 < hidden < 0.1
    assert 0.01 < logits < 0.025
