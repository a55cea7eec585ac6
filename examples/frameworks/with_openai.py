"""For `agent.command`: OpenAI's client, which finds the address and the key by itself."""

import json
import sys

from openai import OpenAI
from sums import add, score

NUMBERS = {"a": {"type": "integer"}, "b": {"type": "integer"}}
ADD = {"name": "add", "parameters": {"type": "object", "properties": NUMBERS}}

row, client = json.loads(sys.stdin.readline()), OpenAI()
messages = list(row["messages"])
while True:
    reply = client.chat.completions.create(
        model="any", messages=messages, tools=[{"type": "function", "function": ADD}]
    )
    messages.append(message := reply.choices[0].message)
    if not message.tool_calls:
        break
    for call in message.tool_calls:
        try:
            result = str(add(**json.loads(call.function.arguments)))
        except TypeError as error:
            # The model's mistake goes back to the model. A crash would mask the episode.
            result = str(error)
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
print(score(message.content, row["ground_truth"]))
