//! vLLM 0.32 to 0.35, with `VLLM_SERVER_DEV_MODE=1`.

use std::path::Path;

use reroll_config::{Config, Sampling};
use serde::Deserialize;
use serde_json::{Value, json};

use super::dialect::{Call, Dialect, Fault, GroupRequest, Launch, Loaded, Sample, Start};
use super::dialect::{SHARED_MEMORY_FRACTION, common_flags, lacking, plain_flag};

/// The only values that `--max-lora-rank` takes.
const LORA_RANKS: [usize; 9] = [1, 8, 16, 32, 64, 128, 256, 320, 512];
const WITHOUT_NEGATION: [&str; 3] =
    ["disable_log_stats", "aggregate_engine_logging", "data_parallel_multi_port_external_lb"];
/// ROLL's key; the server has no such flag.
const SLEEP_LEVEL: &str = "sleep_level";

pub struct Vllm;

#[derive(Deserialize)]
struct Choice {
    finish_reason: Option<String>,
    token_ids: Option<Vec<u32>>,
    prompt_token_ids: Option<Vec<u32>>,
    logprobs: Option<LogProbs>,
}

#[derive(Deserialize)]
struct LogProbs {
    token_logprobs: Vec<f32>,
}

/// Whether the distribution that is sampled from is the whole one at this temperature.
fn samples_plainly(settings: &Sampling, temperature: f64) -> bool {
    let is_whole = settings.top_p >= 1.0 && settings.top_k.is_none();
    is_whole && settings.repetition_penalty == 1.0 && settings.temperature == temperature
}

/// vLLM refuses to give the same greedy response several times.
fn distinct(settings: &Sampling) -> usize {
    if settings.temperature == 0.0 { 1 } else { settings.num_return_sequences }
}

impl Dialect for Vllm {
    fn launch(&self, start: &Start<'_>) -> Launch {
        let (config, mut flags) = (start.config, common_flags(start, "max_model_len"));
        let temperature = config.log_prob_temperature();
        let is_processed = temperature != 1.0 && samples_plainly(&config.sampling(), temperature);
        let mode = if is_processed { "processed_logprobs" } else { "raw_logprobs" };
        // ROLL sets the second as a variable, for an engine that vLLM no longer has.
        flags.retain(|name, _| name != SLEEP_LEVEL && name != "VLLM_USE_V1");
        if let Some(sizes) = flags.shift_remove("cuda_graph_sizes") {
            flags.entry("cudagraph_capture_sizes").or_insert(sizes);
        }
        flags.insert("logprobs_mode".into(), mode.into());
        flags.insert("generation_config".into(), "vllm".into());
        if start.sleeps {
            flags.insert("enable_sleep_mode".into(), true.into());
            flags.entry("gpu_memory_utilization").or_insert(SHARED_MEMORY_FRACTION.into());
        }
        if config.broadcasts_weights() {
            flags.insert("weight_transfer_config".into(), json!({"backend": "nccl"}));
        }
        let mut variables = vec![("VLLM_SERVER_DEV_MODE", "1".to_owned())];
        variables.push(("VLLM_NO_USAGE_STATS", "1".to_owned()));
        if config.has_lora() {
            let rank = config.actor_train.model_args.lora_rank;
            let allowed = LORA_RANKS.into_iter().find(|&allowed| allowed >= rank).unwrap_or(rank);
            flags.insert("enable_lora".into(), true.into());
            flags.insert("max_lora_rank".into(), allowed.into());
            variables.push(("VLLM_ALLOW_RUNTIME_LORA_UPDATING", "1".to_owned()));
        }
        let program = ["-m", "vllm.entrypoints.cli.main", "serve", &start.model.to_string_lossy()];
        Launch {
            program: program.map(String::from).into(),
            flags,
            variables,
            key_variable: "VLLM_API_KEY",
        }
    }

    fn flag(&self, name: &str, value: &Value) -> Vec<String> {
        match value {
            Value::Bool(false) if !WITHOUT_NEGATION.contains(&name) => {
                plain_flag(&format!("no_{name}"), &true.into())
            }
            _ if name == "cuda_graph_sizes" => plain_flag("cudagraph_capture_sizes", value),
            _ => plain_flag(name, value),
        }
    }

    fn generate(&self, request: &GroupRequest<'_>, loaded: Loaded<'_>) -> Result<Call, Fault> {
        let settings = request.settings;
        // It has two modes: before the temperature, and after both temperature and truncation.
        let unfit = match loaded.is_processed {
            true => (!samples_plainly(settings, request.log_prob_temperature))
                .then_some(("are those after top_p, top_k and penalties", "raw_logprobs")),
            false => (request.log_prob_temperature != 1.0)
                .then_some(("ignore the temperature", "processed_logprobs")),
        };
        if let Some((what, mode)) = unfit.filter(|_| request.is_trained_on) {
            return Err(Fault::Refused(format!(
                "its log-probs {what}, unlike the trainer's; start it with --logprobs-mode {mode}"
            )));
        }
        // Whatever is left out would be taken from the model's generation_config.json.
        let body = json!({
            "model": loaded.adapter,
            "prompt": request.ids,
            "n": distinct(settings),
            "max_tokens": request.max_new_tokens,
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "top_k": settings.top_k.unwrap_or(0),
            "min_p": 0.0,
            "presence_penalty": 0.0,
            "frequency_penalty": 0.0,
            "repetition_penalty": settings.repetition_penalty,
            "seed": request.seed,
            "stop": request.stop_strings(),
            "stop_token_ids": request.end_ids,
            "include_stop_str_in_output": true,
            "skip_special_tokens": false,
            "logprobs": 0,
            "return_token_ids": true,
            "return_tokens_as_token_ids": true,
            "cache_salt": loaded.salt,
        });
        Ok(("/v1/completions", body))
    }

    fn samples(&self, request: &GroupRequest<'_>, mut reply: Value) -> Result<Vec<Sample>, Fault> {
        let choices = reply.get_mut("choices").map(Value::take).unwrap_or_default();
        let choices: Vec<Choice> = serde_json::from_value(choices)
            .map_err(|error| Fault::Down(format!("its reply has no list of choices: {error}")))?;
        let sample = |choice: Choice| {
            let is_cut_off = match choice.finish_reason.as_deref() {
                Some("stop") => false,
                Some("length") => true,
                other => {
                    return Err(Fault::Down(format!(
                        "a response ended in {}",
                        other.unwrap_or("nothing")
                    )));
                }
            };
            let ids = choice.token_ids.ok_or_else(|| lacking("token ids"))?;
            if choice.prompt_token_ids.is_some_and(|seen| seen != request.ids) {
                return Err(Fault::Refused("it changed the prompt's ids".into()));
            }
            let log_probs = choice.logprobs.ok_or_else(|| lacking("log-probs"))?.token_logprobs;
            Ok(Sample { ids, log_probs, is_cut_off })
        };
        let samples: Vec<_> = choices.into_iter().map(sample).collect::<Result<_, _>>()?;
        let copies = request.settings.num_return_sequences / distinct(request.settings);
        Ok(samples.into_iter().flat_map(|sample| vec![sample; copies]).collect())
    }

    fn probe(&self, ids: &[u32], loaded: Loaded<'_>) -> Call {
        // With `top_k: 1`, the one new token's log-prob is 0 if it is taken after truncation.
        let body = json!({
            "model": loaded.adapter, "prompt": ids, "prompt_logprobs": 0, "cache_salt": loaded.salt,
            "max_tokens": 1, "logprobs": 0, "temperature": 1.0, "top_k": 1,
        });
        ("/v1/completions", body)
    }

    fn probed(&self, ids: &[u32], reply: &Value) -> Option<(Vec<f32>, bool)> {
        let choice = &reply["choices"][0];
        let at = |at: usize| choice["prompt_logprobs"][at][ids[at].to_string()]["logprob"].as_f64();
        let log_probs =
            (1..ids.len()).map(|index| Some(at(index)? as f32)).collect::<Option<_>>()?;
        Some((log_probs, choice["logprobs"]["token_logprobs"][0].as_f64()? == 0.0))
    }

    fn reload(&self, folder: &Path) -> Vec<Call> {
        let kwargs = json!({"weights_path": folder.to_string_lossy()});
        // Only a paused server can lend the reload its cache's memory.
        vec![
            ("/pause?mode=abort&clear_cache=true", json!({})),
            ("/collective_rpc", json!({"method": "reload_weights", "kwargs": kwargs})),
            ("/resume", json!({})),
        ]
    }

    fn adapter_routes(&self) -> [&'static str; 2] {
        ["/v1/load_lora_adapter", "/v1/unload_lora_adapter"]
    }

    fn sleep(&self, config: &Config) -> (Call, bool) {
        let keeps = config.actor_infer.strategy_args.size(SLEEP_LEVEL) < 2;
        ((if keeps { "/sleep?level=1" } else { "/sleep?level=2" }, json!({})), keeps)
    }

    fn wake(&self) -> Call {
        ("/wake_up", json!({}))
    }
}
