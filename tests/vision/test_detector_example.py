"""examples/detector learns, draws what it finds, and saves a checkpoint that tw lists."""

import runpy
import sys

import pytest
import torch
from PIL import Image

from support.programs import ROOT, run
from tw import ops

pytestmark = [pytest.mark.long, pytest.mark.newest_torch]
SCRIPT = ROOT / "examples" / "detector" / "train_detector.py"


def test_the_detector_learns(tmp_path, command):
    output = run(sys.executable, SCRIPT, "--output", tmp_path)
    checkpoint = torch.load(tmp_path / "detector.pt")
    assert checkpoint["mAP"] > 0.6
    assert f"mAP {checkpoint['mAP']:.3f}" in output
    assert "head.weight" in command("inspect", tmp_path / "detector.pt")
    for name in "predictions.png", "loss.png":
        assert len(Image.open(tmp_path / name).getcolors(1 << 24)) > 100

    example = runpy.run_path(str(SCRIPT))
    model = example["Detector"]()
    model.load_state_dict(checkpoint["model"])
    image = torch.full((1, 3, 64, 64), 0.2)
    image[..., 38:58, 8:28] = 0.8
    best = example["detect"](model, image)[0][0]
    assert example["CLASSES"][best.labels] == "square"
    assert ops.box_iou(best.xyxy, torch.tensor([[8, 38, 28, 58]])) > 0.7
