"""Time a GRPO step of reroll and of TRL in turn, on the quick start's model and data.

Both sample 8 responses to each of 8 prompts, of at most 32 tokens, and make one update at a
learning rate of 1e-8, so that responses keep their length. The first step is left out.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

# Without these, TRL spends much of its training time in page faults.
TRL_MALLOC = (
    "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=16000000000:glibc.malloc.hugetlb=1"
)
COLUMNS = ["step_s", "generate_s", "train_s", "completion_tokens"]


def output_of(command: list[str], env: dict[str, str] | None = None) -> str:
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def time_reroll(args: argparse.Namespace) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as run:
        settings = [
            f"output_dir={run}",
            f"max_steps={args.steps}",
            f"threads={args.threads}",
            "~validation",
            "actor_train.training_args.learning_rate=1e-8",
            f"actor_train.model_args.dtype={args.dtype}",
            f"actor_infer.model_args.dtype={args.dtype}",
        ]
        output_of([args.reroll, "run", "configs/quickstart.yaml", *settings])
        steps = json.loads(output_of([args.reroll, "status", run, "--json"]))["metrics"][1:]
    names = ["time/step_total", "time/step_generate", "time/step_train", "token/response_tokens"]
    means = [statistics.fmean(step[name] for step in steps) for name in names]
    return dict(zip(COLUMNS, means, strict=True))


def time_trl(args: argparse.Namespace, micro_batch: int) -> dict[str, float]:
    options = {
        "--data": "configs/data/arithmetic_train.jsonl",
        "--lr": 1e-8,
        "--steps": args.steps,
        "--threads": args.threads,
        "--micro-batch": micro_batch,
        "--dtype": "autocast" if args.dtype == "bf16" else "fp32",
    }
    command = [sys.executable, "ops/trl_grpo.py", *(f"{k}={v}" for k, v in options.items())]
    result = json.loads(output_of(command, {**os.environ, "GLIBC_TUNABLES": TRL_MALLOC}))
    return {column: result[column] for column in COLUMNS}


def main() -> None:
    native_bf16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reroll", help="the binary")
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument(
        "--dtype", choices=["bf16", "fp32"], default="bf16" if native_bf16 else "fp32"
    )
    parser.add_argument(
        "--micro-batches", type=int, nargs="+", default=[32, 16], help="TRL's, to try"
    )
    args = parser.parse_args()

    print(f"{args.dtype}, {args.threads} threads".ljust(24), *(f"{name:>18}" for name in COLUMNS))
    ours, theirs = [], []
    for micro_batch in args.micro_batches:
        theirs.append(time_trl(args, micro_batch))
        ours.append(time_reroll(args))
        for name, result in [(f"TRL, micro-batch {micro_batch}", theirs[-1]), ("reroll", ours[-1])]:
            print(name.ljust(24), *(f"{result[column]:18.1f}" for column in COLUMNS), flush=True)
    best = min(result["step_s"] for result in theirs)
    mean = statistics.fmean(result["step_s"] for result in ours)
    print(f"reroll's mean step is {best / mean:.2f} times as fast as TRL's best")


if __name__ == "__main__":
    main()
