"""What every engine offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .heads import Batch

# From a micro-batch's outputs to their gradient. Without training it gives None.
Exchange = Callable[[Tensor], Tensor | None]


@dataclass(frozen=True)
class Launch:
    trains: bool
    settings: dict[str, Any]
    model: str
    trust_remote_code: bool
    dtype: torch.dtype
    device: torch.device
    lora: dict[str, Any] | None


@dataclass(frozen=True)
class RankInfo:
    replica: int
    reports_outputs: bool = True
    needs_gradients: bool = True
    packs: bool = False


class Engine(ABC):
    """Every rank makes the same calls in the same order, each with as many micro-batches."""

    info: RankInfo

    @abstractmethod
    def score(self, batches: list[Batch], exchange: Exchange) -> None: ...

    @abstractmethod
    def train(self, batches: list[Batch], exchange: Exchange, adamw: dict[str, Any]) -> float:
        """Updates by the gradient summed over all replicas, and gives its norm before clipping.

        If that is not finite, nothing changes.
        """

    @abstractmethod
    def own_weights(self) -> Iterable[Tensor]:
        """This rank's share of what is trained."""

    @abstractmethod
    def export(self, folder: Path) -> None:
        """Writes the weight files of a Hugging Face model, or a whole PEFT adapter."""

    @abstractmethod
    def save(self, folder: Path) -> None: ...

    @abstractmethod
    def load(self, folder: Path) -> None: ...


def configure(groups: list[dict[str, Any]], adamw: dict[str, Any]) -> None:
    for group in groups:
        group.update(lr=adamw["learning_rate"], betas=(adamw["beta1"], adamw["beta2"]))
        group.update(eps=adamw["epsilon"], weight_decay=adamw["weight_decay"])


def step_if_finite(optimizer: torch.optim.Optimizer, norm: Tensor, adamw: dict[str, Any]) -> float:
    """Clears the gradient either way, and gives its `norm` as a number."""
    if norm.isfinite():
        configure(optimizer.param_groups, adamw)
        optimizer.step()
    optimizer.zero_grad()
    return float(norm)
