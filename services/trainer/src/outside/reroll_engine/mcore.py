"""Megatron-Core. mbridge builds its model from a Hugging Face folder, and converts the weights back."""

import dataclasses
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from mbridge import AutoBridge
from megatron.core import parallel_state, tensor_parallel
from megatron.core.distributed import DistributedDataParallelConfig, finalize_model_grads
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.optimizer.clip_grads import clip_grad_by_total_norm_fp32
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.transformer import TransformerConfig
from torch import Tensor
from transformers import AutoConfig

from . import hub_model
from .engine import Engine, Exchange, Launch, RankInfo, configure
from .heads import Batch
from .wire import Refusal

SIZES = (
    "tensor_model_parallel_size",
    "pipeline_model_parallel_size",
    "virtual_pipeline_model_parallel_size",
    "context_parallel_size",
    "expert_model_parallel_size",
    "expert_tensor_parallel_size",
)
# The run's own settings decide these, or they concern a checkpoint format that is not used.
DECIDED = ("bf16", "fp16", "max_grad_norm", "distrib_optim_fully_reshardable")
FIXED = {
    # The loss is the trainer's alone, and noise would part its log-probs from the sampler's.
    "calculate_per_token_loss": False,
    "moe_aux_loss_coeff": 0.0,
    "moe_z_loss_coeff": None,
    "moe_router_load_balancing_type": "none",
    "attention_dropout": 0.0,
    "hidden_dropout": 0.0,
}


def sort_settings(settings: dict[str, Any]) -> list[dict[str, Any]]:
    """Those of the model, of data parallelism and of the optimizer."""
    settings = {
        "use_distributed_optimizer": True,
        **settings,
        **settings.get("additional_configs", {}),
    }
    for name in (*DECIDED, "additional_configs"):
        settings.pop(name, None)
    if settings.get("recompute_granularity") == "full":
        settings = {"recompute_method": "uniform", "recompute_num_layers": 1, **settings}
    if isinstance(settings.get("recompute_modules"), str):
        settings["recompute_modules"] = settings["recompute_modules"].split(",")
    kinds = (TransformerConfig, DistributedDataParallelConfig, OptimizerConfig)
    known = [{field.name for field in dataclasses.fields(kind)} for kind in kinds]
    if unknown := settings.keys() - set().union(*known):
        raise Refusal(f"Megatron has no setting named {min(unknown)}")
    return [{name: settings[name] for name in settings.keys() & names} for names in known]


def hub_config(folder: str) -> Any:
    config = AutoConfig.from_pretrained(folder)
    rope = config.rope_parameters
    # mbridge would take any scaling for a linear one.
    if rope["rope_type"] != "default":
        raise Refusal(f"Megatron is not given the rotary scaling {rope['rope_type']}: use FSDP2")
    # It reads these as transformers 4 had them.
    config.rope_theta, config.rope_parameters = rope["rope_theta"], None
    return config


class Megatron(Engine):
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        of_model, of_replicas, of_optimizer = sort_settings(launch.settings)
        sizes = {name: of_model[name] for name in SIZES if name in of_model}
        parallel_state.initialize_model_parallel(**sizes)
        tensor_parallel.model_parallel_cuda_manual_seed(0)
        is_last = parallel_state.is_pipeline_last_stage()
        self.part = parallel_state.get_context_parallel_rank()
        is_first = self.part == parallel_state.get_tensor_model_parallel_rank() == 0
        self.info = RankInfo(parallel_state.get_data_parallel_rank(), is_last and is_first, is_last)

        is_narrow = launch.dtype == torch.bfloat16
        self.bridge = AutoBridge.from_config(hub_config(launch.model), dtype=launch.dtype)
        self.bridge.set_extra_args(**of_model | FIXED)
        self.config = self.bridge.config
        if self.bridge.hf_config.tie_word_embeddings:
            # A pipeline's last stage has its own copy, which the files do not.
            names = self.bridge._DIRECT_MAPPING
            names["output_layer.weight"] = names["embedding.word_embeddings.weight"]
        self.chunks = self.bridge.get_model(
            launch.model, wrap_with_ddp=launch.trains, bf16=is_narrow, ddp_config=of_replicas
        )
        if launch.trains:
            config = OptimizerConfig(
                **{"lr": 0.0, "bf16": is_narrow, "params_dtype": launch.dtype} | of_optimizer
            )
            # Without overrides, biases and norms are decayed like all else.
            self.optimizer = get_megatron_optimizer(config, self.chunks, config_overrides={})
            self.parts = [
                it for it in self.optimizer.chained_optimizers if not it.is_stub_optimizer
            ]
            self.config.finalize_model_grads_func = finalize_model_grads
            if of_replicas.get("overlap_grad_reduce"):
                quiet = [chunk.no_sync for chunk in self.chunks]
                self.config.no_sync_func = quiet if len(quiet) > 1 else quiet[0]

    def _own_places(self, length: int) -> Tensor:
        """Context parallelism gives each rank one early and one late piece, to even out attention."""
        parts = self.config.context_parallel_size
        pieces = torch.arange(length, device=self.launch.device).view(2 * parts, -1)
        return pieces[[self.part, 2 * parts - 1 - self.part]].flatten()

    def _run(self, batches: list[Batch], exchange: Exchange, *, learns: bool) -> None:
        config = self.config
        multiple = 2 * config.context_parallel_size * config.tensor_model_parallel_size
        # An interleaved pipeline takes micro-batches in rounds of one for each stage.
        spare = -len(batches) % config.pipeline_model_parallel_size if len(self.chunks) > 1 else 0
        fillers = [Batch([], batches[0].head, self.launch.device) for _ in range(spare)]
        count = len(batches) + spare

        def forward(pending: Iterator[Batch], model: Any) -> tuple[Tensor, Any]:
            batch = next(pending)
            ids = torch.nn.functional.pad(batch.ids, (0, -batch.ids.shape[1] % multiple))
            places = self._own_places(ids.shape[1])

            def loss(logits: Tensor) -> tuple[Tensor, dict[str, Any]]:
                is_own = torch.isin(batch.columns, places)
                columns = torch.searchsorted(places, batch.columns[is_own])
                own = batch.outputs_at(logits[batch.rows[is_own], columns], batch.targets[is_own])
                whole = own.new_zeros(2, len(is_own), own.shape[2])
                whole[:, is_own] = own.detach()
                if config.context_parallel_size > 1:
                    dist.all_reduce(whole, group=parallel_state.get_context_parallel_group())
                gradient = None if batch in fillers else exchange(whole)
                # Megatron takes the mean over micro-batches and replicas.
                scale = count * parallel_state.get_data_parallel_world_size()
                return (own * (0 if gradient is None else gradient[:, is_own])).sum() * scale, {}

            positions = places.expand(len(ids), -1)
            return model(ids[:, places], positions, None, runtime_gather_output=True), loss

        for chunk in self.chunks:
            chunk.train(learns)
        queues = [iter(batches + fillers) for _ in self.chunks]
        get_forward_backward_func()(
            forward_step_func=forward,
            data_iterator=queues,
            model=self.chunks,
            num_microbatches=count,
            # With `variable_seq_lengths`, stages tell each other their shapes.
            seq_length=multiple,
            micro_batch_size=1,
            forward_only=not learns,
        )

    def score(self, batches: list[Batch], exchange: Exchange) -> None:
        self._run(batches, exchange, learns=False)

    def train(self, batches: list[Batch], exchange: Exchange, adamw: dict[str, Any]) -> float:
        for chunk in self.chunks:
            chunk.zero_grad_buffer()
        self.optimizer.zero_grad()
        self._run(batches, exchange, learns=True)
        # Its own `step` would apply a gradient that is not finite.
        self.optimizer.prepare_grads()
        norm = float(self.optimizer.get_grad_norm())
        if math.isfinite(norm):
            for part in self.parts:
                configure(part.param_groups, adamw)
                clip_grad_by_total_norm_fp32(part.get_parameters(), adamw["max_grad_norm"], norm)
            self.optimizer.step_with_ready_grads()
        return norm

    def own_weights(self) -> Iterable[Tensor]:
        return (parameter for part in self.parts for parameter in part.get_parameters())

    def export(self, folder: Path) -> None:
        is_first = dist.get_rank() == 0
        converted = self.bridge.export_weights(self.chunks)
        tensors = {name: it.detach().to("cpu", copy=True) for name, it in converted if is_first}
        if is_first:
            hub_model.write_model(tensors, folder)

    def _tensors(self) -> list[Tensor]:
        parameters = [it for chunk in self.chunks for it in chunk.parameters()]
        return [*parameters, *self.own_weights()]

    def save(self, folder: Path) -> None:
        # The parameters are views of one buffer, which is written once.
        tensors = [tensor.detach() for tensor in self._tensors()]
        moments = [part.optimizer.state_dict() for part in self.parts]
        torch.save([tensors, moments], folder / f"rank-{dist.get_rank():05}.pt")

    def load(self, folder: Path) -> None:
        tensors, moments = torch.load(folder / f"rank-{dist.get_rank():05}.pt", map_location="cpu")
        for tensor, saved in zip(self._tensors(), tensors, strict=True):
            tensor.data.copy_(saved)
        for part, saved in zip(self.parts, moments, strict=True):
            part.optimizer.load_state_dict(saved)
