"""tw.utils.load_weights."""

import io

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

import tw
from support.optimizers import assert_identical
from support.weights import OTHERS, WEIGHTS, assert_refused, named, network, prefixed
from tw.utils import load_weights

OPTIMIZER = {"state": {0: {"exp_avg": torch.ones(4, 2, 1)}}, "param_groups": [{"lr": 0.1}]}


@pytest.mark.parametrize(
    ("saved", "prefix"),
    [
        (WEIGHTS, ""),
        (network(1), ""),
        (prefixed("module._orig_mod.", WEIGHTS), ""),
        ({name.replace("body.", "body._orig_mod."): w for name, w in WEIGHTS.items()}, ""),
        ({"epoch": 3, "optimizer": OPTIMIZER, "model": prefixed("module.", WEIGHTS)}, "model"),
        ({"state_dict": prefixed("resnet.", WEIGHTS)}, "state_dict.resnet"),
        ({"ema": OTHERS, "model": WEIGHTS}, "model"),
        ({"ema": OTHERS, **WEIGHTS}, ""),
        ({"teacher": network(2, classes=9).state_dict(), "student": WEIGHTS}, "student"),
        ([OPTIMIZER, WEIGHTS], "1"),
    ],
)
@pytest.mark.parametrize("in_memory", [False, True])
def test_finds_the_weights(saved, prefix, in_memory, save):
    if in_memory and not isinstance(saved, dict):
        saved, prefix = {"run": saved}, f"run.{prefix}".removesuffix(".")
    report = load_weights(model := network(0), saved if in_memory else save(saved))
    assert_identical(model.state_dict(), WEIGHTS)
    assert (report.prefix, list(report.loaded)) == (prefix, list(WEIGHTS))
    assert not report.missing
    assert not report.mismatched


@pytest.mark.parametrize("suffix", [".pt", ".safetensors", ".npz"])
def test_any_source(suffix, tmp_path):
    tw.save(path := tmp_path / f"weights{suffix}", dict(WEIGHTS))
    in_memory = [{"model": WEIGHTS}, tw.load(path), tw.load(path, framework="numpy")]
    with tw.open(path) as checkpoint:
        for source in (
            str(path),
            path.read_bytes(),
            io.BytesIO(path.read_bytes()),
            checkpoint,
            *in_memory,
        ):
            load_weights(model := network(0), source, strict=True)
            assert_identical(model.state_dict(), WEIGHTS)
        assert len(checkpoint) == len(WEIGHTS)  # it is still open
    path.write_bytes(b"")
    assert_identical(model.state_dict(), WEIGHTS)


@pytest.mark.parametrize(
    "wrap",
    [
        nn.DataParallel,
        torch.compile,
        lambda model: named(body=checkpoint_wrapper(model.body), head=torch.compile(model.head)),
        lambda model: named(backbone=model, extra=nn.Linear(1, 1)),
    ],
)
@pytest.mark.filterwarnings("ignore:.*2 missing. extra")
def test_sees_through_the_models_wrappers(wrap, save):
    load_weights(wrap(model := network(0)), save({"state_dict": WEIGHTS}))
    assert_identical(model.state_dict(), WEIGHTS)


def test_a_module_that_is_named_like_a_wrapper(save):
    def build():
        outer = nn.Linear(2, 2)
        outer.module = nn.Linear(2, 2)
        return outer

    source = build().state_dict()
    for prefix in ("", "module."):
        load_weights(model := build(), save(prefixed(prefix, source)), strict=True)
        assert_identical(model.state_dict(), source)


def test_loads_a_part_of_a_file(save):
    report = load_weights(body := network(0).body, save(WEIGHTS))
    assert_identical(
        prefixed("body.", body.state_dict()), {k: v for k, v in WEIGHTS.items() if "body" in k}
    )
    assert report.ignored == ["head.weight", "head.bias"]


def test_reports_what_does_not_fit(save):
    weights = {name: w for name, w in WEIGHTS.items() if name != "body.conv.bias"}
    path = save({"model": weights | {"old\x1b[2J": torch.ones(1)}, "optimizer": OPTIMIZER})
    model = network(0, classes=10)
    assert_refused(model, path, "saved0.pt.*don't fit.*1 missing: body.conv.bias", strict=True)
    with pytest.warns(UserWarning, match="from model: 1 missing: body.conv.bias.*head.weight is"):
        report = load_weights(model, path)
    assert report.loaded["body.conv.weight"] == "model.body.conv.weight"
    assert report.mismatched == {"head.weight": ((3, 4), (10, 4)), "head.bias": ((3,), (10,))}
    assert report.ignored == ["optimizer.state.0.exp_avg"]
    assert str(report).splitlines() == [
        "loaded 6 tensors from model",
        "1 missing: body.conv.bias",
        r"1 unexpected: model.old\x1b[2J",
        "2 of another shape: head.weight is (3, 4) in the file and (10, 4) in the model, "
        "head.bias is (3,) in the file and (10,) in the model",
    ]
    expected = network(0, classes=10).state_dict() | {name: WEIGHTS[name] for name in report.loaded}
    assert_identical(model.state_dict(), expected)


def test_a_prefix_may_leave_out_wrappers_and_containers(save):
    both = prefixed("module.key.", OTHERS) | prefixed("module.query.", WEIGHTS)
    path = save({"state_dict": both})
    assert_refused(network(0), path, "under state_dict.key, state_dict.query fit equally well")
    for prefix in ("state_dict.query", "query", "state_dict.module.query", "_orig_mod.query"):
        load_weights(model := network(0), path, prefix=prefix, strict=True)
        assert_identical(model.state_dict(), WEIGHTS)
    twice = {"model": both, "net": both, "ema": both}
    assert_refused(model, twice, "any of model.module.key, net.module.key$", prefix="key")


def test_a_dict_may_hold_anything_else():
    saved = {"model": WEIGHTS, "log": np.zeros(2, [("step", "i4")]), "names": np.array(["a"])}
    saved["self"] = [saved]
    report = load_weights(model := network(0), saved, strict=True)
    assert report.ignored == ["log"]
    assert_identical(model.state_dict(), WEIGHTS)


def test_an_old_file_without_counts_of_batches_is_complete(save):
    old = {name: w for name, w in WEIGHTS.items() if "num_batches" not in name}
    network(0).load_state_dict(old, strict=True)
    assert list(load_weights(network(0), save(old), strict=True).loaded) == list(old)


def test_a_tie_needs_a_prefix(save):
    path, model = save({"a": OTHERS, "b": WEIGHTS, "model": {"x": torch.ones(1)}}), network(0)
    assert_refused(model, path, "under a, b fit equally well; choose with prefix=")
    assert_refused(model, path, "no tensor is under prefix 'c'", prefix="c")
    assert_refused(model, path, "no names agree", prefix="")
    assert load_weights(model, path, prefix="b.").prefix == "b"
    assert_identical(model.state_dict(), WEIGHTS)
    twins = named(left=network(0), right=network(0))
    assert_refused(twins, save(WEIGHTS), "the model's left, right equally well")


@pytest.mark.parametrize(
    ("model", "saved"),
    [
        (network(0), {"epoch": 3}),
        (network(0), prefixed("other.", network(1).head.state_dict())),
        (network(0), network(1).head.state_dict()),
        (named(decoder=network(0)), prefixed("encoder.", WEIGHTS)),
        (nn.Linear(4, 9), network(1).head.state_dict()),
        (nn.BatchNorm1d(2), nn.BatchNorm1d(3).state_dict()),
        (nn.ReLU(), WEIGHTS),
    ],
)
def test_loading_nothing_is_an_error(model, saved, save):
    assert_refused(model, save(saved), "saved0.pt': nothing to load")


def test_tied_weights(save):
    model = named(first=nn.Linear(2, 2, bias=False), second=nn.Linear(2, 2, bias=False))
    model.second.weight = model.first.weight
    load_weights(model, save({"second.weight": torch.eye(2)}), strict=True)
    assert_identical(model.first.weight, torch.eye(2))
    with pytest.warns(UserWarning, match="differ, but the model ties them"):
        load_weights(model, save({"first.weight": torch.eye(2), "second.weight": torch.ones(2, 2)}))


def test_keeps_the_models_dtype_and_fills_lazy_and_normalized_layers(save):
    source = named(lazy=nn.Linear(3, 2), normed=nn.utils.spectral_norm(nn.Linear(2, 2))).half()
    model = named(lazy=nn.LazyLinear(2), normed=nn.utils.spectral_norm(nn.Linear(2, 2)))
    load_weights(model, save(source.state_dict()), strict=True)
    assert_identical(model.state_dict(), source.float().state_dict())


def test_missing_tensors_give_the_caller_a_warning(recwarn):
    load_weights(network(0), WEIGHTS | {"extra": torch.ones(1)})
    assert not recwarn
    load_weights(network(0), prefixed("body.", network(1).body.state_dict()))
    (warning,) = recwarn
    assert "2 missing: head.weight, head.bias" in str(warning.message)
    assert warning.filename == __file__


@pytest.mark.filterwarnings("error")
def test_a_warning_that_is_an_error_changes_nothing():
    with pytest.raises(UserWarning, match="missing"):
        load_weights(model := network(0), {"head.weight": WEIGHTS["head.weight"]})
    assert_identical(model.state_dict(), network(0).state_dict())


def test_a_load_that_the_model_stops_halfway_changes_nothing():
    class Picky(nn.Linear):
        def _load_from_state_dict(self, *arguments):
            raise RuntimeError("not these")

    hooked, subclassed = network(0), network(0)
    hooked.register_load_state_dict_post_hook(Picky._load_from_state_dict)
    subclassed.head.__class__ = Picky
    for model in (hooked, subclassed):
        with pytest.raises(RuntimeError, match="not these"):
            load_weights(model, WEIGHTS)
        assert_identical(model.state_dict(), network(0).state_dict())


def test_a_tensor_that_cannot_be_written_changes_nothing():
    model = network(0)
    model.head.bias = nn.Parameter(torch.zeros(1).expand(3))
    assert_refused(model, WEIGHTS, "'head.bias' can't be written to, since it is expanded")
    with torch.inference_mode():
        model.head = nn.Linear(4, 3)
    assert_refused(model, WEIGHTS, "'head.weight' .* made in inference mode")


def test_a_damaged_file_changes_nothing(save):
    content = bytearray(save(WEIGHTS).read_bytes())
    content[content.index(WEIGHTS["head.bias"].numpy().tobytes())] ^= 1
    assert_refused(network(0), content, "(?i)checksum|CRC")


def test_bad_arguments(save):
    path = save(WEIGHTS)
    assert_refused(network(0), path.with_name("absent.pt"), "absent.pt")
    assert_refused(network(0), path, "prefix must be", prefix=1)
    with pytest.raises(TypeError, match="model must be"):
        load_weights(path, network(0))
    with pytest.raises(ValueError, match=r"meta device; call model\.to_empty"):
        load_weights(network(0).to("meta"), path)
