//! Pins the models of local judges.

use crate::models::{find_model, find_reward_model};
use reroll_config::{Changes, Config, ENVIRONMENTS_JUDGE};
use reroll_protocol::{Failure, Inputs, ModelSource};
use std::collections::BTreeMap;

/// Those that `inputs` holds already are kept, unless `changes` name another model. A judge that no
/// row reaches is left out: ROLL's files name large ones for domains that a user may have dropped.
pub fn find_judges(
    config: &Config,
    inputs: &Inputs,
    changes: &Changes,
) -> Result<BTreeMap<String, ModelSource>, Failure> {
    let quotas = config.domain_quotas();
    let mut judges = BTreeMap::<String, ModelSource>::new();
    let of_environments = config.plan().environments().map(|_| ENVIRONMENTS_JUDGE.to_owned());
    for domain in config.rewards.keys().chain(&of_environments) {
        let Some((parent, judge)) = config.local_judge(domain) else { continue };
        let key = format!("{parent}.model_args.model_name_or_path");
        let renaming = [&key, &format!("rewards.{domain}.judge_model_type"), "rewards"];
        let is_renamed = renaming.into_iter().any(|key| changes.contains_key(key));
        if let Some(known) = inputs.judges.get(domain).filter(|_| !is_renamed) {
            judges.insert(domain.clone(), known.clone());
        } else if of_environments.is_some()
            || quotas.iter().any(|(trained, _)| trained == domain)
            || reroll_sampler::validates_on(domain, config, inputs)?
        {
            config.check_judge(domain).map_err(Failure::invalid)?;
            let shared = judges.values().find(|other| other.name == judge.name()).cloned();
            let rates = config.has_reward_model(domain);
            let find = if rates { find_reward_model } else { find_model };
            let found = shared
                .filter(|it| !rates && !crate::engine::is_beyond_built_in(&it.folder))
                .map_or_else(|| find(judge.name()), Ok);
            let model = found.map_err(|why| Failure::new(why.kind, format!("{key}: {why}")))?;
            if crate::engine::is_beyond_built_in(&model.folder) {
                judges.insert(domain.clone(), model);
                continue;
            }
            let tokenizer = reroll_text::Tokenizer::load(&model.folder)?;
            // A reward model reads raw prompts without a template.
            if !rates || config.actor_train.data_args.prompt.is_none() {
                reroll_text::ChatTemplate::named(&judge.data_args.template, &tokenizer, 0)
                    .map_err(|why| {
                        Failure::invalid(format!("{parent}.data_args.template: {why}"))
                    })?;
            }
            judges.insert(domain.clone(), model);
        }
    }
    Ok(judges)
}
