"""A mixture of experts with LoRA, on the `short` workload: reroll beside TRL."""

import argparse
import os

import runs

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--reroll", required=True, help="the binary")
    add("--steps", type=int, default=3, help="of a run, the first included")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--dtype", choices=["bf16", "fp32"], default="bf16", help="fp32 on a CPU without bf16")
    add("--micro-batches", type=int, nargs="*", default=[16], help="TRL's, to try")
    args = parser.parse_args()
    targets = "q_proj,k_proj,v_proj,o_proj"
    workload = runs.Workload(
        runs.arithmetic(8), args.steps, 128, 32, model=MODEL, lora_targets=targets
    )

    def show(name: str, it: runs.Timing) -> None:
        seconds = " | ".join(f"{part:.1f} s" for part in (it.step_s, it.generate_s, it.train_s))
        print(f"| {name} | {seconds} | {it.response_tokens:,.0f} | {it.peak_gib:.1f} GiB |")

    print(
        "| | Step | Generate | Train | Response tokens | Peak memory |\n|---|---|---|---|---|---|"
    )
    show("reroll", runs.time_reroll(args, workload))
    for size in args.micro_batches:
        show(f"TRL, micro-batch {size}", runs.time_trl(args, workload, size))
    print(f"`reroll check` estimates {runs.estimated_gib(args, workload):.1f} GiB")


if __name__ == "__main__":
    main()
