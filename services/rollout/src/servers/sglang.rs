//! SGLang 1.0, through its native routes.

use std::path::Path;

use reroll_config::Config;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::dialect::{Call, Dialect, Fault, GroupRequest, Launch, Loaded, Sample, Start};
use super::dialect::{SHARED_MEMORY_FRACTION, common_flags, lacking};

pub struct Sglang;

#[derive(Deserialize)]
struct Output {
    meta_info: MetaInfo,
}

#[derive(Deserialize)]
struct MetaInfo {
    #[serde(default)]
    finish_reason: Value,
    /// Each a log-prob, its id and its text.
    output_token_logprobs: Option<Vec<(f32, Option<u32>, Value)>>,
}

/// ROLL's files have flags that SGLang 1.0 has removed. Its `server_args.py` names their successors.
fn replace_removed(flags: &mut Map<String, Value>) {
    if flags.shift_remove("disable_cuda_graph") == Some(true.into()) {
        flags.extend(
            ["disable_decode_cuda_graph", "disable_prefill_cuda_graph"]
                .map(|it| (it.into(), true.into())),
        );
    }
    if flags.shift_remove("enable_dp_attention") == Some(true.into()) {
        let sizes = ["dp_size", "data_parallel_size"].map(|name| flags.shift_remove(name));
        flags.extend(sizes.into_iter().flatten().map(|size| ("attn_dp_size".into(), size)));
    }
}

impl Dialect for Sglang {
    fn launch(&self, start: &Start<'_>) -> Launch {
        let (config, mut flags) = (start.config, common_flags(start, "context_length"));
        flags.insert("model_path".into(), json!(start.model.to_string_lossy()));
        flags.entry("enable_memory_saver").or_insert(start.sleeps.into());
        if start.sleeps {
            flags.entry("mem_fraction_static").or_insert(SHARED_MEMORY_FRACTION.into());
        }
        replace_removed(&mut flags);
        if config.has_lora() {
            flags.insert("enable_lora".into(), true.into());
            flags.insert("max_lora_rank".into(), config.actor_train.model_args.lora_rank.into());
            flags.entry("lora_target_modules").or_insert("all".into());
        }
        // Otherwise its log-probs follow the temperature, and are taken before truncation.
        let is_unscaled = !config.temperature_scaled_log_probs;
        let variables =
            Vec::from_iter(is_unscaled.then(|| ("SGLANG_RETURN_ORIGINAL_LOGPROB", "1".to_owned())));
        Launch {
            program: ["-m", "sglang.launch_server"].map(String::from).into(),
            flags,
            variables,
            key_variable: "SGLANG_ADMIN_API_KEY",
        }
    }

    fn generate(&self, request: &GroupRequest<'_>, loaded: Loaded<'_>) -> Result<Call, Fault> {
        let (settings, count) = (request.settings, request.settings.num_return_sequences);
        // One entry for each response: with `n`, a deterministic server would seed them all alike.
        let parameters = (0..count as u64).map(|sample| {
            json!({
                "max_new_tokens": request.max_new_tokens,
                "temperature": settings.temperature,
                "top_p": settings.top_p,
                "top_k": settings.top_k.map_or(-1, |k| k as i64),
                "repetition_penalty": settings.repetition_penalty,
                "sampling_seed": u64::from(request.seed) + sample,
                "stop": request.stop_strings(),
                "stop_token_ids": request.end_ids,
                "no_stop_trim": true,
                "skip_special_tokens": false,
            })
        });
        let body = json!({
            "input_ids": vec![request.ids; count],
            "sampling_params": Vec::from_iter(parameters),
            "return_logprob": true,
            "lora_path": loaded.adapter,
            "cache_salt": loaded.salt,
        });
        Ok(("/generate", body))
    }

    fn samples(&self, _: &GroupRequest<'_>, reply: Value) -> Result<Vec<Sample>, Fault> {
        let outputs: Vec<Output> = serde_json::from_value(reply)
            .map_err(|error| Fault::Down(format!("its reply is no list of outputs: {error}")))?;
        let sample = |Output { meta_info: MetaInfo { finish_reason, output_token_logprobs } }| {
            let is_cut_off = match finish_reason["type"].as_str() {
                Some("stop") => false,
                Some("length") => true,
                _ => return Err(Fault::Down(format!("a response ended in {finish_reason}"))),
            };
            let tokens = output_token_logprobs.ok_or_else(|| lacking("token ids"))?;
            let ids = tokens.iter().map(|token| token.1).collect::<Option<_>>();
            let log_probs = tokens.iter().map(|token| token.0).collect();
            Ok(Sample { ids: ids.ok_or_else(|| lacking("token ids"))?, log_probs, is_cut_off })
        };
        outputs.into_iter().map(sample).collect()
    }

    fn probe(&self, ids: &[u32], loaded: Loaded<'_>) -> Call {
        let body = json!({
            "input_ids": ids, "return_logprob": true, "logprob_start_len": 0,
            "sampling_params": {"max_new_tokens": 1, "temperature": 1.0},
            "lora_path": loaded.adapter, "cache_salt": loaded.salt,
        });
        ("/generate", body)
    }

    fn probed(&self, ids: &[u32], reply: &Value) -> Option<(Vec<f32>, bool)> {
        let tokens = &reply["meta_info"]["input_token_logprobs"];
        let at = |at: usize| tokens[at][0].as_f64().filter(|_| tokens[at][1] == ids[at]);
        Some(((1..ids.len()).map(|index| Some(at(index)? as f32)).collect::<Option<_>>()?, false))
    }

    fn reload(&self, folder: &Path) -> Vec<Call> {
        // A server that was started on `dummy` weights would otherwise draw them again.
        vec![(
            "/update_weights_from_disk",
            json!({"model_path": folder.to_string_lossy(), "load_format": "auto"}),
        )]
    }

    fn adapter_routes(&self) -> [&'static str; 2] {
        ["/load_lora_adapter", "/unload_lora_adapter"]
    }

    fn sleep(&self, _: &Config) -> (Call, bool) {
        (("/release_memory_occupation", json!({})), false)
    }

    fn wake(&self) -> Call {
        ("/resume_memory_occupation", json!({}))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removed_flags_become_their_successors() {
        let replaced = |mut flags: Value| {
            replace_removed(flags.as_object_mut().unwrap());
            flags
        };
        let on = json!({"tp_size": 8, "dp_size": 4, "enable_dp_attention": true, "disable_cuda_graph": true});
        let new = json!({"tp_size": 8, "attn_dp_size": 4, "disable_decode_cuda_graph": true, "disable_prefill_cuda_graph": true});
        assert_eq!(replaced(on), new);
        let off = json!({"dp_size": 4, "enable_dp_attention": false, "disable_cuda_graph": false});
        assert_eq!(replaced(off), json!({"dp_size": 4}));
    }
}
