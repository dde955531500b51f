"""tw convert and tw diff."""

import argparse
import json

import pytest
import safetensors.torch
import torch

import tw
from support.tensors import assert_holds, quantized_tensors, sparse_tensors

WEIGHT = torch.arange(600.0).reshape(20, 30)


def test_a_round_trip_through_each_format(save, command, tmp_path):
    tensors = {"a": WEIGHT, "tied": WEIGHT, "b": WEIGHT.T[::2], "n": torch.tensor(3)}
    first = source = save(tensors | {"epoch": 3})
    for name, report in [
        ("x.safetensors", "untied 1 tensor"),
        ("x.npz", "left out 2 scalars"),
        ("x.pt", "4 tensors"),
    ]:
        assert report in command("convert", source, tmp_path / name)
        source = tmp_path / name
        assert_holds(source, tensors)
        assert command("diff", first, source) == "equal: 4 tensors\n"


def test_pt_to_pt_keeps_the_nesting_where_it_can(save, command, tmp_path):
    value = {"model": {"w": WEIGHT, "tied": WEIGHT}, "step": torch.tensor(3), "lr": (0.5,)}
    report = command("convert", save(value), tmp_path / "x.pt", "--dtype", "bf16")
    assert "converted 2 tensors from float32 to bfloat16" in report
    loaded = torch.load(tmp_path / "x.pt")
    assert (loaded["lr"], loaded["step"].dtype) == ((0.5,), torch.int64)
    assert torch.equal(loaded["model"]["w"], WEIGHT.bfloat16())
    assert loaded["model"]["w"].data_ptr() == loaded["model"]["tied"].data_ptr()

    report = command("convert", save(value | {"args": argparse.Namespace(a=1)}), tmp_path / "x.pt")
    assert "replaced with their plain content: argparse.Namespace" in report
    assert torch.load(tmp_path / "x.pt")["args"] == {"a": 1}

    module = torch.nn.Linear(1, 1)
    assert "flattened the value" in command("convert", save(module), tmp_path / "x.pt")
    assert_holds(tmp_path / "x.pt", module.state_dict())


@pytest.mark.filterwarnings("ignore")
def test_pt_to_pt_keeps_sparse_quantized_and_meta_tensors(save, command, tmp_path):
    value = sparse_tensors() | quantized_tensors() | {"meta": WEIGHT.to("meta")}
    value["huge"] = torch.sparse_coo_tensor([[5]], [1.0], (2**40,))
    command("convert", save(value), tmp_path / "x.pt")
    assert repr(torch.load(tmp_path / "x.pt")) == repr(value)


def test_quiet_losses_are_reported(save, command, tmp_path):
    value = {
        "tiny": torch.tensor([1e-45]),
        "b": b"x",
        "d": torch.half,
    }
    report = command("convert", save(value), tmp_path / "x.safetensors", "--dtype", "bf16")
    assert "to zero in 1 tensor: tiny" in report
    assert "left out other values: bytes, torch.float16" in report


def test_salvage_after_a_flipped_bit_keeps_the_nesting(save, command, tmp_path):
    source = save(
        {"m": {"good": WEIGHT, "bad": torch.tensor(list(b"weights!")).byte()}, "epoch": 3}
    )
    source.write_bytes(source.read_bytes().replace(b"weights!", b"weightz!"))
    assert "lost m.bad" in command("convert", source, tmp_path / "x.pt", "--salvage")
    assert repr(torch.load(tmp_path / "x.pt")) == repr({"m": {"good": WEIGHT}, "epoch": 3})


def test_selecting_and_renaming(save, command, tmp_path):
    source = save(
        {
            "module.fc1.w": WEIGHT,
            "module.fc1.b": WEIGHT[0],
            "module.fc2.w": WEIGHT * 100,
            "other.w": WEIGHT,
        }
    )
    target = tmp_path / "x.safetensors"
    flags = [
        "--include",
        "module.*",
        "--exclude",
        "*.b",
        "--strip-prefix",
        "module.",
        "--rename",
        r"fc(\d)",
        r"layer.\1",
    ]
    report = command("convert", source, target, *flags, "--dtype", "float16")
    assert list(safetensors.torch.load_file(target)) == ["layer.1.w", "layer.2.w"]
    assert "left out 2 tensors, by pattern: module.fc1.b, other.w" in report
    assert "module.fc1.w -> layer.1.w" in report
    assert "both be named" in command("convert", source, target, "--rename", r"\d", "", status=2)
    assert "select none" in command("convert", source, target, "--include", "nothing", status=2)


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
def test_sharding(save, command, tmp_path, name):
    tensors = {f"w{i}": WEIGHT + i for i in range(5)}
    (folder := tmp_path / "out").mkdir()
    tw.save(folder / name, {"stale": WEIGHT})
    command("convert", save(tensors), folder / name, "--max-shard-size", "5kB")
    index = json.loads((folder / f"{name}.index.json").read_text())
    assert (index["metadata"]["total_size"], len(list(folder.iterdir()))) == (12_000, 4)
    assert "-00003-of-00003." in index["weight_map"]["w4"]
    assert_holds(folder, tensors)


@pytest.mark.filterwarnings("ignore")
def test_unreadable_and_sparse_tensors(save, command, tmp_path):
    source, target = save({"s": WEIGHT.to_sparse(), "m": WEIGHT.to("meta")}), tmp_path / "x.npz"
    assert "--skip-unreadable" in command("convert", source, target, status=2)
    assert not target.exists()
    report = command("convert", source, target, "--skip-unreadable")
    assert "skipped m: it is a meta tensor" in report
    assert "made 1 tensor dense: s" in report
    assert_holds(target, {"s": WEIGHT})


@pytest.mark.parametrize("writer", ["zip", "legacy", "safetensors", "tw"])
def test_salvage(save, command, tmp_path, writer):
    tensors = {f"w{i}": WEIGHT + 1000 * i for i in range(6)}
    source, target = save(tensors, writer), tmp_path / "x.pt"
    if writer == "safetensors":
        safetensors.torch.save_file(tensors, source)
    elif writer == "tw":
        tw.save(source, tensors)
    content = source.read_bytes()
    starts = sorted((content.index(t.numpy().tobytes()), name) for name, t in tensors.items())
    source.write_bytes(content[: starts[4][0] + 100])
    assert "truncated" in command("convert", source, target, status=2)
    report = command("convert", source, target, "--salvage")
    lost = {name for _, name in starts[4:]}
    assert {line.split()[1][:-1] for line in report.splitlines() if line.startswith("lost")} == lost
    assert_holds(target, {name: t for name, t in tensors.items() if name not in lost})


def test_diff(save, command):
    changed = WEIGHT.clone()
    changed[2, 3] += 0.5
    changed[4, 5] += 0.25
    a = save({"w": WEIGHT, "shape": WEIGHT, "dtype": WEIGHT, "gone\x1b": WEIGHT})
    b = save({"w": changed, "shape": WEIGHT.T, "dtype": WEIGHT.double(), "new": WEIGHT})
    lines = [" ".join(line.split()) for line in command("diff", a, b, status=1).splitlines()]
    assert "w 2 of 600 0.5 [2, 3] 63 63.5" in lines
    assert "shape shape (20, 30) against (30, 20)" in lines
    assert "dtype dtype float32 against float64" in lines
    assert f"gone\\x1b only in {a}" in lines
    assert lines[-1] == "different: 5 of 5 tensors"
    some = ["--include", "[w]", "--include", "dtype", "--ignore-dtype"]
    assert "1 of 600" in command("diff", a, b, *some, "--atol", "0.3", status=1)
    assert command("diff", a, b, *some, "--rtol", "0.01") == "equal: 2 tensors\n"
    assert "no selected tensors" in command("diff", a, b, "--include", "typo", status=2)
    assert "No such file" in command("diff", a, "missing.pt", status=2)


@pytest.mark.parametrize(
    ("a", "b", "status"),
    [
        ([float("nan"), 0.0, float("inf")], [float("nan"), -0.0, float("inf")], 0),
        ([float("nan")], [1.0], 1),
        ([1.0], [float("inf")], 1),
        ([2**62], [2**62 + 1], 1),
        ([2**62 + 1], [2.0**62], 1),
        ([1j], [-1j], 1),
        ([True], [False], 1),
    ],
)
def test_diff_at_the_edges(save, command, a, b, status):
    assert command(
        "diff",
        save(torch.tensor(a)),
        save(torch.tensor(b)),
        "--rtol",
        "1e-30",
        "--ignore-dtype",
        status=status,
    )
