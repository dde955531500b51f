"""Train the demo's model with torch, and write model.pt and held_out.pt beside this script.

The data is generated: each digit is a few strokes, bent, turned, moved and covered in noise.
"""

from collections import OrderedDict
from itertools import pairwise
from pathlib import Path

import torch
from torch import nn

SIZE = 12
STEPS = 6000

# Each stroke runs through points "xy" on a grid that is 5 wide and 9 high.
STROKES = [
    "10 30 42 46 38 18 06 02 10",
    "12 20 28",
    "01 10 30 42 08 48",
    "01 20 42 24 46 28 07",
    "38 30 05 45",
    "40 10 04 34 46 38 08",
    "30 12 06 18 38 46 34 05",
    "00 40 18",
    "24 02 20 42 24 06 28 46 24",
    "43 14 02 10 30 42 46 28",
]


def draw(digit: int, count: int) -> torch.Tensor:
    """Return ``count`` images of a digit, each a row of bytes."""
    grid = torch.tensor([[int(xy[0]) - 2.0, int(xy[1]) - 4.0] for xy in STROKES[digit].split()])
    points = grid + 0.35 * torch.randn(count, *grid.shape)
    points = points @ (torch.eye(2) + 0.13 * torch.randn(count, 2, 2))
    points = points + 0.7 * torch.randn(count, 1, 2)
    axis = torch.arange(SIZE) - (SIZE - 1) / 2
    pixels = torch.cartesian_prod(axis, axis).flip(1)
    distance = torch.full((count, SIZE * SIZE), torch.inf)
    for start, end in pairwise(points[:, :, None].unbind(1)):
        along = ((pixels - start) * (end - start)).sum(-1) / (end - start).square().sum(-1)
        nearest = start + along.clamp(0, 1)[..., None] * (end - start)
        distance = distance.minimum((pixels - nearest).norm(dim=-1))
    ink = (1.2 - distance).clamp(0, 1) + 0.2 * torch.randn_like(distance)
    return (255 * ink.clamp(0, 1)).to(torch.uint8)


def data_set(per_digit: int) -> tuple[torch.Tensor, torch.Tensor]:
    images = torch.cat([draw(digit, per_digit) for digit in range(10)])
    order = torch.randperm(len(images))
    return images[order], order // per_digit


def main() -> None:
    torch.manual_seed(0)
    images, labels = data_set(10_000)
    held_out_images, held_out_labels = data_set(100)
    hidden, output = nn.Linear(SIZE * SIZE, 256), nn.Linear(256, 10)
    model = nn.Sequential(OrderedDict(hidden=hidden, gelu=nn.GELU(), output=output))
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=STEPS)
    for _ in range(STEPS):
        batch = torch.randint(len(images), (256,))
        loss = nn.functional.cross_entropy(model(images[batch] / 255), labels[batch])
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        schedule.step()

    hidden.weight.data /= 255  # so that the model takes the bytes as they are
    weights = {name: value.bfloat16() for name, value in model.state_dict().items()}
    model.load_state_dict(weights)
    right = model(held_out_images.float()).argmax(1) == held_out_labels
    accuracy = int(right.sum()) / len(right)
    print(f"accuracy on held-out images: {accuracy:.1%}")
    here = Path(__file__).parent
    torch.save({**weights, "steps": STEPS, "accuracy_in_torch": accuracy}, here / "model.pt")
    torch.save({"images": held_out_images, "labels": held_out_labels}, here / "held_out.pt")


if __name__ == "__main__":
    main()
