"""How tensors and scalars get their names, and the pickle machine beneath that."""

import argparse
import collections
import dataclasses
import math
import pickle
from pathlib import PurePosixPath

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tw
from support.files import Call, zip_of
from support.tensors import assert_holds

T = torch.ones(1)
Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(slots=True)
class Slotted:
    value: object


class Attributes(dict):
    pass


class Keywords:
    def __new__(cls, *, value):
        return super().__new__(cls)

    def __getnewargs_ex__(self):
        return (), {"value": T}


def open_pickle(content):
    return tw.open(zip_of({"data.pkl": content}))


def test_a_module_has_the_names_of_its_state_dict(save, container):
    shared = torch.nn.Linear(2, 2)
    model = torch.nn.Sequential(
        shared, torch.nn.BatchNorm1d(2), torch.nn.ModuleDict({"again": shared})
    )
    path = save({"model": model, "epoch": 3}, container)
    assert_holds(path, model.state_dict(prefix="model."))
    assert tw.open(path).metadata == {"epoch": 3}


def test_a_training_checkpoint(save, container):
    model = torch.nn.Linear(2, 1, bias=False)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    model(torch.ones(2)).backward()
    optimizer.step()
    value = {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "args": argparse.Namespace(lr=0.1),
    }
    path = save(value, container)
    assert_holds(
        path, {"model.weight": model.weight, "optimizer.state.0.momentum_buffer": model.weight.grad}
    )
    metadata = tw.open(path).metadata
    assert (metadata["args.lr"], metadata["optimizer.param_groups.0.momentum"]) == (0.1, 0.9)


@pytest.mark.parametrize("protocol", [1, 2, 4])
@pytest.mark.parametrize(
    ("value", "names"),
    [
        (T, ["tensor"]),
        ([T, (T,)], ["0", "1.0"]),
        ({"": {"": T}}, ["."]),
        ({"a": {"b": T}, "a.b": T, "a.b#2": T}, ["a.b", "a.b#2", "a.b#2#2"]),
        ({"a\0b": T, "a\0c": T, "\ud800": T}, ["a\0b", "a\0c", "\ud800"]),
        ({b"\xc3\xa9": T, b"\xff": T, np.int64(3): T, np.str_("s"): T}, ["é", "ÿ", "3", "s"]),
        (
            {PurePosixPath("/a/b"): T, torch.float16: T, complex: T},
            ["/a/b", "torch.float16", "<class 'complex'>"],
        ),
        ({"s": {T}, "f": frozenset([T]), "t": T}, ["t"]),
        (Pair(T, [T]), ["0", "1.0"]),
        (Attributes(a=T), ["a"]),
        (collections.defaultdict(list, a=collections.deque([T], 4)), ["a.0"]),
        (Call(print, T, {"k": T}, state={"s": T}), ["0", "1.k", "s"]),
        ({"o": Call(object, state=T), "p": Call(object, state=(1, T))}, ["o", "p.1"]),
    ],
)
def test_names(save, protocol, value, names):
    assert_holds(save(value, pickle_protocol=protocol), dict.fromkeys(names, T))


def test_slots_and_keywords(save):
    value = {"s": Slotted(T), "k": Keywords(value=None)}
    assert list(tw.open(save(value, pickle_protocol=4))) == ["s.value", "k.value"]
    assert list(tw.open(save(value, pickle_protocol=2))) == ["s.value", "k.2.value"]


def test_shared_values_appear_under_each_path_and_cycles_are_skipped(save):
    left, right = {"t": T}, {"u": T}
    left["next"], right["next"] = right, left
    assert list(tw.open(save([left, right]))) == ["0.t", "0.next.u", "1.u", "1.next.t"]


def test_nothing_is_called(save, tmp_path):
    victim = tmp_path / "victim"
    path = save({"w": T, "trap": Call(open, str(victim), "w")})
    assert_holds(path, {"w": T})
    assert not victim.exists()


scalars = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.integers(-(10**400), 10**400)
    | st.floats()
    | st.text()
)
trees = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner)
        | st.lists(inner).map(tuple)
        | st.dictionaries(st.text("ab\\\n\r é🙂", min_size=1), inner)
    ),
)


def flatten(value, name):
    if isinstance(value, list | tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from flatten(item, f"{name}.{key}")
    else:
        yield name, repr(value)


@given(tree=trees, protocol=st.integers(0, 5))
def test_metadata_is_what_python_pickled(tree, protocol):
    metadata = open_pickle(pickle.dumps({"x": tree, "y": tree}, protocol)).metadata
    assert [(name, repr(value)) for name, value in metadata.items()] == [
        *flatten(tree, "x"),
        *flatten(tree, "y"),
    ]


plain_keys = st.none() | st.booleans() | st.integers() | st.floats()
tuple_keys = st.recursive(
    plain_keys | st.text("a'\"\\\t\0é🙂\x85") | st.binary(),
    lambda inner: st.lists(inner).map(tuple),
)


@given(key=plain_keys | st.tuples(tuple_keys), protocol=st.integers(0, 5))
def test_keys_are_printed_as_by_str(key, protocol):
    assert open_pickle(pickle.dumps({key: 1}, protocol)).metadata == {str(key): 1}


def test_numpy_scalars_are_metadata(save):
    values = {
        "b": np.True_,
        "u": np.uint64(2**64 - 1),
        "h": np.float16(-2.5),
        "i": np.int8(-3),
        "inf": np.float32("inf"),
        "v": torch.__version__,
    }
    assert tw.open(save(values)).metadata == {
        "b": True,
        "u": 2**64 - 1,
        "h": -2.5,
        "i": -3,
        "inf": math.inf,
        "v": str(torch.__version__),
    }


def test_opcodes_that_only_python_2_wrote():
    content = (
        b"(dp1\nS'a\\x41\\n\\101'\np900\nL12L\nsU\x01bT\x01\0\0\0\xe9sS'old'\n(imod\nCls\n(dg900\nI01\nsbs"
        b"U\x01o(cmod\nCls\nK\x07osN20(NN10."
    )
    assert open_pickle(content).metadata == {"aA\nA": 12, "b": "é", "old.aA\nA": True, "o.0": 7}
