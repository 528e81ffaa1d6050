"""The files that works need. Each is fetched or made once, and then kept."""

import importlib
import json
import os
import struct
import subprocess
import sys
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def prepare(works: Collection[str], kept: Path) -> dict[str, str]:
    """The environment variables that name the files."""
    files = {}
    if "tiny" in works:
        files["SOFTGPU_TOKENS"] = tokens_of_the_cpu(kept)
    if "safetensors" in works:
        files["SOFTGPU_SAFETENSORS"] = fetch("model.safetensors")
    if "gguf" in works:
        files["SOFTGPU_GGUF"] = path = kept / "smollm2.gguf"
        if not path.exists():
            write_gguf(unfinished := path.with_suffix(".part"))
            unfinished.rename(path)
    return {name: str(path) for name, path in files.items()}


def tokens_of_the_cpu(kept: Path) -> Path:
    sources = (HERE / "works/llm.py").read_bytes() + (HERE / "requirements.txt").read_bytes()
    path = kept / f"tokens-{zlib.crc32(sources):08x}.json"
    if not path.exists():
        command = [sys.executable, "-P", "-m", f"{__package__}.works.llm"]
        path.write_bytes(subprocess.check_output(command, env=os.environ | {"DEV": "CPU"}))
    return path


def fetch(name: str) -> Path:
    return Path(importlib.import_module("huggingface_hub").hf_hub_download(MODEL, name))


def write_gguf(path: Path) -> None:
    """Quantises the model to Q8_0. Its rows keep their order, so the file is only good for traffic."""
    gguf: Any = importlib.import_module("gguf")
    config = json.loads(fetch("config.json").read_bytes())
    tokenizer = json.loads(fetch("tokenizer.json").read_bytes())["model"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_token_list(sorted(tokenizer["vocab"], key=tokenizer["vocab"].get))
    writer.add_token_types([gguf.TokenType.NORMAL] * len(tokenizer["vocab"]))
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["merges"]])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for their_name, values in read_bfloat16(fetch("model.safetensors")).items():
        name = names.get_name(their_name, try_suffixes=(".weight",))
        if values.ndim == 1:
            writer.add_tensor(name, values)
        else:
            kind = gguf.GGMLQuantizationType.Q8_0
            writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def read_bfloat16(safetensors: Path) -> dict[str, Any]:
    """The file's tensors as floats, of which a bfloat16 is the upper half."""
    np: Any = importlib.import_module("numpy")
    raw = np.memmap(safetensors, np.uint8, "r")
    [header_size] = struct.unpack_from("<Q", raw)
    entries, data = json.loads(bytes(raw[8:][:header_size])), raw[8 + header_size :]
    entries.pop("__metadata__", None)
    tensors = {}
    for name, entry in entries.items():
        halves = data[slice(*entry["data_offsets"])].view(np.uint16)
        tensors[name] = (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])
    return tensors
