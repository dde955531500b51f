"""Each matrix of a stack is updated as a parameter of its own, and a kernel as one tensor."""

import copy
import pickle
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations

import tw
from support.optimizers import (
    STACK_NAMES,
    assert_identical,
    feed,
    gradient,
    make,
    parameters,
)
from tw import optim

pytestmark = pytest.mark.pure


@pytest.fixture(params=STACK_NAMES)
def name(request):
    return request.param


class Holder(nn.Module):
    def __init__(self, **shapes):
        super().__init__()
        for key, param in zip(shapes, parameters(*shapes.values()), strict=True):
            self.register_parameter(key, param)


class Experts(Holder):
    pass


class CausalConv(Holder):
    pass


def assert_as_separate(name, optimizer, stack_dims, steps=5, **settings):
    """``stack_dims`` has, for each parameter, how many of its dimensions index its slices."""

    def cut(tensors):
        pairs = zip(tensors, stack_dims.values(), strict=True)
        return [
            part for each, dims in pairs for part in each.detach().reshape(-1, *each.shape[dims:])
        ]

    separate = [part.clone() for part in cut(stack_dims)]
    reference = make(name, separate, stacked=False, **settings)
    for step in range(steps):
        for param in stack_dims:
            # The slices' norms differ widely, and lie on both sides of MARS's limit of 1.
            scales = 4.0 ** -(torch.arange(len(param)) % 4).view(-1, *[1] * (param.ndim - 1))
            param.grad = (gradient(param.shape, step) * scales).to(param.dtype)
        for part, grad in zip(separate, cut(param.grad for param in stack_dims), strict=True):
            part.grad = grad.clone()
        optimizer.step()
        reference.step()
    torch.testing.assert_close(cut(stack_dims), separate)


def test_each_experts_update_is_orthogonal():
    param = torch.zeros(8, 64, 96)
    param.grad = parameters(param.shape)[0].detach() * torch.logspace(0, -3, 8).view(8, 1, 1)
    optim.Muon([param], lr=1, stacked=True, adjust_lr_fn="original").step()
    values = torch.linalg.svdvals(param)
    assert 0.6 < values.min() < values.max() < 1.25


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("settings", [{}, {"maximize": True, "foreach": False}], ids=str)
def test_a_stack_is_its_matrices(name, dtype, settings):
    params = parameters((3, 6, 4), (2, 3, 4, 5), (1, 4, 6), (4, 1, 5), (5, 4), (3,), dtype=dtype)
    params[0].data[1] = 0
    optimizer = make(name, params, stacked=True, **settings)
    assert_as_separate(name, optimizer, {p: max(0, p.ndim - 2) for p in params}, **settings)


@pytest.mark.builds
@pytest.mark.long
def test_a_compiled_step_keeps_the_matrices_apart(name):
    (param,) = parameters((3, 80, 80))
    assert_as_separate(name, make(name, [param], stacked=True, fused=True), {param: 1})


def test_a_group_may_say_so(name):
    stack, kernel = parameters((3, 6, 4), (3, 6, 4))
    groups = [{"params": [stack], "stacked": True}, {"params": [kernel]}]
    assert_as_separate(name, make(name, groups, stacked=False), {stack: 1, kernel: 0})
    assert groups[0]["stacked"]


@pytest.mark.parametrize("way", [lambda model: model, lambda m: optim.weight_decay_groups(m, 0.05)])
@pytest.mark.parametrize("stacked", [None, True])
@pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")
def test_a_module_shows_which_are_stacks(name, way, stacked):
    torch.manual_seed(0)
    stacks = nn.Sequential(Experts(up=(8, 4, 6), up_bias=(8, 6)), Holder(w=(2, 3, 4, 5)))
    parametrizations.spectral_norm(stacks[0], "up")
    others = nn.Sequential(
        *(
            nn.Conv1d(4, 3, 5),
            nn.ConvTranspose1d(3, 4, 5),
            nn.Conv2d(2, 2, 3),
            nn.Bilinear(4, 5, 3),
        ),
        parametrizations.weight_norm(nn.Conv1d(4, 3, 5)),
        nn.utils.weight_norm(nn.Conv1d(4, 3, 5)),
        *(CausalConv(taps=(3, 4, 5)), Holder(token=(1, 1, 6), gain=(6, 1, 1))),
    )
    optimizer = make(name, way(nn.Sequential(stacks, others)), stacked=stacked)
    for group in optimizer.param_groups:
        group["weight_decay"] = 0.05
    dims = dict.fromkeys(stacks[0].parameters(), 1) | {stacks[1].w: 2}
    assert_as_separate(name, optimizer, dims | dict.fromkeys(others.parameters(), 0))


def test_a_lazy_convolution_is_known_before_it_has_a_shape(name):
    torch.manual_seed(0)
    optimizer = make(name, model := nn.Sequential(nn.LazyConv1d(3, 4), nn.LazyLinear(2)))
    model(torch.ones(1, 5, 6))
    assert_as_separate(name, optimizer, dict.fromkeys(model.parameters(), 0))


@pytest.mark.newest_torch
@pytest.mark.parametrize("family", ["mixtral", "gpt_oss"])
def test_the_experts_of_transformers(family):
    """Mixtral's are (experts, out, in). Those of gpt-oss are transposed, and have biases."""
    import transformers

    sizes = {"hidden_size": 8, "intermediate_size": 6, "head_dim": 4, "vocab_size": 10}
    counts = {"num_attention_heads": 2, "num_key_value_heads": 2, "num_local_experts": 10}
    config = transformers.AutoConfig.for_model(family, num_hidden_layers=1, **sizes, **counts)
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(config)
    dims = {param: int(".experts." in key) for key, param in model.named_parameters()}
    assert sum(dims.values()) >= 2
    assert_as_separate("Muon", make("Muon", model), dims, steps=2)


@pytest.mark.parametrize("give", [nn.Module.parameters, lambda model: model])
def test_an_unknown_3d_parameter_is_refused_before_anything_moves(name, give):
    model = Holder(first=(3, 3), heads=(40, 33, 34))
    optimizer, before = make(name, give(model)), copy.deepcopy(model.state_dict())
    with pytest.raises(tw.Error, match=rf"1 of shape \(40, 33, 34\).*{name}\(model.*stacked=True"):
        feed(list(model.parameters()), optimizer, [0])
    assert_identical(model.state_dict(), before)
    assert not optimizer.state


@pytest.mark.parametrize("shape", [(8, 64, 96), (2, 4, 8, 12), (2, 40, 33, 34)], ids=str)
def test_a_bare_parameter_that_is_unlike_a_kernel_is_refused(name, shape):
    params = parameters(shape)
    with pytest.raises(tw.Error, match="is a stack of matrices"):
        feed(params, make(name, params), [0])


def test_a_bare_kernel_is_one_tensor(name):
    params = parameters((2, 1, 7, 7), (16, 3, 16, 16), (2, 3, 3, 3, 3))
    conv1d = parameters((16, 8, 3))
    if name in ("LAMB", "MARS"):
        params += conv1d
    else:
        with pytest.raises(tw.Error, match="is a stack of matrices"):
            feed(conv1d, make(name, conv1d), [0])
    assert_as_separate(name, make(name, params), dict.fromkeys(params, 0), steps=2)


def test_names_show_experts_that_outnumber_their_rows(name):
    torch.manual_seed(0)
    model = nn.ModuleDict({"moe": Holder(up=(8, 4, 6)), "experts": nn.Conv1d(4, 3, 5)})
    dims = {model.moe.up: 1} | dict.fromkeys(model.experts.parameters(), 0)
    assert_as_separate(name, make(name, model), dims)


def test_experts_in_a_module_that_is_named_like_a_convolution(name):
    model = CausalConv(taps=(3, 4, 5), experts=(2, 8, 9))
    with pytest.raises(tw.Error, match=r"of shape \(2, 8, 9\) is a stack of matrices"):
        feed(list(model.parameters()), make(name, model), [0])
    assert_as_separate(name, make(name, model, stacked=True), {model.taps: 0, model.experts: 1})


def test_no_question_is_asked_where_the_answer_changes_nothing(name):
    params = parameters((1, 1, 5), (5, 1, 1), (4, 3, 2, 2), *[(1, 4, 5)] * (name != "Muon"))
    assert_as_separate(name, make(name, params), dict.fromkeys(params, 0))


def test_adamw_needs_no_answer_in_muon():
    (param,), (expected,) = parameters((3, 4, 5)), parameters((3, 4, 5))
    feed([param], optim.Muon([param], use_muon=False), range(3))
    feed([expected], torch.optim.AdamW([expected], 1e-3, (0.9, 0.95), 1e-8, 0.1), range(3))
    torch.testing.assert_close(param, expected)


def test_stacked_is_checked(name):
    with pytest.raises(tw.Error, match="stacked must be True or False"):
        make(name, parameters((2, 2)), stacked="yes")
    with pytest.raises(tw.Error, match="stacked must be True or False"):
        make(name, [{"params": parameters((2, 2)), "stacked": 1}])


def test_a_stack_resumes_and_pickles_as_one(name):
    params = parameters((3, 6, 4))
    optimizer = make(name, params, stacked=True)
    unpickled, twin = pickle.loads(pickle.dumps((params, optimizer)))
    feed(params, optimizer, range(3))
    resumed = make(name, copies := copy.deepcopy(params))
    resumed.load_state_dict(optimizer.state_dict())
    feed(params, optimizer, range(3, 6))
    feed(copies, resumed, range(3, 6))
    feed(unpickled, twin, range(6))
    assert_identical([copies, unpickled], [params, params])


@pytest.mark.parametrize("stacked", [None, False, True])
def test_the_first_releases_3d_state_resumes_as_it_was(name, stacked, recwarn):
    """Never make that file again. It holds four steps of ``feed``, and the weight after eight."""
    stored = torch.load(Path(__file__).with_name("first_release_3d.pt"))[name]
    optimizer = getattr(optim, name)([stored["weight"]], stacked=stacked)
    optimizer.load_state_dict(stored["optimizer"])
    assert ["for one tensor" in str(each.message) for each in recwarn] == [True] * bool(stacked)
    feed([stored["weight"]], optimizer, range(4, 8))
    torch.testing.assert_close(stored["weight"], stored["later"], rtol=0, atol=1e-12)
    # torch.distributed.checkpoint refuses a stored state that lacks a key of the optimizer's.
    saved = optimizer.state_dict()
    assert saved["param_groups"] == stored["optimizer"]["param_groups"]
    assert saved["state"][0].keys() == stored["optimizer"]["state"][0].keys()
