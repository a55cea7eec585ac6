#!/usr/bin/env python3
"""Check reroll on this machine's GPU, and write a report.

It needs PyTorch 2.11, transformers and msgpack in the Python that runs it, and nothing else: it
uses that PyTorch's libtorch, and makes its own random models and data. Each part takes less than
ten minutes. The exit status is 1 if any check fails.

parity    log-probs and gradients against transformers, for each family and number type
learning  a random model learns a task; the run is killed on the way, and resumed
fsdp2     the same with FSDP2 as the trainer, on one rank, against the built-in trainer
speed     tokens a second and memory for a model shaped like Qwen3-0.6B, beside transformers
"""

import argparse
import importlib.util
import itertools
import json
import lzma
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

NEEDED = ["torch", "transformers", "msgpack", "psutil"]
if missing := [name for name in NEEDED if importlib.util.find_spec(name) is None]:
    sys.exit(f"{sys.executable} lacks {', '.join(missing)}. Run this with a Python that has them.")

import msgpack
import psutil
import tokenizers
import torch
import transformers

Json = dict[str, Any]

TORCH_VERSION = "2.11."
RUN_LIMIT_S = 540
GROUP_SIZE = 8
GRAD_NORM, TRAINER_GAP = "actor_train/grad_norm", "actor/train_infer_gap_mean"
DIGITS = [str(digit) for digit in range(10)]
PAD, END = 0, 1
WORDS = ["<pad>", "<end>", "=", *DIGITS]
SIZE_KEYS = [
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
]
SHAPES = {
    "0.6b": (151_936, 1024, 3072, 28, 16, 8, 128),
    "tiny": (512, 128, 256, 2, 4, 2, 32),
    "digits": (len(WORDS), 128, 256, 2, 4, 2, 32),
}
# The mean gap in log-probs, and the relative gap in the gradient's norm.
TOLERANCES = {"fp32": (1e-4, 1e-3), "bf16": (0.05, 0.05)}
SPEED_TARGETS = {"generation": 3.0, "training": 1.2}
SPEED_PROMPT_TOKENS = 32

FIRST_WORD_GRADER = """
def grade(response, ground_truth):
    return response.split()[:1] == [ground_truth]
"""
# A random model is never right, and only rewards that differ give a gradient.
ARBITRARY_GRADER = """
def grade(response, token_count):
    return (sum(response.encode()) + token_count) % 5 / 4
"""


@dataclass
class Report:
    """Written after every line, so that a part that is cut off leaves what it has found."""

    path: Path
    lines: list[str] = field(default_factory=list)
    failures: int = 0

    def note(self, line: str) -> None:
        print(line, flush=True)
        self.lines.append(line)
        self.path.write_text("\n".join(self.lines) + "\n")

    def expect(self, holds: bool, line: str) -> None:
        self.failures += not holds
        self.note(f"- {'ok' if holds else 'FAILED'}: {line}")


@dataclass
class Bench:
    """What every part works with."""

    options: argparse.Namespace
    binary: Path
    scratch: Path
    report: Report

    @property
    def on_gpu(self) -> bool:
        return bool(self.options.device == "cuda")

    def write_model(self, family: str, shape: str, **settings: Any) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        sizes = dict(zip(SIZE_KEYS, SHAPES[shape], strict=True))
        # transformers would give a pad token an embedding of zeros, and no gradient.
        tokens = {"eos_token_id": END, "pad_token_id": None, "bos_token_id": None}
        config = transformers.AutoConfig.for_model(family, **sizes, **tokens, **settings)
        torch.manual_seed(0)
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
        vocabulary = {word: number for number, word in enumerate(WORDS)}
        words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="<pad>"))
        words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
        tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_object=words, pad_token=WORDS[PAD], eos_token=WORDS[END]
        )
        tokenizer.save_pretrained(folder)
        return folder


class Run:
    """A GRPO run that makes one update a step, in a folder of its own."""

    def __init__(
        self, bench: Bench, prompts: list[list[str]], grader: str, dtype: str, settings: Json
    ) -> None:
        self.bench, self.folder = bench, Path(tempfile.mkdtemp(dir=bench.scratch))
        self.write_prompts("train.jsonl", prompts)
        (self.folder / "grader.py").write_text(grader)
        rows = settings["rollout_batch_size"] * GROUP_SIZE
        settings = {
            "output_dir": "run",
            "adv_estimator": "grpo",
            "num_return_sequences_in_group": GROUP_SIZE,
            "prompt_length": 64,
            "actor_train.device_mapping": [0],
            "actor_train.model_args.dtype": dtype,
            "actor_train.training_args.learning_rate": 1e-6,
            "actor_train.training_args.lr_scheduler_type": "constant",
            "actor_train.training_args.per_device_train_batch_size": rows,
            "actor_train.training_args.gradient_accumulation_steps": 1,
            "actor_train.data_args": {"file_name": "train.jsonl", "prompt": "prompt"},
            "actor_infer.model_args.dtype": dtype,
            "actor_infer.generating_args": {"temperature": 1.0, "top_p": 1.0, "top_k": 0},
            "rewards.digits": {"worker_cls": "python", "grader_file": "grader.py"},
        } | settings
        config: Json = {}
        for key, value in settings.items():
            *parents, last = key.split(".")
            node = config
            for name in parents:
                node = node.setdefault(name, {})
            node[last] = value
        (self.folder / "config.yaml").write_text(json.dumps(config, default=str))

    def write_prompts(self, name: str, prompts: list[list[str]]) -> None:
        rows = [{"prompt": " ".join([*it, "="]), "ground_truth": it[0]} for it in prompts]
        (self.folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))

    @contextmanager
    def launched(self) -> Iterator["subprocess.Popen[bytes]"]:
        """The process is killed on leaving."""
        variables = {"REROLL_FSDP2_PYTHON": sys.executable}
        if not self.bench.on_gpu:
            variables |= {"REROLL_DEVICE": "cpu", "CUDA_VISIBLE_DEVICES": ""}
        # The grader is to find this Python, too.
        variables["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        with open(self.folder / "stderr", "ab") as stderr:
            command = [str(self.bench.binary), "run", "config.yaml"]
            process = subprocess.Popen(
                command, cwd=self.folder, env=os.environ | variables, stdout=stderr, stderr=stderr
            )
        try:
            yield process
        finally:
            process.kill()
            process.wait()

    def said(self) -> str:
        return (self.folder / "stderr").read_text()

    def wait(self, process: "subprocess.Popen[bytes]", until: Callable[[], bool]) -> None:
        deadline = time.monotonic() + RUN_LIMIT_S
        while not until():
            is_stuck = time.monotonic() > deadline or "\npaused: " in self.said()
            if is_stuck or (process.poll() is not None and not until()):
                logs = [path.read_text()[-3000:] for path in self.folder.glob("run/engines/*.log")]
                raise RuntimeError(
                    "\n".join(["the run ended or hung:", self.said()[-3000:], *logs])
                )
            time.sleep(0.05)

    def finish(self) -> "Run":
        with self.launched() as process:
            self.wait(process, lambda: process.poll() == 0)
        if self.bench.on_gpu and "computes on GPU" not in self.said():
            raise RuntimeError(f"the run did not use the GPU:\n{self.said()}")
        return self

    def read(self, command: str) -> list[Json]:
        words = [str(self.bench.binary), command, "run", "--json"]
        ended = subprocess.run(words, cwd=self.folder, capture_output=True, check=False)
        return [json.loads(line) for line in ended.stdout.splitlines()]

    def events(self, kind: str) -> list[Json]:
        return [event for event in self.read("log") if event["type"] == kind]

    def metrics(self) -> list[Json]:
        return list(self.read("status")[0]["metrics"])

    def blob(self, digest: str) -> Any:
        return msgpack.unpackb((self.folder / "run/blobs" / digest[:2] / digest).read_bytes())

    def first_batch(self) -> Iterator[tuple[list[int], Json, float]]:
        """Each row's prompt, response and advantage."""
        for entry in self.blob(self.events("AdvantagesComputed")[0]["batch"])["groups"]:
            digest = entry["group"]
            group = self.blob(digest if isinstance(digest, str) else digest.hex())
            for response, row in zip(group["responses"], entry["rows"], strict=True):
                yield group["prompt"]["ids"], response, row["advantages"]["uniform"]


def random_prompts(count: int, lengths: range) -> list[list[str]]:
    draw = random.Random(0)
    return [draw.choices(DIGITS, k=draw.choice(lengths)) for _ in range(count)]


def check_parity(bench: Bench) -> None:
    """One step's log-probs and gradient, against transformers in f32 on the same rows."""
    device = bench.options.device
    for family, dtype in itertools.product(["llama", "qwen2", "qwen3"], TOLERANCES):
        # With the usual small weights every distribution is flat, and a wrong one would pass.
        folder = bench.write_model(family, "tiny", initializer_range=0.1)
        settings = {"pretrain": folder, "max_steps": 1, "rollout_batch_size": 4}
        settings["response_length"] = 100
        prompts = random_prompts(4, range(3, 50))
        run = Run(bench, prompts, ARBITRARY_GRADER, dtype, settings).finish()

        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        model, rows, gaps = model.to(device), list(run.first_batch()), []
        for prompt, response, advantage in rows:
            ids = torch.tensor(prompt + response["ids"], device=device)
            everything = model(ids[None]).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
            log_probs = everything.gather(1, ids[len(prompt) :, None])[:, 0]
            gaps.append((log_probs.detach().cpu() - torch.tensor(response["log_probs"])).abs())
            (-advantage * log_probs.mean() / len(rows)).backward()
        norm = float(torch.nn.utils.get_total_norm([it.grad for it in model.parameters()]))

        [metrics] = run.metrics()
        sampler_gap, trainer_gap = float(torch.cat(gaps).mean()), metrics[TRAINER_GAP]
        norm_gap = abs(metrics[GRAD_NORM] / norm - 1)
        gap_max, norm_gap_max = TOLERANCES[dtype]
        bench.report.expect(
            max(sampler_gap, trainer_gap) < gap_max and norm_gap < norm_gap_max,
            f"{family} in {dtype}: the sampler's log-probs are {sampler_gap:.1e} from transformers' "
            f"and {trainer_gap:.1e} from the trainer's; the gradient's norm is off by {norm_gap:.1e}",
        )


def digits_run(bench: Bench, dtype: str, settings: Json) -> Run:
    """The task is to repeat the first of three digits. A fifth of the prompts is held out."""
    prompts = [list(digits) for digits in itertools.product(DIGITS, repeat=3)]
    random.Random(0).shuffle(prompts)
    common = {
        "pretrain": bench.write_model("qwen3", "digits"),
        "max_steps": 80,
        "eval_steps": 80,
        "save_steps": 20,
        "rollout_batch_size": 32,
        "response_length": 2,
        # Without it, the policy gives up some digits before it has learned them.
        "entropy_loss_coef": 0.1,
        "actor_train.training_args.learning_rate": 3e-4,
        "validation.data_args.file_name": "validation.jsonl",
        "validation.generating_args.temperature": 0.0,
    }
    run = Run(bench, prompts[200:], FIRST_WORD_GRADER, dtype, common | settings)
    run.write_prompts("validation.jsonl", prompts[:200])
    return run


def learn_through_a_kill(bench: Bench, settings: Json) -> Run:
    run = digits_run(bench, "bf16", settings)
    with run.launched() as process:
        run.wait(process, lambda: "step  25/" in run.said())
    killed_at = len(run.events("StepTrained"))
    steps = [event["step"] for event in run.finish().events("StepTrained")]
    bench.report.expect(
        killed_at < len(steps) and steps == list(range(80)),
        f"killed after {killed_at} steps and resumed; the log holds each of {len(steps)} steps once",
    )
    first, *_, last = (event["evaluation"]["accuracy"] for event in run.events("Evaluated"))
    bench.report.expect(
        first < 0.3 and last > 0.8,
        f"accuracy on held-out prompts went from {first:.2f} to {last:.2f}",
    )
    return run


def check_learning(bench: Bench) -> None:
    learn_through_a_kill(bench, {})


def check_fsdp2(bench: Bench) -> None:
    fsdp2 = {"engines": "named", "actor_train.strategy_args.strategy_name": "fsdp2_train"}
    built_in, sharded = (
        digits_run(bench, "fp32", {"max_steps": 1} | engine).finish().metrics()[0][GRAD_NORM]
        for engine in ({}, fsdp2)
    )
    gap = abs(sharded / built_in - 1)
    bench.report.expect(gap < 1e-3, f"the gradient's norm is {gap:.1e} from the built-in trainer's")
    if not bench.on_gpu:
        learn_through_a_kill(bench, fsdp2)
        return
    run = learn_through_a_kill(bench, fsdp2 | {"system_envs.NCCL_DEBUG": "VERSION"})
    said = "".join(path.read_text() for path in run.folder.glob("run/engines/*.log"))
    versions = [line for line in said.splitlines() if "NCCL version" in line]
    bench.report.expect(bool(versions), f"the rank started NCCL: {versions[:1]}")


@contextmanager
def peak_memory(bench: Bench, peaks: list[float]) -> Iterator[None]:
    """Appends the most GiB that were taken meanwhile, by this process and its children."""

    def used() -> int:
        if bench.on_gpu:
            free, total = torch.cuda.mem_get_info()
            return int(total - free)
        memory = psutil.virtual_memory()
        return int(memory.total - memory.available)

    samples, is_over = [used()], threading.Event()

    def watch() -> None:
        while not is_over.wait(0.05):
            samples.append(used())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        is_over.set()
        watcher.join()
    peaks.append((max(samples) - samples[0]) / 2**30)


def time_reroll(bench: Bench, folder: Path) -> list[float]:
    """Training includes handing the new weights to the sampler, and their digest."""
    options = bench.options
    settings = {
        "pretrain": folder,
        "max_steps": options.steps,
        "skip_zero_gradient_groups": False,
        "response_length": options.length,
        "rollout_batch_size": options.rows // GROUP_SIZE,
        "rollout_task_size": options.rows,
        "rollout_token_budget": options.rows * (options.length + 4 * SPEED_PROMPT_TOKENS),
        "actor_train.max_tokens_per_microbatch_in_train": options.microbatch,
    }
    prompts = random_prompts(options.rows, range(SPEED_PROMPT_TOKENS - 1, SPEED_PROMPT_TOKENS))
    steps = Run(bench, prompts, ARBITRARY_GRADER, "bf16", settings).finish().metrics()[1:]
    names = ["token/response_tokens", "time/step_generate", "time/step_train"]
    tokens, generating, training = (sum(step[name] for step in steps) for name in names)
    return [tokens / generating, tokens / training]


def time_transformers(bench: Bench, folder: Path) -> list[float]:
    options, device = bench.options, bench.options.device

    def tokens_per_second(step: Callable[[], None]) -> float:
        marks = []
        for _ in range(options.steps):
            step()
            if bench.on_gpu:
                torch.cuda.synchronize()
            marks.append(time.perf_counter())
        return float((options.steps - 1) * options.rows * options.length / (marks[-1] - marks[0]))

    # As in reroll: cuDNN's attention would build a plan for every length that is decoded.
    torch.backends.cuda.enable_cudnn_sdp(False)
    load = transformers.AutoModelForCausalLM.from_pretrained
    model, sampler = (load(folder, dtype=it).to(device) for it in (torch.float32, torch.bfloat16))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6, fused=True)
    row_length = SPEED_PROMPT_TOKENS + options.length
    ids = torch.randint(END + 1, model.config.vocab_size, (options.rows, row_length), device=device)

    def generate() -> None:
        lengths = {"min_new_tokens": options.length, "max_new_tokens": options.length}
        sampler.generate(ids[:, :SPEED_PROMPT_TOKENS], do_sample=True, top_k=0, **lengths)

    def train() -> None:
        for rows in ids.split(max(1, options.microbatch // row_length)):
            with torch.autocast(device, torch.bfloat16):
                loss = model(input_ids=rows, labels=rows, use_cache=False).loss
            loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return [tokens_per_second(generate), tokens_per_second(train)]


def check_speed(bench: Bench) -> None:
    """Both sample the rows and make one AdamW update on them, with f32 master weights and bf16
    products. Speeds count response tokens, and leave out the first step."""
    options, report = bench.options, bench.report
    folder = bench.write_model("qwen3", options.shape, tie_word_embeddings=True)
    report.note(f"{options.rows} responses of {options.length} tokens, shape {options.shape}.\n")
    report.note(
        "| | Generation, tokens/s | Training, tokens/s | Peak memory, GiB |\n|---|---|---|---|"
    )
    results = []
    # reroll goes first, while this process holds none of the GPU's memory.
    for name, measure in {"reroll": time_reroll, "transformers": time_transformers}.items():
        peaks: list[float] = []
        with peak_memory(bench, peaks):
            results.append(measure(bench, folder))
        report.note(f"| {name} | {results[-1][0]:,.0f} | {results[-1][1]:,.0f} | {peaks[0]:.1f} |")
    report.note("")
    for (what, target), ours, theirs in zip(SPEED_TARGETS.items(), *results, strict=True):
        line = f"{what} is {ours / theirs:.2f} times as fast as transformers'"
        if bench.on_gpu and options.shape == "0.6b":
            report.expect(ours / theirs >= target, f"{line}, for a target of {target}")
        else:
            report.note(f"- {line}")


PARTS = {
    "parity": check_parity,
    "learning": check_learning,
    "fsdp2": check_fsdp2,
    "speed": check_speed,
}


def unpack(scratch: Path) -> Path:
    """The bundle's binary looks for libtorch in ../lib/reroll/torch/lib."""
    binary, link = scratch / "bin/reroll", scratch / "lib/reroll/torch"
    for path in (binary, link):
        path.parent.mkdir(parents=True)
    binary.write_bytes(lzma.decompress(Path(__file__).with_name("reroll.xz").read_bytes()))
    binary.chmod(0o755)
    link.symlink_to(Path(torch.__file__).parent)
    return binary


def parse_options() -> argparse.Namespace:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: all")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--report", type=Path, default=Path("report.md"))
    parser.add_argument("--reroll", type=Path, help="a binary to use in place of the bundle's")
    speed = parser.add_argument_group("the workload of `speed`, which is smaller on a CPU")
    speed.add_argument("--shape", choices=["0.6b", "tiny"])
    speed.add_argument("--rows", type=int, help=f"a multiple of {GROUP_SIZE}")
    speed.add_argument("--length", type=int)
    speed.add_argument("--microbatch", type=int, default=8192, help="in tokens")
    speed.add_argument("--steps", type=int, help="at least 2")
    is_gpu = parser.parse_args().device == "cuda"
    # The CPU device holds a GPU's arrays beside the host's, which for 0.6b in f32 is over 23 GiB.
    shape, rows, length, steps = ("0.6b", 64, 512, 3) if is_gpu else ("tiny", GROUP_SIZE, 8, 2)
    parser.set_defaults(shape=shape, rows=rows, length=length, steps=steps)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}; the parts are {', '.join(PARTS)}")
    if options.steps < 2 or options.rows < 1 or options.rows % GROUP_SIZE:
        parser.error(f"--steps must be at least 2, and --rows a multiple of {GROUP_SIZE}")
    if not torch.__version__.startswith(TORCH_VERSION):
        parser.error(f"reroll is built for PyTorch {TORCH_VERSION}x, not {torch.__version__}")
    if is_gpu and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; `--device cpu` runs the same checks without one")
    return options


def main() -> None:
    options = parse_options()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    report = Report(options.report)
    with tempfile.TemporaryDirectory() as scratch:
        binary = options.reroll.absolute() if options.reroll else unpack(Path(scratch))
        bench = Bench(options, binary, Path(scratch), report)
        version = subprocess.check_output([binary, "--version"], text=True).strip()
        device = torch.cuda.get_device_name() if bench.on_gpu else "libtorch's CPU device"
        report.note(f"# {version} on {device}\n")
        report.note(f"PyTorch {torch.__version__}, transformers {transformers.__version__}.")
        for name in options.parts or PARTS:
            report.note(f"\n## {name}\n")
            began = time.monotonic()
            try:
                PARTS[name](bench)
            # The other parts may still work, and time on a GPU is short.
            except Exception:  # noqa: BLE001
                report.expect(False, f"the part ended early\n```\n{traceback.format_exc()}```")
            report.note(f"\nThis part took {time.monotonic() - began:.0f} s.")
    report.note(
        f"\n{report.failures} check(s) failed." if report.failures else "\nAll checks passed."
    )
    sys.exit(bool(report.failures))


if __name__ == "__main__":
    main()
