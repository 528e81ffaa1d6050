"""Runs a small neural network with tinygrad, and checks each result against plain Python.

DEV=USB+AMD:LLVM usbpci run -- python -m usbpci.examples.first_model
"""

import math
import random
import sys

from tinygrad.device import Device
from tinygrad.engine.jit import TinyJit
from tinygrad.tensor import Tensor

WIDTH, LAYERS = 16, 3
# tinygrad's JIT runs a function once, records it the second time, and replays it from then on.
STEPS = 5
# Enough for a copy to take DMA, in several pieces.
COPY_BYTES = 2 << 20

Matrix = list[list[float]]


def expected_output(layers: list[Matrix], values: list[float]) -> list[float]:
    for layer in layers:
        values = [max(0, sum(w * v for w, v in zip(row, values, strict=True))) for row in layer]
    return values


def main() -> None:
    chance = random.Random(1)

    def numbers() -> list[float]:
        return [chance.uniform(-0.5, 1) for _ in range(WIDTH)]

    data = chance.randbytes(COPY_BYTES)
    if bytes(Tensor(data).realize().data()) != data:
        sys.exit("error: data came back changed; try `usbpci run --safe-uploads`")

    layers = [[numbers() for _ in range(WIDTH)] for _ in range(LAYERS)]
    weights = [Tensor(layer).realize() for layer in layers]

    @TinyJit
    def network(values: Tensor) -> Tensor:
        for layer in weights:
            values = (layer * values).sum(axis=1).relu().contiguous()
        return values.realize()

    for step in range(1, STEPS + 1):
        values = numbers()
        found = network(Tensor(values).realize()).data().tolist()
        for ours, theirs in zip(expected_output(layers, values), found, strict=True):
            if not math.isclose(ours, theirs, rel_tol=1e-3, abs_tol=1e-3):
                sys.exit(f"error: step {step} gave {theirs}, not {ours}; run `usbpci selftest`")
    print(f"The device {Device.DEFAULT} computes correctly.")


if __name__ == "__main__":
    main()
