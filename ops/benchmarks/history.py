"""Measure how many generated tokens `draw_by_history` needs for the score that plain drawing reaches.

SmolLM2-135M-Instruct continues lines of arithmetic. Of its training rows, three in eight are too easy
(one-digit sums), three too hard (three-digit products), and two in between (two-digit sums). The score is
the accuracy at temperature 1 on two-digit sums that training never has.

Both sides filter queries as DAPO does, so each step trains on eight groups whose scores differ, and
the tokens of rejected groups count. `--tuning` takes other held-out sums, for choosing settings. The
runs stay in --out, and the same command resumes them.
"""

import argparse
import itertools
import json
import random
import statistics
import subprocess
from pathlib import Path
from typing import Any

Json = dict[str, Any]
#: Generated training tokens so far, and the held-out score then.
Curve = list[tuple[float, float]]

EXAMPLES = "2 + 2 = 4\n10 + 21 = 31\n5 * 3 = 15\n"
EASY, MIDDLE, HARD, HELD_OUT = 48, 32, 48, 128
GRADER = """
def grade(response, ground_truth):
    return response.split()[:1] == [ground_truth]
"""


def write_data(out: Path, is_tuning: bool) -> None:
    draw = random.Random(0)
    pairs = list(itertools.combinations(range(11, 50), 2))
    sums = [(f"{a} + {b}", a + b) for a, b in draw.sample(pairs, MIDDLE + 2 * HELD_OUT)]
    small = draw.sample(list(itertools.product(range(1, 8), repeat=2)), EASY)
    large = [(draw.randrange(300, 999), draw.randrange(300, 999)) for _ in range(HARD)]
    easy = [(f"{a} + {b}", a + b) for a, b in small]
    hard = [(f"{a} * {b}", a * b) for a, b in large]
    held_out = sums[MIDDLE:][is_tuning::2]
    for name, rows in [("train", easy + sums[:MIDDLE] + hard), ("held-out", held_out)]:
        columns = [{"prompt": f"{EXAMPLES}{task} =", "ground_truth": str(it)} for task, it in rows]
        (out / f"{name}.jsonl").write_text("".join(json.dumps(it) + "\n" for it in columns))


def write_config(out: Path) -> None:
    sampling = {"temperature": 1.0, "top_p": 1.0, "top_k": 0, "stop_strings": ["\n"]}
    grader = {"worker_cls": "python", "grader_file": "grader.py"}
    mixed_only = {"type": "std_filter", "filter_args": {"std_threshold": 0}}
    config = {
        "max_query_draws": 30,
        "pretrain": "HuggingFaceTB/SmolLM2-135M-Instruct",
        "output_dir": "runs",
        "max_steps": 24,
        "eval_steps": 6,
        "adv_estimator": "grpo",
        "rollout_batch_size": 8,
        "num_return_sequences_in_group": 8,
        "prompt_length": 64,
        "response_length": 5,
        "actor_train": {
            "model_args": {"lora_target": "all-linear", "lora_rank": 8},
            "training_args": {
                "learning_rate": 5e-5,
                "lr_scheduler_type": "constant",
                "per_device_train_batch_size": 64,
            },
            "data_args": {"file_name": "train.jsonl", "prompt": "prompt"},
        },
        "actor_infer": {"generating_args": sampling},
        "validation": {
            "data_args": {"file_name": "held-out.jsonl"},
            "generating_args": sampling | {"num_return_sequences": 8},
        },
        "rewards": {"sums": grader | {"query_filter_config": mixed_only}},
    }
    (out / "grader.py").write_text(GRADER)
    (out / "config.yaml").write_text(json.dumps(config))


def measure(args: argparse.Namespace, seed: int, by_history: bool) -> Curve:
    folder = f"runs/seed={seed}+draw_by_history={by_history}"
    settings = [f"seed={seed}", f"draw_by_history={by_history}", f"output_dir='{folder}'"]
    command = [args.reroll, "run", "config.yaml", *settings, *args.overrides]
    subprocess.run(command, cwd=args.out, check=True, stdout=subprocess.DEVNULL)
    log = subprocess.check_output([args.reroll, "log", folder, "--json"], cwd=args.out)
    events: list[Json] = [json.loads(line) for line in log.splitlines()]
    generated = [it for it in events if it["type"] == "GroupsGenerated" and it["split"] == "train"]

    def tokens_before(step: int) -> float:
        return float(sum(it["tokens"] for it in generated if it["step"] < step))

    validations = [it for it in events if it["type"] == "Evaluated"]
    return [(tokens_before(it["step"]), it["evaluation"]["accuracy"]) for it in validations]


def tokens_to_reach(score: float, curve: Curve) -> float:
    """Between two validations the curve is taken to be straight."""
    for (before, low), (after, high) in itertools.pairwise(curve):
        if low < score <= high:
            return before + (after - before) * (score - low) / (high - low)
    return float("inf")


def report(name: str, plain: Curve, chosen: Curve) -> None:
    for label, curve in [("plain", plain), ("by history", chosen)]:
        print(f"{name}, {label}: " + ", ".join(f"{it:.3f} at {at:.0f}" for at, it in curve))
    tokens, score = plain[-1]
    share = tokens_to_reach(score, chosen) / tokens
    print(f"{name}: history reaches {score:.3f} with {share:.0%} of the tokens (target: 70%)")


def mean_curve(curves: list[Curve]) -> Curve:
    mean = statistics.fmean
    return [(mean(at for at, _ in it), mean(score for _, score in it)) for it in zip(*curves)]


def main() -> None:
    parser = argparse.ArgumentParser("ops/bench history", description=__doc__)
    parser.add_argument("--reroll", required=True)
    parser.add_argument("--out", type=Path, default=Path("target/history"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    write_data(args.out, args.tuning)
    write_config(args.out)
    plain, chosen = [], []
    for seed in args.seeds:
        without, with_it = (measure(args, seed, it) for it in (False, True))
        plain.append(without)
        chosen.append(with_it)
        report(f"seed {seed}", without, with_it)
    report("mean", mean_curve(plain), mean_curve(chosen))


if __name__ == "__main__":
    main()
