"""prepare.py DATA_DIR OUT_DIR: writes each row's call as text, and holds out some training rows."""

import json
import sys
from pathlib import Path

import calls

VALIDATION_ROWS_MAX = 128
FEW_LABELS = 256
TUNING_ROWS_MAX = 400


def read(path: Path) -> list[str]:
    lines = []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").split("\n"), start=1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
            request, call = row["request"], calls.write(row["function"], row["arguments"])
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            sys.exit(f"{path}:{number}: not a request with a function and arguments: {error!r}")
        if calls.read(call) is None:
            sys.exit(f"{path}:{number}: arguments need names of one word, and text as values")
        lines.append(json.dumps({"request": request, "call": call}) + "\n")
    return lines


def main(source: Path, target: Path) -> None:
    try:
        train, test = read(source / "train.jsonl"), read(source / "test.jsonl")
    except (OSError, UnicodeError) as error:
        sys.exit(f"cannot read the data in {source}: {error}")
    held_out = min(VALIDATION_ROWS_MAX, len(train) // 8)
    target.mkdir(parents=True, exist_ok=True)
    validation, train = train[:held_out], train[held_out:]
    splits = {"train": train, "validation": validation, "test": test}
    # The same training rows once more, for `few-labels`.
    few, tuning = min(FEW_LABELS, len(train) // 4), min(TUNING_ROWS_MAX, len(train) // 4)
    rest = train[few:]
    splits |= {"labelled": train[:few], "tuning": rest[:tuning], "rest": rest[tuning:]}
    for name, lines in splits.items():
        (target / f"{name}.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
