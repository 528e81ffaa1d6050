"""The examples, on tinygrad's CPU device."""

import json
import sys

from tinygrad import Tensor
from tinygrad.nn.state import safe_save

from tool import run


def test_the_first_model_checks_out(tmp_path):
    done = run(tmp_path, "-m", "usbpci.examples.first_model", start=[sys.executable], DEV="CPU")
    assert (done.returncode, done.stdout) == (0, "The device CPU computes correctly.\n")


def test_the_first_model_notices_a_wrong_result(tmp_path):
    faulty = """
from tinygrad import Tensor
from usbpci.examples.first_model import main
Tensor.relu = Tensor.neg
main()"""
    done = run(tmp_path, "-c", faulty, start=[sys.executable], DEV="CPU")
    assert done.returncode == 1 and done.stderr.startswith("error: step 1 gave")


def test_a_language_model_in_smollm2s_files_answers(tmp_path):
    # With a block of zeros, the next token is the one whose embedding has the largest product with
    # the last. So the newline (Ċ) that ends the prompt leads to "!", and that to the answer's end.
    letters = [*"!?aeinrstu", "Ċ", "<|im_start|>", "<|im_end|>"]
    vocabulary = {letter: index for index, letter in enumerate(letters)}
    embeddings = {"Ċ": [1, 0], "!": [2, 2], "<|im_end|>": [0, 9]}
    special = [{"content": text, "id": vocabulary[text]} for text in letters[-2:]]
    tokenizer = {"added_tokens": special, "model": {"vocab": vocabulary}}
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    config = {"hidden_size": 2, "intermediate_size": 2, "vocab_size": len(letters)}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1}
    (tmp_path / "config.json").write_text(
        json.dumps(config | {"rms_norm_eps": 1e-5, "rope_theta": 1e5})
    )

    def tensor(values):
        return Tensor(values, dtype="float32", device="PYTHON")

    matrices = [f"self_attn.{name}" for name in "qkvo"] + ["mlp.gate", "mlp.up", "mlp.down"]
    norms = ["layers.0.input_layernorm", "layers.0.post_attention_layernorm", "norm"]
    weights = {f"layers.0.{name}_proj": tensor([[0, 0], [0, 0]]) for name in matrices}
    weights |= {name: tensor([1, 1]) for name in norms}
    weights["embed_tokens"] = tensor([embeddings.get(letter, [0, 0]) for letter in letters])
    weights = {f"model.{name}.weight": value for name, value in weights.items()}
    safe_save(weights, str(tmp_path / "model.safetensors"))

    program = [sys.executable, "-m", "usbpci.examples.ask", "--model", ".", "?"]
    done = run(tmp_path, "run", "--", *program, DEV="CPU")
    assert (done.returncode, done.stdout) == (0, "!\n"), done.stderr
