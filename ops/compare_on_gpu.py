"""Measure reroll's GPU backend beside transformers, on a random model shaped like Qwen3-0.6B.

Both sample ROWS responses of up to LENGTH tokens and make one AdamW update on them, with f32 master
weights and bf16 products. Speeds count response tokens, and leave out the first step. reroll's
training time includes copying the new weights to the host and hashing them.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, Qwen3Config

TOKENIZER = Path("tests/fixtures/tiny-chat")
GROUP_SIZE = 8
# About as long as the prompts of tests/fixtures/tiny.yaml.
PROMPT_TOKENS = 32
SHAPES = {
    # vocabulary, hidden, intermediate, layers, heads, key-value heads, head size
    "0.6b": (151_936, 1024, 3072, 28, 16, 8, 128),
    "tiny": (512, 64, 128, 2, 4, 2, 16),
}
SIZE_KEYS = [
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
]


def write_model(folder: Path, shape: str) -> None:
    torch.manual_seed(0)
    sizes = dict(zip(SIZE_KEYS, SHAPES[shape], strict=True))
    config = Qwen3Config(**sizes, tie_word_embeddings=True, eos_token_id=2, pad_token_id=0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    for name in ["tokenizer.json", "tokenizer_config.json"]:
        shutil.copy(TOKENIZER / name, folder)


def time_reroll(args: argparse.Namespace, model: Path, run: Path) -> tuple[float, float]:
    settings = {
        "output_dir": run,
        "pretrain": model,
        "max_steps": args.steps,
        "save_steps": args.steps,
        "threads": os.cpu_count(),
        "use_kl_loss": "false",
        "skip_zero_gradient_groups": "false",
        "response_length": args.length,
        "rollout_batch_size": args.rows // GROUP_SIZE,
        "num_return_sequences_in_group": GROUP_SIZE,
        "rollout_task_size": args.rows,
        "rollout_token_budget": args.rows * (args.length + 4 * PROMPT_TOKENS),
        "actor_train.device_mapping": "[0]",
        "actor_train.max_tokens_per_microbatch_in_train": args.microbatch,
        "actor_train.training_args.per_device_train_batch_size": args.rows,
        "actor_train.model_args.dtype": "bf16",
        "actor_infer.model_args.dtype": "bf16",
    }
    overrides = [f"{key}={value}" for key, value in settings.items()]
    env = os.environ | {"REROLL_DEVICE": "cpu" if args.device == "cpu" else ""}
    command = [args.reroll, "run", "tests/fixtures/tiny.yaml", "~validation", *overrides]
    ran = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    if ran.returncode or (args.device == "cuda" and "computes on GPU" not in ran.stderr):
        sys.exit(ran.stderr)
    status = subprocess.check_output([args.reroll, "status", str(run), "--json"])
    steps = json.loads(status)["metrics"][1:]
    names = ["token/response_tokens", "time/step_generate", "time/step_train"]
    tokens, generating, training = (sum(step[name] for step in steps) for name in names)
    return tokens / generating, tokens / training


def time_transformers(args: argparse.Namespace, folder: Path) -> tuple[float, float]:
    def tokens_per_second(step: Callable[[], None]) -> float:
        marks = []
        for _ in range(args.steps):
            step()
            if args.device == "cuda":
                torch.cuda.synchronize()
            marks.append(time.perf_counter())
        return float((args.steps - 1) * args.rows * args.length / (marks[-1] - marks[0]))

    # As in reroll: cuDNN's attention would build a plan for every length that is decoded.
    torch.backends.cuda.enable_cudnn_sdp(False)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).to(args.device)
    sampler = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16).to(args.device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6, fused=True)
    row_length = PROMPT_TOKENS + args.length
    ids = torch.randint(3, model.config.vocab_size, (args.rows, row_length), device=args.device)

    def generate() -> None:
        lengths = {"min_new_tokens": args.length, "max_new_tokens": args.length}
        sampler.generate(ids[:, :PROMPT_TOKENS], do_sample=True, top_k=0, **lengths)

    def train() -> None:
        for rows in ids.split(max(1, args.microbatch // row_length)):
            with torch.autocast(args.device, torch.bfloat16):
                loss = model(input_ids=rows, labels=rows, use_cache=False).loss
            loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return tokens_per_second(generate), tokens_per_second(train)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reroll", help="the binary")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--shape", choices=SHAPES, default="0.6b")
    parser.add_argument("--rows", type=int, default=64, help=f"a multiple of {GROUP_SIZE}")
    parser.add_argument("--length", type=int, default=1024)
    parser.add_argument("--microbatch", type=int, default=8192, help="in tokens")
    parser.add_argument("--steps", type=int, default=3, help="at least 2")
    args = parser.parse_args()
    if args.steps < 2 or args.rows < 1 or args.rows % GROUP_SIZE:
        parser.error(f"--steps must be at least 2, and --rows a multiple of {GROUP_SIZE}")
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("there is no GPU; `--device cpu --shape tiny` tries the script without one")

    with tempfile.TemporaryDirectory() as scratch:
        model, run = Path(scratch, "model"), Path(scratch, "run")
        write_model(model, args.shape)
        # reroll goes first, while this process holds none of the GPU's memory.
        speeds = {"reroll": time_reroll(args, model, run)}
        speeds["transformers"] = time_transformers(args, model)
    print(torch.cuda.get_device_name() if args.device == "cuda" else "libtorch's CPU device")
    print(f"{'tokens/s':<14}{'generation':>12}{'training':>12}")
    for name, (generation, training) in speeds.items():
        print(f"{name:<14}{generation:>12,.0f}{training:>12,.0f}")


if __name__ == "__main__":
    main()
