"""For `agent.file`: plays the OpenEnv server at OPENENV_URL. A row has `seed`."""

import os

from openai import AsyncOpenAI
from openenv.core.generic_client import GenericEnvClient
from sums import Row


async def run(row: Row, base_url: str, api_key: str) -> float:
    client, messages, reward = AsyncOpenAI(base_url=base_url, api_key=api_key), [], 0.0
    async with GenericEnvClient(os.environ.get("OPENENV_URL", "http://127.0.0.1:8001")) as env:
        result = await env.reset(seed=row["seed"])
        while not result.done:
            messages.append({"role": "user", "content": result.observation["text"]})
            reply = await client.chat.completions.create(model="any", messages=messages)
            text = reply.choices[0].message.content or ""
            messages.append({"role": "assistant", "content": text})
            result = await env.step({"text": text})
            reward += result.reward or 0.0
    return reward
