"""Runs a transformers model on a micro-batch, without padding and without all of its logits.

Not every model allows either saving, and none says so. A short trial at the start decides.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from .heads import Batch

TRIAL_TOKENS = 8


class Forward:
    def __init__(self, model: Any, call: Callable[..., Any], device: torch.device) -> None:
        """`call` is the engine's way to run `model`. Every rank must make one at the same time."""
        self._call, self._config = call, model.config.get_text_config()
        self._head = model.get_output_embeddings()
        self._whole_model, self._whole_head = model.forward, self._head.forward
        self._spans: list[slice] = []
        with torch.no_grad():
            self.packs = self._keeps_rows_apart(device)
            self.chunks = type(self._head) is nn.Linear and self._knows_the_logits(device)
        # The engines' hooks around these methods gather the weights, so our work goes inside them.
        model.forward = self._run
        AttentionInterface.register("sdpa", self._attend)

    def __call__(self, batch: Batch) -> Tensor:
        # They stay, since the backward pass computes attention again.
        self._spans = batch.spans
        outputs: Tensor = self._call(input_ids=batch.ids, batch=batch)
        return outputs

    def _run(self, input_ids: Tensor, batch: Batch) -> Tensor:
        inputs: dict[str, Any] = {"input_ids": input_ids, "use_cache": False}
        if batch.spans:
            counts = [torch.arange(span.stop - span.start) for span in batch.spans]
            inputs["position_ids"] = torch.cat(counts)[None].to(input_ids.device)
        if not self.chunks:
            return batch.outputs(self._whole_model(**inputs).logits, lambda it: it)
        found = []

        def keep(_head: nn.Module, _inputs: Any, outputs: Tensor) -> Tensor:
            found.append(outputs)
            # The model takes these for logits, and may scale them.
            return outputs.detach().clone()

        self._head.forward = lambda hidden: batch.outputs(hidden, self._logits)
        with self._head.register_forward_hook(keep):
            self._whole_model(**inputs)
        return found[0]

    def _logits(self, hidden: Tensor) -> Tensor:
        return self._scaled(self._whole_head(hidden))

    def _scaled(self, logits: Tensor) -> Tensor:
        """What Granite, Cohere and Gemma do with their head's result."""
        if divisor := getattr(self._config, "logits_scaling", None):
            logits = logits / divisor
        if factor := getattr(self._config, "logit_scale", None):
            logits = logits * factor
        if cap := getattr(self._config, "final_logit_softcapping", None):
            logits = (logits / cap).tanh() * cap
        return logits

    def _attend(
        self, module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Any, **more: Any
    ) -> tuple[Tensor, None]:
        """A row at a time. The mask alone would be right, but costs the square of the whole line."""
        if len(self._spans) < 2 or more.get("position_bias") is not None:
            return sdpa_attention_forward(module, query, key, value, mask, **more)[0], None
        sizes = [span.stop - span.start for span in self._spans]
        rows = zip(self._spans, *(it.split(sizes, 2) for it in (query, key, value)), strict=True)
        parts = [
            sdpa_attention_forward(module, *row, mask[..., span, span], **more)[0]
            for span, *row in rows
        ]
        return torch.cat(parts, dim=1), None

    def _keeps_rows_apart(self, device: torch.device) -> bool:
        """Whether a row's logits ignore the row before it, when its positions start at 0 again.

        They do not in a model with recurrent or convolving layers, or with masks of its own.
        """
        positions = torch.arange(TRIAL_TOKENS, device=device)
        first, other, second = ((positions + at) % self._config.vocab_size for at in range(3))
        ids = torch.stack([torch.cat([first, second]), torch.cat([other, second])])
        try:
            output = self._call(input_ids=ids, position_ids=positions.repeat(2, 2), use_cache=False)
        # Some take no positions.
        except (TypeError, ValueError):
            return False
        return bool(torch.equal(*output.logits[:, TRIAL_TOKENS:]))

    def _knows_the_logits(self, device: torch.device) -> bool:
        """Whether the model does with its head's result what `_scaled` does."""
        ramp = torch.linspace(-50, 50, self._head.out_features, device=device).expand(1, 2, -1)
        with self._head.register_forward_hook(lambda *_: ramp.clone()):
            ids = torch.zeros((1, 2), dtype=torch.long, device=device)
            logits = self._call(input_ids=ids, use_cache=False).logits
        return bool(logits.shape == ramp.shape and logits.float().allclose(self._scaled(ramp)))
