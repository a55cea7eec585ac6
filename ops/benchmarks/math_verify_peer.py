"""Grade labelled math pairs with reroll and with Math-Verify, and time the hostile responses.

Speeds are in CPU time on one core. reroll's is on all pairs, and includes its start and its JSON.
Math-Verify's is on a seeded sample if time runs out, and leaves out its import and its first pair.
"""

import argparse
import json
import logging
import os
import random
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Row = dict[str, Any]
MIN_SPEEDUP = 100
MAX_HOSTILE_MS = 50
MAX_HOSTILE_MIB = 256
# Enough that the noise in the time to start a process does not count.
HOSTILE_COPIES = 8


@dataclass
class Measured:
    accepted: list[bool]
    cpu_s: float
    peak_mib: float = 0


def rows_of(path: Path) -> list[Row]:
    if not path.is_file():
        sys.exit(f"error: {path} is absent. Name the folder that holds it with --reference")
    return [json.loads(line) for line in path.read_text().splitlines()]


def grade_with_reroll(reroll: str, pairs: list[Row]) -> Measured:
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as rows:
        for pair in pairs:
            print(json.dumps({"ground_truth": pair["gold"], **pair}), file=rows)
        rows.flush()
        command = [reroll, "score", "math", rows.name]
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as notices:
            child = subprocess.Popen(command, stdout=output, stderr=notices)
            _, status, usage = os.wait4(child.pid, 0)
            child.returncode = os.waitstatus_to_exitcode(status)
            output.seek(0)
            notices.seek(0)
            if child.returncode:
                sys.exit(notices.read())
            accepted = [json.loads(line)["score"] == 1 for line in output]
    return Measured(accepted, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def grade_with_math_verify(pairs: list[Row], seconds: float) -> Measured:
    """Grade pairs from the start of the list until `seconds` of CPU time are spent."""
    # Imported late: a child's peak memory starts from that of this process.
    from math_verify import parse, verify

    def accepts(pair: Row) -> bool:
        return bool(verify(parse(f"${pair['gold']}$"), parse(pair["response"])))

    logging.disable()
    accepts({"gold": r"\sqrt{8}", "response": r"$\boxed{2\sqrt{2}}$"})
    start, accepted = time.process_time(), []
    for pair in pairs:
        accepted.append(accepts(pair))
        if time.process_time() - start > seconds:
            break
    return Measured(accepted, time.process_time() - start)


def report(name: str, pairs: list[Row], measured: Measured) -> float:
    verdicts = list(zip(measured.accepted, pairs, strict=False))
    right = sum(accepted == pair["expected"] for accepted, pair in verdicts)
    false_accepts = sum(accepted and not pair["expected"] for accepted, pair in verdicts)
    speed = len(verdicts) / measured.cpu_s
    print(
        f"{name}: {right} of {len(verdicts)} right ({right / len(verdicts):.1%}), "
        f"{false_accepts} false accepts, {speed:,.0f} pairs/s"
    )
    return speed


def survives_hostile(reroll: str, cases: list[Row]) -> bool:
    """Give each response processes of its own: one for memory, and one with copies for time."""
    trivial = [{"gold": "1", "response": "1"}]
    start_s = min(grade_with_reroll(reroll, trivial).cpu_s for _ in range(3))
    slowest_ms, peak_mib, wrong = 0.0, 0.0, 0
    for case in cases:
        response = "".join(text * count for text, count in case["parts"])
        pair = {"gold": case["gold"], "response": response}
        alone = grade_with_reroll(reroll, [pair])
        wrong += case["expected"] not in (None, alone.accepted[0])
        peak_mib = max(peak_mib, alone.peak_mib)
        copies_s = grade_with_reroll(reroll, [pair] * HOSTILE_COPIES).cpu_s - start_s
        slowest_ms = max(slowest_ms, 1000 * copies_s / HOSTILE_COPIES)
    print(
        f"{len(cases)} hostile responses: {wrong} wrong verdicts, at most {slowest_ms:.0f} ms "
        f"each after a start of {1000 * start_s:.0f} ms, and {peak_mib:.0f} MiB for the process"
    )
    return not wrong and slowest_ms <= MAX_HOSTILE_MS and peak_mib <= MAX_HOSTILE_MIB


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reroll")
    beside_repository = Path(__file__).resolve().parents[3] / "shared/reference"
    usual = os.environ.get("REROLL_REFERENCE", beside_repository)
    parser.add_argument("--reference", type=Path, default=usual, help="holds math/*.jsonl")
    parser.add_argument("--pairs", type=Path, help="in place of math/pairs.jsonl")
    parser.add_argument("--seconds", type=float, default=60, help="CPU time for Math-Verify")
    args = parser.parse_args()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

    survives = survives_hostile(args.reroll, rows_of(args.reference / "math/hostile.jsonl"))
    pairs = rows_of(args.pairs or args.reference / "math/pairs.jsonl")
    random.Random(0).shuffle(pairs)
    our_speed = report("reroll", pairs, grade_with_reroll(args.reroll, pairs))
    their_speed = report("Math-Verify", pairs, grade_with_math_verify(pairs, args.seconds))
    print(f"reroll is {our_speed / their_speed:.0f} times as fast")
    if not survives or our_speed < MIN_SPEEDUP * their_speed:
        sys.exit(
            f"error: the targets are {MIN_SPEEDUP} times the speed, and right verdicts on hostile "
            f"responses within {MAX_HOSTILE_MS} ms and {MAX_HOSTILE_MIB} MiB"
        )


if __name__ == "__main__":
    main()
