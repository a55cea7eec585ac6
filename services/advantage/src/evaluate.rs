//! The summary of a validation round.

use crate::report::Report;
use crate::tally::{CORRECT, CUT_OFF, RESPONSE_LENGTH, SCORE, Tally};
use crate::{episodes::EpisodeStatistics, read_group};
use reroll_config::Config;
use reroll_protocol::{Evaluation, Failure, Group, Job, Metrics, Sample, ScoredGroup};
use std::cmp::Reverse;
use std::collections::BTreeMap;

const SAMPLE_CHARS_MAX: usize = 1000;

pub fn summarise(job: &Job<'_>, groups: &[ScoredGroup]) -> Result<Evaluation, Failure> {
    let step = job.assignment.task.round().step;
    let mut by_tag: BTreeMap<String, Tally> = BTreeMap::new();
    let (mut sample, mut episodes) = (None, EpisodeStatistics::default());
    for scored in groups {
        let mut group = read_group(job, scored)?;
        if sample.is_none() {
            group.prompt.load_columns(job.blobs)?;
            sample = first_response(job.assignment.config(), &group, scored);
        }
        if job.assignment.config().plan().environments().is_some() {
            episodes.add(&group);
        }
        let tally = by_tag.entry(group.prompt.tag.clone()).or_default();
        tally.add_group(step, &group, &scored.verdicts);
    }
    let mut all = Tally::default();
    by_tag.values().for_each(|tally| all.merge(tally));

    // Should room run out, the largest tags are the ones to keep.
    let mut tags: Vec<_> = by_tag.iter().filter(|(tag, _)| !tag.is_empty()).collect();
    tags.sort_by_key(|(_, tally)| Reverse(tally.graded()));
    let mut report = Report::default();
    report.add_if_room(episodes.of_validation());
    tags.into_iter().for_each(|(tag, tally)| report.add_if_room(scores(tag, tally)));

    let mut overall = scores("all", &all);
    overall.extend(all.verdict_metrics().map(|(name, count)| (format!("val_{name}"), count)));
    overall.extend(all.mean(CUT_OFF).map(|share| (format!("val_{CUT_OFF}"), share)));
    overall.extend(
        all.mean(RESPONSE_LENGTH).map(|mean| (format!("val_{RESPONSE_LENGTH}/mean"), mean)),
    );
    Ok(Evaluation {
        responses: all.graded() as u64,
        accuracy: all.mean(CORRECT).unwrap_or(0.0),
        cut_off_rate: all.mean(CUT_OFF).unwrap_or(0.0),
        loss: None,
        metrics: report.finish(overall),
        sample: sample.unwrap_or_default(),
    })
}

fn scores(tag: &str, tally: &Tally) -> Metrics {
    let named = |(name, source)| Some((format!("{name}/{tag}/mean"), tally.mean(source)?));
    [("val_correct", CORRECT), ("val_score", SCORE)].into_iter().filter_map(named).collect()
}

fn first_response(config: &Config, group: &Group, scored: &ScoredGroup) -> Option<Sample> {
    let cut = |text: &str| text.chars().take(SAMPLE_CHARS_MAX).collect();
    Some(Sample {
        question: cut(&group.prompt.question(config)),
        response: cut(&group.responses.first()?.text),
        score: scored.verdicts.first()?.usable_score(),
        is_won: group.episodes.first().map(|_| group.is_correct(&scored.verdicts[0])),
    })
}
