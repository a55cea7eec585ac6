"""Models that the built-in engine lacks, as a policy and as a reward model."""

import shutil

import random_models
import torch
import transformers
from safetensors.torch import load_file
from support import ASK, ENV, TINY, digits_run, editing, fresh, rlvr, sft
from transformers import AutoModelForCausalLM

ROW = {"prompt": ASK, "ground_truth": "12"}


def made(name):
    return random_models.make(name, folder := fresh()), folder


def gap(run):
    return max(it["actor/train_infer_gap_mean"] for it in run.status()["metrics"])


def digits(folder):
    """How likely the export makes a digit after the prompt."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(TINY)
    logits = AutoModelForCausalLM.from_pretrained(folder)(
        torch.tensor([tokenizer.encode(ASK)])
    ).logits
    return logits[0, -1].softmax(0)[tokenizer.convert_tokens_to_ids(list("0123456789"))].sum()


def gpt2_learns_through_a_kill():
    _, folder = made("gpt2")
    lora = {"actor_train.model_args.lora_target": "all-linear", "max_steps": 12, "save_steps": 2}
    run = digits_run(lora, model=folder, kill_after=3)
    assert "hf_train" in run.said and "hf_infer" in run.said and gap(run) < 1e-4, run.said
    assert digits(run.export()) > 2 * digits(folder)


def a_hybrid_is_rated_by_a_bert():
    _, folder = made("qwen3_5_text")
    sizes = {
        key: random_models.SIZES[key]
        for key in ("vocab_size", "hidden_size", "num_attention_heads")
    }
    config = transformers.BertConfig(
        **sizes, num_hidden_layers=1, intermediate_size=8, initializer_range=0.5
    )
    bert = transformers.BertForSequenceClassification(config).eval()
    bert.save_pretrained(rater := fresh())
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(TINY / name, rater)
    keys = {
        "rewards.own": {
            "worker_cls": "reward_model",
            "model_args": {"model_name_or_path": str(rater), "dtype": "fp32"},
        },
        "actor_infer.generating_args": {"temperature": 0.7, "top_k": 20, "repetition_penalty": 1.2},
        "max_steps": 2,
    }
    run, tokenizer = (
        digits_run(keys, model=folder),
        transformers.AutoTokenizer.from_pretrained(rater),
    )
    assert gap(run) < 1e-4
    for it in run.rollouts:
        theirs = bert(torch.tensor([tokenizer.encode(it["prompt"] + it["response"])])).logits[0, 1]
        assert abs(it["score"] - theirs) < 1e-4, (it, theirs)


def a_checkpoint_with_a_vision_tower_exports_whole():
    text = {**random_models.SIZES, **random_models.OTHERS["qwen3_5_text"]}
    vision = {
        "depth": 1,
        "hidden_size": 16,
        "num_heads": 2,
        "intermediate_size": 8,
        "out_hidden_size": 32,
    }
    config = transformers.Qwen3_5Config(text_config=text, vision_config=vision)
    transformers.Qwen3_5ForConditionalGeneration(config).save_pretrained(folder := fresh())
    for file in TINY.glob("tokenizer*"):
        shutil.copy(file, folder)
    before = load_file(folder / "model.safetensors")
    for keys in ({}, {"actor_train.model_args.lora_target": "q_proj"}):
        rate = {"actor_train.training_args.learning_rate": 0.01, **keys}
        export = sft({"prompt": ASK, "completion": "12"}, rate, model=folder).export()
        after = load_file(export / "model.safetensors")
        assert after.keys() == before.keys(), after.keys() ^ before.keys()
        assert any(not after[it].equal(before[it]) for it in after if "q_proj" in it)


def refusals():
    _, folder = made("gpt2")
    assert (
        "not supported by the built-in"
        in rlvr(ROW, {"engines": "built_in"}, model=folder, status=2).said
    )

    witness = fresh()
    (folder / "own.py").write_text(f"open({str(witness)!r}, 'w')")
    with editing(folder / "config.json") as config:
        config.update(
            model_type="own", auto_map={"AutoConfig": "own.C", "AutoModelForCausalLM": "own.M"}
        )
    assert "trust_remote_code" in rlvr(ROW, model=folder, status=2).said and not witness.exists()

    for name in [it for it in ENV if it.startswith("REROLL_") and it.endswith("_PYTHON")]:
        del ENV[name]
    ENV["XDG_CACHE_HOME"] = str(fresh())
    assert "`reroll install transformers`" in rlvr(ROW, model=made("gpt2")[1], status=2).said


for check in (
    gpt2_learns_through_a_kill,
    a_hybrid_is_rated_by_a_bert,
    a_checkpoint_with_a_vision_tower_exports_whole,
    refusals,
):
    check()
