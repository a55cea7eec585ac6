"""`make FOLDER` writes a model of each family with what transformers computes. `load FOLDER` checks exports."""

import json
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

sys.path.insert(0, str(Path(__file__).parents[4] / "tests/fixtures"))
import random_models

#: A prompt's length and a response's. They lie on both sides of every window and of LongRoPE's limit.
LENGTHS = [(3, 4), (3, 30), (20, 9), (9, 7), (9, 8)]
GREEDY_TOKENS = 24


def log_probs(model, ids):
    return model(ids[None], use_cache=False).logits[0].log_softmax(-1)


def make(name, folder):
    model = random_models.make(name, folder / "model")
    shared = torch.randint(3, 200, (3,))
    head, rows = torch.randn(1, model.config.hidden_size), []
    for prompt, response in LENGTHS:
        ids = torch.cat([shared, torch.randint(3, 200, (prompt + response - 3,))])
        own = log_probs(model, ids)[prompt - 1 : -1].gather(1, ids[prompt:, None])[:, 0]
        own.sum().backward()
        greedy, chances = ids[:prompt], []
        with torch.no_grad():
            values = model.model(ids[None]).last_hidden_state[0, prompt - 1 : -1] @ head[0]
            for _ in range(GREEDY_TOKENS):
                best = log_probs(model, greedy)[-1].max(0)
                greedy, chances = (
                    torch.cat([greedy, best.indices[None]]),
                    [*chances, best.values.item()],
                )
        found = {
            "prompt": ids[:prompt],
            "response": ids[prompt:],
            "log_probs": own,
            "values": values,
        }
        rows.append(
            {
                **{key: it.tolist() for key, it in found.items()},
                "greedy": [greedy[prompt:].tolist(), chances],
            }
        )
    (folder / "rows.json").write_text(json.dumps(rows))

    model.config.save_pretrained(folder / "critic")
    tensors = load_file(folder / "model/model.safetensors")
    save_file({**tensors, "score.weight": head}, folder / "critic/model.safetensors")
    # Saved as a model, the gradients get the names that the files have.
    for parameter in model.parameters():
        parameter.data = parameter.grad
    model.save_pretrained(folder / "gradients")


def load(folder):
    model, found = AutoModelForCausalLM.from_pretrained(folder / "export", output_loading_info=True)
    assert not any(found.values()), (folder, found)
    row = json.loads((folder / "rows.json").read_text())[1]
    ids, start = torch.tensor(row["prompt"] + row["response"]), len(row["prompt"])
    own = log_probs(model, ids)[start - 1 : -1].gather(1, ids[start:, None])[:, 0]
    assert torch.allclose(own, torch.tensor(row["log_probs"]), atol=1e-4), folder


torch.set_num_threads(1)
for name in random_models.BUILT_IN:
    folder = Path(sys.argv[2]) / name
    make(name, folder) if sys.argv[1] == "make" else load(folder)
