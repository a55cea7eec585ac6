"""Writes the task's rows, and demonstrations by a player who stops at random.

Usage: make_data.py DIR. The test rows' people have names that no training row has.
"""

import json
import random
import sys
from pathlib import Path
from typing import Any

Row = dict[str, Any]

NAMES = """Ada Ben Cleo Dan Eva Finn Gus Hana Ivan Jane Karl Lena Max Nina Omar Paul Rosa Sam Tara
Uma Vera Will Yuki Zoe Alan Beth Carl Dora Eric Fay Greg Hugo Iris Jack Kate Leo Mia Noah Olga Pete
Ruth Seth Tom Una Amy Bob Chris Diana Emma Frank Grace Henry Isaac Julia Kevin Laura Mark Nora Oscar
Peter Rita Simon Tina Victor Anna Brian Clara David Ella Felix Gina Harry Ian Joan Kim Lucy"""
DEPUTIES_MAX = 2
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "look_up",
            "parameters": {"type": "object", "properties": {"name": {"type": "string"}}},
        },
    }
]


def make_row(rng: random.Random, names: list[str]) -> Row:
    """The answer is the phone of the first one who is in, along the chain of deputies."""
    people, phones = (
        rng.sample(names, DEPUTIES_MAX + 2),
        rng.sample(range(10, 100), DEPUTIES_MAX + 2),
    )
    away = rng.randint(0, DEPUTIES_MAX)
    states = ["away"] * away + ["in"] + [rng.choice(["away", "in"]) for _ in people]
    staff = {
        name: {"phone": phone, "deputy": deputy, "status": status}
        for name, phone, deputy, status in zip(
            people, phones, people[1:] + people, states, strict=False
        )
    }
    question = f"Which phone do I call for {people[0]}? Whoever is away has a deputy."
    return {"question": question, "staff": staff, "answer": str(phones[away])}


def demonstrate(rng: random.Random, row: Row) -> Row:
    """It shows how the tool is called. It says who is away, but does not act on that."""
    messages: list[Row] = [{"role": "user", "content": row["question"]}]
    name, remark = next(iter(row["staff"])), ""
    for _ in range(1 + rng.randint(0, DEPUTIES_MAX)):
        record = row["staff"][name]
        call = {"type": "function", "function": {"name": "look_up", "arguments": {"name": name}}}
        messages.append({"role": "assistant", "content": remark, "tool_calls": [call]})
        messages.append({"role": "tool", "content": json.dumps(record)})
        name, remark = record["deputy"], f"They are {record['status']}"
    messages.append({"role": "assistant", "content": f"{remark}. Call {record['phone']}."})
    return {"messages": messages, "tools": TOOLS}


def main() -> None:
    folder, rng, names = Path(sys.argv[1]), random.Random(0), NAMES.split()
    seen, tuning, unseen = names[:44], names[44:54], names[54:]
    files = {
        "demonstrations": [demonstrate(rng, make_row(rng, seen)) for _ in range(192)],
        "train": [make_row(rng, seen) for _ in range(2000)],
        "validation": [make_row(rng, tuning) for _ in range(64)],
        "test": [make_row(rng, unseen) for _ in range(200)],
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in files.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main()
