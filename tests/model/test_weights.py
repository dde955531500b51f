"""Replacing a program's weights."""

import io

import pytest
import torch

import tw
from support.exporting import assert_close, export

IDS = torch.tensor([[1, 4, 2], [0, 3, 3]])


class Tied(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(5, 4)
        self.norm = torch.nn.BatchNorm1d(3)
        self.head = torch.nn.Linear(4, 5)
        self.head.weight = self.embed.weight
        self.unused = torch.nn.Linear(4, 5, bias=False)
        self.register_buffer("offset", torch.arange(4.0), persistent=False)
        self.register_buffer("total", torch.rand(()))

    def forward(self, ids):
        self.total += 1
        return self.head(self.norm(self.embed(ids) + self.offset)) * self.total


def saved(state):
    file = io.BytesIO()
    torch.save(state, file)
    return file.getvalue()


def without(state, *names):
    return {name: value for name, value in state.items() if name not in names}


@pytest.fixture
def tuned():
    return Tied().eval().requires_grad_(False)


def export_tied(device):
    torch.manual_seed(0)
    with torch.device(device):
        program = torch.export.export(Tied().eval(), (IDS.to(device),))
    file = io.BytesIO()
    torch.export.save(program, file)
    return file.getvalue()


@pytest.fixture(scope="module")
def program():
    return export_tied("cpu")


@pytest.fixture(scope="module")
def meta_program():
    return export_tied("meta")


@pytest.mark.parametrize("dropped", ["", "head.weight", "embed.weight", "norm.num_batches_tracked"])
def test_replaced_weights(program, meta_program, tuned, dropped):
    state = without(tuned.state_dict(), dropped)
    models = [
        tw.Model(program, weights=saved(state)),
        tw.Model(meta_program, weights=saved(state | {"offset": tuned.offset})),
    ]
    first, second = tuned(IDS), tuned(IDS)
    for model in models:
        assert_close([model(IDS), model(IDS)], [first, second])
        model.reset()
        assert_close(model(IDS), first)


def test_weights_of_another_float_dtype_are_converted(program, tuned):
    weights = saved(tuned.bfloat16().state_dict())
    assert_close(tw.Model(program, weights=weights)(IDS), tuned.float()(IDS))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: without(state, "head.bias", "total"), "missing: 'head.bias', 'total'"),
        (lambda state: without(state, "head.weight", "embed.weight"), "missing: 'embed.weight'"),
        (lambda state: state | {"extra": IDS}, "left over: 'extra'"),
        (
            lambda state: state | {"head.bias": torch.ones(6)},
            r"'head.bias' is float32 \(6,\) instead of float32 \(5,\)",
        ),
        (lambda state: state | {"total": IDS[0, 0]}, r"'total' is int64 \(\) instead of float32"),
        (lambda state: state | {"head.weight": torch.ones(5, 4)}, "to which the program ties it"),
        (lambda state: {"model": state}, r"remove the prefix 'model\.'.* and 7 more"),
    ],
)
def test_weights_that_do_not_match(program, meta_program, tuned, change, message):
    for file in program, meta_program:
        with pytest.raises(tw.Error, match=message):
            tw.Model(file, weights=saved(change(tuned.state_dict())))


def test_the_prefix_of_a_wrapper_is_added():
    layer, x = torch.nn.Linear(2, 2).requires_grad_(False), torch.randn(2)
    path = export(torch.nn.Sequential(torch.nn.Sequential(torch.nn.Linear(2, 2))), x)
    assert_close(tw.Model(path, weights=saved(layer.state_dict()))(x), layer(x))
    with pytest.raises(tw.Error, match=r"missing: '0\.0\.bias'"):
        tw.Model(path, weights=saved({"weight": layer.weight}))


class Cached(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 2)
        self.cache = torch.nn.Buffer(torch.zeros(1, 4, 2), persistent=False)
        self.length = torch.nn.Buffer(torch.tensor(0), persistent=False)
        self.scale = torch.nn.Buffer(torch.tensor(3.0), persistent=False)

    def forward(self, x, position):
        self.length.copy_(position[0])
        torch.tensor([7, 8]).clone()  # a constant that has no values, and that no result needs
        self.cache.index_copy_(1, position, self.layer(x))
        return self.cache.sum(1) * self.scale.mul_(2) + self.length


def test_a_cache_from_the_meta_device_starts_as_zeros():
    module, x = Cached().requires_grad_(False), torch.randn(1, 1, 2)
    with torch.device("meta"):
        program = torch.export.export(Cached(), (x.to("meta"), torch.tensor([0])))

    def load():
        torch.export.save(program, file := io.BytesIO())
        return tw.Model(file.getvalue(), weights=saved(module.state_dict()))

    with pytest.raises(tw.Error, match=r"no values for 'scale', as .*program\.constants"):
        load()
    program.constants["scale"] = module.scale
    model = load()
    for position in torch.tensor([[2], [0]]):
        assert_close(model(x, position), module(x, position))


def test_a_program_from_the_meta_device_needs_weights(meta_program, tuned):
    with pytest.raises(tw.Error, match="meta device"):
        tw.Model(meta_program)
    with pytest.raises(tw.Error, match="no values for 'offset', "):
        tw.Model(meta_program, weights=saved(tuned.state_dict()))
