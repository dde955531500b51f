"""tw.load gives what torch.load does."""

import argparse
import collections
import copy

import numpy as np
import pytest
import torch

import tw
from support.files import Call, zip_of
from support.tensors import (
    ALL_DTYPES,
    assert_same,
    bytes_of,
    quantized_tensors,
    random_bits,
    sparse_tensors,
)
from support.training import assert_resumes

pytestmark = pytest.mark.filterwarnings("ignore:.*([Ss]parse|quantize|TypedStorage|ComplexHalf)")


@pytest.mark.parametrize("protocol", [2, 4])
def test_plain_values(save, container, protocol):
    value = {
        1: [None, True, -(2**80), 0.5, "é", b"\xff" * 70_000, bytearray(b"a"), 1 + 2j],
        (2, "k"): ({1, 2}, frozenset([(3,)]), collections.deque([1], 5)),
        None: [
            collections.OrderedDict(b=1, a=2),
            collections.Counter("aab"),
            collections.defaultdict(list, a=[1]),
        ],
        "torch": [torch.Size([2]), torch.device("cuda:1"), torch.bfloat16, torch.strided],
    }
    path = save(value, container, pickle_protocol=protocol)
    assert repr(tw.load(path, framework="torch")) == repr(value)
    assert tw.load(path)["torch"][::2] == [(2,), "bfloat16"]


def test_sharing_and_cycles(save):
    shared = [1]
    value = {"a": shared, "b": (shared,)}
    shared.append(value["b"])
    loaded = tw.load(save(value))
    assert loaded["a"] is loaded["b"][0]
    assert loaded["a"][1] is loaded["b"]


def test_deep_nesting():
    value = tw.load(zip_of({"data.pkl": b"]" * 3000 + b"a" * 2999 + b"."}))
    for _ in range(2999):
        (value,) = value
    assert value == []
    value = tw.load(zip_of({"data.pkl": b"N" + b"\x85" * 3000 + b"."}))
    for _ in range(3000):
        (value,) = value
    assert value is None


def test_a_set_whose_hash_would_never_end():
    with pytest.raises(tw.LimitError):
        tw.load(zip_of({"data.pkl": b"\x8f()" + b"2\x86" * 60 + b"\x90."}))


@pytest.mark.parametrize("framework", ["tw", "numpy", "torch"])
def test_tensors_own_their_memory_and_still_share_it(save, container, framework):
    base = torch.arange(12.0).reshape(3, 4)
    path = save({"base": base, "same": base, "view": base.T[1:]}, container)
    loaded = tw.load(path, framework=framework)
    path.write_bytes(b"")
    assert (
        type(loaded["base"])
        is {"tw": tw.Tensor, "numpy": np.ndarray, "torch": torch.Tensor}[framework]
    )
    assert loaded["base"] is loaded["same"]
    np.asarray(loaded["base"])[...] += 1
    assert_same(tw.Tensor(loaded["view"]), base.T[1:] + 1)


def test_torch_tensors_come_back_as_they_were(save):
    base = torch.arange(12.0)
    value = [random_bits(dtype, 2, 2).T for dtype in ALL_DTYPES]
    value += [
        torch.nn.Parameter(base.clone()),
        base.clone().requires_grad_(),
        base[:0],
        base,
        base[3::2],
    ]
    *loaded, array, meta = tw.load(save([*value, np.ones(2), base.to("meta")]), framework="torch")
    for ours, theirs in zip(loaded, value, strict=True):
        for describe in (
            type,
            bytes_of,
            lambda t: (t.dtype, t.stride(), t.storage_offset(), t.requires_grad),
        ):
            assert describe(ours) == describe(theirs)
    assert loaded[-1].untyped_storage().data_ptr() == loaded[-2].data_ptr()
    assert (type(array), meta.is_meta, meta.shape) == (np.ndarray, True, (12,))


def test_sparse_and_quantized_tensors_come_back_as_such(save):
    value = sparse_tensors() | quantized_tensors()
    value["unsorted"] = torch.sparse_csr_tensor([0, 2], [1, 0], [1.0, 2.0], check_invariants=False)
    value["huge"] = torch.sparse_coo_tensor([[5]], [1.0], (2**40,))
    for name, ours in tw.load(save(value), framework="torch").items():
        assert repr(ours) == repr(value[name])
        torch.testing.assert_close(ours, value[name], rtol=0, atol=0)


def test_training_resumes_exactly(save, container):
    assert_resumes(lambda state: tw.load(save(state, container), framework="torch"))


def test_an_unknown_object_is_an_inert_record(save, capsys):
    options = argparse.Namespace(lr=0.5)
    options.itself = options
    record, call, function = tw.load(save([options, Call(print, "run"), copy.copy]))
    assert (record.name, record.state) == ("argparse.Namespace", {"lr": 0.5, "itself": record})
    assert repr(call) == "tw.Record('builtins.print', args=('run',))"
    assert function == tw.Global("copy.copy")
    assert not capsys.readouterr().out


def test_an_unreadable_tensor_fails_unless_it_is_skipped(save):
    meta = torch.empty(1, device="meta")
    path = save({"w": torch.ones(1), "m": meta, "list": [meta]})
    with pytest.raises(tw.UnsupportedError, match="tensor 'm'"):
        tw.load(path)
    with pytest.warns(UserWarning, match="skipped the tensor") as caught:
        loaded = tw.load(path, skip_unreadable=True)
    assert (list(loaded), loaded["list"]) == (["w", "list"], [None])
    assert ["'list.0'" in str(warning.message) for warning in caught] == [False, True]

    params = tw.ParamsProvider()
    with pytest.warns(UserWarning, match="'c': it is complex64"):
        params.load(save({"c": torch.tensor([1j]), "w": torch.ones(1)}), skip_unreadable=True)
    assert list(params) == ["w"]


def test_several_saves_warn(save, container):
    with pytest.warns(UserWarning, match="only the first"):
        assert tw.load(save(1, container).read_bytes() + save(2, container).read_bytes()) == 1
