"""Installs the wheel in a new environment, and uses it from a folder outside the checkout.

That environment borrows torch and datasets from this one. ops/test-install fetches them anew.
"""

import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

ROOT = Path.cwd()
HELPER = """
def last_word(text):
    return text.split()[-1:]
"""
SCRIPT = """
import os, sys
import datasets, pandas, reroll
from helper import last_word

WEIGHT = 0.5
def right(completions, answer, **_):
    return [float(last_word(it[0]["content"]) == [a]) for it, a in zip(completions, answer)]
rewards = [right, lambda completion_ids, **_: [-WEIGHT * len(it) / 12 for it in completion_ids]]

pairs = [(a, b) for a in range(1, 5) for b in range(1, 5)]
chat = lambda a, b: [{"role": "user", "content": f"What is {a} + {b}?"}]
rows = datasets.Dataset.from_list([{"prompt": chat(a, b), "answer": str(a + b)} for a, b in pairs])
config = {
    "pretrain": sys.argv[1], "output_dir": "it's a run", "max_steps": 2, "eval_steps": 2,
    "adv_estimator": "grpo", "rollout_batch_size": 4, "num_return_sequences_in_group": 4,
    "prompt_length": 64, "response_length": 12, "actor_train.data_args.prompt": "prompt",
    "actor_train": {"training_args": {"learning_rate": 1e-05, "lr_scheduler_type": "constant"}},
}
def train(data=rows, reward=rewards, **changes):
    return reroll.train(config | changes, data, reward=reward, validation=rows.select(range(4)))

def refuses(words, *arguments, **changes):
    try:
        train(*arguments, **changes)
    except (reroll.RerollError, TypeError, ValueError) as error:
        assert words in str(error), error
    else:
        raise AssertionError(words)

assert len(train().metrics()) == 2
run, straight = train(max_steps=4), train(max_steps=4, output_dir="straight")
assert run.status()["weights_digest"] == straight.status()["weights_digest"]
rollouts = run.rollouts()
assert isinstance(rollouts, pandas.DataFrame) and len(rollouts) == 64 == 4 * len(run.rollouts(3))
for row in rollouts.itertuples():
    expected = (last_word(row.response) == [row.columns["answer"]]) - len(row.response_ids) / 24
    assert abs(row.reward - expected) < 1e-6, row
assert "reward/component/right/mean" in run.metrics() and list(run.validations().index) == [0, 2, 4]
assert run.compare(straight)["difference"] == 0 and list(reroll.runs()["step"]) == [4, 4]
assert (run.export("model", step="best") / "config.json").exists()

refuses("max_steps", max_stepz=3)
refuses("train.jsonl has changed", rows.select(range(8)), max_steps=4)
refuses("pass one split", datasets.DatasetDict(train=rows))
refuses("row 2 of the train data", [{"prompt": "a"}, {"prompt": b"b"}])
refuses("began with the reward", rows, right)
refuses("is resolved", output_dir="${exp_name}")
refuses("given twice", **{"actor_train.training_args.learning_rate": 1.0})
key = os.environ["JUDGE_API_KEY"]
refuses("$JUDGE_API_KEY", rows, lambda response: response == key)
"""


def call(*words, **options):
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


with tempfile.TemporaryDirectory() as name:
    home = Path(name)
    wheel = call("ops/wheel", home).strip()
    call(sys.executable, "-m", "venv", "--without-pip", home / "env")
    python, reroll = home / "env/bin/python", home / "env/bin/reroll"
    call(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-deps",
        wheel,
        "cloudpickle",
    )
    [packages] = home.glob("env/lib/*/site-packages")
    borrowed = Path(sysconfig.get_path("purelib"))
    (packages / "borrowed.pth").write_text(str(borrowed))
    kept = {"PATH": "/usr/bin:/bin", "HOME": name, "JUDGE_API_KEY": "not-for-the-log"}
    kept["PYTHONPYCACHEPREFIX"] = os.environ.get("PYTHONPYCACHEPREFIX", "")
    job = home / "job"
    job.mkdir()
    version = call(os.environ["REROLL"], "--version")
    assert call(reroll, "--version", cwd=job, env=kept) == version, "with torch elsewhere"

    # As pip lays them out.
    for package in ("torch", "nvidia"):
        (packages / package).symlink_to(borrowed / package)
    assert call(packages / "reroll/bin/reroll", "--version", env=kept) == version
    (job / "helper.py").write_text(HELPER)
    (job / "script.py").write_text(SCRIPT)
    call(python, "script.py", ROOT / "tests/fixtures/tiny-chat", cwd=job, env=kept)
    for script in job.glob("*.py"):
        script.unlink()
    call(reroll, "replay", "it's a run", "--weights", cwd=job, env=kept)
    call(reroll, "fork", "straight", "--step=3", "output_dir=fork", cwd=job, env=kept)
