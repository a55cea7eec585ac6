"""Drives the binary on the tiny model. `mod.rs` shows how a script is run."""

import contextlib
import itertools
import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

TINY = Path("tests/fixtures/tiny-chat").resolve()
BINARY = Path(os.environ["REROLL"]).resolve()
_temporary = tempfile.TemporaryDirectory()
_numbers = itertools.count()
ASK = "What is 7 + 5?"
ENV = {**os.environ, "HF_HUB_CACHE": f"{_temporary.name}/hub", "HF_HUB_OFFLINE": "1"}


def fresh(suffix=""):
    return Path(_temporary.name) / f"p{next(_numbers)}{suffix}"


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def saved(text, suffix):
    path = fresh(suffix)
    path.write_text(text, "utf-8")
    return path


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def tiny():
    return Path(shutil.copytree(TINY, fresh()))


@contextlib.contextmanager
def editing(path):
    content = json.loads(path.read_text()) if path.exists() else {}
    yield content
    path.write_text(json.dumps(content))


def reroll(*args, status=0):
    command = [BINARY, *map(str, args)]
    done = subprocess.run(
        command, capture_output=True, text=True, env=ENV, check=False, cwd=_temporary.name
    )
    assert done.returncode == status, (args, done.stderr)
    return done


def lines(*args):
    return [json.loads(line) for line in reroll(*args).stdout.split("\n") if line]


class Run:
    """`data` is a row, which the file then holds twice, or a path. `keys` are dotted.

    With `kill_after`, it is killed once it has done that many steps, and then started again.
    """

    def __init__(self, data, keys, model=TINY, status=0, kill_after=None):
        self.folder, tree = fresh(), {}
        path = saved(jsonl([data, data]), ".jsonl") if isinstance(data, dict) else data
        dotted = {
            "pretrain": str(model),
            "output_dir": str(self.folder),
            "threads": 1,
            "max_steps": 1,
            "actor_train.model_args.dtype": "fp32",
            "actor_train.training_args.per_device_train_batch_size": 2,
            "actor_train.data_args.file_name": str(path),
            **keys,
        }
        for key, value in dotted.items():
            *parents, last = key.split(".")
            node = tree
            for parent in parents:
                node = node.setdefault(parent, {})
            node[last] = value
        config = saved(json.dumps(tree), ".yaml")
        if kill_after:
            self.kill(config, kill_after)
        self.said = reroll("run", config, status=status).stderr
        self.rollouts = lines("rollouts", self.folder) if status == 0 else []

    def kill(self, config, steps):
        with subprocess.Popen([BINARY, "run", config], stderr=subprocess.PIPE, env=ENV) as process:
            while process.poll() is None:
                asked = subprocess.run(
                    [BINARY, "status", self.folder, "--json"],
                    capture_output=True,
                    env=ENV,
                    check=False,
                )
                if asked.returncode == 0 and json.loads(asked.stdout)["step"] >= steps:
                    process.kill()
                time.sleep(0.02)
            assert not self.status()["finished"], process.stderr.read()

    def status(self):
        return lines("status", self.folder, "--json")[0]

    def export(self, *options):
        folder = fresh()
        reroll("export", self.folder, folder, *options)
        return folder


def sft(data, keys=None, **more):
    return Run(data, {"pipeline": "sft", "sequence_length": 400, **(keys or {})}, **more)


def dpo(data, keys=None, **more):
    return sft(data, {"pipeline": "dpo", **(keys or {})}, **more)


def rlvr(data, keys=None, **more):
    usual = {
        "adv_estimator": "grpo",
        "rollout_batch_size": 2,
        "num_return_sequences_in_group": 2,
        "prompt_length": 300,
        "response_length": 12,
        "actor_infer.model_args.dtype": "fp32",
        "rewards.own.worker_cls": "math",
        "actor_train.data_args.prompt": "prompt",
    }
    return Run(data, {**usual, **(keys or {})}, **more)


def digits_run(keys, **more):
    """RL with a reward that differs between any model's responses, and can be learnt."""
    grader = saved("def grade(response): return sum(it.isdigit() for it in response)", ".py")
    own = {
        "rewards.own.worker_cls": "python",
        "rewards.own.grader_file": str(grader),
        "num_return_sequences_in_group": 8,
        "actor_train.training_args.per_device_train_batch_size": 16,
        "actor_train.training_args.learning_rate": 0.01,
        "actor_infer.generating_args": {"temperature": 1.0, "top_p": 1.0, "top_k": 0},
    }
    rows = saved(jsonl([{"prompt": ASK}, {"prompt": "Count:"}]), ".jsonl")
    return rlvr(rows, {**own, **keys}, **more)
