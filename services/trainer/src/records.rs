//! SFT, DPO and distillation: one update from a logged batch, and the loss on held-out records.

use std::collections::HashMap;

use reroll_algorithms::{RecordLoss, offline_learning_rate};
use reroll_config::{ModelRole, RecordObjective};
use reroll_model::{Choices, TokenValues};
use reroll_protocol::{Batch, Digest, Evaluation, Failure, Group, Job, Lesson, Lessons, LogProbs};
use reroll_protocol::{Metrics, Sequence, Setup, Step};

use crate::built_in::Purpose;
use crate::data::fetch_groups;
use crate::engine::{Engine, Query};
use crate::frozen::FrozenModels;
use crate::model::Model;
use crate::step::adamw_settings;

/// Records that validation holds at a time.
const VALIDATION_CHUNK: usize = 64;
/// A teacher's outputs are cached only up to this `logits_topk`, to bound the memory.
const KEPT_WIDTH_MAX: usize = 256;

/// What the reference or the teacher computed for one row.
#[derive(Clone)]
pub enum Target {
    None,
    Reference(Vec<f32>),
    Teacher { width: usize, ids: Vec<u32>, logits: Vec<f32> },
}

/// The frozen models' outputs for validation, which never change, by groups and `logits_topk`.
pub type ValidationCache = HashMap<(Vec<Digest>, usize), Vec<Target>>;

fn misfit() -> Failure {
    Failure::fatal("the reference's or the teacher's outputs do not fit their records")
}

/// Splits a group's logged outputs into one for each row, and checks their lengths.
fn group_targets(
    group: &Group,
    reference: Option<LogProbs>,
    lessons: Option<Lessons>,
) -> Result<Vec<Target>, Failure> {
    let lengths = || group.responses.iter().map(|response| response.ids.len());
    match (reference, lessons.and_then(|lessons| lessons.0.into_values().next())) {
        (Some(LogProbs(lists)), None) if lengths().eq(lists.iter().map(Vec::len)) => {
            Ok(lists.into_iter().map(Target::Reference).collect())
        }
        (None, Some(Lesson::Likeliest { width, ids, logits }))
            if width > 0
                && lengths().map(|len| len * width).eq([ids.len()])
                && ids.len() == logits.len() =>
        {
            Ok(vec![Target::Teacher { width, ids, logits }])
        }
        (None, None) => Ok(vec![Target::None; group.sequences().len()]),
        _ => Err(misfit()),
    }
}

/// How many terms the group adds to the loss's mean: one pair in DPO, otherwise its tokens.
fn count(objective: RecordObjective<'_>, group: &Group) -> usize {
    match objective {
        RecordObjective::Dpo(_) => 1,
        _ => group.responses.iter().map(|response| response.ids.len()).sum(),
    }
}

/// Gives `compute` the query for these rows. With a teacher it asks for each label, and then for the
/// teacher's ids there.
fn with_query<T>(rows: &[Sequence], targets: &[Target], compute: impl FnOnce(Query) -> T) -> T {
    let asked = |(row, target): (&Sequence, &Target)| {
        let Target::Teacher { width, ids, .. } = target else { return None };
        let tokens = row.ids[row.spans[0].clone()].iter().zip(ids.chunks(*width));
        Some(tokens.flat_map(|(label, ids)| [label].into_iter().chain(ids)).copied().collect())
    };
    let ids: Vec<Vec<u32>> = rows.iter().zip(targets).filter_map(asked).collect();
    let choices = match targets.first() {
        Some(Target::Teacher { width, .. }) => Some(Choices { width: width + 1, ids: &ids }),
        _ => None,
    };
    compute(Query { rows: &Vec::from_iter(rows), choices, temperature: 1.0 })
}

fn gradients(
    objective: RecordObjective<'_>,
    outputs: &[TokenValues],
    targets: &[Target],
    loss: &mut RecordLoss,
) -> Result<Vec<TokenValues>, Failure> {
    let mut lists = Vec::new();
    let size = if let RecordObjective::Dpo(_) = objective { 2 } else { 1 };
    for (rows, targets) in outputs.chunks(size).zip(targets.chunks(size)) {
        match (objective, rows, targets) {
            (RecordObjective::Sft, [row], _) => lists.push(loss.imitate(&row.log_probs)),
            (
                RecordObjective::Dpo(keys),
                [chosen, rejected],
                [Target::Reference(of_chosen), Target::Reference(of_rejected)],
            ) => {
                let policy = [&chosen.log_probs[..], &rejected.log_probs];
                lists.extend(loss.prefer(keys, policy, [of_chosen, of_rejected]));
            }
            (
                RecordObjective::Distill(keys),
                [student],
                [Target::Teacher { width, logits, .. }],
            ) => {
                lists.push(loss.distil(keys, &student.log_probs, logits, *width));
            }
            _ => return Err(misfit()),
        }
    }
    let without_entropy =
        |log_probs: Vec<f32>| TokenValues { entropies: vec![0.0; log_probs.len()], log_probs };
    Ok(lists.into_iter().map(without_entropy).collect())
}

pub fn train(
    job: &Job<'_>,
    (setup, objective): (&Setup, RecordObjective<'_>),
    model: &mut dyn Engine,
    (step, batch): (Step, Digest),
) -> Result<Metrics, Failure> {
    let config = &setup.config;
    let (mut rows, mut targets, mut total) = (Vec::new(), Vec::new(), 0);
    for entry in job.get::<Batch>(batch)?.groups {
        let group: Group = job.get(entry.group)?;
        let reference = entry.reference.map(|blob| job.get(blob)).transpose()?;
        let lessons = entry.lessons.map(|blob| job.get(blob)).transpose()?;
        targets.extend(group_targets(&group, reference, lessons)?);
        rows.extend(group.sequences());
        total += count(objective, &group);
    }
    let mut loss = RecordLoss::new(objective, total);
    let rate = offline_learning_rate(setup, step);
    let settings = adamw_settings(config, &config.actor_train.training_args, rate);
    let norm = with_query(&rows, &targets, |query| {
        model.train(
            query,
            &mut |run, outputs| gradients(objective, &outputs, &targets[run], &mut loss),
            &settings,
        )
    })?;
    let mut metrics = loss.metrics(rate, norm);
    metrics.insert("actor/backward_steps".into(), 1.0);
    metrics.insert("actor/skipped_updates".into(), f64::from(!norm.is_finite()));
    Ok(metrics)
}

pub fn validate(
    job: &Job<'_>,
    actor: &mut Model,
    (frozen, known): (&mut FrozenModels, &mut ValidationCache),
    blobs: &[Digest],
) -> Result<Evaluation, Failure> {
    let config = job.assignment.config();
    let Some((_, objective)) = config.plan().records() else { return Err(job.misrouted()) };
    let total = blobs.iter().map(|&blob| Ok(count(objective, &job.get(blob)?)));
    let mut loss = RecordLoss::new(objective, total.sum::<Result<_, Failure>>()?);
    for chunk in blobs.chunks(VALIDATION_CHUNK) {
        job.check_cancelled()?;
        let (groups, key) =
            (fetch_groups(job, chunk)?, (chunk.to_vec(), config.distill.logits_topk));
        let targets =
            known.remove(&key).map_or_else(|| run_frozen_models(job, frozen, &groups), Ok)?;
        let rows = Vec::from_iter(groups.iter().flat_map(Group::sequences));
        let mut model = actor.engine(config, ModelRole::ActorTrain, Purpose::Scoring)?;
        with_query(&rows, &targets, |query| {
            model.score(query, &mut |run, outputs| {
                gradients(objective, &outputs, &targets[run], &mut loss).map(drop)
            })
        })?;
        if (1..=KEPT_WIDTH_MAX).contains(&config.distill.logits_topk) {
            known.insert(key, targets);
        }
    }
    Ok(loss.evaluation(blobs.len()))
}

fn run_frozen_models(
    job: &Job<'_>,
    frozen: &mut FrozenModels,
    groups: &[Group],
) -> Result<Vec<Target>, Failure> {
    let config = job.assignment.config();
    let references = config.reference_model().map(|_| frozen.reference(job, groups));
    let lessons = config.has_teachers().then(|| frozen.lessons(job, groups));
    let mut references = references.transpose()?.into_iter().flatten();
    let mut lessons = lessons.transpose()?.into_iter().flatten();
    let all = groups.iter().map(|group| group_targets(group, references.next(), lessons.next()));
    Ok(all.collect::<Result<Vec<_>, _>>()?.concat())
}
