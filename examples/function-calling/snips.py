"""snips.py CHECKOUT DATA_DIR: turns a checkout of sonos/nlu-benchmark into train.jsonl and test.jsonl."""

import json
import random
import sys
from pathlib import Path

FILES = {"test": "validate_{}.json", "train": "train_{}_full.json"}


def rows_of(path: Path, function: str) -> list[tuple[str, str]]:
    """Each request, and its line. A call cannot name an argument twice, so those that do are left out."""
    rows = []
    # One of the files has bytes that are not UTF-8.
    for query in json.loads(path.read_text(encoding="utf-8", errors="replace"))[function]:
        request = "".join(piece["text"] for piece in query["data"]).strip()
        slots = [(it["entity"], it["text"].strip()) for it in query["data"] if "entity" in it]
        if len(dict(slots)) == len(slots):
            row = {"request": request, "function": function, "arguments": dict(slots)}
            rows.append((request.lower(), json.dumps(row) + "\n"))
    return rows


def main(checkout: Path, target: Path) -> None:
    folder = checkout / "2017-06-custom-intent-engines"
    functions = sorted(path.name for path in folder.iterdir() if path.is_dir())
    target.mkdir(parents=True, exist_ok=True)
    earlier: set[str] = set()
    for split, name in FILES.items():
        rows = dict(row for it in functions for row in rows_of(folder / it / name.format(it), it))
        # The test rows come first, so that no request of theirs is trained on.
        lines = [line for request, line in rows.items() if request not in earlier]
        earlier |= rows.keys()
        random.Random(0).shuffle(lines)
        (target / f"{split}.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        main(Path(sys.argv[1]), Path(sys.argv[2]))
    except (OSError, ValueError, KeyError) as error:
        sys.exit(f"{sys.argv[1]} is not a whole checkout of the benchmark: {error!r}")
