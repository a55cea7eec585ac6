"""Write the quickstart's data into configs/data. No question is in both files.

Usage: python3 ops/make_arithmetic.py
"""

import json
import random
from pathlib import Path

FOLDER = Path(__file__).resolve().parent.parent / "configs" / "data"
VALIDATION_ROWS = 128


def problems() -> list[tuple[str, int]]:
    """Every expression with its value, in a fixed shuffled order."""
    sums = [(f"{a} + {b}", a + b) for a in range(2, 30) for b in range(2, 30)]
    differences = [(f"{a} - {b}", a - b) for a in range(3, 30) for b in range(1, a)]
    products = [(f"{a} * {b}", a * b) for a in range(2, 13) for b in range(2, 13)]
    everything = sums + differences + products
    random.Random(0).shuffle(everything)
    return everything


def row(expression: str, value: int) -> str:
    messages = [{"role": "user", "content": f"What is {expression}?"}]
    return json.dumps({"messages": messages, "ground_truth": str(value), "tag": "arithmetic"})


def main() -> None:
    rows = [row(expression, value) + "\n" for expression, value in problems()]
    FOLDER.mkdir(parents=True, exist_ok=True)
    (FOLDER / "arithmetic_validation.jsonl").write_text("".join(rows[:VALIDATION_ROWS]))
    (FOLDER / "arithmetic_train.jsonl").write_text("".join(rows[VALIDATION_ROWS:]))


if __name__ == "__main__":
    main()
