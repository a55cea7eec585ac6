"""From rows to a padded micro-batch, and from its logits to the outputs that the trainer asked for."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

# Only this many tokens' logits exist in 32 bits at a time.
CHUNK_TOKENS = 1024


class Batch:
    """Padding follows each row, where a causal model cannot see it, so no mask is needed."""

    def __init__(
        self, rows: list[dict[str, Any]], head: dict[str, Any], device: torch.device
    ) -> None:
        def whole(values: list[Any]) -> Tensor:
            return torch.tensor(values, dtype=torch.long, device=device)

        self.head = head
        # Without rows it still runs the model, since the other ranks wait for this one.
        texts = [row["ids"] for row in rows] or [[0, 0]]
        length = max(map(len, texts))
        self.ids = whole([ids + [0] * (length - len(ids)) for ids in texts])
        self.rows = whole([at for at, row in enumerate(rows) for _ in row["positions"]])
        # The logits that predict a token lie one place before it.
        self.columns = whole([position - 1 for row in rows for position in row["positions"]])
        asked = (row["choices"] or [row["ids"][at] for at in row["positions"]] for row in rows)
        width = head["width"] if head["kind"] == "distribution" else 1
        self.targets = whole([token for tokens in asked for token in tokens]).view(-1, width)

    def outputs(self, logits: Tensor) -> Tensor:
        """From the model's [row, place, id] to [2, token, width]."""
        return self.outputs_at(logits[self.rows, self.columns], self.targets)

    def outputs_at(self, logits: Tensor, targets: Tensor) -> Tensor:
        if self.head["kind"] == "likeliest":
            best = logits[:, : self.head["ids"]].topk(self.head["width"])
            return torch.stack([best.indices.float(), best.values.float()])
        chunks = zip(logits.split(CHUNK_TOKENS), targets.split(CHUNK_TOKENS), strict=True)
        parts = [checkpoint(self._distribution, *chunk, use_reentrant=False) for chunk in chunks]
        return torch.cat(parts, dim=1)

    def _distribution(self, logits: Tensor, targets: Tensor) -> Tensor:
        log_probs = (logits.float() / self.head["temperature"]).log_softmax(-1)
        finite = log_probs.clamp(min=torch.finfo(torch.float32).min)
        entropies = -(log_probs.exp() * finite).sum(-1, keepdim=True)
        return torch.stack([log_probs.gather(1, targets), entropies.expand(targets.shape)])
