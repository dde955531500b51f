"""Model(weights=) takes a GGUF under transformers' names, and undoes the converter's changes."""

import gguf
import numpy as np
import pytest
import torch
import transformers

import tw
from support.exporting import assert_close, export
from support.gguf_files import Type, write_gguf, write_model
from tw._cli import main

SIZES = {
    "vocab_size": 40,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "pad_token_id": None,
    "bos_token_id": None,
    "eos_token_id": None,
}
LLAMA_3 = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
ONE = torch.ones(())


def decoder(family, **settings):
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(**SIZES | settings)
    model = getattr(transformers, f"{family}ForCausalLM")(config)
    for parameter in model.parameters():  # as initialised, norms and biases are constant
        parameter.data += 0.2 * torch.randn_like(parameter)
    return model.eval()


class Weights(torch.nn.Module):
    """Returns the weights of the model that it wraps, which exports much faster than running it."""

    def __init__(self, model):
        super().__init__()
        self.wrapped = model

    def forward(self, one):
        return {name: one * weight for name, weight in self.wrapped.named_parameters()}


class Frequencies(Weights):
    def forward(self, one):
        return one * self.wrapped.model.rotary_emb.inv_freq


class Logits(Weights):
    def forward(self, ids):
        return self.wrapped(ids, use_cache=False).logits


def assert_gives(program, weights, state, dtype=torch.float32):
    found = tw.Model(program, weights=weights)(ONE)
    assert found.keys() == state.keys()
    for name, values in state.items():
        assert torch.equal(found[name], torch.from_numpy(values).to(dtype)), name


def mixed(name):
    kinds = {"attn_q": Type.Q4_0, "attn_k": Type.F16, "token_embd": Type.Q5_1}
    return kinds.get(name.split(".")[-2], Type.Q8_0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gguf"


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        (
            "Llama",
            {"attention_bias": True, "mlp_bias": True, "head_dim": 24, "num_key_value_heads": 1},
        ),
        ("Qwen3", {"head_dim": 8, "tie_word_embeddings": True}),
        pytest.param("Qwen2", {"num_hidden_layers": 11}, marks=pytest.mark.long),
        pytest.param("Mistral", {}, marks=pytest.mark.long),
        pytest.param("SmolLM3", {}, marks=pytest.mark.long),
    ],
)
def test_every_weight_is_put_back(path, family, settings):
    model = decoder(family, **settings)
    program, state = export(Weights(model), ONE), write_model(path, model, mixed)
    assert_gives(program, path, state)
    converted = path.with_suffix(".safetensors")
    assert main(["convert", str(path), str(converted)]) == 0
    assert_gives(program, converted, state)


@pytest.fixture(scope="module")
def tied():
    return decoder("Llama", tie_word_embeddings=True)


def test_a_tied_head(path, tied):
    program = export(Weights(tied), ONE)
    embedding = tied.lm_head.weight.detach().numpy()

    def write(head):
        extra = {"output.weight": (gguf.quantize(head, Type.Q8_0), Type.Q8_0)}
        return write_model(path, tied, mixed, extra=extra), gguf.dequantize(*extra["output.weight"])

    # Qwen's own files store a tied head again, in a more precise type than the embedding's.
    state, head = write(embedding)
    assert_gives(program, path, state | {"model.embed_tokens.weight": head})
    write(embedding[::-1].copy())
    with pytest.raises(tw.Error, match="to which the program ties it"):
        tw.Model(program, weights=path)

    state = write_model(path, tied, mixed)
    untied = export(Weights(decoder("Llama").bfloat16()), ONE)
    state["lm_head.weight"] = state["model.embed_tokens.weight"]
    assert_gives(untied, path, state, torch.bfloat16)


def test_files_that_would_be_misread(path, tied):
    program = export(Weights(tied), ONE)
    for options, cause in [
        ({"architecture": "gemma"}, "architecture is 'gemma'.*llama"),
        ({"metadata": {"attention.head_count": None}}, "attn_q.*head_count"),
        ({"metadata": {"attention.head_count_kv": 3}}, "attn_k.*head_count_kv"),
        ({"metadata": {"attention.head_count_kv": [2]}}, "attn_k.*head_count_kv"),
        ({"extra": {"blk.0.attn_q.scale": np.ones(1, "f4")}}, "left over: 'blk.0.attn_q.scale'"),
    ]:
        write_model(path, tied, **options)
        with pytest.raises(tw.Error, match=cause):
            tw.Model(program, weights=path)


def test_a_program_with_the_files_own_names(path):
    model = torch.nn.ModuleDict({"token_embd": torch.nn.Linear(2, 3, bias=False)})
    values = np.arange(6, dtype="f4").reshape(3, 2)
    wrapper = Weights(model)
    wrapper.token_embd = model.token_embd
    write_gguf(path, {"token_embd.weight": values}, architecture="own")
    assert_gives(export(wrapper, ONE), path, {"token_embd.weight": values})


def export_on_meta(wrapper, model, example, path):
    with torch.device("meta"):
        empty = wrapper(type(model)(model.config))
    torch.export.save(torch.export.export(empty, (example.to("meta"),)), path)
    return path


def test_a_program_from_the_meta_device_gets_its_rotary_frequencies(path):
    plain = decoder("Llama", rope_parameters={"rope_type": "default", "rope_theta": 500.0})
    program = export_on_meta(Frequencies, plain, ONE, path.with_suffix(".pt2"))
    unscaled = plain.model.rotary_emb.inv_freq
    scaled = decoder("Llama", rope_parameters=LLAMA_3).model.rotary_emb.inv_freq
    for expected, options in [
        (unscaled, {}),
        (scaled, {"extra": {"rope_freqs.weight": (unscaled / scaled).numpy()}}),
        (unscaled / 4, {"metadata": {"rope.scaling.type": "linear", "rope.scaling.factor": 4.0}}),
    ]:
        write_model(path, plain, **options)
        found = tw.Model(program, weights=path)(ONE)
        torch.testing.assert_close(found, expected, rtol=3e-7, atol=0)
    write_model(path, plain, metadata={"rope.scaling.type": "yarn"})
    with pytest.raises(tw.Error, match=r"no values for .*inv_freq"):
        tw.Model(program, weights=path)


@pytest.mark.long
@pytest.mark.parametrize("family", ["Llama", "Qwen2", "Qwen3"])
@pytest.mark.parametrize("kind", [None, Type.Q8_0, Type.Q4_0])
def test_logits(path, family, kind):
    model = decoder(family, num_hidden_layers=2, head_dim=16, tie_word_embeddings=family != "Qwen2")
    state = write_model(path, model, lambda _: kind)
    model.load_state_dict({name: torch.from_numpy(x) for name, x in state.items()}, strict=False)
    ids = torch.arange(20)[None]
    program = export_on_meta(Logits, model, ids, path.with_suffix(".pt2"))
    # Products with quantized weights round their other operand to 8 bits.
    tolerance = 0.05 if kind else None
    assert_close(tw.Model(program, weights=path)(ids), Logits(model)(ids).detach(), tolerance)
