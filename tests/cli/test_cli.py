"""The tw command."""

import json
import subprocess
import sys
import time

import pytest
import torch

from tw._cli import main
from tw._text import progress

HOSTILE = "\x1b[2J\x9b\x07\u202e\n\ud800"


def test_inspect(save, capsys):
    path = save({"fc": {"weight": torch.ones(1000, 64, dtype=torch.bfloat16)}, "epoch": 3})
    assert main(["inspect", str(path)]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["fc.weight", "bfloat16", "(1000,", "64)", "128.0", "kB"] in lines
    assert ["epoch", "3"] in lines


def test_inspect_as_json(save, capsys):
    path = save({"w": torch.ones(2, 3), "loss": float("nan"), "m": torch.ones(1, device="meta")})
    assert main(["inspect", "--json", str(path)]) == 0
    report = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert report["tensors"][0] == {"name": "w", "dtype": "float32", "shape": [2, 3], "bytes": 24}
    assert (report["format"], report["metadata"]) == ("torch-zip", {"loss": "nan"})
    assert "meta" in report["warnings"][0]


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_names_put_no_control_codes_on_the_terminal(save, capsys, tmp_path, flags):
    value = {HOSTILE: torch.ones(1, device="meta"), "k" + HOSTILE: HOSTILE}
    path = save(value).rename(tmp_path / "\x1b[1m.pt")
    assert main(["inspect", str(path), *flags]) == 0
    assert main(["inspect", str(path) + "\x1b", *flags]) == 2
    out, err = capsys.readouterr()
    assert "[2J" in out
    assert "No such file" in err
    assert (out + err).replace("\n", "").isprintable()


@pytest.mark.builds
def test_a_closed_pipe_is_no_error(save):
    path = save({str(i): torch.ones(1) for i in range(5000)})
    command = f"{sys.executable} -m tw inspect {path} | head -1"
    done = subprocess.run(command, shell=True, capture_output=True, text=True, check=True)
    assert ("5,000 tensors" in done.stdout, done.stderr) == (True, "")


def test_progress_shows_only_on_a_terminal(monkeypatch, capsys):
    for is_terminal in (False, True):
        monkeypatch.setattr(sys.stderr, "isatty", lambda answer=is_terminal: answer)
        with progress("writing", 2000) as advance:
            time.sleep(0.4)
            advance(1000)
        assert ("writing:  50%" in capsys.readouterr().err) == is_terminal


def test_repeated_layers_fold(save, command):
    def block(width):
        return torch.nn.ModuleDict(
            {"up": torch.nn.Linear(4, width), "norm": torch.nn.LayerNorm(4, bias=False)}
        )

    model = torch.nn.ModuleDict(
        {"embed": torch.nn.Embedding(5, 4), "h": torch.nn.ModuleList([*map(block, [2, 2, 2, 3])])}
    )
    state = model.state_dict() | {"head.weight": model["embed"].weight}
    output = command("inspect", save(state))
    assert "14 tensors, 81 elements, 324 B (tied weights count once)" in output
    assert [" ".join(line.split()) for line in output.split("\n\n")[1].splitlines()[1:]] == [
        "embed.weight float32 (5, 4) 80 B",
        "h 244 B",
        "[0-2] 3 x 56 B",
        "up.weight float32 (2, 4) 32 B",
        "up.bias float32 (2,) 8 B",
        "norm.weight float32 (4,) 16 B",
        "3 76 B",
        "up.weight float32 (3, 4) 48 B",
        "up.bias float32 (3,) 12 B",
        "norm.weight float32 (4,) 16 B",
        "head.weight float32 (5, 4) 80 B tied to embed.weight",
    ]


def test_stats_and_a_filter(save, command):
    values = torch.randn(3, 700_000)
    spoiled = torch.cat([values, torch.full((1, 700_000), torch.inf)])
    spoiled[3, :5] = torch.nan
    report = json.loads(
        command(
            "inspect", save({"a.w": spoiled, "b": values}), "--stats", "--json", "--include", "a.*"
        )
    )
    (tensor,) = report["tensors"]
    expected = {"min": values.min(), "max": values.max(), "mean": values.double().mean()}
    assert tensor["stats"] == pytest.approx(
        {k: v.item() for k, v in expected.items()} | {"nan": 5, "inf": 699_995}
    )


def test_verify(save, command):
    path = save(torch.tensor(list(b"weights!"), dtype=torch.uint8))
    assert "checksums verified" in command("inspect", "--verify", path)
    assert "no checksums" in command("inspect", "--verify", save(1, "legacy"))
    path.write_bytes(path.read_bytes().replace(b"weights!", b"weightz!"))
    assert "CRC" in command("inspect", "--verify", path, status=2)


def test_globals_are_marked_as_torchs_safe_mode_would(command, tmp_path):
    allowed = torch._weights_only_unpickler._get_allowed_globals()
    others = [
        "os.system",
        "torch.load",
        "torch.cuda.qint8",
        "torch.sparse.BoolTensor",
        "builtins.frozenset",
    ]
    content = (
        b"("
        + b"".join(
            "c{}\n{}\n".format(*name.rsplit(".", 1)).encode() for name in [*allowed, *others]
        )
        + b"t."
    )
    (tmp_path / "a.pkl").write_bytes(content)
    found = json.loads(command("inspect", "--json", tmp_path / "a.pkl"))["globals"]
    assert {entry["name"]: entry["safe"] for entry in found} == dict.fromkeys(
        allowed, True
    ) | dict.fromkeys(others, False)
    assert command("inspect", tmp_path / "a.pkl").count("refused by torch.load's safe mode") == 5
