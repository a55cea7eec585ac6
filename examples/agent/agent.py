"""Answers a question about staff with one tool. It is ordinary code for OpenAI's client."""

import json
import re
from typing import Any

import openai.resources.chat
from make_data import TOOLS

TURNS = 4


def run(row: dict[str, Any], base_url: str, api_key: str) -> float:
    client = openai.OpenAI(base_url=base_url, api_key=api_key)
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
