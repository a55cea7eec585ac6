"""The workloads of engine.py, and timed runs of them with reroll, TRL and llama.cpp."""

import argparse
import contextlib
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BOXED = "Please reason step by step, and put your final answer within \\boxed{}."
# Responses shorten as a policy learns, which would swamp the comparison.
LEARNING_RATE = 1e-8
# Without these, TRL spends much of its training time in page faults.
TRL_MALLOC = (
    "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=16000000000:glibc.malloc.hugetlb=1"
)

Json = dict[str, Any]


class RunFailed(Exception):
    """A program that the benchmark runs did not succeed."""


@dataclass(frozen=True)
class Workload:
    """One update a step. Every step takes all of `rows`, so both sides see the same prompts."""

    rows: Sequence[Json]
    steps: int
    prompt_tokens: int
    new_tokens: int
    group: int = 8
    kl: float = 0.0
    temperature: float = 1.0
    skips_groups: bool = False
    model: str = MODEL
    # With any, only an adapter of rank 8 on these modules is trained.
    lora_targets: str = ""


@dataclass
class Timing:
    """Means over the steps after the first, if there are any, and figures of the whole run."""

    step_s: float
    generate_s: float
    # The reference pass, the backward pass and the update.
    train_s: float
    prompt_tokens: float
    response_tokens: float
    first_step_s: float
    peak_gib: float


@dataclass
class OwnTiming(Timing):
    """What only reroll's log can tell."""

    longest_response: float
    digest: str
    # The rollouts of each timed step.
    rollouts: list[list[Json]]


def arithmetic(count: int) -> list[Json]:
    lines = (ROOT / "configs/data/arithmetic_train.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines[:count]]


def gsm8k(path: Path, count: int) -> list[Json]:
    def row(problem: Json) -> Json:
        chat = [("system", BOXED), ("user", problem["question"])]
        return {
            "messages": [{"role": role, "content": content} for role, content in chat],
            "ground_truth": problem["answer"].split("####")[-1].strip().replace(",", ""),
            "tag": "gsm8k",
        }

    lines = path.read_text(encoding="utf-8").splitlines()
    return [row(json.loads(line)) for line in lines[:count]]


def execute(command: Sequence[object], env: dict[str, str] | None = None) -> tuple[str, float]:
    """The command's output, and its peak resident memory in GiB."""
    words = [str(word) for word in command]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        child = subprocess.Popen(words, env=env, stdout=output, stderr=errors)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if child.returncode:
            ending = f"{' '.join(words)} ended with {child.returncode}"
            raise RunFailed(f"{ending}:\n{errors.read()[-2000:]}")
        return output.read(), usage.ru_maxrss / 2**20


def json_lines(command: Sequence[object]) -> list[Json]:
    return [json.loads(line) for line in execute(command)[0].splitlines() if line.startswith("{")]


@contextlib.contextmanager
def staged(workload: Workload) -> Iterator[Path]:
    """A new folder that holds the workload's rows as data.jsonl."""
    with tempfile.TemporaryDirectory() as name:
        lines = [json.dumps(row) + "\n" for row in workload.rows]
        (Path(name) / "data.jsonl").write_text("".join(lines))
        yield Path(name)


def write_config(args: argparse.Namespace, workload: Workload, folder: Path) -> Path:
    model_args = {"model_args": {"dtype": args.dtype}}
    config = {
        "output_dir": str(folder / "run"),
        "pretrain": workload.model,
        "exact": True,
        "threads": args.threads,
        "skip_zero_gradient_groups": workload.skips_groups,
        "max_steps": workload.steps,
        "save_steps": workload.steps,
        "rollout_batch_size": len(workload.rows),
        "num_return_sequences_in_group": workload.group,
        "prompt_length": workload.prompt_tokens,
        "response_length": workload.new_tokens,
        "adv_estimator": "grpo",
        "actor_train": {
            "model_args": {"dtype": args.dtype, "lora_target": workload.lora_targets or None},
            "training_args": {
                "learning_rate": LEARNING_RATE,
                "lr_scheduler_type": "constant",
                "per_device_train_batch_size": len(workload.rows) * workload.group,
            },
            "data_args": {"file_name": str(folder / "data.jsonl"), "messages": "messages"},
        },
        "actor_infer": {
            **model_args,
            "generating_args": {"temperature": workload.temperature, "top_p": 1.0, "top_k": 0},
        },
        "rewards": {"answers": {"worker_cls": "math"}},
    }
    if workload.kl:
        config |= {"use_kl_loss": True, "kl_loss_coef": workload.kl, "reference": model_args}
    # JSON is YAML.
    (folder / "config.yaml").write_text(json.dumps(config, indent=2))
    return folder / "config.yaml"


def time_reroll(args: argparse.Namespace, workload: Workload, *flags: str) -> OwnTiming:
    with staged(workload) as folder:
        config, run, started = write_config(args, workload, folder), folder / "run", time.time()
        _, peak_gib = execute([args.reroll, "run", config, *flags])
        status = json.loads(execute([args.reroll, "status", run, "--json"])[0])
        events = json_lines([args.reroll, "log", run, "--json"])
        rollouts = json_lines([args.reroll, "rollouts", run])
    timed = range(min(1, workload.steps - 1), workload.steps)

    def mean(name: str) -> float:
        return statistics.fmean(status["metrics"][step][name] for step in timed)

    trained = next(event for event in events if event["type"] == "StepTrained")
    return OwnTiming(
        step_s=mean("time/step_total"),
        generate_s=mean("time/step_generate"),
        train_s=mean("time/step_train") + (mean("time/ref_log_probs_values") if workload.kl else 0),
        prompt_tokens=mean("token/prompt_length/mean") * len(workload.rows) * workload.group,
        response_tokens=mean("token/response_tokens"),
        first_step_s=trained["time_ms"] / 1000 - started,
        peak_gib=peak_gib,
        longest_response=mean("token/response_length/max"),
        digest=status["weights_digest"],
        rollouts=[[row for row in rollouts if row["step"] == step] for step in timed],
    )


def estimated_gib(args: argparse.Namespace, workload: Workload) -> float:
    """The peak memory that `reroll check` foresees."""
    with staged(workload) as folder:
        report, _ = execute([args.reroll, "check", write_config(args, workload, folder)])
    if " at the peak" not in report:
        raise RunFailed(f"`reroll check` gave no estimate:\n{report}")
    number, unit = report.split(" at the peak")[0].split()[-2:]
    return float(number) * {"MiB": 2**-10, "GiB": 1.0, "TiB": 2**10}[unit]


@contextlib.contextmanager
def cluster(args: argparse.Namespace) -> Iterator[list[str]]:
    """Starts nats-server and a process for each worker. Gives the flags for a coordinator."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    url = f"nats://127.0.0.1:{port}"
    with tempfile.TemporaryDirectory() as store, contextlib.ExitStack() as processes:

        def start(*command: str) -> None:
            quiet = subprocess.DEVNULL
            process = processes.enter_context(subprocess.Popen(command, stdout=quiet, stderr=quiet))
            processes.callback(process.terminate)

        start("nats-server", "-js", "-a", "127.0.0.1", "-p", str(port), "-sd", store)
        wait_for_port(port)
        for service in ["sampler", "rollout", "reward", "advantage", "trainer"]:
            start(args.reroll, "serve", service, "--nats", url)
        yield ["--nats", url, "--services", "coordinator"]


def wait_for_port(port: int) -> None:
    for _ in range(300):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    raise RunFailed("nats-server did not start")


def time_trl(args: argparse.Namespace, workload: Workload, micro_batch: int) -> Timing:
    with staged(workload) as folder:
        options = {
            "model": workload.model,
            "data": folder / "data.jsonl",
            "prompts": len(workload.rows),
            "group-size": workload.group,
            "max-new-tokens": workload.new_tokens,
            "beta": workload.kl,
            "lr": LEARNING_RATE,
            "steps": workload.steps,
            "threads": args.threads,
            "micro-batch": micro_batch,
            "dtype": "autocast" if args.dtype == "bf16" else "fp32",
        }
        if workload.lora_targets:
            # A frozen model needs no f32 copy.
            options |= {"lora-targets": workload.lora_targets, "dtype": args.dtype}
        command = [sys.executable, ROOT / "ops/benchmarks/trl_grpo.py"]
        command += [f"--{name}={value}" for name, value in options.items()]
        output, peak_gib = execute(command, {**os.environ, "GLIBC_TUNABLES": TRL_MALLOC})
    result = json.loads(output.splitlines()[-1])
    return Timing(
        step_s=result["step_s"],
        generate_s=result["generate_s"],
        train_s=result["train_s"],
        prompt_tokens=result["prompt_tokens"],
        response_tokens=result["completion_tokens"],
        first_step_s=result["first_step_done_s"],
        peak_gib=peak_gib,
    )


def llama_cpp_rate(args: argparse.Namespace, prompt: int, responses: int, new_tokens: int) -> float:
    """Response tokens a second after one shared prompt, with the faster of its two attentions."""
    # The first token of a response comes from the prompt's pass.
    sizes = ["-npp", prompt, "-ntg", new_tokens - 1, "-npl", responses, "-pps", "-kvu"]
    command = ["llama-batched-bench", "-m", args.gguf, "-t", args.threads, *sizes]
    command += ["-c", prompt + responses * new_tokens, "--output-format", "jsonl"]
    seconds = min(json_lines([*command, "-fa", flash])[0]["t"] for flash in ["on", "off"])
    return responses * new_tokens / float(seconds)
