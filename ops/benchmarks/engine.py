"""Time the built-in engine beside TRL, llama.cpp and the machine's own limits.

Both sides get the same model, prompts, threads and precision. reroll runs in exact mode and trains
on every group. A run's first step is left out. Use an otherwise idle machine.

  short     8 sums x 8 responses of 32 tokens, beside TRL
  math      4 GSM8K questions x 8 responses of 128 tokens with a KL loss, beside TRL
  overhead  the share of bus, log and weight hand-over, in one process and over NATS
  busy      `short` beside one process that computes without pause
  generate  batched generation beside llama.cpp, in f32
  tenfold   time and memory with ten times the prompts of `short`
  long      memory with responses of 1,280 tokens, beside the estimate of `reroll check`
"""

import argparse
import functools
import json
import os
import statistics
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import runs
from runs import Json, OwnTiming, RunFailed, Timing, Workload

# So hot that a response hardly ever ends by itself, or agrees with another.
ENDLESS_TEMPERATURE = 5.0
# TRL's best on two cores.
MICRO_BATCHES = {
    ("short", "bf16"): 32,
    ("math", "bf16"): 8,
    ("short", "fp32"): 32,
    ("math", "fp32"): 4,
}
# With this the trainer repeats the sampler's forward pass.
NO_RECORDINGS = "rollout_activations_gib=0"
LESS_MEMORY = [NO_RECORDINGS, "actor_train.max_tokens_per_microbatch_in_train=768"]
# How many times as fast as TRL a step should be.
SPEED_UPS = {("short", "bf16"): 7, ("math", "bf16"): 5, ("short", "fp32"): 4, ("math", "fp32"): 4}
HEADER = (
    f"{'':22}  step s  generate s  train s  prompt tok  response tok  generated/s  trained/s"
    "  peak GiB  first step s"
)
# In f32, `mm` calls MKL, which is slow on AMD's CPUs, so oneDNN is tried too. Each product gets two
# seconds, since a shared machine is not always at its best.
MATMUL_PEAK = """
import sys, time, torch
torch.set_num_threads(int(sys.argv[1]))
best = 0.0
for rows, inputs, outputs in [(2048, 2048, 2048), (2048, 576, 3072), (2048, 1536, 576)]:
    shapes = [(rows, inputs), (outputs, inputs), (rows, outputs)]
    x, w, y = (torch.randn(shape).to(getattr(torch, sys.argv[2])) for shape in shapes)
    products = [lambda: torch.mm(x, w.T, out=y)]
    if x.dtype == torch.float32:
        products.append(lambda: torch.ops.mkldnn._linear_pointwise(x, w, None, "none", [], ""))
    for product in products:
        end = time.perf_counter() + 2
        while (started := time.perf_counter()) < end:
            product()
            best = max(best, 2 * rows * inputs * outputs / (time.perf_counter() - started))
print(best)
"""


def show(name: str, run: Timing) -> None:
    trained = (run.prompt_tokens + run.response_tokens) / run.train_s
    print(
        f"{name:22}{run.step_s:8.1f}{run.generate_s:12.1f}{run.train_s:9.1f}"
        f"{run.prompt_tokens:12.0f}{run.response_tokens:14.0f}"
        f"{run.response_tokens / run.generate_s:13.0f}{trained:11.0f}"
        f"{run.peak_gib:10.2f}{run.first_step_s:14.1f}"
    )


def judge(finding: str, target: str, is_met: bool) -> None:
    print(f"{finding} (target: {target}; {'met' if is_met else 'MISSED'})")


def forward_flop(rollouts: list[Json], model: Json) -> float:
    """Of the products with weights that a step cannot avoid: each distinct prefix counts once."""
    nodes: dict[tuple[int, int], int] = {}
    predicting = set()
    for row in rollouts:
        node = -1
        for position, token in enumerate(row["prompt_ids"] + row["response_ids"][:-1], start=1):
            node = nodes.setdefault((node, token), len(nodes))
            if position >= len(row["prompt_ids"]):
                predicting.add(node)
    hidden = model["hidden_size"]
    keys = hidden // model["num_attention_heads"] * model["num_key_value_heads"]
    qkv, rest = hidden * (hidden + 2 * keys), hidden * (hidden + 3 * model["intermediate_size"])
    everywhere = model["num_hidden_layers"] * (qkv + rest) - rest
    head = hidden * model["vocab_size"]
    return float(2 * (len(nodes) * everywhere + len(predicting) * (rest + head)))


class Benchmark:
    """Each public method is one part."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args

    def _sized(self, workload: Workload) -> Workload:
        workload = replace(workload, steps=self.args.steps or workload.steps)
        tiny = replace(workload, rows=workload.rows[:1], group=2, new_tokens=4, steps=2)
        return tiny if self.args.tiny else workload

    @functools.cached_property
    def _short(self) -> Workload:
        return self._sized(Workload(runs.arithmetic(8), steps=3, prompt_tokens=64, new_tokens=32))

    @functools.cached_property
    def _own_short(self) -> OwnTiming:
        return runs.time_reroll(self.args, self._short)

    @functools.cached_property
    def _matmul_peak(self) -> float:
        dtype = "bfloat16" if self.args.dtype == "bf16" else "float32"
        return float(runs.execute([sys.executable, "-c", MATMUL_PEAK, self.args.threads, dtype])[0])

    def _beside_trl(self, name: str, workload: Workload, ours: OwnTiming) -> Timing:
        """Returns TRL's fastest run."""
        print(HEADER)
        show("reroll", ours)
        if self.args.baseline:
            self._beside_baseline(workload, ours)
        theirs = []
        for micro_batch in self.args.micro_batches or [MICRO_BATCHES[name, self.args.dtype]]:
            micro_batch = min(micro_batch, len(workload.rows) * workload.group)
            theirs.append(runs.time_trl(self.args, workload, micro_batch))
            show(f"TRL, micro-batch {micro_batch}", theirs[-1])
        best = min(theirs, key=lambda run: run.step_s)
        ratio = best.step_s / ours.step_s
        per_token = ratio * ours.response_tokens / best.response_tokens
        finding = (
            f"a step is {ratio:.2f} times as fast as TRL's, {per_token:.2f} per response token"
        )
        target = SPEED_UPS[name, self.args.dtype]
        judge(finding, str(target), ratio >= target)
        self._matrix_work(workload, ours)
        return best

    def _beside_baseline(self, workload: Workload, ours: OwnTiming) -> None:
        args = argparse.Namespace(**{**vars(self.args), "reroll": self.args.baseline})
        baseline = runs.time_reroll(args, workload)
        show("the baseline", baseline)
        print(f"a step is {baseline.step_s / ours.step_s:.2f} times as fast as the baseline's")

    def _matrix_work(self, workload: Workload, ours: OwnTiming) -> None:
        from huggingface_hub import hf_hub_download

        model = json.loads(Path(hf_hub_download(runs.MODEL, "config.json")).read_text())
        # A backward pass is two products for each one forward, and the reference adds one.
        # The policy's own forward pass is the sampler's, and so no work of training's.
        passes = 3 if workload.kl else 2
        flop = passes * statistics.fmean(forward_flop(step, model) for step in ours.rollouts)
        rate, peak = flop / ours.train_s, self._matmul_peak
        finding = (
            f"training's {flop / 1e12:.2f} TFLOP of weight products, over all of its time, make "
            f"{rate / 1e9:.0f} GFLOP/s: {rate / peak:.0%} of libtorch's peak of {peak / 1e9:.0f}"
        )
        judge(finding, "75%", rate >= 0.75 * peak)

    def short(self) -> None:
        self._beside_trl("short", self._short, self._own_short)

    def math(self) -> None:
        if not self.args.gsm8k.is_file():
            raise RunFailed(
                f"{self.args.gsm8k} does not exist. Give --gsm8k GSM8K's training set, as JSON "
                "lines with `question` and `answer`"
            )
        rows = runs.gsm8k(self.args.gsm8k, 4)
        workload = self._sized(Workload(rows, steps=2, prompt_tokens=256, new_tokens=128, kl=0.001))
        ours = runs.time_reroll(self.args, workload)
        theirs = self._beside_trl("math", workload, ours)
        lean = runs.time_reroll(self.args, workload, *LESS_MEMORY)
        show("reroll, less memory", lean)
        for name, run in [("by default", ours), ("with less memory", lean)]:
            share, ratio = run.peak_gib / theirs.peak_gib, theirs.step_s / run.step_s
            finding = f"{name}: {ratio:.2f} times TRL's speed in {share:.0%} of its memory"
            judge(finding, "55% of the memory", share <= 0.55)

    def overhead(self) -> None:
        # Workers write and read weights within their tasks' times. Steps with next to no work show
        # what that adds more sharply than the difference of two whole steps would.
        idle = replace(self._short, rows=self._short.rows[:1], new_tokens=1, skips_groups=True)
        idle = replace(idle, steps=2 if self.args.tiny else 40)
        # Apart, the trainer repeats the sampler's forward pass, and that is no hand-over.
        idle_alone = runs.time_reroll(self.args, idle, NO_RECORDINGS)
        alone = self._own_short
        with runs.cluster(self.args) as flags:
            apart = runs.time_reroll(self.args, self._short, *flags)
            idle_apart = runs.time_reroll(self.args, idle, *flags)
        if apart.digest != alone.digest:
            raise RunFailed("the run over NATS ended on other weights than in one process")
        hand_over = max(0.0, busy_s(idle_apart) - busy_s(idle_alone))
        cases = [("in one process", alone, 0.0), ("over NATS", apart, hand_over)]
        for name, run, files_s in cases:
            outside = run.step_s - busy_s(run)
            share = (outside + files_s) / run.step_s
            finding = (
                f"{name}: {outside:.2f} s outside the model workers and {files_s:.2f} s to pass "
                f"weights by file are {share:.1%} of a `short` step of {run.step_s:.1f} s"
            )
            judge(finding, "under 3%", share < 0.03)

    def busy(self) -> None:
        alone = self._own_short
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
            try:
                beside = runs.time_reroll(self.args, self._short)
            finally:
                other.kill()
        ratio = beside.step_s / alone.step_s
        finding = f"a step of {alone.step_s:.1f} s takes {ratio:.2f} times as long"
        judge(finding, "at most 1.7", ratio <= 1.7)

    def generate(self) -> None:
        if not self.args.gguf:
            raise RunFailed("llama.cpp or its model could not be installed; see above")
        in_f32 = argparse.Namespace(**{**vars(self.args), "dtype": "fp32"})
        # Every score is 0, so no group is trained on.
        workload = Workload(runs.arithmetic(1), 2, 64, 4 if self.args.tiny else 64)
        workload = replace(workload, temperature=ENDLESS_TEMPERATURE, skips_groups=True)
        for group in [2] if self.args.tiny else [8, 32, 64]:
            run = runs.time_reroll(in_f32, replace(workload, group=group))
            ours, prompt = run.response_tokens / run.generate_s, round(run.prompt_tokens / group)
            theirs = runs.llama_cpp_rate(self.args, prompt, group, workload.new_tokens)
            finding = (
                f"{group} responses of {workload.new_tokens} tokens to a prompt of {prompt}: "
                f"reroll {ours:.0f} tokens/s with sampling, llama.cpp {theirs:.0f} without"
            )
            judge(finding, "as fast", ours >= theirs)

    def tenfold(self) -> None:
        print(HEADER)
        once, count = self._own_short, len(self._short.rows)
        show(f"{count} prompts", once)
        # Its only step also pays for loading the model.
        many = replace(self._short, rows=runs.arithmetic(10 * count), steps=1)
        tenfold = runs.time_reroll(self.args, many)
        show(f"{10 * count} prompts", tenfold)
        time, memory = tenfold.step_s / once.step_s, tenfold.peak_gib / once.peak_gib
        judge(f"a step takes {time:.2f} times as long", "at most 11", time <= 11)
        judge(f"and {memory:.2f} times the memory", "under 1.5", memory < 1.5)

    def long(self) -> None:
        workload = Workload(runs.arithmetic(1), 2, 64, 1280, group=3, kl=0.001)
        workload = self._sized(replace(workload, temperature=ENDLESS_TEMPERATURE))
        run = runs.time_reroll(self.args, workload)
        estimate = runs.estimated_gib(self.args, workload)
        print(HEADER)
        show("reroll", run)
        finding = f"responses of {run.longest_response:.0f} tokens peak at {run.peak_gib:.2f} GiB"
        judge(finding, f"the estimate of {estimate:.1f} GiB", run.peak_gib <= estimate)


def busy_s(run: Timing) -> float:
    return run.generate_s + run.train_s


def parse_args() -> argparse.Namespace:
    parts = [name for name in vars(Benchmark) if not name.startswith("_")]
    native_bf16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    parser = argparse.ArgumentParser(
        "ops/bench", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--reroll", required=True, help="the binary; ops/bench builds one unless $REROLL names it")
    add("--baseline", help="another build of reroll, to time beside this one and TRL")
    add("--gguf", help="the model in f32, for llama.cpp; ops/bench makes it")
    add("--parts", nargs="+", choices=parts, default=parts)
    add("--gsm8k", type=Path, default=runs.ROOT.parent / "shared/data/gsm8k/train_2000.jsonl")
    add("--steps", type=int, help="of a run, the first included")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--dtype", choices=["bf16", "fp32"], default="bf16" if native_bf16 else "fp32")
    add("--micro-batches", type=int, nargs="+", help="TRL's, to try; default: its best so far")
    add("--tiny", action="store_true", help="only checks the benchmark; its figures mean nothing")
    args = parser.parse_args()
    if args.steps is not None and args.steps < 2:
        parser.error("--steps must be at least 2, since the first is left out")
    return args


def main() -> None:
    args = parse_args()
    benchmark, failed = Benchmark(args), []
    print(f"{runs.MODEL} in {args.dtype}, {args.threads} threads")
    for part in args.parts:
        print(f"\n== {part}")
        try:
            getattr(benchmark, part)()
        except (RunFailed, OSError) as error:
            print(f"error: {error}", file=sys.stderr)
            failed.append(part)
    if failed:
        sys.exit(f"not measured: {', '.join(failed)}")


if __name__ == "__main__":
    main()
