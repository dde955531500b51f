"""What tw convert keeps of a value, and that it never destroys the only copy of the rest."""

import argparse
import collections
import enum
import fnmatch
import json
import os
import tarfile
import zipfile

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

import tw
from support.tensors import assert_holds
from tw._cli.options import is_selected

W = torch.arange(6.0)
TENSORS = {"a": W, "b": W + 1, "c": W + 2}


class Color(enum.Enum):
    RED = 1


class Shape(enum.Enum):
    ROUND = 1


class Slotted:
    __slots__ = ("w",)

    def __init__(self):
        self.w = W


class Reduced:
    def __reduce__(self):
        return Reduced, (1, "x"), {"w": W}


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture
def refused(command, tmp_path):
    """Run a conversion that must fail and change nothing, and return its message."""

    def refused(*args):
        before = contents(tmp_path)
        message = command("convert", *args, status=2)
        assert contents(tmp_path) == before
        assert "write to another path" in message
        return message

    return refused


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize(
    ("odd", "plain"),
    [
        (np.array(["cat", "dög", ""]), ["cat", "dög", ""]),
        (np.array([["a", "bc"], ["d", "e"]], ">U2").T, [["a", "d"], ["bc", "e"]]),
        (np.array([b"x", b"yz"]), [b"x", b"yz"]),
        (np.array([[None, 1], ["a", {2: 3}]]).T, [[None, "a"], [1, {2: 3}]]),
        (frozenset({1}), {1}),
        ({frozenset({1}): 2}, {"(1)": 2}),
        ({Color.RED: 1, Shape.ROUND: 2}, {"Color(1)": 1, "Shape(1)": 2}),
        (2**3000, str(2**3000)),
        (Slotted(), {"w": W}),
        (Reduced(), {0: 1, 1: "x", "w": W}),
        (collections.deque([W]), [W]),
        (collections.defaultdict(list, a=[1]), {"a": [1]}),
        (os.path.join, "posixpath.join"),
    ],
    ids=range(13),
)
def test_an_odd_leaf_becomes_plain(save, command, refused, tmp_path, odd, plain, protocol):
    source = save({"model": {"w": W}, "epoch": 7, "odd": odd}, pickle_protocol=protocol)
    assert "replaced with their plain content" in command("convert", source, tmp_path / "x.pt")
    assert repr(torch.load(tmp_path / "x.pt")) == repr(
        {"model": {"w": W}, "epoch": 7, "odd": plain}
    )
    assert "plain content" in refused(source, source)


def test_a_leaf_with_no_plain_form_costs_only_itself(save, command, refused, tmp_path):
    dates, loop = np.array(["2020"], "M8[Y]"), ([],)
    loop[0].append(loop)
    source = save({"model": {"w": W}, "dates": dates, "list": [1, dates, 3], "loop": loop})
    report = command("convert", source, tmp_path / "x.pt", "--dtype", "float16")
    assert "can't hold: dates, list.1, loop.0.0" in report
    expected = {"model": {"w": W.half()}, "list": [1, None, 3], "loop": ([None],)}
    assert repr(torch.load(tmp_path / "x.pt")) == repr(expected)
    refused(source, source)


def test_a_module_among_other_values_becomes_its_state_dict(save, command, refused, tmp_path):
    module = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    source = save({"epoch": 7, "nets": [module], "ema": {3: module}})
    assert "nets.0 (torch.nn.modules.container.Sequential)" in command(
        "convert", source, tmp_path / "x.pt"
    )
    state = dict(module.state_dict())
    assert repr(torch.load(tmp_path / "x.pt")) == repr(
        {"epoch": 7, "nets": [state], "ema": {3: state}}
    )
    refused(source, source)


def test_a_masked_array_keeps_its_parts_and_the_nesting(save, command, tmp_path):
    command("convert", save({"m": {"a": np.ma.array([1.0], mask=[True])}}), tmp_path / "x.pt")
    parts = torch.load(tmp_path / "x.pt")["m"]["a"]
    assert (parts["data"].item(), parts["mask"].item()) == (1.0, True)


def test_no_tensor_is_lost_with_what_contains_it(save, command, tmp_path):
    module = torch.nn.Linear(1, 1)
    source = save({("a", "b"): module})
    command("convert", source, tmp_path / "x.pt")
    assert command("diff", source, tmp_path / "x.pt") == "equal: 2 tensors\n"


def with_attribute():
    tensor = W.clone()
    tensor.unit = "kg"
    return tensor


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("value", "flags", "cause"),
    [
        (TENSORS, ["--exclude", "b"], "by pattern: b"),
        ({"m": TENSORS}, ["--strip-prefix", "m."], "nesting"),
        ({"m": TENSORS}, ["--max-shard-size", "30"], "nesting"),
        (TENSORS | {"epoch": 7}, ["--rename", "a", "z"], "epoch"),
        ({"args": argparse.Namespace(w=W)}, [], "argparse.Namespace"),
        ({"w": W.numpy()}, [], "NumPy"),
        ({"w": W.to_sparse()}, ["--dtype", "fp16"], "dense"),
        ({"w": W, "m": W.to("meta")}, ["--dtype", "fp16", "--skip-unreadable"], "skipped m"),
        ({"w": with_attribute()}, [], "attributes"),
        ({"w": W.untyped_storage()}, [], "storages"),
        ({"w": torch.nn.Parameter(W)}, ["--rename", "w", "v"], "Parameters"),
    ],
    ids=range(11),
)
def test_a_loss_never_replaces_the_input(save, command, refused, tmp_path, value, flags, cause):
    source = save(value)
    assert cause in refused(source, source, *flags)
    command("convert", source, tmp_path / "x.pt", *flags)


def test_every_path_to_the_input_is_guarded(refused, tmp_path):
    (folder := tmp_path / "m").mkdir()
    torch.save(TENSORS, path := folder / "pytorch_model.bin")
    (tmp_path / "soft.pt").symlink_to(path)
    (tmp_path / "alias").symlink_to(folder)
    os.link(path, tmp_path / "hard.pt")
    paths = [path, tmp_path / "soft.pt", tmp_path / "hard.pt", tmp_path / "alias/../m" / path.name]
    for source in [folder, *paths]:
        for target in paths:
            assert "this is the input" in refused(source, target, "--include", "a")


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
def test_a_sharded_model_onto_itself(command, refused, tmp_path, name):
    tw.save(path := tmp_path / name, TENSORS, max_shard_bytes=24)
    index, shard = tmp_path / f"{name}.index.json", path.with_stem(f"{path.stem}-00001-of-00003")
    for source in (tmp_path, index):
        assert "this is the input" in refused(source, path, "--include", "a")
        assert "a part of the input" in refused(source, shard)
    assert "only one shard" in refused(shard, path)

    halves = {name: tensor.half() for name, tensor in TENSORS.items()}
    for size, files in [("12", 4), ("24", 3), ("1GB", 1), ("12", 4)]:
        command("convert", tmp_path, path, "--dtype", "fp16", "--max-shard-size", size)
        assert_holds(tmp_path, halves)
        assert len(contents(tmp_path)) == files

    index.write_text(json.dumps(json.loads(index.read_text()) | {"license": "mine"}))
    assert "entries of its index" in refused(tmp_path, path)


def test_what_shards_hold_besides_tensors_is_guarded(refused, tmp_path):
    tw.save(path := tmp_path / "pytorch_model.bin", TENSORS, max_shard_bytes=24)
    torch.save({"a": W, "epoch": 7}, tmp_path / "pytorch_model-00001-of-00003.bin")
    assert "all but the tensors" in refused(tmp_path, path)


@pytest.mark.filterwarnings("ignore")
def test_code_and_other_files_in_the_input_are_guarded(save, refused, tmp_path):
    script = torch.jit.script(torch.nn.Linear(2, 2).eval())
    for module in (script, torch.jit.freeze(script)):
        torch.jit.save(module, tmp_path / "script.pt")
        refused(tmp_path / "script.pt", tmp_path / "script.pt", "--dtype", "fp16")

    with tarfile.open(tmp_path / "model.tar", "w") as archive:
        archive.add(source := save(TENSORS), "weights.pt")
        archive.add(__file__, "train.py")
    assert "archive" in refused(tmp_path / "model.tar", tmp_path / "model.tar")
    with zipfile.ZipFile(source, "a") as archive:
        archive.writestr(f"{source.stem}/extra/notes.txt", "mine")
    assert "notes.txt" in refused(source, source)
    np.savez(tmp_path / "a.npz", w=W.numpy(), classes=np.array(["cat"]))
    assert "classes" in refused(tmp_path / "a.npz", tmp_path / "a.npz")


def test_what_loses_nothing_replaces_its_input(save, command, tmp_path):
    source = save({"model": {"w": W}, "epoch": 7, "shape": W.shape, "seen": {1}, "id": b""})
    command("convert", source, source, "--dtype", "fp16")
    expected = {"model": {"w": W.half()}, "epoch": 7, "shape": W.shape, "seen": {1}, "id": b""}
    assert repr(torch.load(source)) == repr(expected)

    source = save(state := torch.nn.BatchNorm1d(4).state_dict())
    command("convert", source, source, "--max-shard-size", "40")
    assert (
        torch.load(source.with_stem(f"{source.stem}-00001-of-00002"))._metadata == state._metadata
    )

    safetensors.torch.save_file(TENSORS, source := tmp_path / "a.safetensors", {"format": "np"})
    command("convert", source, source, "--rename", "a", "z")
    with safetensors.safe_open(source, "pt") as file:
        assert (file.keys(), file.metadata()) == (["b", "c", "z"], {"format": "np"})


def test_scalars_leave_the_format_key_of_safetensors_alone(save, command, tmp_path):
    source = save({"w": W, "format": "NCHW", "lr": 1e-5, "best": None, "bad": "\ud800"})
    report = command("convert", source, tmp_path / "x.safetensors")
    assert "format -> format#2" in report
    assert "can't hold: bad" in report
    with safetensors.safe_open(tmp_path / "x.safetensors", "pt") as file:
        assert file.metadata() == {
            "format": "pt",
            "format#2": "NCHW",
            "lr": "1e-05",
            "best": "None",
        }


def test_the_other_format_in_a_folder_is_kept_and_named(command, tmp_path):
    tw.save(tmp_path / "model.safetensors", TENSORS)
    report = command("convert", tmp_path, tmp_path / "pytorch_model.bin")
    assert "still opens as model.safetensors" in report
    assert len(contents(tmp_path)) == 2


@given(
    name=st.text("abé-[]!", max_size=3),
    pieces=st.lists(
        st.sampled_from([*"abé*?[]-", "[ab]", "[!a]", "[a-é]", "[]a]", "[!]]", "[b-]"]), max_size=4
    ),
)
def test_patterns_match_as_in_fnmatch(name, pieces):
    pattern = "".join(pieces)
    expected = pattern in name or fnmatch.fnmatchcase(name, pattern)
    assert is_selected(name, argparse.Namespace(include=[pattern], exclude=[])) == expected


def test_a_tensor_that_rounds_to_zero_keeps_its_input(tmp_path, command):
    path = tmp_path / "adam.pt"
    torch.save({"exp_avg": W * 1e-3, "exp_avg_sq": W * 1e-9}, path)
    before = path.read_bytes()
    assert "most of exp_avg_sq" in command("convert", path, path, "--dtype", "fp16", status=2)
    assert path.read_bytes() == before
    assert "exp_avg_sq" in command("convert", path, tmp_path / "half.pt", "--dtype", "fp16")


def test_converting_in_place_spares_the_shards_beside_the_input(tmp_path, command):
    path = tmp_path / "model.safetensors"
    tw.save(path, TENSORS, max_shard_bytes=30)
    safetensors.torch.save_file({"other": W}, path)
    names = sorted(tmp_path.iterdir())
    assert "sharded model" in command("convert", path, path, "--dtype", "fp16", status=2)
    assert sorted(tmp_path.iterdir()) == names
    torch.save(TENSORS, tmp_path / "new.pt")
    assert "and its shards" in command("convert", tmp_path / "new.pt", path)
