"""Writes a tiny Qwen3 with the test model's tokenizer. Usage: make_model.py dense|experts FOLDER"""

import shutil
import sys

import torch
from transformers import AutoModelForCausalLM, Qwen3Config, Qwen3MoeConfig

kind, folder = sys.argv[1:]
sizes = {
    "vocab_size": 276,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 512,
    "eos_token_id": 2,
}
config = {
    "dense": Qwen3Config(**sizes),
    "experts": Qwen3MoeConfig(
        **sizes, moe_intermediate_size=32, num_experts=8, num_experts_per_tok=2
    ),
}[kind]
torch.manual_seed(0)
AutoModelForCausalLM.from_config(config).save_pretrained(folder)
for name in ("tokenizer.json", "tokenizer_config.json"):
    shutil.copy(f"tests/fixtures/tiny-chat/{name}", folder)
