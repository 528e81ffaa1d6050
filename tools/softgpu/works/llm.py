"""Language models, as `python -m tinygrad.llm` runs them.

The tiny one is computed, and its tokens are compared with the CPU's, which running this module
prints. SmolLM2 would take the software GPU hours, so its kernels are skipped and only its
traffic is real.
"""

import importlib
import importlib.util
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any
from unittest.mock import Mock

import numpy as np  # type: ignore[import-not-found, unused-ignore]
from tinygrad import nn
from tinygrad.device import Device
from tinygrad.nn import state
from tinygrad.tensor import Tensor

from ..meter import SKIP_KERNELS, WrongResult, card_file, measure, require

WARM_UP, TINY_TOKENS, REAL_TOKENS = 5, 7, 3
VOCABULARY, CONTEXT, PROMPT = 49152, 512, range(1, 21)


def import_transformer() -> Any:
    if importlib.util.find_spec("tinygrad.llm.kernels") is None:
        # The 0.14.0 package imports these hand-written kernels, but does not hold them.
        kernels = Mock(Linear=nn.Linear, amd_custom_kernels_supported=lambda _device: False)
        sys.modules["tinygrad.llm.kernels.amd"] = kernels
    return importlib.import_module("tinygrad.llm.model")


llm = import_transformer()


def tiny_tokens() -> Iterator[int]:
    sizes = {"num_blocks": 2, "dim": 16, "hidden_dim": 32, "vocab_size": 64, "max_context": 32}
    heads = {"n_heads": 2, "n_kv_heads": 1, "head_dim": 8, "rope_dim": 8, "v_head_dim": 8}
    model = llm.Transformer(llm.TransformerConfig(**sizes, **heads, norm_eps=1e-5, rope_theta=1e4))
    chance = np.random.default_rng(1)
    for name, tensor in state.get_state_dict(model).items():
        values = chance.normal("norm" in name, 0.4, tensor.shape).astype(np.float32)
        tensor.replace(Tensor(values).realize())
    yield from model.generate([1, 5, 9], chunk_size=4)


def tiny() -> None:
    tokens = tiny_tokens()
    for n, expected in enumerate(json.loads(Path(os.environ["SOFTGPU_TOKENS"]).read_bytes())):
        with measure("Tiny LLM, a token", is_shown=n >= WARM_UP):
            found = next(tokens)
        require(found == expected, f"token {n}")


def safetensors() -> None:
    """Loads the tensors one by one, as `load_state_dict` does, and reads some back."""
    on_disk = state.safe_load(os.environ["SOFTGPU_SAFETENSORS"])
    with measure("SmolLM2, 269 MB of safetensors"):
        on_gpu = {name: tensor.to("AMD").realize() for name, tensor in on_disk.items()}
        Device["AMD"].synchronize()
    for name in list(on_disk)[1::40]:
        require(contents(on_gpu[name]) == contents(on_disk[name].to("CPU").realize()), name)


def contents(tensor: Any) -> bytes:
    return bytes(tensor.uop.buffer.as_memoryview())


@contextmanager
def kernels_skipped() -> Iterator[None]:
    if (skip := card_file(SKIP_KERNELS)).exists():
        yield
        return
    Device["AMD"].synchronize()
    skip.touch()
    yield
    Device["AMD"].synchronize()
    skip.unlink()


def gguf() -> None:
    with kernels_skipped():
        with measure("SmolLM2, 145 MB of GGUF"):
            model, header = llm.Transformer.from_gguf(os.environ["SOFTGPU_GGUF"], CONTEXT)
            Device["AMD"].synchronize()
        if len(header["tokenizer.ggml.tokens"]) != VOCABULARY:
            raise WrongResult("the GGUF's header, which tinygrad reads back from the GPU")
        tokens = model.generate(list(PROMPT))
        with measure("SmolLM2, the first three tokens"):
            list(islice(tokens, 3))
        for n in range(3, WARM_UP + REAL_TOKENS):
            with measure("SmolLM2, a token", is_shown=n >= WARM_UP):
                next(tokens)


if __name__ == "__main__":
    print(json.dumps(list(islice(tiny_tokens(), WARM_UP + TINY_TOKENS))))
