"""Print the largest gap between logged log-probs and those of a model folder or an adapter."""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

folder, groups_file = sys.argv[1:]
if (Path(folder) / "adapter_config.json").exists():
    from peft import AutoPeftModelForCausalLM

    model = AutoPeftModelForCausalLM.from_pretrained(folder)
    folder = model.peft_config["default"].base_model_name_or_path
else:
    model = AutoModelForCausalLM.from_pretrained(folder)
tokenizer = AutoTokenizer.from_pretrained(folder)
gap = 0.0
for group in json.loads(Path(groups_file).read_text()):
    prompt = group["prompt"]["ids"]
    messages = group["prompt"]["columns"]["messages"]
    assert (
        tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"] == prompt
    )
    for response in group["responses"]:
        ids = torch.tensor(prompt + response["ids"])
        with torch.no_grad():
            log_probs = model(ids[None]).logits[0, :-1].log_softmax(-1)
        chosen = log_probs.gather(1, ids[1:, None])[len(prompt) - 1 :, 0]
        gap = max(gap, (chosen - torch.tensor(response["log_probs"])).abs().max().item())
print(gap)
