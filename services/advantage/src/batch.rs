//! A step's batch, its metrics, and what it leaves for the next step.

use crate::report::Report;
use crate::tally::Tally;
use crate::{malformed, read_group};
use reroll_algorithms::{Grade, Scored, Teacher, domain_advantages};
use reroll_config::{AdvantagePlan, Config};
use reroll_protocol::{Batch, BatchGroup, BatchRow, Carry, Failure, Group, Job, LogProbs};
use reroll_protocol::{CriticTargets, Digest, Lesson, Lessons, Metrics, ScoredGroup};
use std::collections::BTreeSet;

pub fn build(
    job: &Job<'_>,
    plan: AdvantagePlan<'_>,
    groups: &[ScoredGroup],
    rejected: u32,
    carry: &mut Carry,
) -> Result<(Batch, Metrics), Failure> {
    let (config, step) = (job.assignment.config(), job.assignment.task.round().step);
    let mut batch = Batch { groups: groups.iter().map(without_rows).collect() };
    let mut report = Report::default();
    let mut whole_step = Tally::default();
    for domain in domain_order(config, groups) {
        let members = || groups.iter().enumerate().filter(|(_, g)| g.group.domain == domain);
        let mut tally = Tally::default();
        let mut responses = Vec::new();
        for (_, scored) in members() {
            let group = read_group(job, scored)?;
            tally.add_group(step, &group, &scored.verdicts);
            responses.push(per_response(job, scored, &group)?);
        }
        let result = domain_advantages(plan, domain, responses, carry)?;
        let (mut rows, mut returns) = (result.rows.into_iter(), result.returns.into_iter());
        for (position, scored) in members() {
            batch.groups[position] = with_rows(scored, &mut rows, &mut returns);
        }
        tally.add_summaries(&result.summaries);
        whole_step.merge(&tally);
        let metrics = tally.step_metrics().into_iter().chain(result.metrics);
        report.add_if_room(metrics.map(|(name, value)| (format!("{domain}/{name}"), value)));
    }
    let mut overall = whole_step.step_metrics();
    let keeps_none = batch.groups.iter().flat_map(|group| &group.rows).all(|row| !row.kept);
    overall.insert("mask/final_mask_sum_eq_0".into(), u8::from(keeps_none).into());
    if config.filters_queries() {
        let unfilled = groups.iter().filter(|scored| scored.rejected).count();
        overall.insert("scheduler/rejected_groups".into(), rejected.into());
        overall.insert("scheduler/unfilled_groups".into(), unfilled as f64);
    }
    Ok((batch, report.finish(overall)))
}

pub fn without_rows(scored: &ScoredGroup) -> BatchGroup {
    BatchGroup {
        group: scored.group.blob,
        reference: scored.reference,
        rows: Vec::new(),
        critic: None,
        lessons: scored.lessons,
    }
}

/// Takes the group's share from the front of `rows` and, if it has a critic's values, of `returns`.
pub fn with_rows(
    scored: &ScoredGroup,
    rows: &mut impl Iterator<Item = BatchRow>,
    returns: &mut impl Iterator<Item = Vec<f32>>,
) -> BatchGroup {
    let size = scored.verdicts.len();
    let targets = |values| CriticTargets { values, returns: returns.take(size).collect() };
    BatchGroup {
        rows: rows.take(size).collect(),
        critic: scored.values.map(targets),
        ..without_rows(scored)
    }
}

/// The domains that have groups, in quota order. A replay's overrides may leave some of them
/// without a quota, and those come last.
fn domain_order<'a>(config: &Config, groups: &'a [ScoredGroup]) -> Vec<&'a str> {
    let mut left: BTreeSet<&str> = groups.iter().map(|g| g.group.domain.as_str()).collect();
    let quotas = config.domain_quotas();
    let mut order: Vec<&str> =
        quotas.iter().flat_map(|(name, _)| left.take(name.as_str())).collect();
    order.extend(left);
    order
}

pub fn per_response(
    job: &Job<'_>,
    scored: &ScoredGroup,
    group: &Group,
) -> Result<Vec<Scored>, Failure> {
    let config = job.assignment.config();
    if scored.reference.is_none()
        && config.advantages.add_token_level_kl
        && config.advantages.init_kl_coef > 0.0
    {
        return Err(malformed(job, scored, "has no reference log-probs for the KL penalty"));
    }
    let lengths = || group.responses.iter().map(|response| response.ids.len());
    if !lengths().eq(group.responses.iter().map(|response| response.log_probs.len())) {
        return Err(malformed(job, scored, "has sampler log-probs that do not match its tokens"));
    }
    let fits = |lists: &LogProbs| lengths().eq(lists.0.iter().map(Vec::len));
    let per_token = |blob: Option<Digest>, what: &str| {
        let lists = blob.map(|digest| job.get::<LogProbs>(digest)).transpose()?;
        if lists.as_ref().is_some_and(|lists| !fits(lists)) {
            let why = format!("has {what} that do not match its tokens");
            return Err(malformed(job, scored, &why));
        }
        Ok(lists)
    };
    let reference = per_token(scored.reference, "reference log-probs")?;
    let values = per_token(scored.values, "critic's values")?;
    let lessons = scored.lessons.map(|blob| job.get::<Lessons>(blob)).transpose()?;
    let mut teachers = Vec::new();
    for (name, lesson) in lessons.unwrap_or_default().0 {
        match (config.teacher.get(&name), lesson) {
            (Some(teacher), Lesson::LogProbs(lists)) if fits(&lists) => {
                teachers.push((teacher.opd_kl_coef, lists))
            }
            _ => {
                let why = format!("has no fitting log-probs of the teacher {name}");
                return Err(malformed(job, scored, &why));
            }
        }
    }
    let log_ratios = |index: usize, lists: &LogProbs| {
        let pairs = group.responses[index].log_probs.iter().zip(&lists.0[index]);
        pairs.map(|(sampler, frozen)| sampler - frozen).collect()
    };
    let responses = group.responses.iter().zip(&scored.verdicts).enumerate();
    let responses = responses.map(|(index, (response, verdict))| Scored {
        tokens: response.ids.len(),
        grade: verdict
            .usable_score()
            .zip(verdict.reward())
            .map(|(score, reward)| Grade { score, reward }),
        log_ratios: reference.as_ref().map(|lists| log_ratios(index, lists)),
        values: values.as_ref().map(|lists| lists.0[index].clone()),
        teachers: teachers
            .iter()
            .map(|(kl_coef, lists)| Teacher {
                kl_coef: *kl_coef,
                log_ratios: log_ratios(index, lists),
            })
            .collect(),
        rejected: scored.rejected,
    });
    Ok(responses.collect())
}
