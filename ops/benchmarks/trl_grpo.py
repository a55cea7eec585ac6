"""Time Hugging Face TRL's GRPOTrainer on CPU and print the result as one JSON line.

Each JSONL row needs `messages` (a chat, as a list or a JSON string) and `ground_truth`.
A response earns 1 if it ends by itself and its last number equals the ground truth.
Written against trl 1.20, transformers 5.27 and torch 2.11; needs psutil and Linux.

For a fair baseline, stop glibc from unmapping every large tensor; with the stock
allocator settings TRL spends much of its training time in page faults:

    m=glibc.malloc
    export GLIBC_TUNABLES=$m.mmap_max=0:$m.trim_threshold=16000000000:$m.hugetlb=1
    python trl_grpo.py --data train.jsonl --prompts 8 --group-size 8 --max-new-tokens 32
"""

import argparse
import contextlib
import json
import os
import re
import resource
import statistics
import sys
import tempfile
import time
from typing import Any

import psutil
import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoTokenizer, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

NUMBER = re.compile(r"-?\d+(?:\.\d+)?")


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    add("--data", required=True, help="JSONL file, used in file order")
    add("--prompts", type=int, default=8, help="prompts per step")
    add("--group-size", type=int, default=8, help="responses per prompt")
    add("--max-new-tokens", type=int, default=32)
    add("--steps", type=int, default=4, help="optimizer steps, warm-up included")
    add("--warmup", type=int, default=1, help="first steps left out of the means")
    add(
        "--dtype",
        choices=["fp32", "autocast", "bf16"],
        default="autocast",
        help="autocast: fp32 weights, bf16 compute; bf16: no fp32 copy of the weights",
    )
    add("--beta", type=float, default=0.0, help="KL coefficient; 0 loads no reference model")
    add("--lora-targets", help="modules that get an adapter of rank 8, with commas between them")
    add("--lr", type=float, default=2e-5)
    add("--schedule", default="constant", help="of the learning rate")
    add("--loss-type", default="dapo", help="TRL's default; `grpo` averages within each response")
    add("--save", help="a folder for the trained model")
    add("--micro-batch", type=int, default=8, help="responses per backward pass")
    add("--threads", type=int, default=2)
    add("--seed", type=int, default=0)
    args = parser.parse_args()
    if not 0 <= args.warmup < args.steps:
        parser.error("--warmup must be at least 0 and below --steps")
    if args.micro_batch < 1 or args.prompts * args.group_size % args.micro_batch:
        parser.error("--micro-batch must divide --prompts times --group-size")
    return args


def load_dataset(path: str) -> Dataset:
    with open(path, encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines if line.strip()]
    chats = [row["messages"] for row in rows]
    return Dataset.from_dict(
        {
            "prompt": [json.loads(chat) if isinstance(chat, str) else chat for chat in chats],
            "ground_truth": [str(row["ground_truth"]) for row in rows],
        }
    )


def last_number_matches(text: str, truth: str) -> bool:
    numbers = NUMBER.findall(text.replace(",", ""))
    return bool(numbers and NUMBER.fullmatch(truth)) and float(numbers[-1]) == float(truth)


class Recorder(TrainerCallback):
    """Keeps one record of timings and counts per optimizer step."""

    def __init__(self) -> None:
        self.steps: list[dict[str, float]] = []
        self.current: dict[str, float] = {}
        self.started = 0.0
        self.first_step_done_s = 0.0

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.current = {}
        self.started = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        step_s = time.perf_counter() - self.started
        if not self.steps:
            self.first_step_done_s = time.time() - psutil.Process().create_time()
        # Training is all but generation: reward, reference pass, backward and optimizer.
        train_s = step_s - self.current["generate_s"]
        self.steps.append({"step_s": step_s, "train_s": train_s, **self.current})


def main() -> None:
    args = parse_args()
    torch.set_num_threads(args.threads)
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    recorder = Recorder()

    def reward(completion_ids: list[list[int]], ground_truth: list[str], **_: Any) -> list[float]:
        texts = tokenizer.batch_decode(completion_ids, skip_special_tokens=True)
        scores = [
            float(ids[-1] == tokenizer.eos_token_id and last_number_matches(text, truth))
            for ids, text, truth in zip(completion_ids, texts, ground_truth, strict=True)
        ]
        recorder.current["reward"] = statistics.fmean(scores)
        return scores

    class TimedTrainer(GRPOTrainer):
        def _generate(self, prompts: list[Any]) -> Any:
            started = time.perf_counter()
            result = super()._generate(prompts)
            recorder.current["generate_s"] = time.perf_counter() - started
            recorder.current["prompt_tokens"] = sum(map(len, result[0]))
            recorder.current["completion_tokens"] = sum(map(len, result[1]))
            return result

    with tempfile.TemporaryDirectory() as output_dir, contextlib.redirect_stdout(sys.stderr):
        config = GRPOConfig(
            output_dir=output_dir,
            use_cpu=True,
            bf16=args.dtype == "autocast",
            model_init_kwargs={
                "dtype": torch.bfloat16 if args.dtype == "bf16" else torch.float32,
                "attn_implementation": "sdpa",
            },
            activation_checkpointing=False,
            optim="adamw_torch_fused",
            learning_rate=args.lr,
            lr_scheduler_type=args.schedule,
            loss_type=args.loss_type,
            beta=args.beta,
            num_generations=args.group_size,
            max_completion_length=args.max_new_tokens,
            per_device_train_batch_size=args.micro_batch,
            gradient_accumulation_steps=args.prompts * args.group_size // args.micro_batch,
            max_steps=args.steps,
            shuffle_dataset=False,
            seed=args.seed,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        targets = args.lora_targets and args.lora_targets.split(",")
        trainer = TimedTrainer(
            peft_config=targets and LoraConfig(r=8, lora_alpha=16, target_modules=targets),
            model=args.model,
            args=config,
            reward_funcs=reward,
            train_dataset=load_dataset(args.data),
            processing_class=tokenizer,
            callbacks=[recorder],
        )
        trainer.train()
        if args.save:
            trainer.save_model(args.save)

    timed = recorder.steps[args.warmup :]
    print(
        json.dumps(
            {
                "args": vars(args),
                "glibc_tunables": os.environ.get("GLIBC_TUNABLES"),
                **{
                    key: round(statistics.fmean(step[key] for step in timed), 3) for key in timed[0]
                },
                "each_step_s": [round(step["step_s"], 2) for step in recorder.steps],
                "each_reward": [round(step["reward"], 3) for step in recorder.steps],
                "first_step_done_s": round(recorder.first_step_done_s, 1),
                "peak_rss_gib": round(
                    resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, 2
                ),
            }
        )
    )


if __name__ == "__main__":
    main()
