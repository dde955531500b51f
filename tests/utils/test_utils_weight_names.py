"""Which of a file's tensors tw.utils.load_weights takes, and under which names."""

import re

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize

from support.optimizers import assert_identical
from support.weights import OTHERS, WEIGHTS, assert_refused, named, network, prefixed
from tw.utils import load_weights

MOST = {name: weight for name, weight in WEIGHTS.items() if name != "head.bias"}
FEW = {"head.bias": WEIGHTS["head.bias"]}
NEW_HEAD = network(1, classes=9).state_dict()


@pytest.mark.parametrize(
    "copy",
    ["teacher", "ema", "model_ema", "state_dict_ema", "EMAModel", "swa.module", "target_net"],
)
@pytest.mark.parametrize("place", ["", "model.", "state_dict.student.", "generator."])
@pytest.mark.parametrize("own", [MOST, FEW, NEW_HEAD], ids=["most", "few", "new-head"])
def test_the_models_own_weights_win_over_a_fuller_copy(copy, place, own):
    with pytest.warns(UserWarning, match="only part of the model"):
        report = load_weights(model := network(0), {copy: OTHERS, **prefixed(place, own)})
    fitting = {name: weight for name, weight in own.items() if weight.shape == OTHERS[name].shape}
    assert_identical(model.state_dict(), network(0).state_dict() | fitting)
    assert report.prefix == place.removesuffix(".")


@pytest.mark.filterwarnings("ignore:.*only part")
def test_a_usual_key_wins_over_an_unknown_one():
    assert load_weights(network(0), {"frozen": OTHERS, "model": MOST}).prefix == "model"


def wider():
    return named(body=named(conv=nn.Conv1d(2, 5, 1), norm=nn.BatchNorm1d(5)), head=nn.Linear(5, 3))


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ({"online": MOST, "frozen": OTHERS}, "under frozen, online may each be the model's own"),
        ({"model": FEW, "frozen": OTHERS}, "under frozen, model may each"),
        ({**MOST, "block": OTHERS}, "under the top level, block may each"),
        ({"ema": MOST, "teacher": OTHERS}, "under ema, teacher may each"),
        ({"model": wider(), "teacher": OTHERS}, "under model don't fit .* under teacher are"),
        ({**wider().state_dict(), "ema": OTHERS}, "under the top level don't fit"),
        ({"student": {"x": torch.ones(1)}, "teacher": OTHERS}, "under student don't fit"),
    ],
)
def test_an_unclear_choice_is_an_error(saved, message):
    assert_refused(network(0), saved, f"{message}.*choose with prefix=")


@pytest.mark.parametrize(
    ("saved", "prefix"),
    [
        ({"ema": WEIGHTS, "step": torch.tensor(3), "optimizer": {"lr": torch.ones(1)}}, None),
        ({"generator_ema": WEIGHTS, "discriminator": wider()}, None),
        ({"generator": WEIGHTS, "model": wider()}, None),
        ({"teacher": WEIGHTS, "model": OTHERS}, "teacher"),
    ],
)
def test_other_places_load_if_nothing_else_fits_or_on_request(saved, prefix):
    load_weights(model := network(0), saved, prefix=prefix, strict=True)
    assert_identical(model.state_dict(), WEIGHTS)


@pytest.mark.parametrize(
    "norms",
    [
        (nn.utils.weight_norm, parametrizations.weight_norm),
        (nn.utils.spectral_norm, parametrizations.spectral_norm),
    ],
    ids=["weight", "spectral"],
)
@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("nest", [lambda layer: layer, lambda layer: named(conv=layer)])
@pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")
def test_either_implementation_of_a_norm_loads_the_other(norms, direction, nest, save):
    torch.manual_seed(0)
    source, model = (nest(norm(nn.Conv1d(3, 4, 2))).eval() for norm in norms[::direction])
    for param in source.parameters():
        nn.init.normal_(param)
    load_weights(model, save({"model": nn.DataParallel(source).state_dict()}), strict=True)
    x = torch.randn(2, 3, 5)
    torch.testing.assert_close(model(x), source(x))


def test_another_parametrization_is_not_taken_for_spectral_norm():
    model = parametrize.register_parametrization(nn.Linear(2, 2), "weight", nn.Softplus())
    saved = nn.utils.spectral_norm(nn.Linear(2, 2)).state_dict()
    assert_refused(model, saved, "1 missing: parametrizations.weight.original", strict=True)


RENAMED = {key.replace("body", "trunk").replace("head", "fc"): w for key, w in WEIGHTS.items()}


@pytest.mark.parametrize(
    "rename",
    [
        {"^trunk": "body", r"^fc\.": "head."},
        [(re.compile(r"^trunk\.(\w+)"), r"x.\1"), ("^x", "body"), ("fc", lambda _: "head")],
        lambda name: name.replace("trunk", "body").replace("fc", "head"),
    ],
)
def test_renames_what_is_under_the_prefix(rename, save):
    path = save({"run": RENAMED, "other": OTHERS})
    report = load_weights(model := network(0), path, prefix="run", rename=rename, strict=True)
    assert_identical(model.state_dict(), WEIGHTS)
    assert report.loaded["head.bias"] == "run.fc.bias"


def test_a_function_may_leave_tensors_out():
    with pytest.warns(UserWarning, match="2 missing"):
        report = load_weights(network(0), WEIGHTS, rename=lambda n: None if "head" in n else n)
    assert report.ignored == ["head.weight", "head.bias"]


def test_a_pattern_that_matches_nothing_gives_a_warning():
    with pytest.warns(UserWarning, match=r"'\^head', which matches none of model.body") as caught:
        load_weights(network(0), {"model": WEIGHTS}, rename={"^head": "fc"})
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("rename", "message"),
    [
        ({"bias": "weight"}, "turns both 'body.conv.weight' and 'body.conv.bias' into"),
        ({"(": ""}, r"rename '\(' to '': missing \)"),
        ({"body": r"\1"}, "invalid group reference"),
        ({"$": "_"}, "which rename makes body.conv.weight_"),
        (("body", "trunk"), "rename must be a function, or"),
        (3, "rename must be a function, or"),
        (len, "rename must return a str or None"),
    ],
)
def test_bad_renamings(rename, message):
    assert_refused(network(0), WEIGHTS, message, rename=rename)


def test_whole_names_are_renamed_once_and_nowhere_else():
    def layers(*names):
        return nn.ModuleDict({name: nn.Linear(2, 2, bias=False) for name in names})

    trained, model = layers("q", "k", "qk"), layers("q", "k", "qk")
    rename = {"q.weight": "k.weight", "k.weight": "q.weight"}
    load_weights(model, trained.state_dict(), rename=rename, strict=True)
    for old, new in ("q", "k"), ("k", "q"), ("qk", "qk"):
        assert torch.equal(model[new].weight, trained[old].weight)


def test_an_average_does_not_stand_in_for_an_original_with_other_names():
    original = {f"old_{name}": value for name, value in WEIGHTS.items()}
    with pytest.raises(ValueError, match=r"under generator don't fit.* under generator_ema are"):
        load_weights(network(0), {"generator": original, "generator_ema": WEIGHTS})
