"""Each agent of examples/frameworks trains a step."""

import os
import socket
import subprocess
import time
from pathlib import Path

import tool_model
from support import ENV, fresh, jsonl, lines, reroll, saved

FOLDER = Path("examples/frameworks").resolve()
PYTHON = Path(os.environ["REROLL_AGENTS_PYTHON"])
VERIFIERS_PYTHON = Path(os.environ["REROLL_VERIFIERS_PYTHON"])
ROW = {"messages": [{"role": "user", "content": "What is 7 + 5?"}], "ground_truth": "12"}

model = tool_model.trained().export()
data = saved(jsonl([{**ROW, "task": "chain_sum", "seed": 1}]), ".jsonl")


def episodes(*settings):
    folder = fresh()
    usual = [
        f"pretrain={model}",
        f"output_dir={folder}",
        f"actor_train.data_args.file_name={data}",
        "max_steps=1",
        "rollout_batch_size=1",
        "actor_train.training_args.per_device_train_batch_size=4",
        # The step moves the weights even if all four episodes score alike.
        "entropy_loss_coef=0.01",
    ]
    reroll("run", FOLDER / "config.yaml", *usual, *settings)
    assert lines("status", folder, "--json")[0]["metrics"][0]["actor_train/grad_norm"] > 0
    found = lines("rollouts", folder)
    assert len(found) == 4 and all(it["score"] is not None for it in found), found
    return found


def of_file(name, *settings, python=PYTHON):
    return episodes(f"agent.file={FOLDER}/with_{name}.py", f"agent.command=[{python}]", *settings)


def check_tool_use(found):
    used = [it for it in found if it["episode"]["turns"][0]["action"] == 'add({"a":7,"b":5})']
    assert used, found
    for it in used:
        turns = it["episode"]["turns"]
        assert turns[1]["observation"].startswith("tool: ") and "12" in turns[1]["observation"]
        assert {turn["call"]["row"] for turn in turns} == {0}, turns
        assert it["score"] == (it["response"] == "It is 12") or not it["response"][-1].isdigit()


check_tool_use(episodes(f"agent.command=[{PYTHON},{FOLDER}/with_openai.py]"))
for name in "agents_sdk", "langchain", "mcp":
    check_tool_use(of_file(name))
asked = of_file("reasoning_gym")[0]["episode"]["turns"][0]["observation"]
assert "arithmetic problem" in asked, asked

with socket.create_server(("127.0.0.1", 0)) as free:
    port = free.getsockname()[1]
with subprocess.Popen([PYTHON, FOLDER / "openenv_server.py", str(port)]) as server:
    try:
        while socket.socket().connect_ex(("127.0.0.1", port)):
            assert server.poll() is None
            time.sleep(0.1)
        found = of_file("openenv", f"+agent.system_envs.OPENENV_URL=http://127.0.0.1:{port}")
    finally:
        server.kill()
assert any(len(it["episode"]["turns"]) > 1 for it in found), found

# Its harness looks for uv, and would otherwise download it.
ENV["PATH"] = f"{VERIFIERS_PYTHON.parent}:{ENV['PATH']}"
asked = of_file("verifiers", python=VERIFIERS_PYTHON)[0]["episode"]["turns"][0]["observation"]
assert asked == "user: What is 7 + 5?", asked
