"""A transformers model, as every engine but Megatron trains it."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from huggingface_hub import save_torch_state_dict
from safetensors.torch import save_file
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.core_model_loading import revert_weight_conversion
from transformers.pytorch_utils import Conv1D

from .engine import Launch
from .wire import Refusal

# Noise would part the log-probs that are trained from those that were sampled.
NOISE = re.compile("dropout|layerdrop|pdrop|jitter_noise")


def load(launch: Launch, dtype: torch.dtype, *, is_empty: bool = False) -> Any:
    """An empty one has shapes and no values."""
    trust = {"trust_remote_code": launch.trust_remote_code}
    if is_empty:
        with torch.device("meta"):
            config = AutoConfig.from_pretrained(launch.model, **trust)
            model = AutoModelForCausalLM.from_config(config, dtype=dtype, **trust)
    else:
        model, found = AutoModelForCausalLM.from_pretrained(
            launch.model, dtype=dtype, output_loading_info=True, **trust
        )
        if found["missing_keys"]:
            raise Refusal(f"{launch.model} lacks the tensor {min(found['missing_keys'])}")
    for holder in (model.config, model.config.get_text_config(), *model.modules()):
        names = ["p"] if isinstance(holder, nn.Dropout) else filter(NOISE.search, vars(holder))
        for name in list(names):
            if isinstance(getattr(holder, name), float):
                setattr(holder, name, 0.0)
    if launch.lora:
        adapt(model, launch.lora)
    if not launch.trains:
        return model.requires_grad_(False).eval()
    if model.supports_gradient_checkpointing:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    return model.train()


def adapt(model: Any, lora: dict[str, Any]) -> None:
    import peft

    targets = [
        name
        for name, module in model.named_modules()
        if isinstance(module, (nn.Linear, Conv1D))
        and module is not model.get_output_embeddings()
        and re.search(lora["pattern"], name)
    ]
    if not targets:
        raise Refusal("lora_target matches no linear module of the model")
    for name, parameter in model.named_parameters():
        if parameter.dim() == 3 and lora["pattern"] != ".*" and re.search(lora["pattern"], name):
            raise Refusal(f"lora_target matches {name}, but routed experts cannot have adapters")
    for name in lora["names"]:
        if not any(f".{it}".endswith(f".{name}") for it in targets):
            raise Refusal(f"`{name}` in lora_target matches no linear module of the model")
    config = peft.LoraConfig(
        r=lora["rank"],
        lora_alpha=lora["alpha"],
        target_modules=targets,
        # GPT-2's projections are stored transposed.
        fan_in_fan_out=isinstance(model.get_submodule(targets[0]), Conv1D),
        task_type="CAUSAL_LM",
        base_model_name_or_path=model.name_or_path,
    )
    peft.inject_adapter_in_model(config, model)


def trained(model: Any) -> dict[str, Tensor]:
    return {name: it for name, it in model.named_parameters() if it.requires_grad}


def export(model: Any, launch: Launch, folder: Path, whole: Callable[[Tensor], Tensor]) -> None:
    """`whole` gathers a parameter from all ranks. The first rank writes."""
    tensors = {}
    for name, parameter in trained(model).items():
        gathered = whole(parameter).detach()
        if dist.get_rank() == 0:
            tensors[name] = gathered.to("cpu", launch.dtype, copy=True).contiguous()
    if dist.get_rank() != 0:
        return
    if launch.lora:
        named = {f"base_model.model.{n.replace('.default', '')}": t for n, t in tensors.items()}
        save_file(named, folder / "adapter_model.safetensors", {"format": "pt"})
        model.peft_config["default"].save_pretrained(folder)
        return
    stored = model.state_dict().keys()
    tensors.update({name: it.cpu() for name, it in model.named_buffers() if name in stored})
    # transformers fuses experts when it loads them, and servers read them apart.
    write_model(revert_weight_conversion(model, tensors), folder)


def write_model(tensors: dict[str, Tensor], folder: Path) -> None:
    # Parts of one fused tensor share memory, which would pass for tied weights.
    for name, tensor in tensors.items():
        if tensor.untyped_storage().nbytes() != tensor.nbytes:
            tensors[name] = tensor.clone()
    save_torch_state_dict(tensors, folder, metadata={"format": "pt"})
