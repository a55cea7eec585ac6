"""Edits a plain reply to meet its constraints.

Greedy decoding never takes a step whose place is left to chance, so each edit has a fixed place.
"""

import json
import random
import re
from itertools import pairwise
from string import capwords

from constraints import LAYOUTS, Arguments, Exercise
from wordings import END_PHRASES

PLACEHOLDERS = [
    "name",
    "date",
    "place",
    "address",
    "city",
    "company",
    "phone",
    "email",
    "website",
    "time",
    "topic",
    "reader",
]


def shorten(sentences: list[str], kinds: list[str], rng: random.Random) -> list[str]:
    """The first sentence, which names the topic, and a few that show the constraints in few words."""
    marks = "," * ("punctuation:no_comma" in kinds)
    marks += "A-Z" * ("change_case:english_lowercase" in kinds)

    def cost(sentence: str) -> float:
        shown = len(re.findall(f"[{marks}]", sentence[1:])) if marks else 0
        return len(sentence) / (1 + shown) * rng.uniform(1, 1.5)

    is_counted = "combination:two_responses" not in kinds and not set(kinds).isdisjoint(LAYOUTS)
    count = rng.choice([1, 2, 2, 3, 4, 5] if is_counted else [1, 1, 1, 2])
    kept = [sentences[0], *sorted(sentences[1:], key=cost)[:count]]
    return [it for it in sentences if it in kept]


def cut(sentences: list[str], count: int) -> list[tuple[int, str]]:
    """Numbered parts of one line each."""
    ends = [len(sentences) * at // count for at in range(count + 1)]
    parts = (" ".join("".join(sentences[start:end]).split()) for start, end in pairwise(ends))
    return list(enumerate(parts, start=1))


def lay_out(sentences: list[str], asked: dict[str, Arguments]) -> str:
    # So small a model can count only aloud.
    if count := asked.get("number_bullet_lists", {}).get("num_bullets"):
        return "\n".join(f"* ({at}/{count}) {it}" for at, it in cut(sentences, count))
    if count := asked.get("number_paragraphs", {}).get("num_paragraphs"):
        return "\n***\n".join(f"({at}/{count}) {it}" for at, it in cut(sentences, count))
    if sections := asked.get("multiple_sections"):
        name, count = sections["section_spliter"], sections["num_sections"]
        return "\n\n".join(f"{name} {at} of {count}\n{it}" for at, it in cut(sentences, count))
    if "two_responses" in asked:
        return "\n******\n".join(f"Version {at}: {it}" for at, it in cut(sentences, 2))
    return "".join(sentences).strip()


def reply(exercise: Exercise) -> str:
    """Call the exercise's `prompt` first, since a reply may have to repeat it."""
    asked = {kind.split(":")[1]: arguments for kind, arguments in exercise.kinds.items()}
    sentences, blocks = exercise.sentences, []
    if "number_highlighted_sections" in asked:
        sentences = [re.sub(r"^.*?\w{5,}", r"*\g<0>*", it, count=1) for it in sentences]
    if "repeat_prompt" in asked:
        blocks.append(asked["repeat_prompt"]["prompt_to_repeat"])
    if "title" in asked:
        blocks.append(f"<<{capwords(exercise.topic)}>>")
    if "number_placeholders" in asked:
        slots = PLACEHOLDERS[: asked["number_placeholders"]["num_placeholders"] + 2]
        blocks.append(" ".join(f"[{it}]" for it in slots))
    if "existence" in asked:
        blocks.append(f"This brings to mind {' and '.join(asked['existence']['keywords'])}.")
    blocks.append(lay_out(sentences, asked))
    if "postscript" in asked:
        remark = exercise.rng.choice(END_PHRASES)
        blocks.append(f"{asked['postscript']['postscript_marker']} {remark}")
    if "end_checker" in asked:
        blocks.append(asked["end_checker"]["end_phrase"])
    text = "\n\n".join(blocks)
    if "json_format" in asked:
        text = json.dumps({"response": " ".join(text.split())}, ensure_ascii=False)
    if "quotation" in asked:
        # A bullet counts only at the start of a line.
        text = f'"\n{text}"' if text.startswith("* ") else f'"{text}"'
    text = text.replace(",", "") if "no_comma" in asked else text
    text = text.lower() if "english_lowercase" in asked else text
    return text.upper() if "english_capital" in asked else text
