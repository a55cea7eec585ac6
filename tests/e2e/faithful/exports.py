"""Loaded with its defaults, an export answers in transformers with reroll's tokens, and stops there."""

import json

import peft
import torch
from safetensors.torch import load_file, save_file
from support import ASK, TINY, editing, fresh, lines, rlvr, saved, say, sft, tiny
from transformers import AutoModelForCausalLM, AutoTokenizer

QUESTION = [say("user", ASK)]
ROW = {"messages": [*QUESTION, say("assistant", "1 and 1 and 1")]}
ASKED = {"prompt": QUESTION, "ground_truth": "12"}
LEARNS = {
    "max_steps": 80,
    "actor_train.training_args.num_train_epochs": 80,
    "actor_train.training_args.learning_rate": 0.01,
}


def generates_alike(export, ours=None):
    """Gives the ids of the prompt and of the response."""
    greedy = {"actor_infer.generating_args.top_k": 1, "response_length": 24}
    first = rlvr(ASKED, greedy, model=ours or export).rollouts[0]
    tokenizer, model = (
        AutoTokenizer.from_pretrained(export),
        AutoModelForCausalLM.from_pretrained(export),
    )
    inputs = tokenizer.apply_chat_template(
        QUESTION, add_generation_prompt=True, return_tensors="pt", return_dict=True
    )
    ids = model.generate(**inputs, do_sample=False, max_new_tokens=24)[0].tolist()
    assert ids == first["prompt_ids"] + first["response_ids"], (export, ids, first)
    return first["prompt_ids"], first["response_ids"]


def says_what_it_learnt(run, *options):
    export, taught = run.export(*options), run.rollouts[0]
    assert generates_alike(export) == (taught["prompt_ids"], taught["response_ids"])
    return export


def with_tensors(change):
    model = tiny()
    file = model / "model.safetensors"
    save_file(change(load_file(file)), file, {"format": "pt"})
    return model


def a_base_model_in_bf16():
    def narrowed(tensors):
        head = {"lm_head.weight": tensors["model.embed_tokens.weight"].clone()}
        return {
            "extra.steps": torch.arange(3),
            **{name: it.bfloat16() for name, it in (tensors | head).items()},
        }

    model = with_tensors(narrowed)
    for name in ("config.json", "generation_config.json"):
        with editing(model / name) as settings:
            settings["eos_token_id"] = 0
    with editing(model / "generation_config.json") as settings:
        settings["repetition_penalty"] = 100.0
    with editing(model / "tokenizer_config.json") as settings:
        settings["eos_token"] = "<|endoftext|>"
        del settings["chat_template"]
    (model / "preprocessor_config.json").write_text("{}")
    run = sft(ROW, {**LEARNS, "global_template": "chatml"}, model=model)
    export = says_what_it_learnt(run)
    before, after = (load_file(it / "model.safetensors") for it in (model, export))
    assert {name: it.dtype for name, it in after.items()} == {
        name: it.dtype for name, it in before.items()
    }
    assert (
        after["extra.steps"].tolist() == [0, 1, 2]
        and (export / "preprocessor_config.json").exists()
    )
    assert torch.equal(after["lm_head.weight"], after["model.embed_tokens.weight"])
    wide = load_file(run.export("--dtype", "float32") / "model.safetensors")["lm_head.weight"]
    assert wide.dtype == torch.float32 and torch.equal(wide.bfloat16(), after["lm_head.weight"])


def an_own_head_a_template_and_a_listed_token():
    model = with_tensors(
        lambda it: {**it, "lm_head.weight": it["model.embed_tokens.weight"].flip(0)}
    )
    vocabulary = json.loads((model / "tokenizer.json").read_text())["model"]["vocab"]
    with editing(model / "tokenizer_config.json") as settings:
        settings["added_tokens_decoder"] = {
            str(vocabulary["W"]): {"content": "W", "special": False}
        }
    source = "{{ mood }}{% for m in messages %}[{{ m.role }}]{{ m.content }}<|im_end|>{% endfor %}{% if add_generation_prompt %}[assistant]{% endif %}"
    keys = {
        "global_template": str(saved(source, ".jinja")),
        "chat_template_kwargs": {"mood": 'It\'s "calm"\n'},
    }
    run = sft(ROW, LEARNS | keys, model=model)
    assert run.rollouts[0]["prompt"].startswith("It's")
    assert (
        json.loads((says_what_it_learnt(run) / "config.json").read_text())["tie_word_embeddings"]
        is False
    )


def after_rl_and_with_an_adapter():
    rate = {
        "max_steps": 2,
        "actor_train.training_args.learning_rate": 0.01,
        "entropy_loss_coef": 0.1,
    }
    run = rlvr(ASKED, rate)
    generates_alike(run.export(), run.folder)
    run = sft(ROW, {**LEARNS, "actor_train.model_args.lora_target": "all-linear"})
    assert generates_alike(run.export("--adapter")) == generates_alike(run.export())


def adapters_of_pefts():
    for options in (
        {"target_modules": "all-linear", "use_rslora": True, "modules_to_save": ["lm_head"]},
        {"target_modules": ["q_proj", "embed_tokens"], "rank_pattern": {"q_proj": 2}},
    ):
        torch.manual_seed(0)
        model = peft.get_peft_model(
            AutoModelForCausalLM.from_pretrained(TINY),
            peft.LoraConfig(r=4, lora_alpha=6, **options),
        )
        for parameter in filter(lambda it: it.requires_grad, model.parameters()):
            parameter.data += 0.05 * torch.randn_like(parameter)
        model.save_pretrained(folder := fresh())
        run = sft(ROW, model=folder)
        prompt, response = (run.rollouts[0][it] for it in ("prompt_ids", "response_ids"))
        labels = torch.tensor([[-100] * len(prompt) + response])
        loss = model(torch.tensor([prompt + response]), labels=labels).loss.item()
        ours = lines("status", run.folder, "--json")[0]["metrics"][0]["sft_train/loss"]
        assert abs(loss - ours) < 1e-4, (options, loss, ours)
    with editing(folder / "adapter_config.json") as settings:
        settings["use_dora"] = True
    assert "use_dora" in sft(ROW, model=folder, status=2).said


for check in (
    a_base_model_in_bf16,
    an_own_head_a_template_and_a_listed_token,
    after_rl_and_with_an_adapter,
    adapters_of_pefts,
):
    check()
