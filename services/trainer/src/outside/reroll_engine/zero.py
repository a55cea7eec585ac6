"""DeepSpeed's ZeRO. `strategy_config` is its JSON config."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from torch import Tensor
from transformers.integrations import HfDeepSpeedConfig

from . import hub_model
from .engine import Engine, Exchange, Launch, RankInfo, configure
from .forward import Forward
from .heads import Batch
from .wire import Refusal

# The run's own settings decide these.
DECIDED = ("optimizer", "scheduler", "fp16")


def without_auto(settings: dict[str, Any]) -> dict[str, Any]:
    """Files written for transformers' Trainer say "auto" where it would fill in a value."""
    return {
        name: without_auto(value) if isinstance(value, dict) else value
        for name, value in settings.items()
        if value != "auto"
    }


def deepspeed_config(launch: Launch) -> dict[str, Any]:
    config = {name: it for name, it in without_auto(launch.settings).items() if name not in DECIDED}
    zero = {"stage": 2 if launch.trains else 3, **config.get("zero_optimization", {})}
    if launch.trains and zero["stage"] not in (1, 2, 3):
        raise Refusal("zero_optimization.stage must be 1, 2 or 3")
    if not launch.trains and zero["stage"] != 3:
        zero = {"stage": 0}
    # DeepSpeed would add gradients up in bf16. For ZeRO-1, f32 would select another optimizer.
    if launch.trains and zero["stage"] > 1:
        config["data_types"] = {"grad_accum_dtype": "fp32", **config.get("data_types", {})}
    return config | {
        "zero_optimization": zero,
        "bf16": {"enabled": launch.dtype == torch.bfloat16},
        "train_batch_size": dist.get_world_size(),
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": 1,
        # Each update has its own number of micro-batches.
        "managed_gradient_accumulation": False,
    }


class Zero(Engine):
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        # On CPUs it would compile a kernel to take gloo's place, which needs a compiler.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        deepspeed.init_distributed(dist_backend="gloo" if launch.device.type == "cpu" else "nccl")
        config = deepspeed_config(launch)
        zero = config["zero_optimization"]
        # While this lives, transformers shards a model for ZeRO-3 as it loads it.
        self._loading = HfDeepSpeedConfig(config)
        self.model = hub_model.load(launch, launch.dtype)
        self.trained = list(hub_model.trained(self.model).values())
        optimizer = None
        if launch.trains and zero.get("offload_optimizer", {}).get("device", "none") != "none":
            optimizer = deepspeed.ops.adam.DeepSpeedCPUAdam(self.trained, adamw_mode=True)
        elif launch.trains:
            optimizer = torch.optim.AdamW(self.trained)
        self.engine = deepspeed.initialize(model=self.model, optimizer=optimizer, config=config)[0]
        self.engine.eval()
        self.forward = Forward(self.model, self.engine, launch.device)
        self.info = RankInfo(dist.get_rank(), packs=self.forward.packs)

    def score(self, batches: list[Batch], exchange: Exchange) -> None:
        # ZeRO-3 prefetches by the order of a training pass, unless it is told that this is none.
        self.engine.eval()
        for batch in batches:
            exchange(self.forward(batch))

    def train(self, batches: list[Batch], exchange: Exchange, adamw: dict[str, Any]) -> float:
        self.engine.train()
        for batch in batches:
            outputs = self.forward(batch)
            gradient = exchange(outputs.detach())
            # DeepSpeed takes the mean over ranks.
            self.engine.backward((outputs * gradient).sum() * dist.get_world_size())
        zero = self.engine.optimizer
        configure(zero.optimizer.param_groups, adamw)
        zero.clip_grad = adamw["max_grad_norm"]
        self.engine.step()
        return float("inf") if zero.overflow else float(self.engine.get_global_grad_norm())

    def own_weights(self) -> Iterable[Tensor]:
        if self.engine.zero_optimization_partition_weights():
            return (parameter.ds_tensor for parameter in self.trained)
        return self.trained[dist.get_rank() :: dist.get_world_size()]

    def export(self, folder: Path) -> None:
        def whole(parameter: Tensor) -> Tensor:
            with deepspeed.zero.GatheredParameters([parameter]):
                return parameter.detach().clone()

        hub_model.export(self.model, self.launch, folder, whole)

    def save(self, folder: Path) -> None:
        self.engine.save_checkpoint(
            folder, "shards", save_latest=False, exclude_frozen_parameters=True
        )

    def load(self, folder: Path) -> None:
        self.engine.load_checkpoint(folder, "shards", load_module_strict=not self.launch.lora)
