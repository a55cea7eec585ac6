//! Batch sizes for the built-in engine, from the memory of its devices. The keys' own defaults suit
//! a CPU, and would leave a GPU waiting for its next launch most of the time.

use reroll_config::{BATCH_SIZE_KEYS, Changes, ModelRole};
use reroll_model::{Architecture, Backend, Work};
use reroll_protocol::Setup;
use reroll_trainer::DEFAULT_MICROBATCH_TOKENS;

/// Beyond these a larger batch costs memory, and computes a token no faster.
const SEQUENCES_MAX: usize = 512;
const MICROBATCH_TOKENS_MAX: usize = 16_384;

/// The sizes that can be above the config's, for the roles that `is_hosted` here.
pub fn batch_sizes(setup: &Setup, is_hosted: impl Fn(ModelRole) -> bool) -> Changes {
    let (config, [task_key, cache_key, microbatch_key]) = (&setup.config, BATCH_SIZE_KEYS);
    let Ok(model) = Architecture::read(&setup.inputs.model.folder) else { return Changes::new() };
    let roles = config.model_roles();
    // The largest power of two up to `most` whose work takes half of what the models leave free. The
    // other half is for activations that are kept, and for what the estimate misses.
    let largest = |role, most: usize, work: &dyn Fn(usize) -> Work| {
        let is_here = is_hosted(role) && roles.contains(&role) && setup.engine(role).is_none();
        let Backend { device, precision } =
            is_here.then(|| Backend::choose(config.placement(role)).ok())??;
        let is_trained = |role| {
            role == ModelRole::Critic || (role == ModelRole::ActorTrain && !config.has_lora())
        };
        let held = roles.iter().map(|role| model.resident_bytes(precision, is_trained(*role)));
        let room = device?.capacity()?.saturating_sub(held.sum()) / 2;
        let mut sizes = (0..=most.ilog2()).rev().map(|power| 1 << power);
        sizes.find(|size| model.working_bytes(work(*size), precision) <= room)
    };
    let length = config.sequence_length().max(1);
    // A response is taken to be half as long as it may be.
    let sequences = |tokens: usize| (2 * tokens / length).clamp(1, SEQUENCES_MAX);
    let cache = largest(ModelRole::ActorInfer, SEQUENCES_MAX * length, &|tokens| {
        Work::Generation { tokens, sequences: sequences(tokens), length }
    });
    let microbatch =
        largest(ModelRole::ActorTrain, MICROBATCH_TOKENS_MAX, &|tokens| Work::Training { tokens });
    let sizes = [
        (task_key, cache.map(sequences), config.rollout_task_size),
        (cache_key, cache, config.rollout_token_budget),
        (microbatch_key, microbatch, DEFAULT_MICROBATCH_TOKENS),
    ];
    let raised = |(key, size, usual): (&str, Option<usize>, usize)| {
        Some((key.to_owned(), size.filter(|size| *size > usual)?.into()))
    };
    sizes.into_iter().filter_map(raised).collect()
}
