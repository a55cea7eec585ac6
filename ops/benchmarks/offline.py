"""What SFT, DPO, distillation and LoRA learn, and SFT and DPO beside TRL on the same batches."""

import argparse
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

from runs import MODEL, ROOT, TRL_MALLOC, Json, execute, json_lines

GSM8K = ROOT.parent / "shared/data/gsm8k"
TRAINING = "actor_train.training_args"
STEPS = 10


class Bench:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.args, self.folder = args, folder

    def run(self, recipe: str, *settings: str) -> tuple[Json, Path, float]:
        """The run's status, its folder and its peak memory in GiB."""
        run = Path(tempfile.mkdtemp(dir=self.folder)) / "run"
        config = ROOT / f"configs/{recipe}.yaml"
        own = [f"output_dir={run}", f"threads={self.args.threads}", *settings]
        _, peak_gib = execute([self.args.reroll, "run", config, *own])
        return json_lines([self.args.reroll, "status", run, "--json"])[0], run, peak_gib

    def problems(self, split: str, count: int) -> str:
        """A file of GSM8K's problems. `other` is the next problem's solution."""
        lines = next(self.args.gsm8k.glob(f"{split}*.jsonl")).read_text().splitlines()
        rows = [json.loads(line) for line in lines[: count + 1]]
        path = self.folder / f"{split}-{count}.jsonl"
        paired = [{**rows[at], "other": rows[at + 1]["answer"]} for at in range(count)]
        path.write_text("".join(json.dumps(row) + "\n" for row in paired))
        return str(path)

    def on_gsm8k(self, batch: int, held_out: int) -> list[str]:
        validation = f"validation.data_args.file_name={self.problems('test', held_out)}"
        return [
            f"actor_train.data_args.file_name={self.problems('train', batch * STEPS)}",
            validation if held_out else "~validation",
            f"{TRAINING}.per_device_train_batch_size={batch}",
            "sequence_length=1024",
        ]

    def sft(self) -> None:
        keys = ["prompt_key=question", "response_key=answer"]
        status, *_ = self.run("sft", *keys, *self.on_gsm8k(4, 16))
        report("SFT on GSM8K, held-out loss", status, "sft_train/val_loss")

    def dpo(self) -> None:
        status, *_ = self.run("dpo")
        report("DPO, held-out loss", status, "val/actor/loss")
        report("DPO, held-out accuracy", status, "val/actor/acc")
        print(f"the base model prefers the chosen side of {base_preference():.1%} of those pairs")

    def distill(self) -> None:
        keys = ["question_key=question", "answer_key=answer"]
        status, *_ = self.run("distill", *keys, *self.on_gsm8k(2, 8))
        report("distillation on GSM8K, held-out divergence", status, "student/val_distill_loss")

    def lora(self) -> None:
        for recipe in ["lora", "quickstart"]:
            status, run, peak_gib = self.run(recipe)
            report(f"{recipe}, held-out accuracy", status, "val_correct/all/mean")
            saved = sum(file.stat().st_size for file in run.glob("checkpoints/*/*"))
            print(f"{recipe}: {peak_gib:.2f} GiB at the peak, a checkpoint of {saved / 1e6:.0f} MB")

    def trl_sft(self) -> None:
        self.beside_trl("sft", "sft_train/loss", (4, 2e-5), "response_key=answer")

    def trl_dpo(self) -> None:
        keys = ["chosen_key=answer", "rejected_key=other", "reference.model_args.dtype=fp32"]
        self.beside_trl("dpo", "actor/loss", (2, 1e-6), *keys)

    def beside_trl(self, pipeline: str, loss: str, sizes: tuple[int, float], *keys: str) -> None:
        batch, rate = sizes
        settings = ["prompt_key=question", "actor_train.model_args.dtype=fp32", *keys]
        settings += [f"{TRAINING}.learning_rate={rate}", *self.on_gsm8k(batch, 0)]
        status, run, _ = self.run(pipeline, *settings)
        rows = trl_rows(pipeline, json_lines([self.args.reroll, "rollouts", run]))
        ours = statistics.fmean(step["time/step_total"] for step in status["metrics"][1:])
        micro_batches = sorted({min(batch, size) for size in self.args.micro_batches})
        trials = [(size, False) for size in micro_batches]
        # TRL's DPO cannot pack.
        trials += [(size, True) for size in micro_batches if size > 1 and pipeline == "sft"]
        for micro_batch, is_packed in trials:
            job = {"model": MODEL, "pipeline": pipeline, "rows": rows, "rate": rate}
            job |= {"batch": batch, "micro_batch": micro_batch, "is_packed": is_packed}
            (self.folder / "job.json").write_text(json.dumps({**job, "threads": self.args.threads}))
            command = [
                sys.executable,
                ROOT / "ops/benchmarks/trl_offline.py",
                self.folder / "job.json",
            ]
            output, _ = execute(command, {**os.environ, "GLIBC_TUNABLES": TRL_MALLOC})
            theirs = json.loads(output.splitlines()[-1])
            losses = zip(status["metrics"], theirs["losses"], strict=True)
            gap = max(abs(step[loss] - other) for step, other in losses)
            seconds = statistics.fmean(theirs["seconds"][1:])
            print(
                f"{pipeline}: losses {theirs['losses'][0]:.3f} to {theirs['losses'][-1]:.3f}, "
                f"within {gap:.1e} of TRL's (target: 1e-3); {ours:.2f} s a step, TRL {seconds:.2f} "
                f"at micro-batch {micro_batch}{', packed' if is_packed else ''}: "
                f"{seconds / ours:.2f} times (target: 2.5)"
            )


def report(what: str, status: Json, metric: str) -> None:
    before, after = (status["validations"][at]["metrics"][metric] for at in (0, -1))
    print(f"{what}: {before:.4f} before, {after:.4f} after {status['step']} steps")


def trl_rows(pipeline: str, rollouts: list[Json]) -> list[Json]:
    if pipeline == "sft":
        return [{"prompt": row["prompt"], "completion": row["response"]} for row in rollouts]
    pairs = zip(rollouts[::2], rollouts[1::2], strict=True)
    return [
        {"prompt": good["prompt"], "chosen": good["response"], "rejected": bad["response"]}
        for good, bad in pairs
    ]


def base_preference() -> float:
    """The share of the recipe's held-out pairs whose chosen side is likelier, by transformers."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    preferred = []
    for line in (ROOT / "configs/data/pairs_validation.jsonl").read_text().splitlines():
        row = json.loads(line)
        asked = {"role": "user", "content": row["instruction"]}
        sides = [{"role": "assistant", "content": row[side]} for side in ("chosen", "rejected")]
        # This fails unless the sides are equally long.
        ids = torch.tensor(
            [tokenizer.apply_chat_template([asked, it])["input_ids"] for it in sides]
        )
        with torch.no_grad():
            log_probs = model(ids).logits[:, :-2].log_softmax(-1).gather(2, ids[:, 1:-1, None])
        preferred.append(bool(log_probs[0].sum() > log_probs[1].sum()))
    return statistics.fmean(preferred)


def main() -> None:
    parts = ["sft", "dpo", "distill", "lora", "trl_sft", "trl_dpo"]
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--reroll", required=True)
    add("--parts", nargs="+", choices=parts, default=parts)
    add("--gsm8k", type=Path, default=GSM8K, help="a folder with train*.jsonl and test*.jsonl")
    add("--threads", type=int, default=2)
    add("--micro-batches", type=int, nargs="+", default=[1, 2, 4], help="TRL runs with each")
    args = parser.parse_args()
    if set(args.parts) - {"dpo", "lora"} and not any(args.gsm8k.glob("train*.jsonl")):
        parser.error(f"{args.gsm8k} does not hold GSM8K; give --gsm8k, or --parts dpo lora")
    for part in args.parts:
        with tempfile.TemporaryDirectory() as folder:
            getattr(Bench(args, Path(folder)), part)()


if __name__ == "__main__":
    main()
