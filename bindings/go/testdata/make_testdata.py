"""Write the checkpoints beside this script, so that `go test` needs no torch."""

from pathlib import Path

import torch

here = Path(__file__).parent
weight = torch.arange(6, dtype=torch.bfloat16).reshape(2, 3)
model = {
    "model": {"weight": weight, "tied": weight.T, "bias": torch.tensor([0.5, -1.0])},
    "steps": torch.tensor(7),
    "empty": torch.empty(0, 2),
    "a\0b": torch.tensor([True]),
    "epoch": 3,
    "args": {"lr": 0.5, "name": "é", "amp": True, "resume": None},
    "seed": 2**64,
}
torch.save(model, here / "model.pt")

odd = {
    "plain": torch.ones(1),
    "complex": torch.tensor([1j]),
    "meta": torch.empty(1 << 20, 1 << 20, device="meta"),
}
torch.save(odd, here / "odd.pt")
