"""Writes critic.json: what transformers and autograd give for the head in critic.rs."""

import json
from pathlib import Path

import torch
from transformers import AutoModelForTokenClassification

HERE = Path(__file__).parent
MODELS = HERE / "../../../../tests/reference/models"
PROMPT, RESPONSES = [3, 9, 4, 7], [[5, 6, 2], [5, 8, 8, 1, 2], [11]]

cases = {}
for name in ["llama-gqa-tied", "qwen3"]:
    model = AutoModelForTokenClassification.from_pretrained(
        MODELS / name, num_labels=1, dtype=torch.float32
    ).eval()
    with torch.no_grad():
        model.score.weight[0] = (torch.arange(model.config.hidden_size) % 7 - 3) / 16
        model.score.bias[0] = 0.25
    values = [
        model(torch.tensor([PROMPT + response])).logits[0, len(PROMPT) - 1 : -1, 0]
        for response in RESPONSES
    ]
    (torch.cat(values) ** 2 / 2).sum().backward()
    # Sums depend on signs, which norms do not.
    cases[name] = {
        "values": [row.tolist() for row in values],
        "gradients": {
            key: [round(x.item(), 6) for x in (tensor.grad.norm(), tensor.grad.sum())]
            for key, tensor in model.named_parameters()
        },
    }
(HERE / "critic.json").write_text(json.dumps(cases) + "\n")
