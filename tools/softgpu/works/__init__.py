"""What the rig has tinygrad do. Each work checks its results, unless it skips the kernels."""

import importlib
import os
from collections.abc import Callable

# The module of each, in the order in which they run.
WORKS = {
    "start": "steps",
    "step": "steps",
    "copies": "steps",
    "frames": "frames",
    "tiny": "llm",
    "safetensors": "llm",
    "gguf": "llm",
}


def load(name: str) -> Callable[[], None]:
    work: Callable[[], None] = getattr(importlib.import_module(f".{WORKS[name]}", __name__), name)
    return work


def frame_count() -> int:
    return int(os.environ["SOFTGPU_FRAMES"])
