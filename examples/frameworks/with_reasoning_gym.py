"""For `agent.file`: reasoning-gym makes and scores the problems. A row has `task` and `seed`."""

import reasoning_gym
from openai import OpenAI
from reasoning_gym.utils import SYSTEM_PROMPTS, extract_answer
from sums import Row


def run(row: Row, base_url: str, api_key: str) -> float:
    problems = reasoning_gym.create_dataset(row["task"], seed=row["seed"], size=1)
    messages = [
        {"role": "system", "content": SYSTEM_PROMPTS["simple"]},
        {"role": "user", "content": problems[0]["question"]},
    ]
    client = OpenAI(base_url=base_url, api_key=api_key)
    reply = client.chat.completions.create(model="any", messages=messages).choices[0].message
    return float(problems.score_answer(extract_answer(reply.content or ""), problems[0]))
