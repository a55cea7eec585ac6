"""Writes a Llama-architecture model with SmolLM2's tokenizer as a GGUF file for llama.cpp.

Usage: make_gguf.py MODEL OUTPUT.gguf [--type f32|f16|q8_0]
MODEL is a Hugging Face folder or name, such as HuggingFaceTB/SmolLM2-135M-Instruct.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401 (teaches numpy bfloat16)
import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from safetensors.numpy import load_file

TYPES = {
    "f32": (gguf.GGMLQuantizationType.F32, gguf.LlamaFileType.ALL_F32),
    "f16": (gguf.GGMLQuantizationType.F16, gguf.LlamaFileType.MOSTLY_F16),
    "q8_0": (gguf.GGMLQuantizationType.Q8_0, gguf.LlamaFileType.MOSTLY_Q8_0),
}
FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]


def add_architecture(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_vocab_size(config["vocab_size"])


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    # Merges, special ids and the chat template.
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)
    writer.add_add_bos_token(False)


def interleave_halves(weight: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """transformers rotates a head's two halves against each other, llama.cpp neighbouring rows."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def add_weights(
    writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any], kind: gguf.GGMLQuantizationType
) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, stored in load_file(folder / "model.safetensors").items():
        weight = stored.astype(np.float32)
        if name.endswith("q_proj.weight"):
            weight = interleave_halves(weight, config["num_attention_heads"])
        if name.endswith("k_proj.weight"):
            weight = interleave_halves(weight, config["num_key_value_heads"])
        gguf_name = names.get_name(name, try_suffixes=[".weight"])
        if gguf_name is None:
            raise SystemExit(f"error: llama.cpp has no name for the tensor {name}")
        own_kind = kind if weight.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(gguf_name, gguf.quants.quantize(weight, own_kind), raw_dtype=own_kind)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("output", type=Path)
    parser.add_argument("--type", choices=TYPES, default="f32")
    args = parser.parse_args()
    folder = Path(args.model)
    if not folder.is_dir():
        folder = Path(snapshot_download(args.model, allow_patterns=FILES))
    config = json.loads((folder / "config.json").read_text())
    if config["model_type"] != "llama" or config.get("rope_scaling"):
        raise SystemExit(f"error: {args.model} is not a Llama model without RoPE scaling")

    tensor_type, file_type = TYPES[args.type]
    args.output.parent.mkdir(parents=True, exist_ok=True)
    draft = args.output.with_suffix(".partial")
    writer = gguf.GGUFWriter(draft, "llama")
    writer.add_file_type(file_type)
    add_architecture(writer, config)
    add_tokenizer(writer, folder)
    add_weights(writer, folder, config, tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    draft.rename(args.output)


if __name__ == "__main__":
    main()
