"""List a trained checkpoint, and classify held-out digits with it, without torch."""

import time
from pathlib import Path

import numpy as np

import tw

REPEATS = 20


def main() -> None:
    here = Path(__file__).parent
    with tw.open(here / "model.pt") as model:
        for name, tensor in model.items():
            print(f"{name:<14} {tensor.dtype} {tensor.shape}")
        hidden = tw.Linear(model["hidden.weight"], model["hidden.bias"], "gelu")
        output = tw.Linear(model["output.weight"], model["output.bias"])
    with tw.open(here / "held_out.pt") as data:
        images, labels = data["images"].to("float32").numpy(), data["labels"].numpy()

    start = time.perf_counter()
    for _ in range(REPEATS):
        scores = output(hidden(images))
    seconds = (time.perf_counter() - start) / REPEATS

    print(
        f"accuracy: {np.mean(scores.argmax(axis=1) == labels):.1%} of {len(labels)} held-out images"
    )
    print(f"speed: {len(labels) / seconds:.0f} images a second")


if __name__ == "__main__":
    main()
