"""A rank's packed and chunked pass gives what transformers gives for each row alone."""

import random
import sys

import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

sys.dont_write_bytecode = True
sys.path.insert(0, "services/trainer/src/outside")
from reroll_engine import heads
from reroll_engine.forward import Forward

VOCABULARY, CPU = 3000, torch.device("cpu")
HEAD = {"kind": "distribution", "width": 1, "temperature": 0.7}
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "initializer_range": 0.3,
    "pad_token_id": 0,
}
USUAL = {**SIZES, "num_key_value_heads": 1, "intermediate_size": 32}
# Each with whether it can be packed, and whether its head can be chunked.
MODELS = [
    ("llama", USUAL, True, True),
    ("mistral", {**USUAL, "sliding_window": 9}, True, True),
    ("granite", {**USUAL, "logits_scaling": 4.0}, True, True),
    ("cohere", {**USUAL, "logit_scale": 0.25}, True, True),
    ("gemma3_text", {**USUAL, "head_dim": 16, "final_logit_softcapping": 2.0}, True, True),
    ("qwen3_moe", {**USUAL, "moe_intermediate_size": 16, "num_experts": 8}, True, True),
    ("gpt2", SIZES, True, True),
    ("lfm2", {**USUAL, "layer_types": ["conv", "full_attention"]}, False, True),
    ("bloom", SIZES, False, True),
    ("recurrent_gemma", {**USUAL, "num_hidden_layers": 3, "lru_width": 32}, False, False),
]


class Watch(TorchDispatchMode):
    """The most logits in any one tensor, forward or backward."""

    most = 0

    def __torch_dispatch__(self, function, _types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.shape[-1:] == (VOCABULARY,):
            self.most = max(self.most, result.numel() // VOCABULARY)
        return result


def gradient(model, outputs):
    model.zero_grad()
    (outputs * torch.linspace(-1, 1, outputs.numel()).view(outputs.shape)).sum().backward()
    return torch.cat([it.grad.flatten() for it in model.parameters() if it.grad is not None])


def alone(model, row):
    ids, positions = torch.tensor(row["ids"]), torch.tensor(row["positions"])
    logits = model(input_ids=ids[None], use_cache=False).logits[0, positions - 1]
    distribution = torch.distributions.Categorical(logits=logits / HEAD["temperature"])
    return torch.stack([distribution.log_prob(ids[positions]), distribution.entropy()])[..., None]


rng = random.Random(0)
heads.CHUNK_TOKENS = 40
texts = [rng.choices(range(1, VOCABULARY), k=length) for length in (12, 120, 7, 70, 31)]
rows = [{"ids": ids, "positions": list(range(3, len(ids))), "choices": None} for ids in texts]
for family, sizes, packs, chunks in MODELS:
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    transformers.AttentionInterface.register(
        "sdpa", transformers.integrations.sdpa_attention.sdpa_attention_forward
    )
    expected = torch.cat([alone(model, row) for row in rows], dim=1)
    expected_gradient = gradient(model, expected)

    forward = Forward(model, model, CPU)
    assert (forward.packs, forward.chunks) == (packs, chunks), (
        family,
        forward.packs,
        forward.chunks,
    )
    batch = heads.Batch(rows, HEAD, CPU, packs=forward.packs)
    assert not packs or batch.ids.numel() == sum(map(len, texts)), family
    with Watch() as watch:
        found = forward(batch)
        found_gradient = gradient(model, found)
    assert (watch.most <= heads.CHUNK_TOKENS) == chunks, (family, watch.most)
    assert (found - expected).abs().max() < 1e-3, family
    assert (found_gradient - expected_gradient).norm() < 1e-3 * expected_gradient.norm(), family
