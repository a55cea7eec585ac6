"""Finds the phone to call, with one tool. It is ordinary code for OpenAI's client."""

import json
import re
from typing import Any

from make_data import TOOLS
from openai import OpenAI

TURNS = 4

# The client loads most of itself on first use. Here that happens once, and not in each episode.
CLIENT = OpenAI()
_ = CLIENT.chat.completions


def run(row: dict[str, Any], base_url: str, api_key: str) -> float:
    client = CLIENT.with_options(base_url=base_url, api_key=api_key)
    messages: list[Any] = [{"role": "user", "content": row["question"]}]
    for _ in range(TURNS):
        reply = client.chat.completions.create(model="policy", messages=messages, tools=TOOLS)
        message = reply.choices[0].message
        if not message.tool_calls:
            # A reply that lists several numbers has not answered.
            return float(re.findall(r"\d+", message.content or "") == [row["answer"]])
        messages.append(message)
        for call in message.tool_calls:
            name = str(json.loads(call.function.arguments).get("name"))
            record = row["staff"].get(name, "nobody has that name")
            messages.append(
                {"role": "tool", "tool_call_id": call.id, "content": json.dumps(record)}
            )
    return 0.0
