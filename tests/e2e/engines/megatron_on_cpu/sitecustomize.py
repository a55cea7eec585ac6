"""Lets Megatron-Core run on CPUs over gloo, for a test.

CUDA's calls become the CPU's, and Megatron's own plain layers stand in for Transformer Engine's.
Schedules, tensor and pipeline parallelism, the distributed optimizer and mbridge are the real ones.
"""

import os


def without_cuda():
    import contextlib
    from unittest import mock

    import torch
    from torch.overrides import TorchFunctionMode

    class OnCpu(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            kwargs = kwargs or {}
            if str(kwargs.get("device")).startswith("cuda"):
                kwargs["device"] = "cpu"
            return function(*args, **kwargs)

    OnCpu().__enter__()
    torch.cuda.current_device = lambda: torch.device("cpu")
    torch.cuda.synchronize = lambda *_: None
    torch.cuda.Stream = torch.cuda.current_stream = torch.cuda.default_stream = mock.MagicMock()
    torch.cuda.stream = lambda _: contextlib.nullcontext()
    torch.Tensor.cuda = torch.nn.Module.cuda = lambda self, *_, **__: self
    real_type = torch.Tensor.type
    torch.Tensor.type = lambda self, *args, **kwargs: (
        real_type(self, *args, **kwargs)
        if args or kwargs
        else "torch.cuda." + real_type(self).rpartition(".")[2]
    )

    from megatron.core import tensor_parallel
    from megatron.core.tensor_parallel import random

    tensor_parallel.model_parallel_cuda_manual_seed = lambda _: None
    random.CudaRNGStatesTracker.fork = lambda *_: contextlib.nullcontext()


def without_transformer_engine():
    from mbridge.core import bridge, llm_bridge

    spec = llm_bridge.get_gpt_decoder_block_spec
    llm_bridge.get_gpt_decoder_block_spec = lambda config, use_transformer_engine, vp_stage: spec(
        config, False, normalization="RMSNorm", vp_stage=vp_stage
    )
    fused = {
        "input_layernorm.weight": "self_attention.linear_qkv.layer_norm_weight",
        "pre_mlp_layernorm.weight": "mlp.linear_fc1.layer_norm_weight",
    }
    to_hub = bridge.Bridge._weight_name_mapping_mcore_to_hf

    def renamed(self, name):
        for plain, own in fused.items():
            name = name.replace(plain, own)
        return to_hub(self, name)

    bridge.Bridge._weight_name_mapping_mcore_to_hf = renamed
    extend = bridge.Bridge.set_extra_args
    plain = {"masked_softmax_fusion": False, "gradient_accumulation_fusion": False}
    bridge.Bridge.set_extra_args = lambda self, **settings: extend(self, **settings, **plain)


if "LOCAL_RANK" in os.environ:
    without_cuda()
    without_transformer_engine()
