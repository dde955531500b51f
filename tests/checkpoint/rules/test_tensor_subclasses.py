"""The attributes of tensors, and the subclasses that keep their values in attributes."""

import sys
from types import ModuleType

import pytest
import torch

import tw
from support.files import Call
from support.tensors import assert_holds, assert_same

pytestmark = pytest.mark.filterwarnings("ignore:.*([Ss]parse|nested tensors)")


class Wrapper(torch.Tensor):
    def __new__(cls, shape, dtype, **attributes):
        return torch.Tensor._make_wrapper_subclass(cls, shape, dtype=dtype)

    def __init__(self, shape, dtype, **attributes):
        vars(self).update(attributes)

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        raise NotImplementedError


class Slotted(torch.Tensor):
    __slots__ = ("unit",)


CODES, SCALE = torch.tensor([[1, -2]], dtype=torch.int8), torch.tensor([0.5])


def quantized():
    return Wrapper((1, 2), torch.float32, codes=CODES, scale=SCALE, block=2)


def with_attributes(tensor, **attributes):
    vars(tensor).update(attributes)
    return tensor


def test_inner_tensors_have_names_and_the_wrapper_stays_unreadable(save, container):
    outer = Wrapper((1, 2), torch.float32, inner=quantized(), shift=SCALE)
    checkpoint = tw.open(save({"w": outer}, container))
    assert list(checkpoint) == ["w", "w.inner", "w.inner.codes", "w.inner.scale", "w.shift"]
    assert list(checkpoint.unreadable) == ["w", "w.inner"]
    assert checkpoint.metadata == {"w.inner.block": 2}
    assert_same(checkpoint["w.inner.codes"], CODES)
    assert list(tw.open(save(quantized()))) == ["tensor", "tensor.codes", "tensor.scale"]


@pytest.mark.parametrize("framework", ["tw", "numpy", "torch"])
def test_codes_never_pass_for_weights(save, framework):
    path = save({"w": quantized(), "b": SCALE})
    with pytest.warns(UserWarning, match=r"tw\.Record.*: w$"):
        record = tw.load(path, framework=framework)["w"]
    assert (record.name, record.args) == (f"{__name__}.Wrapper", ("float32", (1, 2)))
    assert_same(tw.Tensor(record["codes"]), CODES)
    with pytest.warns(UserWarning, match="skipped the tensor 'w'"):
        assert list(tw.load(path, framework=framework, skip_unreadable=True)) == ["b"]
    with pytest.raises(tw.UnsupportedError, match=r"tensor 'w'.*inner tensors"):
        tw.ParamsProvider().load(path)


def test_a_wrapper_reads_only_if_it_is_plainly_its_inner_tensor(save, monkeypatch):
    module = ModuleType("torch_geometric.edge_index")
    module.EdgeIndex = type("EdgeIndex", (Wrapper,), {"__module__": module.__name__})
    monkeypatch.setitem(sys.modules, "torch_geometric", module)
    monkeypatch.setitem(sys.modules, module.__name__, module)
    edges = torch.tensor([[0, 1], [1, 0]])
    value = {
        "edges": module.EdgeIndex((2, 2), torch.int64, _data=edges, _is_undirected=True),
        "alone": Wrapper((2, 2), torch.int64, elem=edges),
        "scaled": Wrapper((2, 2), torch.int64, elem=edges, scale=2),
        "packed": Wrapper((2, 4), torch.int64, elem=edges),
        "codes": Wrapper((2, 2), torch.float64, elem=edges),
    }
    checkpoint = tw.open(save(value))
    assert list(checkpoint.unreadable) == ["scaled", "packed", "codes"]
    for name in ("edges", "edges._data", "alone", "scaled.elem"):
        assert_same(checkpoint[name], edges)


def test_the_buffers_of_nested_tensors(save):
    rows = [torch.ones(2, 3), torch.zeros(1, 3)]
    jagged = torch.nested.nested_tensor(rows, layout=torch.jagged)
    path = save({"strided": torch.nested.nested_tensor(rows), "jagged": jagged})
    checkpoint = tw.open(path)
    assert list(checkpoint.unreadable) == ["strided", "jagged"]
    assert_same(checkpoint["strided.buffer"], torch.cat(rows).ravel())
    assert_same(checkpoint["strided.sizes"], torch.tensor([[2, 3], [1, 3]]))
    assert_same(checkpoint["jagged._values"], jagged.values())
    assert_same(checkpoint["jagged._offsets"], jagged.offsets())


def test_torch_gets_the_attributes_back(save, container):
    shared, slotted = [1], torch.ones(1).as_subclass(Slotted)
    slotted.unit = "m"
    value = {
        "t": with_attributes(torch.ones(2), note="é", shared=shared, _mask=SCALE),
        "p": with_attributes(torch.nn.Parameter(torch.ones(2)), lr_scale=0.1, shared=shared),
        "s": with_attributes(torch.eye(2).to_sparse(), nodes=2),
    }
    path = save(value | {"slotted": slotted}, container)
    ours, theirs = tw.load(path, framework="torch"), torch.load(path, weights_only=False)
    for name in value:
        assert (type(ours[name]), vars(ours[name])) == (type(theirs[name]), vars(theirs[name]))
    assert ours["t"].shared is ours["p"].shared
    assert ours["slotted"].unit == "m"


def test_a_tensor_among_the_attributes_has_a_name(save):
    layer = torch.nn.Linear(1, 1, bias=False)
    with_attributes(layer.weight, main_grad=SCALE, owner=layer, note="no metadata")
    path = save({"layer": layer})
    assert_holds(path, {"layer.weight": layer.weight, "layer.weight.main_grad": SCALE})
    loaded = tw.load(path, framework="torch")["layer"]
    assert loaded["_parameters"]["weight"].owner is loaded


def test_no_attribute_hides_a_method_or_sets_a_property(save):
    weight = torch.ones(2)
    state = {"sum": 1, "data": torch.zeros(2), "__array_interface__": {}, 3: 4, "fine": 5}
    path = save(Call(torch._utils._rebuild_parameter_with_state, weight, False, {}, state))
    with pytest.warns(UserWarning, match="left out: sum, data, __array_interface__, "):
        loaded = tw.load(path, framework="torch")
    assert (vars(loaded), loaded.sum()) == ({"fine": 5}, 2)


@pytest.mark.parametrize("framework", ["tw", "numpy"])
def test_other_frameworks_report_the_attributes(save, framework):
    path = save([with_attributes(torch.ones(1), note="a"), with_attributes(torch.ones(1), id=1)])
    with pytest.warns(UserWarning, match='left out: note, id; framework="torch" keeps them'):
        assert len(tw.load(path, framework=framework)) == 2
