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
/// Wider lessons take too much memory to keep.
const KEPT_WIDTH_MAX: usize = 256;

/// What a frozen model made of one row.
#[derive(Clone)]
pub enum Guide {
    None,
    Reference(Vec<f32>),
    Teacher { width: usize, ids: Vec<u32>, logits: Vec<f32> },
}

/// The guides of validation, which never change, by their groups and `logits_topk`.
pub type KnownGuides = HashMap<(Vec<Digest>, usize), Vec<Guide>>;

fn misfit() -> Failure {
    Failure::fatal("the reference's or the teacher's outputs do not fit their records")
}

/// One for each of the group's rows.
fn guides(
    group: &Group,
    reference: Option<LogProbs>,
    lessons: Option<Lessons>,
) -> Result<Vec<Guide>, Failure> {
    let lengths = || group.responses.iter().map(|response| response.ids.len());
    match (reference, lessons.and_then(|lessons| lessons.0.into_values().next())) {
        (Some(LogProbs(lists)), None) if lengths().eq(lists.iter().map(Vec::len)) => {
            Ok(lists.into_iter().map(Guide::Reference).collect())
        }
        (None, Some(Lesson::Likeliest { width, ids, logits }))
            if width > 0
                && lengths().map(|len| len * width).eq([ids.len()])
                && ids.len() == logits.len() =>
        {
            Ok(vec![Guide::Teacher { width, ids, logits }])
        }
        (None, None) => Ok(vec![Guide::None; group.sequences().len()]),
        _ => Err(misfit()),
    }
}

/// What the loss is a mean over.
fn count(objective: RecordObjective<'_>, group: &Group) -> usize {
    match objective {
        RecordObjective::Dpo(_) => 1,
        _ => group.responses.iter().map(|response| response.ids.len()).sum(),
    }
}

/// Gives `compute` the query for these rows. With a teacher it asks for each label, and then for the
/// teacher's ids there.
fn with_query<T>(rows: &[Sequence], guides: &[Guide], compute: impl FnOnce(Query) -> T) -> T {
    let asked = |(row, guide): (&Sequence, &Guide)| {
        let Guide::Teacher { width, ids, .. } = guide else { return None };
        let tokens = row.ids[row.spans[0].clone()].iter().zip(ids.chunks(*width));
        Some(tokens.flat_map(|(label, ids)| [label].into_iter().chain(ids)).copied().collect())
    };
    let ids: Vec<Vec<u32>> = rows.iter().zip(guides).filter_map(asked).collect();
    let choices = match guides.first() {
        Some(Guide::Teacher { width, .. }) => Some(Choices { width: width + 1, ids: &ids }),
        _ => None,
    };
    compute(Query { rows: &Vec::from_iter(rows), choices, temperature: 1.0 })
}

fn gradients(
    objective: RecordObjective<'_>,
    outputs: &[TokenValues],
    guides: &[Guide],
    loss: &mut RecordLoss,
) -> Result<Vec<TokenValues>, Failure> {
    let mut lists = Vec::new();
    let size = if let RecordObjective::Dpo(_) = objective { 2 } else { 1 };
    for (rows, guides) in outputs.chunks(size).zip(guides.chunks(size)) {
        match (objective, rows, guides) {
            (RecordObjective::Sft, [row], _) => lists.push(loss.imitate(&row.log_probs)),
            (
                RecordObjective::Dpo(keys),
                [chosen, rejected],
                [Guide::Reference(of_chosen), Guide::Reference(of_rejected)],
            ) => {
                let policy = [&chosen.log_probs[..], &rejected.log_probs];
                lists.extend(loss.prefer(keys, policy, [of_chosen, of_rejected]));
            }
            (RecordObjective::Distill(keys), [student], [Guide::Teacher { width, logits, .. }]) => {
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
    let (mut rows, mut guided, mut total) = (Vec::new(), Vec::new(), 0);
    for entry in job.get::<Batch>(batch)?.groups {
        let group: Group = job.get(entry.group)?;
        let reference = entry.reference.map(|blob| job.get(blob)).transpose()?;
        let lessons = entry.lessons.map(|blob| job.get(blob)).transpose()?;
        guided.extend(guides(&group, reference, lessons)?);
        rows.extend(group.sequences());
        total += count(objective, &group);
    }
    let mut loss = RecordLoss::new(objective, total);
    let rate = offline_learning_rate(setup, step);
    let settings = adamw_settings(config, &config.actor_train.training_args, rate);
    let norm = with_query(&rows, &guided, |query| {
        model.train(
            query,
            &mut |run, outputs| gradients(objective, &outputs, &guided[run], &mut loss),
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
    (frozen, known): (&mut FrozenModels, &mut KnownGuides),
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
        let guided = known.remove(&key).map_or_else(|| fresh_guides(job, frozen, &groups), Ok)?;
        let rows = Vec::from_iter(groups.iter().flat_map(Group::sequences));
        let mut model = actor.engine(config, ModelRole::ActorTrain, Purpose::Scoring)?;
        with_query(&rows, &guided, |query| {
            model.score(query, &mut |run, outputs| {
                gradients(objective, &outputs, &guided[run], &mut loss).map(drop)
            })
        })?;
        if (1..=KEPT_WIDTH_MAX).contains(&config.distill.logits_topk) {
            known.insert(key, guided);
        }
    }
    Ok(loss.evaluation(blobs.len()))
}

fn fresh_guides(
    job: &Job<'_>,
    frozen: &mut FrozenModels,
    groups: &[Group],
) -> Result<Vec<Guide>, Failure> {
    let config = job.assignment.config();
    let references = config.reference_model().map(|_| frozen.reference(job, groups));
    let lessons = config.has_teachers().then(|| frozen.lessons(job, groups));
    let mut references = references.transpose()?.into_iter().flatten();
    let mut lessons = lessons.transpose()?.into_iter().flatten();
    let all = groups.iter().map(|group| guides(group, references.next(), lessons.next()));
    Ok(all.collect::<Result<Vec<_>, _>>()?.concat())
}
