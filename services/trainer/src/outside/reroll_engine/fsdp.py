"""PyTorch's fully sharded data parallel."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import Tensor
from torch.distributed.checkpoint import state_dict as states
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import (
    CPUOffloadPolicy,
    FSDPModule,
    MixedPrecisionPolicy,
    OffloadPolicy,
    fully_shard,
)

from . import hub_model
from .engine import Engine, Exchange, Launch, RankInfo, step_if_finite
from .forward import Forward
from .heads import Batch

DTYPES = {
    "bf16": torch.bfloat16,
    "bfloat16": torch.bfloat16,
    "fp32": torch.float32,
    "float32": torch.float32,
}


class Fsdp(Engine):
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        stored = torch.float32 if launch.trains else launch.dtype
        # Only one rank reads the files, or a node would hold a copy for each of its GPUs.
        self.model = hub_model.load(launch, stored, is_empty=dist.get_rank() > 0)
        self._shard()
        self.forward = Forward(self.model, self.model, launch.device)
        self.info = RankInfo(dist.get_rank(), packs=self.forward.packs)
        self._reshard()
        if launch.trains:
            self.trained = hub_model.trained(self.model)
            self.optimizer = torch.optim.AdamW(self.trained.values())

    def _shard(self) -> None:
        model, settings, device = self.model, self.launch.settings, self.launch.device
        weights, buffers = model.state_dict(), dict(model.named_buffers())
        world = dist.get_world_size()
        size = settings.get("fsdp_size", world)
        # Beyond `fsdp_size` ranks, the shards are repeated.
        shape = (world // size, size) if 0 < size < world and world % size == 0 else (world,)
        is_offloaded = settings.get("offload_policy", False) and device.type == "cuda"
        options = {
            "mesh": init_device_mesh(
                device.type, shape, mesh_dim_names=("replicate", "shard")[-len(shape) :]
            ),
            "mp_policy": MixedPrecisionPolicy(
                param_dtype=DTYPES[name]
                if (name := settings.get("param_dtype"))
                else self.launch.dtype,
                reduce_dtype=DTYPES[settings.get("reduce_dtype", "fp32")],
            ),
            "offload_policy": CPUOffloadPolicy() if is_offloaded else OffloadPolicy(),
            "reshard_after_forward": settings.get("reshard_after_forward", True),
        }
        named = settings.get("wrap_policy", {}).get("transformer_layer_cls_to_wrap")
        layers = named or model._no_split_modules or ()
        model.to("meta").tie_weights()
        for module in reversed(list(model.modules())):
            if type(module).__name__ in layers or module is model:
                fully_shard(module, **options)
        model.to_empty(device="cpu" if is_offloaded else device)

        spread = states.StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
        states.set_model_state_dict(model, weights if dist.get_rank() == 0 else {}, options=spread)
        # Some, such as rotary frequencies, are in no state dict.
        for name, buffer in buffers.items():
            value = torch.empty_like(buffer, device=device) if buffer.is_meta else buffer.to(device)
            dist.broadcast(value, 0)
            owner, _, attribute = name.rpartition(".")
            setattr(model.get_submodule(owner), attribute, value)

    def score(self, batches: list[Batch], exchange: Exchange) -> None:
        for batch in batches:
            exchange(self.forward(batch))
        self._reshard()

    def _reshard(self) -> None:
        """Without `reshard_after_forward`, only a backward pass would."""
        for module in self.model.modules():
            if isinstance(module, FSDPModule):
                module.reshard()

    def train(self, batches: list[Batch], exchange: Exchange, adamw: dict[str, Any]) -> float:
        for batch in batches:
            outputs = self.forward(batch)
            gradient = exchange(outputs.detach())
            # FSDP2 takes the mean over ranks.
            ((outputs * gradient).sum() * dist.get_world_size()).backward()
        parameters = list(self.trained.values())
        norm = torch.nn.utils.clip_grad_norm_(parameters, adamw["max_grad_norm"]).full_tensor()
        return step_if_finite(self.optimizer, norm, adamw)

    def own_weights(self) -> Iterable[Tensor]:
        return (parameter.to_local() for parameter in self.trained.values())

    def export(self, folder: Path) -> None:
        device = self.launch.device
        hub_model.export(self.model, self.launch, folder, lambda it: it.to(device).full_tensor())

    def _state(self) -> dict[str, Any]:
        return {
            "weights": {name: parameter.detach() for name, parameter in self.trained.items()},
            "moments": {name: self._moments(it) for name, it in self.trained.items()},
        }

    def _moments(self, parameter: Tensor) -> dict[str, Tensor]:
        """AdamW makes them in its first step, which a checkpoint may come before."""
        moments: dict[str, Tensor] = self.optimizer.state[parameter]
        if not moments:
            moments["step"] = torch.tensor(0.0)
            moments.update({it: torch.zeros_like(parameter) for it in ("exp_avg", "exp_avg_sq")})
        return moments

    def save(self, folder: Path) -> None:
        dcp.save(self._state(), checkpoint_id=folder)

    def load(self, folder: Path) -> None:
        """In place, and from any number of ranks."""
        dcp.load(self._state(), checkpoint_id=folder)
