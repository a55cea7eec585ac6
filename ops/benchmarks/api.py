"""Tokens a second of `reroll api` under 32 concurrent requests, beside a run's batched generation."""

import argparse
import json
import os
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from urllib.request import urlopen

from runs import MODEL, Json, Workload, time_reroll

REQUESTS, TOKENS, ROUNDS = 32, 64, 4


def rows() -> list[Json]:
    """Their replies all run to the limit, so both sides decode full batches."""
    asked = [f"Write a long story about {count} foxes." for count in range(REQUESTS)]
    return [{"messages": [{"role": "user", "content": it}], "ground_truth": "0"} for it in asked]


def sampled_tokens(url: str, streams: bool, row: Json) -> int:
    body = {"messages": row["messages"], "max_tokens": TOKENS, "stream": streams}
    body["stream_options"] = {"include_usage": True}
    with urlopen(f"{url}/chat/completions", json.dumps(body).encode()) as reply:
        last = [line for line in reply if b'"usage"' in line][-1]
    return int(json.loads(last.removeprefix(b"data: "))["usage"]["completion_tokens"])


def api_rate(url: str, streams: bool) -> float:
    rates = []
    with ThreadPoolExecutor(REQUESTS) as pool:
        for _ in range(ROUNDS):
            started = time.perf_counter()
            tokens = sum(pool.map(partial(sampled_tokens, url, streams), rows()))
            rates.append(tokens / (time.perf_counter() - started))
    return statistics.fmean(rates[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reroll", required=True)
    parser.add_argument("--dtype", choices=["bf16", "fp32"], default="bf16")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    args = parser.parse_args()

    # One response to each prompt, as in the requests, so that neither side shares a prompt's work.
    workload = Workload(rows(), ROUNDS, 128, TOKENS, group=1, skips_groups=True)
    run = time_reroll(args, workload, "adv_estimator=reinforce")
    engine = run.response_tokens / run.generate_s
    print(f"a run's task {engine:7.0f} tokens/s")
    command = [args.reroll, "api", MODEL, "--listen", "0"]
    command += [f"dtype={args.dtype}", f"threads={args.threads}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = next(iter(server.stdout or [])).strip()
            for name, streams in ("whole", False), ("streamed", True):
                rate = api_rate(url, streams)
                print(f"api, {name:8}{rate:7.0f} tokens/s, {rate / engine:.0%}")
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
