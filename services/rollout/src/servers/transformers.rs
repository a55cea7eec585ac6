//! A small server of our own around transformers' `generate`, for any model that it can load.

use std::path::Path;

use reroll_config::{Config, Dtype, ModelRole};
use reroll_model::Site;
use serde_json::{Value, json};

use super::dialect::{Call, Dialect, Fault, GroupRequest, Launch, Loaded, Sample, Start};

pub struct Transformers;

impl Dialect for Transformers {
    fn launch(&self, &Start { config, model, threads, .. }: &Start<'_>) -> Launch {
        let placement = config.placement(ModelRole::ActorInfer);
        let flags = json!({
            "model": model.to_string_lossy(),
            "dtype": if Site::usable_dtype(placement) == Dtype::Fp32 { "float32" } else { "bfloat16" },
            "wants_gpu": !placement.gpus.is_empty(),
            "threads": threads,
            "token_budget": config.rollout_token_budget,
            "trust_remote_code": config.trust_remote_code,
        });
        Launch {
            program: ["-c", include_str!("transformers_server.py")].map(String::from).into(),
            flags: flags.as_object().cloned().unwrap_or_default(),
            variables: Vec::new(),
            key_variable: super::dialect::KEY_VARIABLE,
        }
    }

    fn generate(&self, request: &GroupRequest<'_>, _: Loaded<'_>) -> Result<Call, Fault> {
        let settings = request.settings;
        let body = json!({
            "ids": request.ids,
            "count": settings.num_return_sequences,
            "max_new_tokens": request.max_new_tokens,
            "temperature": settings.temperature,
            "log_prob_temperature": request.log_prob_temperature,
            "top_p": settings.top_p,
            "top_k": settings.top_k,
            "repetition_penalty": settings.repetition_penalty,
            "seed": request.seed,
            "stop_strings": request.stop_strings(),
            "end_ids": request.end_ids,
        });
        Ok(("/generate", body))
    }

    fn samples(&self, _: &GroupRequest<'_>, reply: Value) -> Result<Vec<Sample>, Fault> {
        serde_json::from_value(reply)
            .map_err(|error| Fault::Down(format!("its reply has no samples: {error}")))
    }

    fn probe(&self, ids: &[u32], _: Loaded<'_>) -> Call {
        ("/probe", json!({"ids": ids}))
    }

    fn probed(&self, _: &[u32], reply: &Value) -> Option<(Vec<f32>, bool)> {
        Some((serde_json::from_value(reply.clone()).ok()?, false))
    }

    fn reload(&self, folder: &Path) -> Vec<Call> {
        vec![("/reload", json!({"folder": folder.to_string_lossy()}))]
    }

    fn adapter_routes(&self) -> [&'static str; 2] {
        ["/load_adapter", "/unload_adapter"]
    }

    fn sleep(&self, _: &Config) -> (Call, bool) {
        (("/sleep", json!({})), true)
    }

    fn wake(&self) -> Call {
        ("/wake", json!({}))
    }
}
