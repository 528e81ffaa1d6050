"""The rig's usual script: JIT-compiled steps of two kinds, and weights there and back."""

import math
import random

from meter import measure  # type: ignore[import-not-found]
from tinygrad.device import Device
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
constant = Tensor([1.0, 2.0]).realize()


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
    """A new input, a network of several layers, and its result."""
    x = numbers()
    found, expected = float(on_gpu(Tensor(x).realize()).item()), on_cpu(x)
    assert expected > 0 and math.isclose(found, expected, rel_tol=1e-4), f"{found} != {expected}"


@TinyJit
def two_kernels(x: Tensor) -> Tensor:
    return ((x + 1).contiguous() * 2).realize()


def bare_step() -> None:
    """Two kernels and a wait, with no input or result."""
    two_kernels(constant)
    Device["AMD"].synchronize()


def load_weights() -> None:
    data = chance.randbytes(WEIGHT_BYTES)
    with measure("upload", len(data)):
        tensor = Tensor(data).realize()
    with measure("download", len(data)):
        back = bytes(tensor.data())
    assert back == data, "the weights came back changed"


for name, work in ("step", step), ("bare step", bare_step):
    for _ in range(WARM_UP):
        work()
    for _ in range(STEPS):
        with measure(name):
            work()
assert two_kernels(constant).tolist() == [4, 6]
load_weights()
