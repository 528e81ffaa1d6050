"""The least that a program can do: a model of eight numbers, and a tensor there and back."""

import gc
import math
import random
from typing import Any

from tinygrad.device import Device
from tinygrad.engine.jit import TinyJit
from tinygrad.tensor import Tensor

from ..meter import measure, require

WIDTH, LAYERS = 8, 3
# The JIT runs a function, then records it, and then patches all its arguments once.
WARM_UP, STEPS = 4, 5
TENSOR_BYTES, COPIES = 8 << 20, 3

chance = random.Random(1)


def start() -> None:
    """Nothing but the start, which every run measures."""


def free_memory() -> None:
    gc.collect()
    allocator: Any = Device["AMD"].allocator
    allocator.free_cache()


def numbers() -> list[float]:
    return [chance.uniform(-0.5, 1) for _ in range(WIDTH)]


def step() -> None:
    """A new input, a network of several layers, and its result."""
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

    for n in range(WARM_UP + STEPS):
        x = numbers()
        with measure("A step of eight numbers", is_shown=n >= WARM_UP):
            found = float(on_gpu(Tensor(x).realize()).item())
        require(found > 0 and math.isclose(found, on_cpu(x), rel_tol=1e-4), f"step {n}")


def copies() -> None:
    for _ in range(COPIES):
        data = chance.randbytes(TENSOR_BYTES)
        with measure("8 MiB up", len(data)):
            tensor = Tensor(data).realize()
        with measure("8 MiB down", len(data)):
            back = bytes(tensor.data())
        require(back == data, "the tensor that came back")
        # Each turn pays for mapping its memory, as a model's weights do.
        del tensor
        free_memory()
