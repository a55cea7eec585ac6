"""Writes the task's rows, and demonstrations by a player who uses the tool at random.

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
FIELDS = ["room", "phone", "badge"]
ABOUT_THEM = ["What is {name}'s {field} number?", "Tell me the {field} of {name}."]
ABOUT_THEIR_BOSS = [
    "What is the {field} number of {name}'s boss?",
    "{name} has a boss. Tell me that person's {field}.",
]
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
    people = rng.sample(names, 3)
    numbers = iter(rng.sample(range(10, 100), len(people) * len(FIELDS)))
    staff = {
        name: {**{field: next(numbers) for field in FIELDS}, "boss": boss}
        for name, boss in zip(people, people[1:] + people[:1], strict=True)
    }
    field, hops = rng.choice(FIELDS), rng.randrange(2)
    question = rng.choice([ABOUT_THEM, ABOUT_THEIR_BOSS][hops]).format(name=people[0], field=field)
    return {"question": question, "staff": staff, "answer": str(staff[people[hops]][field])}


def demonstrate(rng: random.Random, row: Row) -> Row:
    """It shows how the tool is called, and pays no heed to what was asked."""
    messages: list[Row] = [{"role": "user", "content": row["question"]}]
    name = next(iter(row["staff"]))
    for _ in range(rng.randint(1, 2)):
        record = row["staff"][name]
        call = {"type": "function", "function": {"name": "look_up", "arguments": {"name": name}}}
        messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
        messages.append({"role": "tool", "content": json.dumps(record)})
        name = record["boss"]
    field = rng.choice(FIELDS)
    messages.append({"role": "assistant", "content": f"{field}: {record[field]}"})
    return {"messages": messages, "tools": TOOLS}


def main() -> None:
    folder, rng, names = Path(sys.argv[1]), random.Random(0), NAMES.split()
    seen, tuning, unseen = names[:44], names[44:54], names[54:]
    files = {
        "demonstrations": [demonstrate(rng, make_row(rng, seen)) for _ in range(384)],
        "train": [make_row(rng, seen) for _ in range(2000)],
        "validation": [make_row(rng, tuning) for _ in range(64)],
        "test": [make_row(rng, unseen) for _ in range(200)],
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in files.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main()
