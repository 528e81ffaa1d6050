"""The rig's usual script: a JIT-compiled network of three layers, and a load of weights."""

import math
import random

from meter import measure  # type: ignore[import-not-found]
from tinygrad.engine.jit import TinyJit
from tinygrad.tensor import Tensor

WIDTH, LAYERS = 8, 3
# The JIT runs a function, then records it, and then patches all its arguments once.
WARM_UP, STEPS = 4, 9
WEIGHT_BYTES = 8 << 20

chance = random.Random(1)


def numbers() -> list[float]:
    return [chance.uniform(-0.5, 1) for _ in range(WIDTH)]


layers = [[numbers() for _ in range(WIDTH)] for _ in range(LAYERS)]
weights = [Tensor(layer).realize() for layer in layers]


@TinyJit
def on_gpu(x: Tensor) -> Tensor:
    for layer in weights:
        x = (layer * x).sum(axis=1).relu().contiguous()
    return x.sum().realize()


def on_cpu(x: list[float]) -> float:
    for layer in layers:
        x = [max(0, sum(w * v for w, v in zip(row, x, strict=True))) for row in layer]
    return sum(x)


def step() -> None:
    x = numbers()
    found, expected = float(on_gpu(Tensor(x).realize()).item()), on_cpu(x)
    assert expected > 0 and math.isclose(found, expected, rel_tol=1e-4), f"{found} != {expected}"


def load_weights() -> None:
    data = chance.randbytes(WEIGHT_BYTES)
    with measure("upload", len(data)):
        tensor = Tensor(data).realize()
    with measure("download", len(data)):
        back = bytes(tensor.data())
    assert back == data, "the weights came back changed"


for _ in range(WARM_UP):
    step()
for _ in range(STEPS):
    with measure("step"):
        step()
load_weights()
