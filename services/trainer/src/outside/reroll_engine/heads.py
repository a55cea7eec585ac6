"""From rows to a micro-batch, and from its logits to the outputs that the trainer asked for."""

from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

# Only this many tokens' logits exist at a time.
CHUNK_TOKENS = 1024


class Batch:
    """Its rows are packed into one line, or else each has a line of its own.

    Padding follows a row, where a causal model cannot see it, so no mask is needed.
    """

    def __init__(
        self,
        rows: list[dict[str, Any]],
        head: dict[str, Any],
        device: torch.device,
        *,
        packs: bool = False,
    ) -> None:
        def whole(values: list[Any]) -> Tensor:
            return torch.tensor(values, dtype=torch.long, device=device)

        self.head = head
        # Without rows it still runs the model, since the other ranks wait for this one.
        texts = [row["ids"] for row in rows] or [[0, 0]]
        self.spans: list[slice] = []
        if packs:
            self.spans = [slice(*it) for it in pairwise(accumulate(map(len, texts), initial=0))]
            self.ids = whole([[token for ids in texts for token in ids]])
            starts = [(0, span.start) for span in self.spans]
        else:
            length = max(map(len, texts))
            self.ids = whole([ids + [0] * (length - len(ids)) for ids in texts])
            starts = [(line, 0) for line in range(len(texts))]
        # The logits that predict a token lie one place before it.
        places = [
            (line, start + position - 1)
            for row, (line, start) in zip(rows, starts, strict=False)
            for position in row["positions"]
        ]
        self.rows, self.columns = whole(places).view(-1, 2).unbind(1)
        asked = (row["choices"] or [row["ids"][at] for at in row["positions"]] for row in rows)
        width = head["width"] if head["kind"] == "distribution" else 1
        self.targets = whole([token for tokens in asked for token in tokens]).view(-1, width)

    def outputs(self, values: Tensor, to_logits: Callable[[Tensor], Tensor]) -> Tensor:
        """From [line, place, any] to [2, token, width]."""
        return self.outputs_at(values[self.rows, self.columns], self.targets, to_logits)

    def outputs_at(
        self, values: Tensor, targets: Tensor, to_logits: Callable[[Tensor], Tensor] = lambda it: it
    ) -> Tensor:
        """The backward pass computes each chunk's logits again, so that none are kept."""

        def of_chunk(values: Tensor, targets: Tensor) -> Tensor:
            return self._of_logits(to_logits(values), targets)

        chunks = zip(values.split(CHUNK_TOKENS), targets.split(CHUNK_TOKENS), strict=True)
        return torch.cat([checkpoint(of_chunk, *it, use_reentrant=False) for it in chunks], dim=1)

    def _of_logits(self, logits: Tensor, targets: Tensor) -> Tensor:
        if self.head["kind"] == "likeliest":
            best = logits[:, : self.head["ids"]].topk(self.head["width"])
            return torch.stack([best.indices.float(), best.values.float()])
        log_probs = (logits.float() / self.head["temperature"]).log_softmax(-1)
        finite = log_probs.clamp(min=torch.finfo(torch.float32).min)
        entropies = -(log_probs.exp() * finite).sum(-1, keepdim=True)
        return torch.stack([log_probs.gather(1, targets), entropies.expand(targets.shape)])
