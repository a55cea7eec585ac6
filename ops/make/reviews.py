"""Write the openings of film reviews into configs/data. None is in both training and validation.

Usage: python3 ops/make/reviews.py
"""

import json
import random
from pathlib import Path

FOLDER = Path(__file__).resolve().parents[2] / "configs" / "data"
VALIDATION_ROWS = 64
FILMS = (
    "movie,film,thriller,comedy,western,sequel,documentary,musical,remake,horror film,drama,cartoon"
)
PARTS = "plot,acting,ending,script,music,dialogue,cast,first hour"
# None of them says what the writer thinks.
OPENINGS = [
    "I saw this {film} last night, and the {part}",
    "The {part} of this {film} is",
    "My friends took me to this {film}. The {part}",
    "After watching the {film}, I found the {part}",
    "As for the {part}, this {film}",
]


def main() -> None:
    pairs = [(film, part) for film in FILMS.split(",") for part in PARTS.split(",")]
    texts = [it.format(film=film, part=part) for it in OPENINGS for film, part in pairs]
    random.Random(0).shuffle(texts)
    splits = {"validation": texts[:VALIDATION_ROWS], "train": texts[VALIDATION_ROWS:]}
    for split, own in splits.items():
        lines = [json.dumps({"prompt": text}) + "\n" for text in own]
        (FOLDER / f"reviews_{split}.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
