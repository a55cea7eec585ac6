"""The tool and the score that these agents share."""

import re
from typing import Any

Row = dict[str, Any]


def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


def score(reply: str | None, answer: str) -> float:
    return float(re.findall(r"-?\d+", reply or "")[-1:] == [answer])
