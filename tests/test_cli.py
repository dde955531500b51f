"""The tw command."""

import json
import subprocess
import sys

import pytest
import torch

from tw._cli import main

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
