"""Write the recipes' data into configs/data. No question is in both training and validation.

Usage: python3 ops/make/arithmetic.py
"""

import json
import random
from pathlib import Path

FOLDER = Path(__file__).resolve().parents[2] / "configs" / "data"
VALIDATION_ROWS = 128
PAIRS = 512
# Each is three tokens, so the two sides of a pair are equally long.
PERSONAL = ["I make it", "I would say", "I arrive at"]
IMPERSONAL = ["The answer is", "The result is", "That comes to"]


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


def pair(expression: str, value: int) -> str:
    """Both sides are right. The chosen one speaks in the first person."""
    pick = random.Random(expression).choice
    sides = {"chosen": f"{pick(PERSONAL)} {value}.", "rejected": f"{pick(IMPERSONAL)} {value}."}
    return json.dumps({"instruction": f"What is {expression}?", **sides})


def main() -> None:
    rows = [row(expression, value) + "\n" for expression, value in problems()]
    FOLDER.mkdir(parents=True, exist_ok=True)
    (FOLDER / "arithmetic_validation.jsonl").write_text("".join(rows[:VALIDATION_ROWS]))
    (FOLDER / "arithmetic_train.jsonl").write_text("".join(rows[VALIDATION_ROWS:]))
    pairs = [pair(expression, value) + "\n" for expression, value in problems()[:PAIRS]]
    (FOLDER / "pairs_validation.jsonl").write_text("".join(pairs[:VALIDATION_ROWS]))
    (FOLDER / "pairs_train.jsonl").write_text("".join(pairs[VALIDATION_ROWS:]))


if __name__ == "__main__":
    main()
