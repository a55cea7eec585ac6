//! Which engine each role names, and that engine's own settings.

use std::fmt;

use indexmap::IndexMap;
use serde_json::Value;

use super::{choice, settings};

/// The entries of Megatron's `strategy_config` whose product is the GPUs of one replica.
const MEGATRON_SIZES: [&str; 3] =
    ["tensor_model_parallel_size", "pipeline_model_parallel_size", "context_parallel_size"];
const VLLM_SIZES: [&str; 3] =
    ["tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size"];
/// SGLang's parallel sizes, each under both its names. With data-parallel attention, the
/// data-parallel size takes no further GPUs.
pub(super) const SGLANG_SIZES: [&str; 6] = [
    "tp_size",
    "tensor_parallel_size",
    "pp_size",
    "pipeline_parallel_size",
    "dp_size",
    "data_parallel_size",
];

settings! {
    /// The engine that a role is written for.
    pub struct StrategyArgs {
        /// Unset: the built-in engine.
        pub strategy_name: Option<Strategy>,
        /// The engine's own settings, which are handed to it.
        pub strategy_config: IndexMap<String, Value>,
    }
}

choice! {
    /// An outside engine.
    pub enum Strategy {
        /// Trains with PyTorch's fully sharded data parallel.
        Fsdp2Train,
        /// Trains with DeepSpeed's ZeRO.
        DeepspeedTrain,
        /// Trains with Megatron-Core.
        MegatronTrain,
        /// Trains a whole transformers model, on the CPU or one GPU.
        HfTrain,
        /// Forward passes, with the weights sharded by FSDP2.
        Fsdp2Infer,
        /// Forward passes, with the weights sharded by ZeRO-3.
        DeepspeedInfer,
        /// Forward passes with Megatron-Core.
        MegatronInfer,
        /// Forward passes, with a whole transformers model on each GPU. For `actor_infer`: generates on one.
        HfInfer,
        /// Generates with vLLM's server.
        Vllm,
        /// Generates with SGLang's server.
        Sglang,
    }
}

choice! {
    /// Whether roles get the engines that they name.
    #[derive(Default)]
    pub enum EngineChoice {
        /// Where the engine is installed and its GPUs are there. Elsewhere the built-in one stands in.
        #[default]
        Auto,
        /// Always. On a machine without GPUs, each mapped device is a process on the CPU.
        Named,
        /// Never.
        BuiltIn,
    }
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        serde::Serialize::serialize(self, f)
    }
}

impl Strategy {
    /// Whether this engine can train, as `actor_train` must.
    pub(crate) fn trains(self) -> bool {
        matches!(
            self,
            Self::Fsdp2Train | Self::DeepspeedTrain | Self::MegatronTrain | Self::HfTrain
        )
    }

    /// Whether this engine can only generate.
    pub fn is_server(self) -> bool {
        matches!(self, Self::Vllm | Self::Sglang)
    }

    pub(super) fn forward_only(self) -> Self {
        match self {
            Self::Fsdp2Train => Self::Fsdp2Infer,
            Self::DeepspeedTrain => Self::DeepspeedInfer,
            Self::MegatronTrain => Self::MegatronInfer,
            Self::HfTrain => Self::HfInfer,
            other => other,
        }
    }
}

impl StrategyArgs {
    /// A parallel size in `strategy_config`. It is 1 unless it is set.
    pub fn size(&self, name: &str) -> usize {
        self.strategy_config.get(name).and_then(Value::as_u64).map_or(1, |size| size as usize)
    }

    /// The entries of `strategy_config` that spread one copy of the model over several GPUs.
    pub fn size_names(&self) -> &'static [&'static str] {
        match self.strategy_name {
            Some(Strategy::MegatronTrain | Strategy::MegatronInfer) => &MEGATRON_SIZES,
            Some(Strategy::Vllm) => &VLLM_SIZES,
            Some(Strategy::Sglang) => match self.strategy_config.get("enable_dp_attention") {
                Some(Value::Bool(true)) => &SGLANG_SIZES[..4],
                _ => &SGLANG_SIZES,
            },
            _ => &[],
        }
    }

    /// The GPUs that work on the same rows.
    pub fn devices_per_replica(&self) -> usize {
        self.size_names().iter().map(|name| self.size(name)).fold(1, usize::saturating_mul).max(1)
    }
}
