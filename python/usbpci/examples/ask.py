"""Asks a small language model, SmolLM2-135M-Instruct, one question. It needs tinygrad 0.14.0.

DEV=USB+AMD:LLVM usbpci run -- python -m usbpci.examples.ask "What is the capital of France?"

The model is Hugging Face's, under the Apache 2.0 licence. The first run downloads its 270 MB.
"""

import argparse
import itertools
import json
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from tinygrad import nn
from tinygrad.helpers import fetch
from tinygrad.nn.state import load_state_dict, safe_load

MODEL = "https://huggingface.co/HuggingFaceTB/SmolLM2-135M-Instruct/resolve/main"
CONTEXT_TOKENS, ANSWER_TOKENS = 512, 256
# The parts of a weight's name in the file, and in tinygrad's model.
NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    "self_attn.": "attn_",
    "mlp.": "ffn_",
    "_proj": "",
}


def import_llm() -> Any:
    """PyPI's tinygrad 0.14.0 lacks a folder that `tinygrad.llm` imports. It holds only quicker
    kernels for some models, so we put ordinary layers in its place."""
    kernels: Any = SimpleNamespace(Linear=nn.Linear, gated_delta_prefill=None, flash_attention=None)
    kernels.amd_custom_kernels_supported = lambda _device: False
    sys.modules["tinygrad.llm.kernels.amd"] = kernels
    import tinygrad.llm.cli

    return tinygrad.llm


def load_model(llm: Any, config: dict[str, Any], file: Path) -> Any:
    head_size = config["hidden_size"] // config["num_attention_heads"]
    shape = llm.model.TransformerConfig(
        num_blocks=config["num_hidden_layers"],
        dim=config["hidden_size"],
        hidden_dim=config["intermediate_size"],
        n_heads=config["num_attention_heads"],
        n_kv_heads=config["num_key_value_heads"],
        norm_eps=config["rms_norm_eps"],
        vocab_size=config["vocab_size"],
        rope_theta=config["rope_theta"],
        head_dim=head_size,
        rope_dim=head_size,
        v_head_dim=head_size,
        max_context=CONTEXT_TOKENS,
    )
    weights = {}
    for name, tensor in safe_load(file).items():
        for theirs, ours in NAMES.items():
            name = name.replace(theirs, ours)
        weights[name] = tensor.to(None).float().realize()
    weights["output.weight"] = weights["token_embd.weight"]
    model = llm.model.Transformer(shape)
    load_state_dict(model, weights, verbose=False)
    return model


def load_tokenizer(llm: Any, file: Path) -> Any:
    saved = json.loads(file.read_bytes())
    special = {token["content"]: token["id"] for token in saved["added_tokens"]}
    normal = {text: index for text, index in saved["model"]["vocab"].items() if text not in special}
    return llm.cli.SimpleTokenizer(normal, special, eos_id=special["<|im_end|>"])


def main() -> None:
    parser = argparse.ArgumentParser(description="Asks a small language model one question.")
    parser.add_argument("question")
    parser.add_argument("--model", default=MODEL, help="the URL or folder of SmolLM2's files")
    options = parser.parse_args()

    def file(name: str) -> Path:
        place = f"{options.model}/{name}"
        return fetch(place) if "://" in place else Path(place)

    llm = import_llm()
    tokenizer = load_tokenizer(llm, file("tokenizer.json"))
    chat = f"<|im_start|>user\n{options.question}<|im_end|>\n<|im_start|>assistant\n"
    if len(prompt := tokenizer.encode(chat)) > CONTEXT_TOKENS - ANSWER_TOKENS:
        parser.error(f"the question is longer than {CONTEXT_TOKENS - ANSWER_TOKENS} tokens")
    model = load_model(llm, json.loads(file("config.json").read_bytes()), file("model.safetensors"))
    decode = tokenizer.stream_decoder()
    for token in itertools.islice(model.generate(prompt), ANSWER_TOKENS):
        if tokenizer.is_end(token):
            break
        print(decode(token), end="", flush=True)
    print(decode())


if __name__ == "__main__":
    main()
