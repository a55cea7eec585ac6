"""Draws constraints for a request, and edits a plain reply until it meets them."""

import json
import random
import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any

from wordings import END_PHRASES, WORDINGS

LAYOUTS = [
    "detectable_format:number_bullet_lists",
    "length_constraints:number_paragraphs",
    "detectable_format:multiple_sections",
    "detectable_format:json_format",
    "combination:two_responses",
]
CASES = ["change_case:english_lowercase", "change_case:english_capital"]
LENGTHS = ["length_constraints:number_sentences", "length_constraints:number_words"]
# A prompt has at most one constraint out of each of these.
EXCLUSIVE = [
    [*LAYOUTS, "combination:repeat_prompt"],
    [*CASES, "detectable_format:multiple_sections", "combination:repeat_prompt"],
    [*CASES, "detectable_format:json_format"],
    [*LENGTHS, "detectable_format:json_format", "combination:repeat_prompt"],
    ["startend:end_checker", "detectable_content:postscript", "detectable_format:json_format"],
    ["startend:quotation", "combination:repeat_prompt", "detectable_format:json_format"],
    ["detectable_format:title", "detectable_format:json_format"],
    ["punctuation:no_comma", "combination:repeat_prompt"],
]
# Kinds that bear on every token take longer to learn, and those that the edits do not show teach little.
WEIGHTS = {
    "punctuation:no_comma": 2.5,
    "change_case:english_lowercase": 2.0,
    "change_case:english_capital": 1.3,
    "combination:repeat_prompt": 1.7,
    "keywords:forbidden_words": 0.4,
    "keywords:frequency": 0.5,
}
PLACEHOLDERS = [
    "name",
    "date",
    "place",
    "address",
    "company",
    "city",
    "phone",
    "email",
    "time",
    "friend",
    "price",
    "website",
]
SPLITTERS = ["Section", "SECTION", "Part", "PARAGRAPH", "Chapter", "Day", "Verse"]


def sentences_of(text: str, words_max: int) -> list[str]:
    """The first whole, distinct sentences of a reply, without its markup."""
    plain = re.sub(r'(?m)^\s*(\d+\.|[-#]+)\s+|[*"\[\]<>]', "", text)
    pieces = (it.strip() for it in re.split(r"(?<=[.!?])\s+|\n+", plain))
    whole = [it for it in pieces if len(it.split()) > 3 and it[-1] in ".!?,"]
    distinct = list(dict.fromkeys(re.sub(r",$", ".", it) for it in whole))
    totals = accumulate(len(it.split()) for it in distinct)
    return [it for it, total in zip(distinct, totals, strict=True) if total <= words_max]


def long_words(text: str) -> list[str]:
    return re.findall(r"\b[a-z]{6,}\b", text.lower())


def cut(sentences: list[str], count: int) -> list[str]:
    ends = [len(sentences) * at // count for at in range(count + 1)]
    return [" ".join(sentences[start:end]) for start, end in pairwise(ends)]


@dataclass
class Exercise:
    request: str
    sentences: list[str]
    rng: random.Random
    # Each constraint's arguments, by its id.
    kinds: dict[str, dict[str, Any]] = field(default_factory=dict)

    def draw(self, count: int, other_text: str) -> None:
        """`other_text` gives words to forbid."""
        for kind in sorted(WORDINGS, key=lambda it: self.rng.expovariate(WEIGHTS.get(it, 1))):
            rivals = {it for group in EXCLUSIVE if kind in group for it in group}
            if len(self.kinds) < count and not rivals & self.kinds.keys():
                self.kinds[kind] = {}
        # A length may shorten the reply, which the other arguments have to fit.
        for kind in sorted(self.kinds, key=lambda it: it not in LENGTHS):
            self.kinds[kind] = self._arguments(kind.split(":")[1], other_text)

    def _arguments(self, name: str, other_text: str) -> dict[str, Any]:
        rng, text = self.rng, " ".join(self.sentences)
        words = long_words(text) or ["something"]
        parts = rng.randint(2, max(2, min(6, len(self.sentences))))
        is_limit = rng.random() < 0.6
        relation = "less than" if is_limit else "at least"
        match name:
            case "number_sentences":
                count = rng.randint(3, 20) if is_limit else rng.randint(2, len(self.sentences))
                self.sentences = self.sentences[: max(1, count - 2) if is_limit else None]
                return {"relation": relation, "num_sentences": count}
            case "number_words":
                count = 10 * rng.randint(3, 25 if is_limit else max(3, len(text.split()) // 10))
                while is_limit and len(" ".join(self.sentences).split()) > 0.7 * count:
                    if len(self.sentences) == 1:
                        break
                    self.sentences = self.sentences[:-1]
                return {"relation": relation, "num_words": count}
            case "existence":
                early = sorted(set(words[:12]) - set(long_words(self.request))) or words
                return {"keywords": rng.sample(early, min(2, len(early)))}
            case "forbidden_words":
                absent = sorted(set(long_words(other_text)) - set(words)) or ["nevertheless"]
                return {"forbidden_words": rng.sample(absent, min(2, len(absent)))}
            case "frequency":
                word, count = Counter(words).most_common(1)[0]
                return {"keyword": word, "relation": "at least", "frequency": count}
        others: dict[str, dict[str, Any]] = {
            "end_checker": {"end_phrase": rng.choice(END_PHRASES)},
            "postscript": {"postscript_marker": rng.choice(["P.S.", "P.S.", "P.P.S"])},
            "number_placeholders": {"num_placeholders": rng.randint(1, 7)},
            "number_highlighted_sections": {"num_highlights": rng.randint(1, 5)},
            "number_bullet_lists": {"num_bullets": parts},
            "number_paragraphs": {"num_paragraphs": parts},
            "multiple_sections": {"section_spliter": rng.choice(SPLITTERS), "num_sections": parts},
            "repeat_prompt": {"prompt_to_repeat": self.request},
        }
        return others.get(name, {})

    def prompt(self, held_out: bool) -> str:
        rng, last = self.rng, ""
        before: list[str] = []
        after: list[str] = []
        for kind, arguments in self.kinds.items():
            mark = rng.choice(['"', '"', "'", ""])
            shown = {
                name: rng.choice([" and ", ", "]).join(mark + it + mark for it in value)
                if isinstance(value, list)
                else value
                for name, value in arguments.items()
            }
            wording = WORDINGS[kind][-1] if held_out else rng.choice(WORDINGS[kind][:-1])
            if kind == "combination:repeat_prompt":
                last = rng.choice(["\n", "\n\n"]) + wording
            else:
                (before if rng.random() < 0.15 else after).append(wording.format(**shown))
        text = rng.choice([" ", " ", " ", "\n"]).join([*before, self.request, *after])
        if last:
            self.kinds["combination:repeat_prompt"]["prompt_to_repeat"] = text
        return text + last

    def reply(self) -> str:
        """Call `prompt` first, since a reply may have to repeat it."""
        asked = {kind.split(":")[1]: arguments for kind, arguments in self.kinds.items()}
        sentences = list(self.sentences)
        if "number_highlighted_sections" in asked:
            # More than any prompt asks for, since so small a model cannot count them.
            marked = (re.sub(r"\b[a-z]{5,}\b", r"*\g<0>*", it, count=2) for it in sentences[:3])
            sentences[:3] = marked
        if "number_placeholders" in asked:
            count = asked["number_placeholders"]["num_placeholders"] + 1
            slots = [f"[{it}]" for it in self.rng.sample(PLACEHOLDERS, count)]
            sentences[0] = f"For {slots[0]} from {' '.join(slots[1:])}: {sentences[0]}"
        text = lay_out(sentences, asked)
        if "title" in asked:
            subject = max(long_words(self.request)[-2:] or ["this"], key=len).title()
            opening = self.rng.choice(["On", "Thoughts on", "A Word on", "All About"])
            text = f"<<{opening} {subject}>>\n\n{text}"
        if "postscript" in asked:
            text += f"\n\n{asked['postscript']['postscript_marker']} {self.rng.choice(END_PHRASES)}"
        if "end_checker" in asked:
            text += f"\n\n{asked['end_checker']['end_phrase']}"
        if "repeat_prompt" in asked:
            text = f"{asked['repeat_prompt']['prompt_to_repeat']}\n\n{text}"
        text = f'"{text}"' if "quotation" in asked else text
        text = text.replace(",", "") if "no_comma" in asked else text
        text = text.lower() if "english_lowercase" in asked else text
        return text.upper() if "english_capital" in asked else text


def lay_out(sentences: list[str], asked: dict[str, dict[str, Any]]) -> str:
    if bullets := asked.get("number_bullet_lists"):
        return "\n".join(f"* {it}" for it in cut(sentences, bullets["num_bullets"]))
    if paragraphs := asked.get("number_paragraphs"):
        return "\n***\n".join(cut(sentences, paragraphs["num_paragraphs"]))
    if sections := asked.get("multiple_sections"):
        parts = enumerate(cut(sentences, sections["num_sections"]), start=1)
        return "\n\n".join(f"{sections['section_spliter']} {at}\n{it}" for at, it in parts)
    if "json_format" in asked:
        return json.dumps({"response": " ".join(sentences)}, ensure_ascii=False)
    if "two_responses" in asked:
        return "\n******\n".join(cut(sentences, 2))
    return "\n\n".join(cut(sentences, 1 + len(sentences) // 5))
