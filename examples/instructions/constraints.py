"""Draws constraints for a request, and writes the prompt that asks for them."""

import random
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from topics import with_context
from wordings import END_PHRASES, WORDINGS, amount, choose, number

Arguments = dict[str, Any]

LAYOUTS = [
    "detectable_format:number_bullet_lists",
    "length_constraints:number_paragraphs",
    "detectable_format:multiple_sections",
    "combination:two_responses",
]
JSON, REPEAT = "detectable_format:json_format", "combination:repeat_prompt"
CASES = ["change_case:english_lowercase", "change_case:english_capital"]
LENGTHS = ["length_constraints:number_sentences", "length_constraints:number_words"]
ENDINGS = ["startend:end_checker", "detectable_content:postscript"]
# A prompt has at most one constraint out of each of these.
EXCLUSIVE = [
    [*LAYOUTS, JSON, REPEAT],
    [*CASES, "detectable_format:multiple_sections", JSON, REPEAT],
    [*LENGTHS, *LAYOUTS, REPEAT],
    [*ENDINGS, JSON],
    ["startend:quotation", JSON, REPEAT],
    ["detectable_format:title", JSON],
    ["punctuation:no_comma", REPEAT],
    ["keywords:forbidden_words", REPEAT],
]
# Kinds that bear on every token, or that need counting or copying, take longer to learn. Those that
# shut out many others are drawn less often unless they have more weight.
WEIGHTS = {
    "punctuation:no_comma": 2.5,
    "change_case:english_lowercase": 2.0,
    "detectable_format:number_bullet_lists": 1.6,
    "length_constraints:number_paragraphs": 1.5,
    "combination:two_responses": 1.2,
    "detectable_format:multiple_sections": 0.8,
    "startend:quotation": 1.3,
    "startend:end_checker": 1.3,
    "detectable_format:title": 0.7,
    "detectable_content:number_placeholders": 0.6,
    "keywords:forbidden_words": 0.7,
    "keywords:frequency": 0.3,
    REPEAT: 2.2,
    **dict.fromkeys(LENGTHS, 1.3),
}
SPLITTERS = ["Section", "SECTION", "Part", "PARAGRAPH", "Chapter", "Day", "Verse"]


def long_words(text: str) -> list[str]:
    return re.findall(r"\b[a-z]{5,}\b", text.lower())


def draw_kinds(count: int, rng: random.Random) -> list[str]:
    kinds: list[str] = []
    for kind in sorted(WORDINGS, key=lambda it: rng.expovariate(WEIGHTS.get(it, 1))):
        rivals = {it for group in EXCLUSIVE if kind in group for it in group}
        if len(kinds) < count and rivals.isdisjoint(kinds):
            kinds.append(kind)
    return kinds


@dataclass
class Exercise:
    request: str
    topic: str
    # Of a plain reply. Each has the white space that followed it.
    sentences: list[str]
    rng: random.Random
    # Each constraint's arguments, by its id.
    kinds: dict[str, Arguments] = field(default_factory=dict)

    def add(self, kinds: list[str], other_replies: list[list[str]]) -> None:
        """`other_replies` give words and phrases that have nothing to do with the request."""
        # A length may shorten the reply, which the other arguments have to fit.
        for kind in sorted(kinds, key=lambda it: it not in LENGTHS):
            self.kinds[kind] = self._arguments(kind.split(":")[1], self.rng.choice(other_replies))

    def _arguments(self, name: str, other_reply: list[str]) -> Arguments:
        rng, text = self.rng, "".join(self.sentences)
        match name:
            case "number_sentences" | "number_words":
                return self._length(name)
            case "frequency":
                word, count = Counter(long_words(text) or ["something"]).most_common(1)[0]
                return {"keyword": word, "relation": "at least", "frequency": max(2, count)}
            case "existence" | "forbidden_words":
                present = long_words(f"{self.request} {text}")
                absent = sorted({*long_words("".join(other_reply)), "nevertheless"} - {*present})
                words = rng.sample(absent, min(rng.choice([1, 2, 2, 3]), len(absent)))
                return {"keywords" if name == "existence" else name: words}
            case "end_checker":
                phrases = [" ".join(re.findall(r"[\w']+", it)[:7]) + "." for it in other_reply]
                return {"end_phrase": rng.choice(rng.choice([END_PHRASES, phrases]))}
            case "postscript":
                return {"postscript_marker": rng.choice(["P.S.", "P.S.", "P.P.S"])}
            case "number_placeholders":
                return {"num_placeholders": rng.choice([1, 2, 2, 3, 3, 4, 5, 7, 8, 10])}
            case "number_highlighted_sections":
                return {"num_highlights": rng.randint(1, len(self.sentences))}
            case "number_bullet_lists":
                return {"num_bullets": self._parts()}
            case "number_paragraphs":
                return {"num_paragraphs": self._parts()}
            case "multiple_sections":
                return {"section_spliter": rng.choice(SPLITTERS), "num_sections": self._parts()}
        return {}

    def _parts(self) -> int:
        """A short reply has only a few sentences, and then each is a part."""
        return len(self.sentences) if len(self.sentences) <= 6 else self.rng.randint(2, 7)

    def _length(self, name: str) -> Arguments:
        """A model that cannot count keeps to a limit only by staying far below it."""

        def words() -> int:
            return len("".join(self.sentences).split())

        rng = self.rng
        is_limit = words() < 100 or rng.random() < 0.45
        relation = "less than" if is_limit else "at least"
        if name == "number_sentences":
            count = rng.randint(3, 20) if is_limit else rng.randint(2, len(self.sentences))
            self.sentences = self.sentences[: count // 3 if is_limit else None]
            return {"relation": relation, "num_sentences": count}
        count = 10 * (rng.randint(3, 25) if is_limit else words() // 10)
        while is_limit and self.sentences[1:] and words() > 0.4 * count:
            self.sentences = self.sentences[:-1]
        return {"relation": relation, "num_words": count}

    def _in_words(self, arguments: Arguments) -> dict[str, str]:
        """What a wording's fields stand for."""
        rng, shown = self.rng, {}
        for name, value in arguments.items():
            if isinstance(value, int):
                relation = arguments.get("relation", "at least")
                shown["count"] = number(value, rng)
                shown["amount"] = amount(relation, value, rng)
            elif "word" in name:
                mark = rng.choice(['"', '"', "'", ""])
                words = value if isinstance(value, list) else [value]
                shown["words"] = rng.choice([" and ", ", "]).join(mark + it + mark for it in words)
        return arguments | shown

    def prompt(self, held_out: bool) -> str:
        rng, request, last = self.rng, self.request, ""
        before: list[str] = []
        after: list[str] = []
        for kind, arguments in rng.sample([*self.kinds.items()], len(self.kinds)):
            patterns = WORDINGS[kind][-1:] if held_out else WORDINGS[kind][:-1]
            takes_clause = request == self.request and request[-1] in ".?"
            drawn = [choose(it, rng) for it in patterns]
            wording = rng.choice([it for it in drawn if takes_clause or it[0].isupper()])
            wording = wording.format(**self._in_words(arguments))
            if kind == REPEAT:
                last = rng.choice([" ", "\n", "\n", "\n\n"]) + wording
            elif wording[0].isupper():
                (before if rng.random() < 0.15 else after).append(wording)
            else:
                request = f"{request[:-1]} {wording}{request[-1]}".replace("..", ".")
        parts = [*before, with_context(request, rng), *after]
        are_sentences = all(it[-1] in '.!?"' for it in parts[:-1])
        text = rng.choice(["\n", "\n\n", *" " * 4 * are_sentences]).join(parts)
        if last:
            self.kinds[REPEAT]["prompt_to_repeat"] = text
        return text + last
