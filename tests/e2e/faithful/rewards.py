"""Rewards that were written for other trainers give the numbers that they give when called directly."""

import runpy
import sys

import torch
from support import ASK, TINY, fresh, jsonl, lines, rlvr, saved, say
from transformers import AutoModelForSequenceClassification, AutoTokenizer

QUESTION = [say("user", ASK)]
TRLS = """
from trl.rewards import *

cosine = get_cosine_scaled_reward(max_len=20)
repetition = get_repetition_penalty_reward(ngram_size=2)
overlong = get_soft_overlong_punishment(max_completion_len=10, soft_punish_cache=6)
"""
VERLS = """
def compute_score(data_source, solution_str, ground_truth, extra_info=None, bonus=0):
    found = any(it in solution_str for it in ground_truth["any"])
    score = found + len(data_source) / 10 + extra_info["index"] + bonus
    return {"score": score, "acc": found, "pred": solution_str}
"""
OWN = """
async def length(prompts, completions, trainer_state, **columns):
    assert prompts[0] in ("raw", [{"role": "user", "content": "What is 7 + 5?"}])
    texts = [it if prompts[0] == "raw" else it[0]["content"] for it in completions]
    return [len(it) + trainer_state.global_step for it in texts]

def only_hard(completions, level, **_):
    return [1.0 if it == "hard" else None for it in level]
"""


def trls():
    file = saved(TRLS, ".py")
    weights = {
        "accuracy_reward": 2,
        "reasoning_accuracy_reward": 1,
        "think_format_reward": 0.5,
        "cosine": 1,
        "repetition": 1,
        "overlong": 0.25,
    }
    texts = [r"<think>\nadd\n</think>\n\boxed{\frac{1}{3}}", r"\boxed{\frac{1}{2}}", "no idea"]
    rows = [
        {
            "prompt": QUESTION,
            "response": text,
            "solution": solution,
            "response_ids": [1, 2, 1, 2, 3] * count,
        }
        for solution in (r"\frac{1}{3}", "")
        for count, text in enumerate(texts, 1)
    ]
    listed = ",".join(f"{name}:{weight}" for name, weight in weights.items())
    keys = [
        f"grader_function=[{','.join(weights)}]",
        f"component_weights={{{listed}}}",
    ]
    ours = lines(
        "score", file, saved(jsonl(rows), ".jsonl"), *keys, f"grader_command=[{sys.executable}]"
    )
    functions, abstained = runpy.run_path(file), 0
    for row, found in zip(rows, ours, strict=True):
        given = {
            "completions": [[say("assistant", row["response"])]],
            "solution": [row["solution"]],
            "completion_ids": [row["response_ids"]],
        }
        direct = {name: functions[name](prompts=[QUESTION], **given)[0] for name in weights}
        applying = {name: it for name, it in direct.items() if it is not None}
        abstained += len(direct) - len(applying)
        assert found["components"] == applying, (found, direct)
        assert (
            abs(found["score"] - sum(weights[name] * it for name, it in applying.items())) < 1e-12
        )
    assert abstained and ours[0]["components"]["accuracy_reward"] == 1


def in_a_run():
    python = {"rewards.own.worker_cls": "python", "max_steps": 2}
    own = {
        **python,
        "rewards.own.grader_file": str(saved(OWN, ".py")),
        "rewards.own.grader_function": ["length", "only_hard"],
    }
    data = saved(
        jsonl([{"prompt": QUESTION, "level": "hard"}, {"prompt": "raw", "level": "easy"}]), ".jsonl"
    )
    for it in rlvr(data, {**own, "rewards.own.component_weights": {"only_hard": 100}}).rollouts:
        assert it["score"] == len(it["response"]) + it["step"] + 100 * (it["prompt"] != "raw"), it

    file, truth = saved(VERLS, ".py"), {"any": ["e", "1"]}
    row = {
        "data_source": "sums",
        "prompt": QUESTION,
        "reward_model": {"ground_truth": truth},
        "extra_info": {"index": 3},
    }
    keys = {
        **python,
        "rewards.own.grader_file": str(file),
        "rewards.own.reward_manager_config": [{"bonus": 10}],
    }
    for it in rlvr(row, keys).rollouts:
        direct = runpy.run_path(file)["compute_score"](
            "sums", it["response"], truth, {"index": 3}, bonus=10
        )
        assert (it["score"], it["components"]) == (direct["score"], {"acc": direct["acc"]}), it


def odd_names_and_results():
    def scores(source, function, row):
        keys = {"worker_cls": "python", "grader_file": str(saved(source, ".py"))}
        keys["grader_function"] = function
        run = rlvr(row, {f"rewards.own.{key}": value for key, value in keys.items()})
        return {it["score"] for it in run.rollouts}

    two = "score = lambda completions, response: [1, 1]\nform = lambda completions: [0.5, 0.5]"
    assert scores(two, ["score", "form"], {"prompt": QUESTION, "response": "12"}) == {1.5}
    odd = (
        "f = lambda solution_str, extra_info: {'score': extra_info['x'] or 2, 'a/b': 1, 'c': 1e999}"
    )
    assert scores(odd, "f", {"prompt": QUESTION}) == {2}


def a_reward_model():
    torch.manual_seed(0)
    model = AutoModelForSequenceClassification.from_pretrained(
        TINY, num_labels=1, pad_token_id=2
    ).eval()
    tokenizer, folder = AutoTokenizer.from_pretrained(TINY), fresh()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    keys = {
        "rewards.own.worker_cls": "reward_model",
        "rewards.own.model_args": {"model_name_or_path": str(folder), "dtype": "fp32"},
    }
    for prompt in (QUESTION, ASK):
        for it in rlvr({"prompt": prompt}, keys).rollouts:
            chat = [*QUESTION, say("assistant", it["response"])]
            text = (
                tokenizer.apply_chat_template(chat, tokenize=False)
                if prompt == QUESTION
                else ASK + it["response"]
            )
            theirs = model(
                **tokenizer(text, add_special_tokens=False, return_tensors="pt")
            ).logits.item()
            assert abs(it["score"] - theirs) < 1e-5, (it, theirs)
    keys["rewards.own.model_args"] = {"model_name_or_path": str(TINY)}
    assert "no `score` head" in rlvr({"prompt": ASK}, keys, status=2).said


for check in (trls, in_a_run, odd_names_and_results, a_reward_model):
    check()
