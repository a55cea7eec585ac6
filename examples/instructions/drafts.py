"""Cuts the model's plain replies into sentences, and keeps those replies that answer the request."""

import re

REFUSAL = re.compile(
    r"\b(as an? (\w+ )?(ai|language model|assistant)|i('m| am) (sorry|an? (\w+ )?ai|not able|unable)"
    r"|i apologi[sz]e|i (don't|do not) have (the|access)|smollm|hugging face)\b",
    re.IGNORECASE,
)
SMALL_WORDS = {"the", "and", "for", "who", "that", "how", "with", "without", "before", "under"}
# So many sentences may come before the one that names the topic.
PREAMBLE_MAX = 3
SENTENCES_MIN = 5


def sentences_of(text: str) -> list[str]:
    """A reply's whole, distinct sentences and lines without markup, each with the space after it."""
    plain = re.sub(r'(?m)^[ \t]*(\d+\.|[-#]+)[ \t]+|[*"\[\]<>]', "", text)
    distinct: dict[str, str] = {}
    for sentence, space in re.findall(r"(\S.*?)((?<=[.!?])\s+|\s*\n\s*|(?<=[.!?])$)", plain):
        if len(sentence.split()) > 3:
            distinct.setdefault(sentence, "\n" * min(2, space.count("\n")) or " ")
    return [sentence + space for sentence, space in distinct.items()]


def stems(text: str) -> set[str]:
    words = {*re.findall(r"[a-z]{3,}", text.lower())} - SMALL_WORDS
    return {word.removesuffix("s")[:5] for word in words}


def answer(text: str, topic: str) -> list[str] | None:
    """The reply's sentences, from the first that has half of the topic's words.

    A model that is trained on openings that fit any request learns to pass over the request.
    """
    sentences, wanted = sentences_of(text), stems(topic)
    for at, sentence in enumerate(sentences[: PREAMBLE_MAX + 1]):
        if 2 * len(wanted & stems(sentence)) >= len(wanted):
            is_usable = len(sentences[at:]) >= SENTENCES_MIN and not REFUSAL.search(text)
            return sentences[at:] if is_usable else None
    return None
