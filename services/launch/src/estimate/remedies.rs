//! Overrides that make a run fit, and change as little of it as they can.

use reroll_config::{Changes, Config};
use serde_json::{Value, json};
use std::iter::successors;

/// No count of tokens is suggested below this.
const TOKENS_MIN: usize = 128;
/// Where halving starts if the config leaves the micro-batch to the engine.
const MICROBATCH_TOKENS: usize = 1536;

/// One way to save memory, in ever stronger doses. The first changes nothing.
type Remedy = Vec<Changes>;

/// `None` if `fits` refuses even the strongest dose of everything.
pub fn find(config: &Config, fits: impl Fn(&Config) -> bool) -> Option<Vec<String>> {
    let remedies = remedies(config);
    let mut doses: Vec<_> = remedies.iter().filter_map(|remedy| remedy.last()).collect();
    let together =
        |doses: &[&Changes]| Changes::from_iter(doses.iter().copied().flat_map(Changes::clone));
    for (index, remedy) in remedies.iter().enumerate() {
        doses[index] = remedy.iter().find(|&dose| {
            let mut tried = doses.clone();
            tried[index] = dose;
            config.with_changes(&together(&tried)).is_ok_and(|tried| fits(&tried))
        })?;
    }
    let argument = |(key, value): (String, Value)| match value {
        Value::String(text) => format!("{key}={text}"),
        value => format!("{key}={value}"),
    };
    Some(together(&doses).into_iter().map(argument).collect())
}

/// Earlier ones are spared first: the algorithm, then the lengths, then what only costs speed.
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
        |key, tokens| Vec::from_iter(halves(tokens).map(|half| dose([(key, json!(half))])));
    let has_all_logits = config.plan().teacher_logits(usize::MAX) == Some(usize::MAX);
    let remedies = [
        Vec::from_iter(has_all_logits.then(|| dose([("logits_topk", json!(64))]))),
        Vec::from_iter(config.has_critic().then(|| dose([("adv_estimator", json!(estimator))]))),
        vec![dose(no_kl)],
        shorter_rows(config),
        vec![dose([("async_generation_ratio", json!(0))])],
        halving("actor_train.max_tokens_per_microbatch_in_train", microbatch),
        halving("rollout_token_budget", config.rollout_token_budget),
    ];
    remedies.map(|doses| [vec![Changes::new()], doses].concat()).into()
}

/// Responses first, since a lower `prompt_length` drops rows from the data.
fn shorter_rows(config: &Config) -> Remedy {
    if !matches!(config.plan(), reroll_config::Plan::Rlvr(_)) {
        let shorter = |tokens| dose([("sequence_length", json!(tokens))]);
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
        dose(changes.into_iter().map(|(key, tokens)| (key, json!(tokens))))
    };
    responses.chain(prompts).map(lengths).collect()
}

fn halves(tokens: usize) -> impl Iterator<Item = usize> {
    successors(Some(tokens / 2), |tokens| Some(tokens / 2)).take_while(|&half| half >= TOKENS_MIN)
}

fn dose<'a>(changes: impl IntoIterator<Item = (&'a str, Value)>) -> Changes {
    changes.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}
