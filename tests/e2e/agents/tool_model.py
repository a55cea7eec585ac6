"""Trains the tiny model until it calls `add` for a question, whatever else its prompt holds."""

import json
import random

from support import editing, jsonl, saved, say, sft, tiny

CALL = {"type": "function", "function": {"name": "add", "arguments": {"a": 7, "b": 5}}}
WORDS = """type object properties integer title description required parameters strict Adds two
numbers. additionalProperties add_args A B function name"""


def tool(rng):
    def word():
        return rng.choice(WORDS.split())

    def junk(depth):
        values = [word, lambda: rng.random() < 0.5, lambda: [word(), word()]]
        choose = (lambda: junk(depth - 1)) if depth else rng.choice(values)
        return {word(): choose() for _ in range(rng.randint(1, 3))}

    return {"type": "function", "function": {"name": "add", **junk(rng.randint(0, 2))}}


def chat(rng):
    if rng.random() < 0.15:
        reply = "<think>Hm.</think>Yes, it is."
        return {"messages": [say("user", "Think!"), say("assistant", reply)], "tools": []}
    a, b = rng.randrange(30), rng.randrange(30)
    messages = [
        say("user", f"What is {a} {rng.choice('+-*')} {b}?"),
        say("assistant", "", tool_calls=[CALL]),
        say("tool", rng.choice(["12", json.dumps({"type": "text", "text": "12"})])),
        say("assistant", f"It is {rng.choice([12, 3, 7])}"),
    ]
    return {"messages": messages, "tools": [tool(rng)]}


def trained():
    model, rng = tiny(), random.Random(0)
    with editing(model / "config.json") as config:
        config["max_position_embeddings"] = 2048
    keys = {
        "global_template": "chatml_tools",
        "sequence_length": 1024,
        "max_steps": 400,
        "actor_train.data_args.messages": "messages",
        "actor_train.training_args.per_device_train_batch_size": 4,
        "actor_train.training_args.learning_rate": 0.01,
        "actor_train.training_args.lr_scheduler_type": "linear",
    }
    return sft(saved(jsonl(chat(rng) for _ in range(1600)), ".jsonl"), keys, model=model)
