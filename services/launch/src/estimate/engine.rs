//! The built-in engine's peak memory, with every prompt and response as long as it may be.
//!
//! Byte counts are floats here, since the product of several valid settings can pass 2^64.

use super::{Hosted, size};
use reroll_config::{Config, Dtype, EnvLayout, ModelRole, Sampling};
use reroll_model::{Architecture, Backend, KvCache, Precision, Site, Sizes};
use reroll_trainer::{DEFAULT_MICROBATCH_TOKENS, KEPT_ACTIVATION_BYTES_MAX};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// libtorch's code, a tokenizer and the log.
const BASE_BYTES: f64 = 300e6;
const F32_BYTES: f64 = 4.0;
/// The output head works on this many tokens at a time.
const HEAD_TOKENS: f64 = 512.0;
/// One of a teacher's ids with its logit, and the student's outputs and gradients there.
const LESSON_ENTRY_BYTES: f64 = 64.0;

pub struct Models {
    policy: Architecture,
    reference: Architecture,
    /// Each local judge's model, with one of the domains that it grades.
    judges: Vec<(String, Architecture)>,
    teachers: Vec<Architecture>,
}

impl Models {
    /// `judges` gives a domain for each folder. An unreadable judge or teacher is not counted.
    pub fn read(
        policy: &Path,
        reference: Option<&Path>,
        judges: BTreeMap<PathBuf, String>,
        teachers: Vec<PathBuf>,
    ) -> Result<Self, String> {
        let read = |folder: &Path| Architecture::read(folder).map_err(|error| error.to_string());
        let judge = |(folder, domain): (PathBuf, _)| {
            Some((domain, read(&folder).or(Architecture::read_critic(&folder)).ok()?))
        };
        Ok(Self {
            policy: read(policy)?,
            reference: read(reference.unwrap_or(policy))?,
            judges: judges.into_iter().filter_map(judge).collect(),
            teachers: teachers.iter().filter_map(|folder| read(folder).ok()).collect(),
        })
    }

    /// The bytes of the LoRA adapter's parameters, if one is trained.
    fn adapter_bytes(&self, config: &Config) -> Option<f64> {
        Some(self.policy.adapter_parameters(&config.lora().ok()??).ok()? as f64 * F32_BYTES)
    }

    /// The weights and AdamW's two moments, the same for a critic, and the earlier policies.
    pub fn checkpoint_bytes(&self, config: &Config) -> f64 {
        let whole = self.policy.parameter_count() as f64 * F32_BYTES;
        let critic = if config.has_critic() { 3.0 * whole } else { 0.0 };
        self.adapter_bytes(config).unwrap_or(whole) * (3 + config.staleness()) as f64 + critic
    }

    /// Why a role's device cannot serve it, if one cannot. It counts only what is surely needed.
    pub fn device_misfit(&self, config: &Config, hosted: Hosted) -> Option<String> {
        config.model_roles().into_iter().filter(|&role| hosted.hosts(role)).find_map(|role| {
            let placement = config.placement(role);
            let backend = match Backend::choose(placement) {
                Ok(backend) => backend,
                Err(error) => return Some(error.to_string()),
            };
            let capacity = backend.device?.capacity()?;
            let needed = self.policy.training_bytes(backend.precision);
            (role == ModelRole::ActorTrain && !config.has_lora() && needed > capacity).then(|| {
                format!(
                    "{} needs at least {} on its device for the weights, gradients and moments of {}, \
                     and has {}\nthe built-in engine does not split a model over GPUs: use an outside \
                     engine or a smaller model, or overrule the device's size with REROLL_DEVICE_MEMORY_GIB",
                    placement.name, size(needed as f64), config.policy_model(), size(capacity as f64),
                )
            })
        })
    }

    /// The peak of the host's memory, as opposed to a GPU's.
    pub fn peak_bytes(&self, config: &Config, hosted: Hosted) -> f64 {
        let on_gpu = |role| matches!(Site::choose(config.placement(role)), Ok(Site::Gpu(_)));
        self.host_bytes(config, hosted, on_gpu)
    }

    /// What the sampler's activations for one step would take, or 0 if the trainer cannot use them.
    pub fn recording_bytes(&self, config: &Config, hosted: Hosted) -> f64 {
        let [trained, sampled] = [ModelRole::ActorTrain, ModelRole::ActorInfer].map(|role| {
            let placement = config.placement(role);
            let is_on_kernels = matches!(Site::choose(placement), Ok(Site::Kernels));
            is_on_kernels.then(|| Precision::choose(placement.dtype == Dtype::Bf16))
        });
        let is_reusable = hosted.trainer
            && hosted.rollout
            && trained == sampled
            && config.plan().reinforcement().is_some()
            && config.staleness() == 0
            && self.policy.beyond_kernels().is_none();
        let Some(precision) = trained.filter(|_| is_reusable) else { return 0.0 };
        let token = self.policy.sizes(precision).recorded_per_token();
        let rows = config.rollout_batch_size as f64 * config.num_return_sequences_in_group as f64;
        rows * config.sequence_length() as f64 * token as f64
    }

    /// A role on a GPU leaves its f32 weights on the host, and brings its moments there to save
    /// them or to make room. Its activations and caches never come there.
    fn host_bytes(
        &self,
        config: &Config,
        hosted: Hosted,
        on_gpu: impl Fn(ModelRole) -> bool,
    ) -> f64 {
        let sizes_as = |architecture: &Architecture, role, dtype| {
            let sizes = sizes(architecture, if on_gpu(role) { Dtype::Fp32 } else { dtype });
            match architecture.stays_as_stored(role, config) {
                true => Sizes { weights: 2 * sizes.parameters, ..sizes },
                false => sizes,
            }
        };
        let sizes_of =
            |architecture, role| sizes_as(architecture, role, config.placement(role).dtype);
        let trained = sizes_of(&self.policy, ModelRole::ActorTrain);
        let sampled = sizes_of(&self.policy, ModelRole::ActorInfer);
        let (mut held, mut training, mut generating) = (BASE_BYTES, 0.0, 0.0);
        if hosted.trainer {
            // Besides its weights, a trained model has two moments, and gradients or new weights.
            let array = trained.parameters as f64 * F32_BYTES;
            let (weights, adapter) = (trained.weights as f64, self.adapter_bytes(config));
            held += weights + adapter.map_or(3.0 * array, |bytes| 5.0 * bytes);
            // libtorch's CPU device trains a copy of the weights, and copies its moments to save them.
            let is_copied =
                self.policy.beyond_kernels().is_some() && !on_gpu(ModelRole::ActorTrain);
            let copies = if is_copied { 2.0 * array } else { 0.0 };
            held += if adapter.is_none() { copies } else { 0.0 };
            held +=
                if config.has_critic() { weights.max(array) + 3.0 * array + copies } else { 0.0 };
            held += config.staleness() as f64 * adapter.unwrap_or(weights);
            for (at, teacher) in self.teachers.iter().enumerate().take(config.teacher.len()) {
                held += sizes_of(teacher, ModelRole::Teacher(at)).weights as f64;
                held += super::lesson_entries(config, teacher.vocab_size()) * LESSON_ENTRY_BYTES;
            }
            let is_base = |name| config.has_lora() && name == config.policy_model();
            if config.reference_model().is_some_and(|name| !is_base(name)) {
                held += sizes_of(&self.reference, ModelRole::Reference).weights as f64;
            }
            if !on_gpu(ModelRole::ActorTrain) {
                training = training_pass(config, &trained);
            }
        }
        if hosted.rollout && config.plan().reinforcement().is_some() {
            // It holds a policy until it needs the next, so through the trainer's later updates.
            held += if config.has_lora() && hosted.trainer { 0.0 } else { sampled.weights as f64 };
            generating = match config.plan().has_episodes() {
                true => episodes(config, &sampled),
                false => generation(config, &sampled, &config.sampling(), config.prompt_length),
            };
            if !config.validation.data_args.file_name.is_empty() && !config.plan().has_episodes() {
                let (sampling, prompt) = (config.val_sampling(), config.val_prompt_length());
                generating = generating.max(generation(config, &sampled, &sampling, prompt));
            }
            for (domain, architecture) in &self.judges {
                let Some((_, judge)) = config.local_judge(domain) else { continue };
                let judging = sizes_as(architecture, ModelRole::ActorInfer, judge.model_args.dtype);
                held += judging.weights as f64;
                generating = generating.max(judgement(config, &judging, judge.reply_tokens()));
            }
            if on_gpu(ModelRole::ActorInfer) {
                generating = 0.0;
            }
        }
        let take_turns = config.staleness() == 0;
        if take_turns && hosted.trainer && config.reference_model().is_some() {
            // The reference scores one task's responses while the next task's are generated.
            let reference = sizes(&self.reference, config.reference.model_args.dtype);
            generating += in_work(microbatch_tokens(config), &reference);
        }
        held + if take_turns { f64::max(training, generating) } else { training + generating }
    }
}

fn sizes(architecture: &Architecture, dtype: Dtype) -> Sizes {
    architecture.sizes(Precision::choose(dtype == Dtype::Bf16))
}

/// One group's requests to a local judge, each of which holds a prompt and a response.
fn judgement(config: &Config, sizes: &Sizes, reply_tokens: usize) -> f64 {
    let request = (config.sequence_length() + reply_tokens) as f64;
    let group = config.num_return_sequences_in_group as f64 * request;
    let tokens = group.min(config.rollout_token_budget as f64).max(request);
    tokens * (sizes.cache_per_token as f64 + 2.0 * sizes.layer_per_token as f64)
}

fn microbatch_tokens(config: &Config) -> f64 {
    let budget = match config.actor_train.max_tokens_per_microbatch_in_train {
        0 => DEFAULT_MICROBATCH_TOKENS,
        tokens => tokens,
    };
    let row = (config.plan().rows_together() * config.sequence_length()) as f64;
    (config.rows_per_update() as f64 * row).min(budget as f64).max(row)
}

/// What a pass holds of the layer, or of the logits, that it is working on.
fn in_work(tokens: f64, sizes: &Sizes) -> f64 {
    let logits = tokens.min(HEAD_TOKENS) * sizes.logits_per_token as f64;
    2.0 * (tokens * sizes.layer_per_token as f64 + logits)
}

/// One micro-batch, forward and backward.
fn training_pass(config: &Config, sizes: &Sizes) -> f64 {
    let tokens = microbatch_tokens(config);
    let kept = tokens * (sizes.activations_per_token + sizes.logits_per_token) as f64;
    let inputs = tokens * sizes.inputs_per_token as f64;
    kept.min(KEPT_ACTIVATION_BYTES_MAX as f64) + inputs + in_work(tokens, sizes)
}

/// One task's caches, with the prompts' pass and the logits of its running responses.
fn generation(config: &Config, sizes: &Sizes, sampling: &Sampling, prompt_length: usize) -> f64 {
    let (group, prompt) = (sampling.num_return_sequences as f64, prompt_length as f64);
    let response = sampling.max_new_tokens as f64;
    let groups = (config.rollout_task_size as f64 / group).floor().max(1.0);
    let page = KvCache::PAGE_TOKENS as f64;
    let paged = |tokens: f64| (tokens / page).ceil() * page;
    let task = groups * (paged(prompt) + group * paged(response));
    let alone = paged(prompt + response) + page;
    let tokens = task.min(config.rollout_token_budget as f64).max(alone);
    // Only a task beyond the budget is preempted, and runs responses again behind their prompts.
    let prefilled = if task > tokens { tokens } else { groups * prompt };
    let running = (groups * group).min(tokens / page);
    tokens * sizes.cache_per_token as f64
        + prefilled * 2.0 * sizes.layer_per_token as f64
        + running * 2.0 * sizes.logits_per_token as f64
}

/// The KV caches that all cohorts keep, plus one cohort's turn if it can reuse none of them.
fn episodes(config: &Config, sizes: &Sizes) -> f64 {
    let layouts =
        [Some(config.train_episodes()), config.validates_episodes().then(|| config.val_episodes())];
    let largest = |layout: EnvLayout<'_>| {
        let all = layout
            .episodes
            .map_or(usize::MAX, |count| count / layout.manager.group_size * layout.members());
        all.min(config.rollout_task_size.max(layout.members()))
    };
    let running = match config.plan().agent() {
        Some(_) => config.rollout_task_size.max(config.num_return_sequences_in_group),
        None => layouts.into_iter().flatten().map(largest).max().unwrap_or(1),
    } as f64;
    let tokens =
        (running * config.sequence_length() as f64).min(config.rollout_token_budget as f64);
    let kept = if config.keep_episode_cache { config.concurrent_cohorts as f64 } else { 0.0 };
    tokens * ((kept + 1.0) * sizes.cache_per_token as f64 + 2.0 * sizes.layer_per_token as f64)
        + running * 2.0 * sizes.logits_per_token as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn activations_and_caches_on_a_gpu_do_not_count_against_the_host() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/tiny-chat");
        let models = Models::read(&folder, None, BTreeMap::new(), Vec::new()).unwrap();
        let peak = |response_length, on_gpu| {
            let config = Config { response_length: Some(response_length), ..Config::default() };
            models.host_bytes(&config, Hosted::ALL, |_| on_gpu)
        };
        assert_eq!(peak(100_000, true), peak(10, true));
        assert!(peak(10, true) < peak(10, false) && peak(10, false) < peak(100_000, false));
    }

    #[test]
    fn eval_counts_a_trainer_only_for_trained_weights() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/tiny-chat");
        let models = Models::read(&folder, None, BTreeMap::new(), Vec::new()).unwrap();
        let config = Config { response_length: Some(10), ..Config::default() };
        let peak = |hosted| models.host_bytes(&config, hosted, |_| false);
        let evaluating = |step| peak(Hosted::evaluating(reroll_protocol::Step(step)));
        assert!(BASE_BYTES < evaluating(0) && evaluating(0) < evaluating(1));
        assert_eq!(evaluating(1), peak(Hosted::ALL));
    }
}
