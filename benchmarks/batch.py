"""What marks cost: a small addition and a ResNet-18 training step, beside torch and batorch."""

import argparse
import contextlib
import copy
import importlib
import io
import statistics
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn

import tw.batch as bt
from machine import cpu_name

ADDITION_TARGET, STEP_TARGET = 1.5, 1.03
Mark = Callable[[torch.Tensor], torch.Tensor]


class Bare(torch.Tensor):
    """A subclass that does nothing, and so pays only for being one."""


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.body = nn.Sequential(
            *convolution(inputs, outputs, 3, stride),
            nn.ReLU(inplace=True),
            *convolution(outputs, outputs, 3, 1),
        )
        self.shortcut = nn.Sequential(*convolution(inputs, outputs, 1, 2) if stride > 1 else ())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        out = self.body(x)
        out += self.shortcut(x)
        return torch.relu_(out)


def convolution(inputs: int, outputs: int, size: int, stride: int) -> list[nn.Module]:
    return [
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False),
        nn.BatchNorm2d(outputs),
    ]


def resnet18() -> nn.Module:
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = [*convolution(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)]
    return nn.Sequential(*stem, *map(Block, widths, widths[1:]), *head)


def contenders() -> dict[str, Mark]:
    """How each library marks the first dimension of a tensor as its batch."""
    bt.turn_off_autodevice()
    marks: dict[str, Mark] = {
        "torch": lambda x: x,
        "bare subclass": lambda x: x.as_subclass(Bare),
        "tw.batch": bt.batch_tensor,
    }
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            batorch = importlib.import_module("batorch")
    except ImportError as error:
        print(f"batorch is left out: {error}")
    else:
        marks["batorch"] = lambda x: batorch.Tensor(x).with_batch_dim(True)
    return marks


def addition(mark: Mark, bias: bool = False) -> Callable[[], float]:
    a, b = torch.rand(4, 8), torch.rand(8) if bias else torch.rand(4, 8)
    names: dict[str, Any] = {"a": mark(a), "b": b if bias else mark(b)}
    assert (names["a"] + names["b"]).tolist() == (a + b).tolist()
    timer = timeit.Timer("a + b", globals=names)
    return lambda: timer.timeit(200) / 200


def training(model: nn.Module, images: torch.Tensor, mark: Mark) -> Callable[[], float]:
    labels = torch.arange(len(images))
    expected = nn.functional.cross_entropy(model(images), labels).item()
    model, images, labels = copy.deepcopy(model), mark(images), mark(labels)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)

    def step() -> float:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        return loss.item()

    assert abs(step() - expected) < 1e-4, "its loss is not torch's"
    return partial(timeit.timeit, step, number=1)


def compare(
    title: str, prepare: Callable[[Mark], Callable[[], float]], marks: dict[str, Mark], rounds: int
) -> dict[str, list[float]]:
    """Time the libraries in turns, starting each round with another, and print the medians."""
    print(title)
    timers = {}
    for name, mark in marks.items():
        try:
            timers[name] = prepare(mark)
        except Exception as error:
            if name != "batorch":
                raise
            print(f"  {name:14} fails: {type(error).__name__}: {str(error).splitlines()[0][:100]}")
    names = list(timers)
    seconds: dict[str, list[float]] = {name: [] for name in names}
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            seconds[name].append(timers[name]())
    for name, times in seconds.items():
        microseconds = statistics.median(times) * 1e6
        print(f"  {name:14} {microseconds:12.2f} µs {ratio(times, seconds['torch']):8.3f} x torch")
    return seconds


def ratio(ours: list[float], theirs: list[float]) -> float:
    return statistics.median(a / b for a, b in zip(ours, theirs, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=24)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--pixels", type=int, default=224)
    options = parser.parse_args()
    print(f"{cpu_name()}; torch {torch.__version__} on {torch.get_num_threads()} threads")
    marks = contenders()

    times = compare("Adding two 4 x 8 tensors", addition, marks, 2 * options.rounds)
    over_bare = ratio(times["tw.batch"], times["bare subclass"])
    print(f"  tw.batch over the bare subclass: {over_bare:.2f} (target: {ADDITION_TARGET})")

    compare("Adding a plain bias to one", partial(addition, bias=True), marks, 2 * options.rounds)

    images = torch.randn(options.batch, 3, options.pixels, options.pixels)
    title = f"A ResNet-18 training step on {' x '.join(map(str, images.shape))}"
    times = compare(title, partial(training, resnet18(), images), marks, options.rounds)
    over_torch = ratio(times["tw.batch"], times["torch"])
    print(f"  tw.batch over torch: {over_torch:.3f} (target: {STEP_TARGET})")


if __name__ == "__main__":
    main()
