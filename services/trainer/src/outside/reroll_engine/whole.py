"""A whole transformers model in each rank: `hf_train`, which has one rank, and `hf_infer`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from . import hub_model
from .engine import Engine, Exchange, Launch, RankInfo, step_if_finite
from .forward import Forward
from .heads import Batch
from .wire import Message

STATE_FILE = "state.pt"


def widen_head(model: Any) -> None:
    """Computes the logits in 32 bits. GPT-2's lie near -100, where bf16 has steps of 0.5."""
    head = model.get_output_embeddings()

    def forward(hidden: Tensor) -> Tensor:
        with torch.autocast(hidden.device.type, enabled=False):
            bias = None if head.bias is None else head.bias.float()
            return torch.nn.functional.linear(hidden.float(), head.weight.float(), bias)

    if type(head) is torch.nn.Linear:
        head.forward = forward


class Whole(Engine):
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        # Only what is trained needs 32 bits.
        stored = torch.float32 if launch.trains and not launch.lora else launch.dtype
        self.model = hub_model.load(launch, stored).to(launch.device)
        self.trained = hub_model.trained(self.model)
        for parameter in self.trained.values():
            parameter.data = parameter.data.float()
        widen_head(self.model)
        self.forward = Forward(self.model, self._call, launch.device)
        self.info = RankInfo(dist.get_rank(), packs=self.forward.packs)
        if launch.trains:
            self.optimizer = torch.optim.AdamW(self.trained.values(), fused=True)

    def _call(self, **inputs: Any) -> Any:
        is_mixed = self.launch.trains and self.launch.dtype != torch.float32
        with torch.autocast(self.launch.device.type, torch.bfloat16, enabled=is_mixed):
            return self.model(**inputs)

    def score(self, batches: list[Batch], exchange: Exchange) -> None:
        for batch in batches:
            exchange(self.forward(batch))

    def train(self, batches: list[Batch], exchange: Exchange, adamw: Message) -> float:
        for batch in batches:
            outputs = self.forward(batch)
            (outputs * exchange(outputs.detach())).sum().backward()
        norm = torch.nn.utils.clip_grad_norm_(self.trained.values(), adamw["max_grad_norm"])
        return step_if_finite(self.optimizer, norm, adamw)

    def own_weights(self) -> Iterable[Tensor]:
        return self.trained.values()

    def export(self, folder: Path) -> None:
        hub_model.export(self.model, self.launch, folder, lambda it: it)

    def save(self, folder: Path) -> None:
        state = {"weights": self.trained, "optimizer": self.optimizer.state_dict()}
        torch.save(state, folder / STATE_FILE)

    def load(self, folder: Path) -> None:
        state = torch.load(folder / STATE_FILE, map_location="cpu", weights_only=True)
        for name, parameter in self.trained.items():
            parameter.data.copy_(state["weights"][name])
        self.optimizer.load_state_dict(state["optimizer"])
