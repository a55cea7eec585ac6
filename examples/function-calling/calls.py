"""Calls as text, such as `PlayMusic(artist="Nina Simone")`, and the grader that reads them."""

import json
import re

Call = tuple[str, dict[str, str]]

ARGUMENT = r'(\w+)=("(?:[^"\\]|\\.)*")'


def write(function: str, arguments: dict[str, str]) -> str:
    pairs = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in arguments.items())
    return f"{function}({', '.join(pairs)})"


def read(text: str) -> Call | None:
    """None unless the text is one call, in exactly the form that `write` gives it."""
    function, _, rest = text.partition("(")
    try:
        arguments = {name: json.loads(value) for name, value in re.findall(ARGUMENT, rest)}
    except json.JSONDecodeError:
        return None
    return (function, arguments) if write(function, arguments) == text else None


def grade(response: str, ground_truth: str) -> dict[str, float]:
    """The score is 1 if the call is wholly right. The order of its arguments does not count."""
    made, wanted = read(response.strip()), read(ground_truth)
    if made is None or wanted is None:
        return {"score": 0, "function": 0, "arguments": 0}
    common, both = made[1].items() & wanted[1].items(), len(made[1]) + len(wanted[1])
    f1 = 2 * len(common) / both if both else 1
    return {"score": made == wanted, "function": made[0] == wanted[0], "arguments": f1}
