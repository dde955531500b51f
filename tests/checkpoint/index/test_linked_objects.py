"""Graphs and long chains of objects get one name for each tensor, and other files keep theirs."""

import io
import pickle
import random
from itertools import pairwise
from types import SimpleNamespace

import networkx
import numpy as np
import pytest
import torch

import tw
from support.tensors import assert_holds


class Node:
    def __init__(self, number):
        self.weight = np.array([number])


def pickled(root, nodes):
    """Pickle ``root`` without deep recursion, by giving the nodes their attributes afterwards."""
    file = io.BytesIO()
    file.write(pickle.PROTO + b"\2")
    pickler = pickle._Pickler(file, 2)
    pickler.write = file.write
    states = [vars(node).copy() for node in nodes]
    for node in nodes:
        vars(node).clear()
        pickler.save(node)
        file.write(pickle.POP)
    for node, state in zip(nodes, states, strict=True):
        pickler.save(node)
        pickler.save(state)
        file.write(pickle.BUILD + pickle.POP)
        vars(node).update(state)
    pickler.save(root)
    return file.getvalue() + pickle.STOP


def grid(side, both_ways=True):
    rows = [[Node(i * side + j) for j in range(side)] for i in range(side)]
    for i, row in enumerate(rows):
        for j, node in enumerate(row):
            if j + 1 < side:
                node.right = row[j + 1]
            if i + 1 < side:
                node.down = rows[i + 1][j]
            if both_ways:
                node.left, node.up = row[j - 1] if j else None, rows[i - 1][j] if i else None
    return rows, [node for row in rows for node in row]


def chain(length, both_ways):
    nodes = [Node(i) for i in range(length)]
    for before, after in pairwise(nodes):
        before.next = after
        if both_ways:
            after.previous = before
    return nodes


def numbers_by_name(content):
    return {name: tensor.item() for name, tensor in tw.open(content).items()}


@pytest.mark.parametrize(("side", "both_ways"), [(3, True), (5, True), (40, True), (40, False)])
def test_a_grid_is_named_by_its_rows(side, both_ways):
    rows, nodes = grid(side, both_ways)
    assert numbers_by_name(pickled({"grid": rows}, nodes)) == {
        f"grid.{i}.{j}.weight": i * side + j for i in range(side) for j in range(side)
    }


def test_a_grid_from_its_corner_has_the_shortest_paths():
    _, nodes = grid(12)
    found = numbers_by_name(pickled(nodes[0], nodes))
    assert sorted(found.values()) == list(range(144))
    for name, number in found.items():
        assert (name.count("down"), name.count("right"), name.count(".")) == (
            *divmod(number, 12),
            sum(divmod(number, 12)),
        )


@pytest.mark.parametrize("both_ways", [False, True])
def test_a_long_chain_has_short_names_and_loads(both_ways):
    nodes = chain(6000, both_ways)
    content = pickled({"head": nodes[0]}, nodes)
    found = numbers_by_name(content)
    assert sorted(found.values()) == list(range(6000))
    assert (found["head.next.next.weight"], found["head.@6000.weight"]) == (2, 5999)
    assert max(map(len, found)) < 400

    ours, theirs = tw.load(content, framework="numpy")["head"], pickle.loads(content)["head"]
    while hasattr(theirs, "next"):
        assert not both_ways or ours["next"]["previous"] is ours
        ours, theirs = ours["next"], theirs.next
        assert ours["weight"] == theirs.weight


def test_a_chain_that_python_pickles_by_default_keeps_its_whole_names():
    content = pickle.dumps(chain(150, both_ways=False)[0])
    assert numbers_by_name(content) == {"next." * i + "weight": i for i in range(150)}


@pytest.mark.parametrize("both_ways", [False, True])
def test_a_list_of_the_links_names_them(both_ways):
    nodes = chain(100, both_ways)
    assert numbers_by_name(pickled(nodes, nodes)) == {f"{i}.weight": i for i in range(100)}


def test_lists_that_all_hold_each_other():
    lists = [[np.array([i])] for i in range(16)]
    for one in lists:
        one.extend(lists)
    assert numbers_by_name(pickle.dumps(lists)) == {f"{i}.0": i for i in range(16)}


@pytest.mark.parametrize("seed", range(40))
def test_every_tensor_of_a_random_graph_has_a_name_that_leads_to_it(seed):
    choose = random.Random(seed)
    nodes = [Node(i) for i in range(choose.randint(2, 40))]
    for i, node in enumerate(nodes):
        extra = choose.choices(nodes, k=choose.choice([0, 0, 1, seed % 4]))
        node.links = nodes[i + 1 : i + 2] + extra
    found = numbers_by_name(pickled(nodes[0], nodes))
    assert set(found.values()) == set(range(len(nodes)))
    for name, number in found.items():
        node = nodes[0]
        for position in name.split(".")[1::2]:
            node = node.links[int(position)]
        assert node is nodes[number]


@pytest.mark.parametrize("kind", [networkx.Graph, networkx.DiGraph, networkx.MultiGraph])
def test_networkx_graphs(kind):
    graph = networkx.grid_2d_graph(6, 6, create_using=kind)
    tables = [data for *_, data in (*graph.nodes(data=True), *graph.edges(data=True))]
    for number, data in enumerate(tables):
        data["weight"] = np.array([number])
    assert len(graph.degree) == len(graph.adj)  # the graph keeps these views
    assert sorted(numbers_by_name(pickle.dumps(graph)).values()) == list(range(len(tables)))


def model_with_shared_layers():
    shared = torch.nn.Sequential(torch.nn.Linear(2, 2))
    return torch.nn.Sequential(*[shared] * 12, torch.nn.Linear(2, 1))


def test_shared_layers_that_refer_to_their_model_keep_their_names(save):
    model = model_with_shared_layers()
    for layer in model:
        layer.owner = [model]
    expected = model.state_dict(prefix="model.") | model.state_dict(prefix="ema.")
    assert_holds(save({"model": model, "ema": model}), expected)


def test_a_graph_beside_a_model_leaves_its_names_alone(save):
    model, (rows, nodes) = model_with_shared_layers(), grid(4)
    state = model.state_dict()
    checkpoint = tw.open(save({"grid": rows, "model": model, "a": state, "b": state}))
    assert list(checkpoint)[len(nodes) :] == [
        f"{top}.{name}" for top in ("model", "a", "b") for name in state
    ]


def test_linked_layers_have_the_names_of_the_state_dict(save):
    layers = [torch.nn.Linear(1, 1) for _ in range(20)]
    model = torch.nn.ModuleDict({"body": torch.nn.Sequential(*layers)})
    vars(model)["shortcut"] = SimpleNamespace(last=layers[-1])
    for i, layer in enumerate(layers):
        vars(layer).update(before=layers[i - 1], after=layers[(i + 1) % 20], model=model)
    assert_holds(save(model), model.state_dict())
