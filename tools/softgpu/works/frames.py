"""A loop like openpilot's: two camera frames and a small input go up, and 25 KB come back."""

import numpy as np  # type: ignore[import-not-found, unused-ignore]
from tinygrad.dtype import dtypes
from tinygrad.engine.jit import TinyJit
from tinygrad.tensor import Tensor

from ..meter import measure, require
from . import frame_count

FRAME_BYTES, OUTPUTS = 512 * 256 * 3, 6400
# The model looks at all parts of the first frame, and at the end of the second.
SAMPLES, TAIL = slice(0, OUTPUTS * 61, 61), slice(-OUTPUTS, None)
WARM_UP = 4


def frames() -> None:
    chance = np.random.default_rng(1)
    road, wide = np.zeros(FRAME_BYTES, np.uint8), np.zeros(FRAME_BYTES, np.uint8)
    desire = np.zeros(8, np.float32)
    # As in openpilot, the inputs are numpy's own memory, and the JIT holds their copies.
    inputs = [Tensor(array, device="NPY").realize() for array in (road, wide, desire)]

    @TinyJit
    def model(*on_host: Tensor) -> Tensor:
        road, wide, desire = (tensor.to("AMD").realize() for tensor in on_host)
        seen = (road[SAMPLES].cast(dtypes.float) + wide[TAIL].cast(dtypes.float)).contiguous()
        return (seen + desire.sum()).realize()

    for n in range(WARM_UP + frame_count()):
        road[:], wide[:] = chance.integers(0, 256, (2, FRAME_BYTES), np.uint8)
        desire[:] = chance.integers(0, 9, len(desire))
        with measure("A frame", is_shown=n >= WARM_UP):
            found = model(*inputs).numpy()
        expected = road[SAMPLES].astype(np.float32) + wide[TAIL] + desire.sum()
        require((found == expected).all(), f"frame {n}")
