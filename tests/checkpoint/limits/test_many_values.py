"""Long lists of plain values: the same as pickle's, and without work in Python for each."""

import collections
import pickle
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tw

Pair = collections.namedtuple("Pair", "step loss")


class Point:
    def __init__(self, i):
        self.step, self.loss = i, i / 7


KINDS = {
    "floats": lambda i: i / 7,
    "ints": lambda i: i * 1001,
    "strings": lambda i: f"é{i}",
    "tuples": lambda i: (i, "a"),
    "dicts": lambda i: {"step": i, "losses": [i / 7]},
}


def python_calls(function):
    """Return the result, and how many Python functions ran."""
    calls = []
    sys.setprofile(lambda frame, event, arg: calls.append(1) if event == "call" else None)
    try:
        return function(), len(calls)
    finally:
        sys.setprofile(None)


@pytest.mark.parametrize("kind", KINDS)
def test_no_route_runs_python_for_each_value(save, tmp_path, command, kind):
    value = list(map(KINDS[kind], range(10_000)))
    path, copy = save(value), tmp_path / "copy.pt"
    loaded, loading = python_calls(lambda: tw.load(path))
    metadata, listing = python_calls(lambda: tw.open(path).metadata)
    _, saving = python_calls(lambda: tw.save(copy, value))
    assert loaded == value == torch.load(copy)
    assert f"and {len(metadata) - 100:,} more" in command("inspect", path)
    assert max(loading, listing, saving) < 1000


@pytest.mark.parametrize("protocol", [2, 5])
def test_many_objects(protocol):
    content = pickle.dumps([(Point(i), Pair(i, 0.5)) for i in range(5000)], protocol)
    loaded, calls = python_calls(lambda: tw.load(content))
    assert [(point.state, pair.args) for point, pair in loaded] == [
        (vars(point), pair) for point, pair in pickle.loads(content)
    ]
    assert calls < 1000


def test_what_was_one_object_still_is():
    words = [f"word {i}" for i in range(3000)]
    loaded = tw.load(pickle.dumps([words, words[::-1], bytearray(b"a"), bytearray(b"a")], 4))
    assert all(a is b for a, b in zip(loaded[0], loaded[1][::-1], strict=True))
    assert loaded[2] is not loaded[3]


@given(
    steps=st.lists(st.tuples(st.sampled_from("ldota"), st.integers(0, 99), st.integers(0, 99))),
    protocol=st.integers(2, 5),
)
def test_any_graph_of_containers_is_rebuilt(steps, protocol):
    made = [[]]
    for action, first, second in steps[:14]:
        a, b = made[first % len(made)], made[second % len(made)]
        if action != "a":
            made.append(
                {"l": [a], "d": {1: a}, "o": collections.OrderedDict(x=a), "t": (a, b)}[action]
            )
        elif isinstance(a, list):
            a.append(b)
        elif isinstance(a, dict):
            a[second] = b
    content = pickle.dumps(made, protocol)
    # A pickle shows which containers are the same object.
    assert pickle.dumps(tw.load(content)) == pickle.dumps(pickle.loads(content))


def test_the_default_budget_grows_with_the_file_and_a_given_one_does_not():
    content = pickle.dumps([{"a": i} for i in range(20_000)])
    with pytest.raises(tw.LimitError, match="max_index_bytes = 500000;"):
        tw.open(content, max_index_bytes=500_000)
    with pytest.raises(tw.LimitError, match="max_paths = 1000;"):
        tw.open(content, max_paths=1000)
    row = [None] * 6000
    content = pickle.dumps([row] * 6000)
    with pytest.raises(tw.LimitError, match=f"max_index_bytes = {2**30 + 64 * len(content)};"):
        dict(tw.open(content).metadata)
    assert tw.load(content)[-1] == row
