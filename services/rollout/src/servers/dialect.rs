//! What differs between the servers: their flags, routes and replies.

use std::path::Path;

use reroll_config::{Config, Sampling, Strategy};
use serde_json::{Map, Value};

use super::{sglang::Sglang, transformers::Transformers, vllm::Vllm};

pub const KEY_VARIABLE: &str = "REROLL_SERVER_KEY";

/// The share of a GPU's memory for a server that takes turns on it. The other processes keep their
/// CUDA contexts and NCCL's buffers there meanwhile, and they may not have started yet.
pub const SHARED_MEMORY_FRACTION: f64 = 0.7;

/// A route, and the body to post to it.
pub type Call = (&'static str, Value);

/// A request for all responses to one prompt. It goes to a single server.
pub struct GroupRequest<'a> {
    pub ids: &'a [u32],
    pub settings: &'a Sampling,
    pub max_new_tokens: usize,
    pub end_ids: &'a [u32],
    pub seed: u32,
    /// What the trainer divides logits by.
    pub log_prob_temperature: f64,
    /// Whether the log-probs enter the loss, and so must be exactly those that the trainer computes.
    pub is_trained_on: bool,
}

impl GroupRequest<'_> {
    /// Leaves out empty stop strings, which every text would match.
    pub fn stop_strings(&self) -> Vec<&String> {
        self.settings.stop_strings.iter().filter(|stop| !stop.is_empty()).collect()
    }
}

/// What a server samples from.
#[derive(Clone, Copy)]
pub struct Loaded<'a> {
    /// Names the policy, so that no other's cached prefixes are used.
    pub salt: &'a str,
    pub adapter: Option<&'a str>,
    /// Whether its log-probs are taken after temperature and truncation.
    pub is_processed: bool,
}

#[derive(Clone, serde::Deserialize)]
pub struct Sample {
    pub ids: Vec<u32>,
    pub log_probs: Vec<f32>,
    pub is_cut_off: bool,
}

/// Why a server gave no answer.
#[derive(Debug)]
pub enum Fault {
    /// The server failed. It may recover, and another one may answer meanwhile.
    Down(String),
    /// The server reported a successful reload, but its weights are not the policy's.
    Wrong(String),
    /// Asking again cannot help.
    Refused(String),
}

impl Fault {
    pub fn reason(&mut self) -> &mut String {
        let (Self::Down(reason) | Self::Wrong(reason) | Self::Refused(reason)) = self;
        reason
    }
}

/// How a server is started.
pub struct Start<'a> {
    pub config: &'a Config,
    pub model: &'a Path,
    pub sleeps: bool,
    pub threads: usize,
}

#[derive(Clone)]
pub struct Launch {
    /// The arguments to Python that come before the flags.
    pub program: Vec<String>,
    /// The server's flags, named as in `strategy_config`.
    pub flags: Map<String, Value>,
    pub variables: Vec<(&'static str, String)>,
    /// The environment variable for its API key. A flag would show the key to other users.
    pub key_variable: &'static str,
}

pub trait Dialect: Sync {
    fn launch(&self, start: &Start<'_>) -> Launch;
    /// The words for one entry of [`Launch::flags`].
    fn flag(&self, name: &str, value: &Value) -> Vec<String> {
        plain_flag(name, value)
    }

    fn generate(&self, request: &GroupRequest<'_>, loaded: Loaded<'_>) -> Result<Call, Fault>;
    fn samples(&self, request: &GroupRequest<'_>, reply: Value) -> Result<Vec<Sample>, Fault>;

    /// Asks for the log-prob of each of `ids` but the first.
    fn probe(&self, ids: &[u32], loaded: Loaded<'_>) -> Call;
    /// Reads the reply to [`Dialect::probe`]: the log-probs, and [`Loaded::is_processed`].
    fn probed(&self, ids: &[u32], reply: &Value) -> Option<(Vec<f32>, bool)>;

    fn reload(&self, folder: &Path) -> Vec<Call>;
    /// The routes that load and unload a LoRA adapter. All servers take the same bodies.
    fn adapter_routes(&self) -> [&'static str; 2];
    /// The call that frees the server's GPUs, and whether the weights survive it.
    fn sleep(&self, config: &Config) -> (Call, bool);
    fn wake(&self) -> Call;
}

pub fn of(strategy: Strategy) -> &'static dyn Dialect {
    match strategy {
        Strategy::Sglang => &Sglang,
        Strategy::HfInfer => &Transformers,
        _ => &Vllm,
    }
}

/// A flag as Python's argparse takes it. Null, and `false` too, leave it out.
pub fn plain_flag(name: &str, value: &Value) -> Vec<String> {
    let word = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let values = match value {
        Value::Null | Value::Bool(false) => return Vec::new(),
        Value::Bool(true) => Vec::new(),
        Value::Array(items) => items.iter().map(word).collect(),
        single => vec![word(single)],
    };
    [vec![format!("--{}", name.replace('_', "-"))], values].concat()
}

/// The flags that vLLM and SGLang both have: the user's, on top of what the run needs.
pub fn common_flags(start: &Start<'_>, context_flag: &str) -> Map<String, Value> {
    let config = start.config;
    // SGLang reserves a few tokens. Neither server accepts a context longer than the model's.
    let needed = config.sequence_length().max(config.val_sequence_length.unwrap_or(0)) as u64 + 8;
    let context =
        reroll_text::context_length(start.model).ok().flatten().unwrap_or(needed).min(needed);
    let is_wide = config.actor_infer.model_args.dtype == reroll_config::Dtype::Fp32;
    let mut flags = Map::new();
    flags.insert(context_flag.into(), context.into());
    flags.insert("dtype".into(), if is_wide { "float32" } else { "bfloat16" }.into());
    flags.extend(config.strategy(reroll_config::ModelRole::ActorInfer).strategy_config);
    // ROLL starts on random weights and sends the real ones; here they come from the folder.
    flags.retain(|name, value| name != "load_format" || value != "dummy");
    flags
}

pub fn lacking(what: &str) -> Fault {
    Fault::Refused(format!(
        "its reply has no {what}; docs/guides/engines.md has the versions that work"
    ))
}
