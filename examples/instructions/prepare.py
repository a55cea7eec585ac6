"""Writes the recipe's rows as JSON lines, to standard output.

prepare.py requests COUNT           plain requests, for the model to answer
prepare.py SPLIT DRAFTS TEST COUNT  rows with constraints, made from those answers
prepare.py passing ROWS VERDICTS    the rows whose reply the grader has accepted

SPLIT is `demonstrations`, whose rows have a reply, or else `train` or `validation`.
TEST is read only to leave out lookalikes.
"""

import json
import random
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import edits
import topics
from constraints import Exercise, draw_kinds
from drafts import answer

Row = dict[str, Any]

# A prompt that has so many words in a row in common with a test prompt is left out.
SHARED_WORDS = 8
# One demonstration in so many has a reply of full length.
LONG_EVERY = 5
LONG_WORDS_MIN = 160
# A short demonstration teaches as much about form as a long one, for a third of the tokens. This
# system message keeps it from teaching the model to be brief elsewhere.
BRIEF = "Answer briefly."


def read(path: str) -> list[Row]:
    rows = []
    for number, line in enumerate(Path(path).read_text("utf-8-sig").split("\n"), start=1):
        try:
            rows += [json.loads(line)] if line.strip() else []
        except ValueError as error:
            sys.exit(f"{path}:{number}: not JSON: {error}")
    return rows


def runs_of_words(text: str) -> set[tuple[str, ...]]:
    words = re.findall(r"\w+", text.lower())
    return {tuple(words[at : at + SHARED_WORDS]) for at in range(len(words) - SHARED_WORDS + 1)}


def requests(count: int) -> Iterator[Row]:
    rng = random.Random("requests")
    for number in range(count):
        held_out = number % 8 == 7
        # The grader wants a constraint. Its verdict on a draft is not used.
        unused = {"instruction_id_list": ["punctuation:no_comma"], "kwargs": [{}]}
        prompt, topic = topics.request(rng, held_out)
        yield {"prompt": prompt, "topic": topic, "held_out": held_out, **unused}


def exercises(split: str, drafts: list[Row], test: list[Row], count: int) -> Iterator[Row]:
    rng, held_out = random.Random(split), split == "validation"
    forbidden = {run for row in test for run in runs_of_words(row.get("prompt", ""))}
    usable = [
        (draft["columns"], sentences)
        for draft in drafts
        if draft["columns"]["held_out"] == held_out
        and (sentences := answer(draft["response"], draft["columns"]["topic"]))
    ]
    long = [it for it in usable if len("".join(it[1]).split()) >= LONG_WORDS_MIN]
    is_demonstration = split == "demonstrations"
    if not (long if is_demonstration else usable):
        sys.exit(f"no draft for `{split}` answers its request at enough length")
    replies = [sentences for _, sentences in usable]
    for number in range(count):
        is_brief = is_demonstration and number % LONG_EVERY != 0
        request, sentences = rng.choice(long if is_demonstration and not is_brief else usable)
        kinds = draw_kinds(rng.choice([1, 2, 2, 3, 3]), rng)
        # Capitals take more than twice the tokens.
        if is_brief or "change_case:english_capital" in kinds:
            sentences = edits.shorten(sentences, kinds, rng)
        exercise = Exercise(request["prompt"], request["topic"], sentences, rng)
        exercise.add(kinds, replies)
        prompt = exercise.prompt(held_out)
        if not runs_of_words(prompt) & forbidden:
            asked = exercise.kinds
            row = {"prompt": prompt, "instruction_id_list": [*asked], "kwargs": [*asked.values()]}
            row |= {"system": BRIEF} if is_brief else {}
            yield row | ({"response": edits.reply(exercise)} if is_demonstration else {})


def main(arguments: list[str]) -> Iterator[Row]:
    match arguments:
        case ["requests", count]:
            return requests(int(count))
        case ["passing", rows, verdicts]:
            graded = zip(read(rows), read(verdicts), strict=True)
            return (row for row, verdict in graded if verdict["score"] == 1)
        case [split, drafts, test, count]:
            return exercises(split, read(drafts), read(test), int(count))
    sys.exit(__doc__)


if __name__ == "__main__":
    try:
        for made in main(sys.argv[1:]):
            print(json.dumps(made))
    except (OSError, UnicodeError) as error:
        sys.exit(f"cannot read the data: {error}")
