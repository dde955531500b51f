"""Whole architectures give torch's answers at other sizes, with their attention and norms fused."""

import pytest
import torch
import transformers
from torch import nn

import tw
from support.exporting import assert_close, assert_matches, export, primitives

pytestmark = pytest.mark.filterwarnings("ignore")

SIZES = {
    "vocab_size": 50,
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 24,
    "pad_token_id": 0,
}
DECODER = {"num_key_value_heads": 1, "head_dim": 8, "use_cache": False}
TEXT_MODELS = {
    "DebertaV2Model": {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]},
    "MPNetModel": {},
    "ModernBertModel": {"local_attention": 4, "num_hidden_layers": 2},
    "MixtralModel": {**DECODER, "num_local_experts": 4},
    "Gemma3TextModel": {**DECODER, "sliding_window": 4},
}


class Text(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, mask):
        return self.model(input_ids=ids, attention_mask=mask)[0]


def tokens(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[1:, -2:] = 0
    return torch.randint(3, 50, (batch, length)), mask


@pytest.mark.parametrize("decompose", [False, pytest.param(True, marks=pytest.mark.long)])
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name == "MPNetModel" else pytest.mark.long)
        for name in TEXT_MODELS
    ],
)
def test_text_model(name, decompose):
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    config = kind.config_class(**SIZES | TEXT_MODELS[name])
    model = assert_matches(
        Text(kind(config)),
        *tokens(2, 9),
        dynamic=[(0, 1), (0, 1)],
        others=[tokens(1, 5), tokens(3, 17)],
        decompose=decompose,
    )
    counts = primitives(model)  # a loop over bands has a second attention, for long sequences
    assert counts["attention"] - counts["join_bands"] == config.num_hidden_layers
    assert counts["normalize"] > 0


PAIRWISE_MODELS = {
    "DebertaV2Model": TEXT_MODELS["DebertaV2Model"]
    | {"position_biased_input": False, "position_buckets": 32, "max_relative_positions": 64},
    "MPNetModel": {},
    "T5EncoderModel": {"d_kv": 8, "d_ff": 24},
    "Gemma2Model": {**DECODER, "sliding_window": 200, "attn_implementation": "eager"},
    "GPTNeoModel": {"attention_types": [[["global", "local"], 1]], "use_cache": False},
    "BloomModel": {"use_cache": False},
    "GptOssModel": {**DECODER, "num_local_experts": 2, "num_experts_per_tok": 1},
}


@pytest.mark.long
@pytest.mark.parametrize("decompose", [False, True])
@pytest.mark.parametrize("name", PAIRWISE_MODELS)
def test_terms_for_each_pair_of_tokens_take_linear_memory(name, decompose):
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    sizes = SIZES | {"num_hidden_layers": 2, "max_position_embeddings": 3100}
    module = Text(kind(kind.config_class(**sizes | PAIRWISE_MODELS[name]))).eval()
    path = export(module, *tokens(2, 300), dynamic=[(1,), (1,)], decompose=decompose)
    inputs = tokens(2, 3000)
    # The scores of one layer would take 144 MB.
    with torch.no_grad():
        assert_close(tw.Model(path, max_bytes=70_000_000)(*inputs), module(*inputs))


def test_attention_by_decomposed_einsums_is_fused():
    def attend(q, k, v):
        weights = torch.einsum("bihd,bjhd->bhij", q, k).softmax(-1)
        return torch.einsum("bhij,bjhd->bihd", weights, v)

    operands = torch.randn(3, 2, 5, 3, 4, generator=torch.manual_seed(0))
    assert primitives(assert_matches(attend, *operands, decompose=True))["attention"] == 1
