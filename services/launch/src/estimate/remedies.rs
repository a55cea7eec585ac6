//! Overrides that make a run fit, and change as little of it as they can.

use reroll_config::{Changes, Config};
use serde_json::{Value, json};
use std::iter::successors;

/// No count of tokens is suggested below this.
const TOKENS_MIN: usize = 128;
/// Where halving starts if the config leaves the micro-batch to the engine.
const MICROBATCH_TOKENS: usize = 1536;

/// One way to save memory, as ever stronger levels of overrides. The first changes nothing.
type Remedy = Vec<Changes>;

/// The mildest overrides that `fits` accepts. `None` if even the strongest are not enough.
pub fn find(config: &Config, fits: impl Fn(&Config) -> bool) -> Option<Vec<String>> {
    let remedies = remedies(config);
    let mut levels: Vec<_> = remedies.iter().filter_map(|remedy| remedy.last()).collect();
    let together =
        |levels: &[&Changes]| Changes::from_iter(levels.iter().copied().flat_map(Changes::clone));
    for (index, remedy) in remedies.iter().enumerate() {
        levels[index] = remedy.iter().find(|&level| {
            let mut tried = levels.clone();
            tried[index] = level;
            config.with_changes(&together(&tried)).is_ok_and(|tried| fits(&tried))
        })?;
    }
    let argument = |(key, value): (String, Value)| match value {
        Value::String(text) => format!("{key}={text}"),
        value => format!("{key}={value}"),
    };
    Some(together(&levels).into_iter().map(argument).collect())
}

/// In the order in which they are avoided: the algorithm, the lengths, and what only costs speed.
fn remedies(config: &Config) -> Vec<Remedy> {
    let estimator = if config.num_return_sequences_in_group > 1 { "grpo" } else { "reinforce" };
    let no_kl = [
        ("use_kl_loss", config.loss.use_kl_loss),
        ("add_token_level_kl", config.advantages.add_token_level_kl),
    ];
    let no_kl = no_kl.into_iter().filter(|&(_, is_on)| is_on).map(|(key, _)| (key, json!(false)));
    let microbatch = match config.actor_train.max_tokens_per_microbatch_in_train {
        0 => MICROBATCH_TOKENS,
        tokens => tokens,
    };
    let halving =
        |key, tokens| Vec::from_iter(halves(tokens).map(|half| level([(key, json!(half))])));
    let has_all_logits = config.plan().teacher_logits(usize::MAX) == Some(usize::MAX);
    let remedies = [
        Vec::from_iter(has_all_logits.then(|| level([("logits_topk", json!(64))]))),
        Vec::from_iter(config.has_critic().then(|| level([("adv_estimator", json!(estimator))]))),
        vec![level(no_kl)],
        shorter_rows(config),
        vec![level([("async_generation_ratio", json!(0))])],
        halving("actor_train.max_tokens_per_microbatch_in_train", microbatch),
        halving("rollout_token_budget", config.rollout_token_budget),
    ];
    remedies.map(|levels| [vec![Changes::new()], levels].concat()).into()
}

/// Responses first, since a lower `prompt_length` drops rows from the data.
fn shorter_rows(config: &Config) -> Remedy {
    if !matches!(config.plan(), reroll_config::Plan::Rlvr(_)) {
        let shorter = |tokens| level([("sequence_length", json!(tokens))]);
        return halves(config.sequence_length()).map(shorter).collect();
    }
    let shortest = halves(config.max_new_tokens()).last().unwrap_or(config.max_new_tokens());
    let responses =
        halves(config.max_new_tokens()).map(|response| (config.prompt_length, response));
    let prompts = halves(config.prompt_length).map(|prompt| (prompt, shortest));
    let lengths = |(prompt, response): (usize, usize)| {
        let mut changes = vec![match config.sequence_length {
            Some(_) => ("sequence_length", prompt + response),
            None => ("response_length", response),
        }];
        changes.extend((prompt != config.prompt_length).then_some(("prompt_length", prompt)));
        if config.val_sequence_length.is_some_and(|length| length > prompt + response) {
            changes.extend([
                ("val_prompt_length", prompt),
                ("val_sequence_length", prompt + response),
            ]);
        }
        level(changes.into_iter().map(|(key, tokens)| (key, json!(tokens))))
    };
    responses.chain(prompts).map(lengths).collect()
}

fn halves(tokens: usize) -> impl Iterator<Item = usize> {
    successors(Some(tokens / 2), |tokens| Some(tokens / 2)).take_while(|&half| half >= TOKENS_MIN)
}

fn level<'a>(changes: impl IntoIterator<Item = (&'a str, Value)>) -> Changes {
    changes.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}
