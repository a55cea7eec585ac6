use crate::terminal::{notice, print, print_json};
use anyhow::Result;
use reroll_config::{Config, EnvLayout, Plan};
use reroll_coordinator::{check_launch, check_tracking_folders};
use reroll_launch::outside::{self, EnginePlan};
use reroll_launch::{engine, estimate, preflight::LocalFiles};
use std::{io, path::Path};

pub fn check(
    path: &Path,
    overrides: &[String],
    json: bool,
    gpus: Option<usize>,
    files: LocalFiles,
) -> Result<()> {
    // A fragment is no valid config, but has a composed form all the same.
    if json {
        print_json(&mut io::stdout(), &reroll_config::compose(path, overrides)?)?;
    }
    let loaded = reroll_config::load(path, overrides)?;
    let refusal = |why: &String| notice(format!("`run` will refuse this: {why}"));
    loaded
        .notices
        .into_iter()
        .chain(loaded.config.variables(|_| true).conflicts())
        .for_each(notice);
    loaded.unbuilt.iter().for_each(refusal);
    if json {
        return Ok(());
    }

    let is_for_here = gpus.is_none();
    // SAFETY: no thread has been started yet.
    let exported = unsafe { loaded.config.variables(|_| true).export(loaded.secrets) };
    exported.err().iter().for_each(refusal);
    let gpus = gpus.unwrap_or_else(reroll_launch::gpus);
    let plan = EnginePlan::on(&loaded.config, gpus, |_| true);
    let engines = plan.engines();
    plan.stand_ins()
        .into_iter()
        .chain(outside::notices(&loaded.config, &engines, gpus))
        .for_each(notice);
    let report = estimate::report(&loaded.config, &engines);
    plan.refusal().iter().chain(&report.misfit).for_each(refusal);
    if is_for_here && plan.refusal().is_none() && loaded.unbuilt.is_empty() {
        let config = super::with_anchored_folders(&loaded.config)?;
        check_tracking_folders(&config).err().iter().for_each(|why| refusal(&why.message));
        let open_sizes = loaded.open_sizes.clone();
        let files = LocalFiles { grades: true, plays: true, open_sizes, ..files }
            .launching(path, &config)?;
        check_inputs(config, &files)?;
    }
    print(&format!("{} is valid", path.display()))?;
    let rows = derived(&loaded.config).into_iter().chain(report.rows);
    for (label, text) in rows
        .map(|(label, text)| (label.to_owned(), text))
        .chain(plan.rows(engine::is_beyond_built_in))
    {
        print(&format!("{label:<17} {text}"))?;
    }
    Ok(())
}

/// Refuses what `run` would, as far as the models and the data are on this machine.
fn check_inputs(config: Config, files: &LocalFiles) -> Result<()> {
    let judges = config
        .domain_quotas()
        .into_iter()
        .filter_map(|(domain, _)| Some(config.local_judge(&domain)?.1.name().to_owned()));
    let others = config.reference_model().into_iter().chain(config.critic_model());
    let others = others.chain(config.teacher_models().map(|(_, name)| name));
    let mut models =
        [config.policy_model()].into_iter().chain(others).map(str::to_owned).chain(judges);
    let absent =
        models.find(|name| !reroll_text::is_at_hand(name)).or(reroll_sampler::absent_data(&config));
    drop(models);
    let Some(absent) = absent else {
        return check_launch(config, files);
    };
    let engines = files.plan(&config).engines();
    if let Some(folder) = reroll_text::peek_model(config.policy_model(), false).ok().flatten()
        && !engines.contains_key("actor_train")
    {
        reroll_launch::check_policy(&config, &folder)?;
    }
    notice(format!("the data and the graders are not checked, since {absent} is not at hand"));
    Ok(())
}

fn derived(config: &Config) -> Vec<(&'static str, String)> {
    match config.plan() {
        Plan::Rlvr(_) | Plan::Agent(..) => of_prompts(config),
        Plan::Agentic(..) => of_episodes(config),
        Plan::Sft(..) | Plan::Dpo(..) | Plan::Distill(..) => of_records(config),
    }
}

fn of_records(config: &Config) -> Vec<(&'static str, String)> {
    let epochs = config.actor_train.training_args.num_train_epochs;
    let most = config.has_max_steps().then(|| format!(", and at most {}", config.max_steps));
    let steps = format!("one update each, for {epochs} epoch(s){}", most.unwrap_or_default());
    let pipeline = config.get("pipeline").as_str().unwrap_or_default().to_owned();
    let lengths = format!("records up to {} tokens", config.sequence_length());
    vec![("pipeline", pipeline), rows_per_update(config), ("steps", steps), ("lengths", lengths)]
}

fn of_prompts(config: &Config) -> Vec<(&'static str, String)> {
    let lengths = |prompt, response| match config.plan().agent() {
        Some(_) => format!(
            "conversations up to {} tokens, replies up to {response}",
            config.sequence_length()
        ),
        None => format!("prompts up to {prompt} tokens, responses up to {response}"),
    };
    let quotas = config.domain_quotas();
    let quotas: Vec<_> =
        quotas.iter().map(|(domain, prompts)| format!("{domain} {prompts}")).collect();
    let (prompts, group) = (config.rollout_batch_size, config.num_return_sequences_in_group);
    let mut rows = vec![
        (
            "rows per step",
            format!("{} ({prompts} prompts x {group} responses)", config.rows_per_step()),
        ),
        rows_per_update(config),
        ("updates per step", config.updates_per_step().to_string()),
        ("prompts by domain", quotas.join(", ")),
        ("lengths", lengths(config.prompt_length, config.max_new_tokens())),
    ];
    if config.val_sequence_length.is_some() {
        rows.push((
            "in validation",
            lengths(config.val_prompt_length(), config.val_max_new_tokens()),
        ));
    }
    rows
}

fn rows_per_update(config: &Config) -> (&'static str, String) {
    let args = &config.actor_train.training_args;
    let text = format!(
        "{} ({} per device x {} accumulated x {} data-parallel)",
        config.rows_per_update(),
        args.per_device_train_batch_size,
        args.gradient_accumulation_steps,
        config.data_parallel_size()
    );
    ("rows per update", text)
}

fn of_episodes(config: &Config) -> Vec<(&'static str, String)> {
    let episodes = |layout: EnvLayout<'_>| {
        let count =
            layout.episodes.map_or("all of the data's".to_owned(), |count| count.to_string());
        let tags = layout.partition().into_iter().map(|(tag, groups)| format!("{tag} {groups}"));
        let (size, tags) = (layout.manager.group_size, Vec::from_iter(tags).join(", "));
        format!("{count} in groups of {size}; groups by tag: {tags}")
    };
    let each = if config.trains_on_turns() { "turn" } else { "episode" };
    let (mode, multiple) = (config.get("batch_adjust_mode"), config.row_multiple());
    let (context, turn) = (config.sequence_length(), config.max_new_tokens());
    let mut rows = vec![
        ("episodes per step", episodes(config.train_episodes())),
        (
            "rows per step",
            format!("one for each {each}; batch_adjust_mode {mode}, to a multiple of {multiple}"),
        ),
        rows_per_update(config),
        ("lengths", format!("contexts up to {context} tokens, turns up to {turn}")),
    ];
    rows.extend(
        config.validates_episodes().then(|| ("in validation", episodes(config.val_episodes()))),
    );
    rows
}
