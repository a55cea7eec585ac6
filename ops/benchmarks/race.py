"""Time the quick start to its final score, beside TRL with the same data, reward and settings.

No question is drawn twice, so each step's reward is on questions that its model has not trained on.
Times count from the start of the process. Both final models are then validated by `reroll eval`.
"""

import argparse
import itertools
import json
import os
import random
import sys
import tempfile
import time
from pathlib import Path

import runs
from runs import Json

CONFIG = "configs/quickstart.yaml"
# Its score is the rule that trl_grpo.py rewards.
GRADER = [
    "rewards.arithmetic.worker_cls=python",
    "rewards.arithmetic.grader_file=configs/graders/concise.py",
]


def with_reroll(args: argparse.Namespace, folder: Path) -> Json:
    started = time.time()
    settings = [f"output_dir={folder}", f"seed={args.seed}", "~validation", *GRADER]
    runs.execute([args.reroll, "run", CONFIG, *settings])
    events = runs.json_lines([args.reroll, "log", folder, "--json"])
    steps = runs.json_lines([args.reroll, "status", folder, "--json"])[0]["metrics"]
    trained = [it["time_ms"] / 1000 - started for it in events if it["type"] == "StepTrained"]
    return {"seconds": trained, "reward": [step["critic/score/mean"] for step in steps]}


def with_trl(args: argparse.Namespace, folder: Path) -> Json:
    config = json.loads(runs.execute([args.reroll, "check", CONFIG, "--json"])[0])
    training = config["actor_train"]["training_args"]
    rows = Path(config["actor_train"]["data_args"]["file_name"]).read_text().splitlines()
    random.Random(args.seed).shuffle(rows)
    folder.mkdir()
    (folder / "data.jsonl").write_text("\n".join(rows))
    options = {
        "data": folder / "data.jsonl",
        "prompts": config["rollout_batch_size"],
        "group-size": config["num_return_sequences_in_group"],
        "max-new-tokens": config["response_length"],
        "steps": config["max_steps"],
        "lr": training["learning_rate"],
        "schedule": training["lr_scheduler_type"],
        "loss-type": "grpo",
        "micro-batch": args.micro_batch,
        "dtype": "autocast" if "avx512_bf16" in Path("/proc/cpuinfo").read_text() else "fp32",
        "threads": len(os.sched_getaffinity(0)),
        "seed": args.seed,
        "save": folder,
    }
    command = [sys.executable, "ops/benchmarks/trl_grpo.py"]
    command += [f"--{name}={value}" for name, value in options.items()]
    output, _ = runs.execute(command, {**os.environ, "GLIBC_TUNABLES": runs.TRL_MALLOC})
    result = json.loads(output.splitlines()[-1])
    seconds = itertools.accumulate(result["each_step_s"][1:], initial=result["first_step_done_s"])
    return {"seconds": list(seconds), "reward": result["each_reward"]}


def main() -> None:
    parser = argparse.ArgumentParser("ops/bench race", description=__doc__)
    parser.add_argument("--reroll", required=True)
    parser.add_argument("--seed", type=int, default=42)
    parser.add_argument("--micro-batch", type=int, default=32, help="TRL's")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name, train in [("reroll", with_reroll), ("TRL", with_trl)]:
            folder = Path(scratch) / name
            curve = train(args, folder)
            settings = [f"pretrain={folder}", "validation.generating_args.num_return_sequences=8"]
            report = runs.json_lines([args.reroll, "eval", CONFIG, "--json", *settings, *GRADER])[0]
            print(json.dumps({"name": name, "held_out": report["all"]["mean_score"], **curve}))


if __name__ == "__main__":
    main()
