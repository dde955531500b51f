"""Code that was written for plain tensors gives the same values and gradients on marked ones."""

import copy
import dataclasses
import warnings

import pytest
import torch
from torch import distributions, nn
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import tw.batch as bt
import tw.nn
import tw.ops

pytestmark = pytest.mark.pure

# A batch of 1, batches that equal other sizes, and one that equals none.
BATCHES = [1, 2, 3, 4, 5]


def operands(n, marked):
    torch.manual_seed(0)
    corners = torch.rand(2, n, 2) * 4
    boxes, others = torch.cat([corners, corners + 1 + torch.rand(2, n, 2) * 3], 2)
    with_channel = {
        **{name: torch.rand(n, 3, 4, 4) for name in ("x", "y")},
        **{name: torch.rand(n, 3, 12, 12) for name in ("big", "big2")},
        **{name: torch.rand(n, 4) for name in ("a", "b", "c")},
        "flow": torch.randn(n, 2, 4, 4),
        "offset": torch.randn(n, 18, 2, 2),
        "mask": torch.rand(n, 9, 2, 2),
        "bands": torch.rand(n, 4, 2, 2),
    }
    without_channel = {
        "boxes": boxes.clone(),
        "others": others.clone(),
        "rois": torch.cat([torch.arange(n)[:, None], boxes], 1),
        "scores": torch.rand(n),
        "labels": torch.randint(3, (n,)),
        "classes": torch.randint(3, (n, 4, 4)),
        "signs": torch.randint(2, (n,)) * 2 - 1,
        "several": torch.randint(1, 4, (n, 4)),
        "tokens": torch.rand(n, 4, 4),
        "positions": torch.randint(9, (n, 4)),
    }
    given = with_channel | without_channel
    if marked:
        given = {
            name: bt.batch_tensor(value).with_channel_dim(1 if name in with_channel else None)
            for name, value in given.items()
        }
    return {name: value.requires_grad_(value.is_floating_point()) for name, value in given.items()}


def measured(metric, *batch):
    metric.update(*batch)
    result = metric.compute()
    return list(vars(result).values()) if dataclasses.is_dataclass(result) else result


def outcome(call, function, n, marked):
    """The results of a call, and the gradients of all operands."""
    given = operands(n, marked)
    names = {"f": function, "n": n, "torch": torch, "measured": measured, **given}
    results = tree_leaves(eval(call, names))
    tracked = [result for result in results if getattr(result, "requires_grad", False)]
    if tracked:
        torch.autograd.backward(tracked, [torch.rand(result.size()) for result in tracked])
    values = [*results, *[value.grad for value in given.values()]]
    return [value.plain() if isinstance(value, bt.Tensor) else value for value in values]


def assert_same_outcome(call, function):
    for n in BATCHES:
        results = [outcome(call, function, n, marked) for marked in (True, False)]
        assert_close(*results, rtol=0, atol=0, equal_nan=True, msg=f"batch {n}: {{}}".format)


def each(names, call):
    return dict.fromkeys(names.split(), call)


REDUCED = "[f({}, reduction=r) for r in ('none', 'mean', 'sum')]"
IOUS = "box_iou complete_box_iou distance_box_iou generalized_box_iou"
LIBTW = {
    **each(IOUS, "f(boxes, others), f(boxes, others[:1]), f(boxes, torch.rand(n, 4))"),
    **each((IOUS + " ").replace(" ", "_loss "), REDUCED.format("boxes, others")),
    **each("charbonnier_loss sigmoid_focal_loss", REDUCED.format("x, y.detach()")),
    **each("rgb_to_ycbcr ycbcr_to_rgb haar_dwt", "f(x), f(x[0])"),
    "batched_nms": "f(boxes, scores, labels, 0.1)",
    "box_convert": "f(boxes, 'xyxy', 'cxcywh'), f(boxes, 'xywh', 'xyxy')",
    "deform_conv2d": "f(x, offset, torch.rand(3, 3, 3, 3), torch.rand(3), mask=mask)",
    "dice_loss": REDUCED.format("x, classes, ignore_index=2") + ", f(x, y.detach())",
    "flow_warp": "f(x, flow), f(x, flow, mode='nearest', padding_mode='border')",
    "haar_idwt": "f(bands)",
    "local_correlation": "f(x, y, 1)",
    "ms_ssim": "f(big, big2, 1, window_size=3, weights=(0.5, 0.5))",
    "nms": "f(boxes, scores, 0.1)",
    "psnr": "f(x, y, 1)",
    "roi_align": "f(big, rois, 2), f(big, [boxes] * n, (3, 4), sampling_ratio=2, aligned=True)",
    "soft_nms": "f(boxes, scores), f(boxes, scores, method='linear', idxs=labels)",
    "ssim": "f(big, big2, 1, window_size=3)",
    "ConfusionMatrix": "measured(f(3), y.argmax(1), classes), measured(f(4), a.argmax(1), labels)",
    "DeformConv2d": "f(3, 3, 3)(x, offset, mask)",
    "DropPath": "f(0.5)(x), f(0.5)(scores)",
    "LayerNorm2d": "f(3)(x)",
    "MeanAveragePrecision": """measured(f(), [{"boxes": boxes, "labels": labels, "scores": scores}],
        [{"boxes": boxes + 0.2, "labels": labels}])""",
    "MSSSIM": "measured(f(1, window_size=3, weights=(0.5, 0.5)), big, big2)",
    "PSNR": "measured(f(1), x, y)",
    "RotaryEmbedding": "f(4)(x), f(4, interleaved=False)(tokens), f(4)(tokens, positions)",
    "SqueezeExcitation": "f(3, 2)(x)",
    "SSIM": "measured(f(1, window_size=3), big, big2)",
    "SwiGLU": "f(4, 3)(tokens)",
}
PUBLIC = {name: getattr(module, name) for module in (tw.ops, tw.nn) for name in module.__all__}


# A dataclass is the result of a metric, and is compared in that metric's case.
@pytest.mark.parametrize("name", [n for n in PUBLIC if not dataclasses.is_dataclass(PUBLIC[n])])
def test_libtws_operators_layers_and_metrics(name):
    assert_same_outcome(LIBTW[name], PUBLIC[name])


LOSSES = {
    **each("BCELoss HuberLoss KLDivLoss PoissonNLLLoss", "(x, y)"),
    **each("L1Loss MSELoss SmoothL1Loss", "(scores[:, None], a.sum(1))"),
    **each("CrossEntropyLoss NLLLoss", "(x, classes)"),
    **each("TripletMarginLoss TripletMarginWithDistanceLoss", "(a, b, c)"),
    **each("BCEWithLogitsLoss MultiLabelSoftMarginLoss", "(a, b)"),
    "CosineEmbeddingLoss": "(a, b, signs)",
    "CTCLoss": "(tokens.transpose(0, 1).log_softmax(2), several[:, :2], labels * 0 + 4, signs**2)",
    "GaussianNLLLoss": "(a, b, scores)",
    "HingeEmbeddingLoss": "(scores, signs)",
    "MarginRankingLoss": "(scores, a.sum(1), signs)",
    "MultiLabelMarginLoss": "(a, several)",
    "MultiMarginLoss": "(a, labels)",
    "SoftMarginLoss": "(scores, signs)",
}
WHOLE_CALLS = {
    "AdaptiveLogSoftmaxWithLoss": "tuple(f(4, 4, [2], 1)(a, labels))",
    "LinearCrossEntropyLoss": "f(4, 3)(a, labels)",
}


@pytest.mark.parametrize("n", BATCHES)
def test_kl_divergences_of_multivariate_normals(n):
    def divergences(mean, variance):
        full = distributions.MultivariateNormal(mean, variance.diag_embed())
        low_rank = distributions.LowRankMultivariateNormal(-mean, mean[..., None], variance)
        prior = distributions.MultivariateNormal(torch.zeros(3), torch.eye(3))
        pairs = (full, prior), (low_rank, full), (full, low_rank), (low_rank, low_rank)
        return torch.stack([distributions.kl_divergence(p, q) for p, q in pairs])

    torch.manual_seed(0)
    plain = torch.rand(n, 3), torch.rand(n, 3) + 1
    assert_close(divergences(*map(bt.batch_tensor, plain)).plain(), divergences(*plain))


@pytest.mark.parametrize("name", [name for name in dir(nn) if name.endswith("Loss")])
def test_torchs_losses(name):
    call = WHOLE_CALLS.get(name) or f"[f(reduction=r){LOSSES[name]} for r in ('none', 'mean')]"
    with warnings.catch_warnings(action="ignore"):  # some warn of broadcasting
        assert_same_outcome(call, getattr(nn, name))


TEXT = {"vocab_size": 16, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
WIDE = {**TEXT, "intermediate_size": 8}
IMAGE = {**WIDE, "image_size": 4, "patch_size": 2}
GROUPED = {**WIDE, "num_key_value_heads": 1}
MODELS = {
    "GPT2LMHeadModel": {**TEXT, "bos_token_id": 0, "eos_token_id": 0},
    "LlamaForCausalLM": GROUPED,
    "BertForMaskedLM": WIDE,
    "T5ForConditionalGeneration": {**TEXT, "d_kv": 4, "d_ff": 8, "decoder_start_token_id": 0},
    "ViTForImageClassification": IMAGE,
    "CLIPModel": {"text_config": WIDE, "vision_config": IMAGE, "projection_dim": 4},
}
MORE_MODELS = {
    "MixtralForCausalLM": {**GROUPED, "num_local_experts": 4, "output_router_logits": True},
    "Gemma2ForCausalLM": {**GROUPED, "head_dim": 4, "sliding_window": 2},
    "BloomForCausalLM": TEXT,
    "DebertaV2ForMaskedLM": {**WIDE, "relative_attention": True},
    "MambaForCausalLM": {**TEXT, "state_size": 4},
    "XLNetLMHeadModel": {"vocab_size": 16, "d_model": 8, "n_layer": 1, "n_head": 2, "d_inner": 8},
    "SiglipModel": {"text_config": WIDE, "vision_config": IMAGE},
    "ConvNextForImageClassification": {"num_stages": 1, "hidden_sizes": [4], "depths": [1]},
}


def batch_for(name, n):
    tokens, images = torch.randint(1, 16, (n, 4)), torch.rand(n, 3, 4, 4)
    mask = (torch.arange(4) < 4 - torch.arange(1, n + 1)[:, None] % 3).long()
    if name.endswith("ImageClassification"):
        return {"pixel_values": images, "labels": torch.randint(2, (n,))}
    rest = {"pixel_values": images} if "vision_config" in (MODELS | MORE_MODELS)[name] else {}
    labels = {} if rest else {"labels": tokens.masked_fill(mask == 0, -100)}
    return {"input_ids": tokens, "attention_mask": mask, **rest, **labels}


def training_step(model, batch):
    model = copy.deepcopy(model)
    optimizer = torch.optim.AdamW(model.parameters())
    torch.manual_seed(0)
    loss = model(**batch, **({} if "labels" in batch else {"return_loss": True})).loss
    loss.backward()
    optimizer.step()
    return loss.item(), [weight.grad for weight in model.parameters()], model.state_dict()


@pytest.mark.newest_torch
@pytest.mark.parametrize(
    "name", [*MODELS, *[pytest.param(name, marks=pytest.mark.long) for name in MORE_MODELS]]
)
def test_a_training_step_of_a_transformers_model(name):
    import transformers  # here, since it takes seconds

    kind = getattr(transformers, name)
    for attention in ("eager", "sdpa") if kind._supports_sdpa else ("eager",):
        torch.manual_seed(0)
        options = copy.deepcopy((MODELS | MORE_MODELS)[name])
        model = kind(kind.config_class(**options, attn_implementation=attention)).train()
        for n in (1, 2, 3, 4):
            plain = batch_for(name, n)
            marked = {
                key: bt.batch_tensor(value).with_channel_dim(1 if value.dim() == 4 else None)
                for key, value in plain.items()
            }
            assert_close(training_step(model, marked), training_step(model, plain), rtol=0, atol=0)
