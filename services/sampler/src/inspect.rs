//! The check before a run starts.

use std::collections::{BTreeMap, HashSet};
use std::time::{SystemTime, UNIX_EPOCH};

use reroll_config::Config;
use reroll_protocol::{Cursors, Failure, Inputs, Prompt, Split};

use crate::dataset::{Dataset, RowCheck, Source};
use crate::order;

const PLACES_SHOWN: usize = 3;

/// Loads all data as a run would and refuses what cannot run. The notices tell the user about
/// rows that are not used, or not used as they might expect.
pub fn inspect(
    config: &Config,
    inputs: &Inputs,
    check: RowCheck<'_>,
) -> Result<Vec<String>, Failure> {
    check_context_length(config, inputs)?;
    if config.plan().environments().is_some() {
        let mut problems = crate::episodes::Problems::default();
        return problems.load(config, inputs).and_then(|()| problems.check()).map(|()| Vec::new());
    }
    // A date in a template adds only a few tokens, so today's can stand in for the run's.
    let now_ms =
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs() * 1000);

    let source = Source::new(config, inputs, Split::Train, now_ms);
    let check_training = |prompt: &Prompt| {
        let tag = &prompt.tag;
        match config.is_pure_opd && !config.teacher.values().any(|teacher| teacher.covers(tag)) {
            true => Err(format!("no teacher has the tag `{tag:.80}` in its tag_included")),
            false => check(prompt),
        }
    };
    let train = Dataset::load(&source, Some(&check_training))?;
    train.check_as_typed(&source)?;
    train.check_named_columns(&source, |_| true)?;
    let ids: HashSet<_> = train.all_rows().map(|row| &row.id).collect();
    if let Some(id) = config.exclude_rows.iter().find(|id| !ids.contains(id)) {
        let example = &train.rows[0].id;
        return Err(Failure::invalid(format!(
            "exclude_rows: no training row has the id `{id}`; the first has `{example}`"
        )));
    }
    order::draw(&train, config, config.domain_quotas(), (&Cursors::new(), &Default::default()))?;

    if train.recipe.has_records() && config.steps_over(train.rows.len() as u64) == 0 {
        return Err(Failure::invalid("num_train_epochs leaves too few rows for one update"));
    }

    let mut notices = row_notices(&source, &train);
    notices.extend(crate::files::split_notices(config, inputs));
    let repeated = train.all_rows().count() - ids.len();
    if repeated > 0 && !config.exclude_rows.is_empty() {
        notices.push(format!("{repeated} training rows repeat an id; exclude_rows excludes every row with a listed id"));
    }
    let quotas = config.domain_quotas();
    for (domain, rows) in
        train.domains.iter().filter(|(domain, _)| quotas.iter().all(|quota| quota.0 != **domain))
    {
        let count = rows.len();
        notices.push(format!(
            "{count} training rows are unused: `{domain}` is not in domain_interleave_probs"
        ));
    }

    if !inputs.validation.is_empty() {
        let source = Source::new(config, inputs, Split::Validation, now_ms);
        let validation = Dataset::load(&source, Some(check))?;
        validation.check_as_typed(&source)?;
        let is_own = |key: &str| !config.get(&format!("validation.data_args.{key}")).is_null();
        validation.check_named_columns(&source, |key| key == "ground_truth" || is_own(key))?;
        notices.extend(row_notices(&source, &validation));
    }
    Ok(notices)
}

/// How many training rows an offline run can use.
pub fn count_records(config: &Config, inputs: &Inputs) -> Result<Option<u64>, Failure> {
    let count = || Dataset::load(&Source::new(config, inputs, Split::Train, 0), None);
    config.plan().records().map(|_| Ok(count()?.rows.len() as u64)).transpose()
}

/// Some rows of a domain, spread evenly over its data.
pub struct DomainSample {
    pub rows: Vec<Prompt>,
    /// How many rows they are taken from.
    pub total: usize,
}

/// Up to `size` rows of each domain that a run would grade: training rows where it has any.
pub fn sample_domains(
    config: &Config,
    inputs: &Inputs,
    size: usize,
) -> Result<BTreeMap<String, DomainSample>, Failure> {
    let (mut samples, quotas) = (BTreeMap::new(), config.domain_quotas());
    for split in
        inputs.validation.first().map(|_| Split::Validation).into_iter().chain([Split::Train])
    {
        let dataset = Dataset::load(&Source::new(config, inputs, split, 0), None)?;
        for (domain, all) in &dataset.domains {
            if split == Split::Validation || quotas.iter().any(|(trained, _)| trained == domain) {
                let (total, size) = (all.len(), size.min(all.len()));
                let rows = Vec::from_iter((0..size).map(|n| &dataset.rows[all[n * total / size]]));
                samples
                    .insert(domain.clone(), DomainSample { rows: dataset.prompts(&rows)?, total });
            }
        }
    }
    Ok(samples)
}

/// Whether some validation row belongs to `domain`.
pub fn validates_on(domain: &str, config: &Config, inputs: &Inputs) -> Result<bool, Failure> {
    let source = Source::new(config, inputs, Split::Validation, 0);
    Ok(!inputs.validation.is_empty() && Dataset::load(&source, None)?.domains.contains_key(domain))
}

fn check_context_length(config: &Config, inputs: &Inputs) -> Result<(), Failure> {
    let keys =
        config.sequence_length.map_or("prompt_length plus response_length", |_| "sequence_length");
    let train = (keys, config.sequence_length());
    let validation = (
        "val_sequence_length",
        config.val_prompt_length().saturating_add(config.val_max_new_tokens()),
    );
    let mut uses = vec![(&inputs.model, train)];
    uses.extend(
        inputs.reference.iter().chain(inputs.teachers.values()).map(|frozen| (frozen, train)),
    );
    uses.extend(
        inputs
            .validation
            .first()
            .and(config.plan().reinforcement())
            .filter(|_| config.plan().agent().is_none())
            .map(|_| (&inputs.model, validation)),
    );
    for (model, (keys, tokens)) in uses {
        if let Some(limit) =
            reroll_text::context_length(&model.folder)?.filter(|limit| tokens as u64 > *limit)
        {
            let name = &model.name;
            return Err(Failure::invalid(format!(
                "{keys} is {tokens} tokens, but max_position_embeddings of the model `{name}` is {limit}"
            )));
        }
    }
    Ok(())
}

fn row_notices(source: &Source<'_>, dataset: &Dataset) -> Vec<String> {
    let Source { name, limit_key, tokens_max, .. } = source;
    let total = dataset.all_rows().count();
    let mut notices = Vec::new();

    let (empty, long): (Vec<_>, Vec<_>) = dataset.dropped.iter().partition(|row| row.tokens == 0);
    if let Some(longest) = long.iter().map(|row| row.tokens).max().map(|it| source.length(it)) {
        notices.push(format!(
            "dropped {} of {total} {name} rows longer than {limit_key} ({tokens_max}); the longest has {longest} tokens",
            long.len()
        ));
    }
    let mut unfit = BTreeMap::<_, Vec<_>>::new();
    for row in empty {
        let why = row.remarks.first().map(|it| &**it).filter(|_| dataset.recipe.has_records());
        unfit.entry(why.unwrap_or("with an empty prompt")).or_default().push(&row.id);
    }
    notices.extend(unfit.iter().map(|(why, ids)| {
        format!("dropped {} of {total} {name} rows {why}, such as `{}`", ids.len(), ids[0])
    }));
    let mut remarked = BTreeMap::<_, Vec<_>>::new();
    for row in &dataset.rows {
        for remark in &row.remarks {
            remarked.entry(remark).or_default().push(row);
        }
    }
    notices.extend(remarked.into_iter().map(|(remark, rows)| {
        let places: Vec<_> = rows.iter().take(PLACES_SHOWN).map(|row| dataset.place(row)).collect();
        format!("{} of {total} {name} rows {remark}; first at {}", rows.len(), places.join(", "))
    }));
    notices
}
