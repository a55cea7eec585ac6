"""Whole runs of families that the fused kernels do not cover. Their maths is tested in shared/model."""

import peft
import random_models
import torch
from support import digits_run, fresh
from transformers import AutoModelForCausalLM

LORA = {"actor_train.model_args.lora_target": "all-linear"}


def made(name, dtype=torch.float32):
    random_models.make(name, folder := fresh(), dtype)
    return folder


def logits(model):
    return model.eval()(torch.arange(3, 30)[None]).logits


def a_kill_changes_nothing():
    critic = {"adv_estimator": "gae", "critic.training_args.per_device_train_batch_size": 16}
    narrow = {
        **LORA,
        "actor_train.model_args.dtype": "bf16",
        "actor_infer.model_args.dtype": "bf16",
    }
    for name, keys in (("granitemoe", narrow), ("gemma2", critic), ("qwen3_moe", {})):
        model, keys = made(name, torch.bfloat16), {**keys, "max_steps": 24, "save_steps": 2}
        calm, killed = (digits_run(keys, model=model, kill_after=it) for it in (None, 3))
        assert "runs on the libtorch backend" in calm.said, calm.said
        assert calm.status()["weights_digest"] == killed.status()["weights_digest"], name
        shares = [it.get("actor/routing_mismatch") for it in calm.status()["metrics"]]
        # In f32, only a near tie between two experts can go either way.
        limit = {"granitemoe": 0.5, "qwen3_moe": 0.02}.get(name)
        assert max(shares) <= limit if limit else set(shares) == {None}, (name, shares)


def adapters_load_in_peft():
    for name in ("phi3", "gemma3_text", "mixtral"):
        model = made(name)
        run = digits_run({**LORA, "max_steps": 2}, model=model)
        base = AutoModelForCausalLM.from_pretrained(model)
        before, merged = logits(base), logits(AutoModelForCausalLM.from_pretrained(run.export()))
        adapted = logits(peft.PeftModel.from_pretrained(base, run.export("--adapter")))
        assert torch.allclose(adapted, merged, atol=1e-4) and not torch.allclose(
            before, merged, atol=1e-2
        ), name
    experts = {"actor_train.model_args.lora_target": "q_proj,w1"}
    assert "routed experts cannot have adapters" in digits_run(experts, model=model, status=2).said
    misspelt = {"actor_train.model_args.lora_target": "q_proj,v_prj"}
    assert "`v_prj`" in digits_run(misspelt, model=model, status=2).said


for check in (a_kill_changes_nothing, adapters_load_in_peft):
    check()
