"""Writes what transformers makes of seeded random chats under each chat template that TRL ships.

Arguments: the tokenizer's folder, the number of chats a template, and the seed. It prints one JSON
line for each template. Every word of a chat is unique, and begins with `A` if the assistant wrote it.
"""

import copy
import importlib.util
import json
import random
import re
import sys
from pathlib import Path

from transformers import AutoTokenizer

TOOL = {
    "type": "function",
    "function": {
        "name": "look_up",
        "description": "Finds a word, and says 'how' often it is used.",
        "parameters": {
            "type": "object",
            "properties": {
                "word": {"type": "string", "description": "The word", "enum": ["a", "é"]},
                "limit": {"type": "integer", "description": "At most"},
                "exact": {"type": "boolean", "description": "No stems"},
                "among": {"type": "array", "items": {"type": "string"}, "description": "Where"},
            },
            "required": ["word"],
        },
    },
}


def random_chat(rng, level):
    """Higher levels add, in turn, more turns and a system message, reasoning, and tools."""
    numbers = iter(range(100, 1000))

    def words(who):
        ending = rng.choice(["", "", ".", " é✓", "\nnext line", ' "q" <b>'])
        return f"{who}w{next(numbers)}x {who}w{next(numbers)}x{ending}"

    def assistant(content, **more):
        if level % 4 >= 2 and rng.random() < 0.6:
            more["reasoning_content"] = words("A")
        return {"role": "assistant", "content": content, **more}

    def call():
        arguments = {"word": words("A"), "limit": 3, "exact": True, "among": ["x", "y"]}
        function = {
            "name": "look_up",
            "arguments": dict(list(arguments.items())[: rng.randint(1, 4)]),
        }
        return {"type": "function", "id": f"call00{next(numbers)}", "function": function}

    has_tools = level % 4 == 3
    chat = [{"role": "system", "content": words("S")}] if level and rng.random() < 0.5 else []
    for _ in range(rng.randint(1, 3) if level else 1):
        chat.append({"role": "user", "content": words("U")})
        for _ in range(rng.randint(0, 2) if has_tools else 0):
            calls = [call() for _ in range(rng.choice([1, 1, 1, 2]))]
            chat.append(assistant(rng.choice(["", "", words("A")]), tool_calls=calls))
            result = {"role": "tool", "name": "look_up"}
            chat += [{**result, "tool_call_id": it["id"], "content": words("T")} for it in calls]
        chat.append(assistant(words("A")))
    kwargs = rng.choice([{}, {}, {"enable_thinking": False}, {"enable_thinking": True}])
    return {
        "messages": chat,
        "tools": [TOOL] if has_tools else None,
        "chat_template_kwargs": kwargs,
    }


def spellings(messages):
    """The chat as it is, and then as a template that cannot read that may want it."""
    for as_parts in (False, True):
        for as_text, as_null in ((False, False), (True, False), (False, True), (True, True)):
            respelt = copy.deepcopy(messages)
            for message in respelt:
                for call in message.get("tool_calls", []) if as_text else []:
                    function = call["function"]
                    function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
                if as_null and not message["content"]:
                    message["content"] = None
                elif as_parts:
                    message["content"] = [{"type": "text", "text": message["content"]}]
            yield respelt


def expected(tokenizer, source, row):
    """The rendering of the first spelling that shows the most words. None if all fail."""

    def apply(messages, **options):
        options = {"tools": row["tools"], **row["chat_template_kwargs"], **options}
        return tokenizer.apply_chat_template(messages, chat_template=source, **options)

    def count(text):
        return len(re.findall(r"w\d{3}x", text))

    best = None
    for messages in spellings(row["messages"]):
        try:
            text = apply(messages, tokenize=False)
        except Exception:  # noqa: BLE001, S112
            continue
        if "'type': 'text'" not in text and (best is None or count(text) > count(best[0])):
            best = text, messages
    if best is None:
        return None
    text, messages = best
    has_blocks = "endgeneration" in source
    found = apply(messages, return_dict=True, return_assistant_tokens_mask=has_blocks)
    return {
        "text": text,
        "ids": found["input_ids"],
        "mask": found.get("assistant_masks"),
        "prompt": apply(messages[:-1], tokenize=False, add_generation_prompt=True),
    }


def main():
    folder, count, seed = sys.argv[1:]
    tokenizer = AutoTokenizer.from_pretrained(folder)
    templates = Path(importlib.util.find_spec("trl").origin).with_name("chat_templates")
    for path in sorted(templates.glob("*.jinja")):
        rng, source = random.Random(f"{seed} {path.name}"), path.read_text("utf-8")
        rows = [random_chat(rng, level) for level in range(int(count))]
        cases = [{"row": row, "expected": expected(tokenizer, source, row)} for row in rows]
        print(json.dumps({"name": path.stem, "source": source, "cases": cases}))


main()
