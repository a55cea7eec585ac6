//! Statistics of scored groups, which add up from domains or tags to the whole round.

use reroll_algorithms::Summary;
use reroll_protocol::{Finish, Group, Metrics, Reason, Step, Verdict};
use std::collections::BTreeMap;

pub const SCORE: &str = "critic/score";
pub const RESPONSE_LENGTH: &str = "token/response_length";
pub const CORRECT: &str = "critic/correct/mean";
pub const CUT_OFF: &str = "token/cut_off_ratio";

const REASONS: [Reason; 5] =
    [Reason::Correct, Reason::Wrong, Reason::NoAnswer, Reason::OverBudget, Reason::GraderError];

/// A response whose grader failed enters only the counts of verdicts and of generated tokens.
#[derive(Default)]
pub struct Tally {
    /// Reported as `NAME/mean`, `NAME/max` and `NAME/min`.
    ranges: BTreeMap<&'static str, Summary>,
    /// Reported as their mean.
    means: BTreeMap<&'static str, Summary>,
    counts: BTreeMap<&'static str, usize>,
    verdicts: BTreeMap<Reason, usize>,
    components: BTreeMap<String, Summary>,
}

/// The metrics `NAME/mean`, `NAME/max` and `NAME/min`.
pub fn ranges(name: String, summary: &Summary) -> impl Iterator<Item = (String, f64)> {
    summary.reductions().map(move |(how, value)| (format!("{name}/{how}"), value))
}

impl Tally {
    pub fn add_group(&mut self, step: Step, group: &Group, verdicts: &[Verdict]) {
        let age = step.0.saturating_sub(group.policy.0) as f64;
        let (mut graded, mut correct) = (0, 0);
        for (index, (response, verdict)) in group.responses.iter().zip(verdicts).enumerate() {
            let episode = group.episodes.get(index);
            let first_turn = episode.and_then(|episode| episode.turns.first());
            let prompt_length =
                first_turn.map_or(&group.prompt.ids, |it| &it.prompt_ids).len() as f64;
            *self.counts.entry("token/response_tokens").or_default() += response.ids.len();
            let score = verdict.usable_score();
            let reason = score.map_or(Reason::GraderError, |_| verdict.reason);
            *self.verdicts.entry(reason).or_default() += 1;
            let Some(score) = score else { continue };
            graded += 1;
            correct += usize::from(group.is_correct(verdict));
            for (name, value) in &verdict.components {
                self.components.entry(name.clone()).or_default().add(*value);
            }

            let length = response.ids.len() as f64;
            for (name, value) in [
                (SCORE, score),
                ("token/prompt_length", prompt_length),
                (RESPONSE_LENGTH, length),
                ("token/total_length", prompt_length + length),
            ] {
                self.ranges.entry(name).or_default().add(value);
            }
            if let Some(episode) =
                episode.filter(|_| first_turn.is_some_and(|it| it.call.is_some()))
            {
                self.ranges.entry("episode/calls").or_default().add(episode.turns.len() as f64);
                self.ranges.entry("episode/rows").or_default().add(episode.rows().count() as f64);
            }
            let is_cut_off = response.finish == Finish::Length;
            *self.counts.entry("token/total_response_length/clip").or_default() +=
                usize::from(is_cut_off);
            self.add_share(CUT_OFF, is_cut_off);
            self.add_share(CORRECT, group.is_correct(verdict));
            self.means.entry("scheduler/off_policy_ratio").or_default().add(age);
        }
        if group.responses.len() > 1 && graded > 0 {
            self.add_share("group/all_correct_groups_ratio", correct == graded);
            self.add_share("group/all_incorrect_groups_ratio", correct == 0);
            self.add_share("group/mixed_groups_ratio", 0 < correct && correct < graded);
        }
    }

    fn add_share(&mut self, name: &'static str, holds: bool) {
        self.means.entry(name).or_default().add(u8::from(holds).into());
    }

    pub fn add_summaries(&mut self, summaries: &BTreeMap<&'static str, Summary>) {
        summaries.iter().for_each(|(name, more)| self.ranges.entry(name).or_default().merge(more));
    }

    pub fn merge(&mut self, other: &Self) {
        self.add_summaries(&other.ranges);
        other.means.iter().for_each(|(name, more)| self.means.entry(name).or_default().merge(more));
        other.counts.iter().for_each(|(name, more)| *self.counts.entry(name).or_default() += more);
        for (name, more) in &other.components {
            self.components.entry(name.clone()).or_default().merge(more);
        }
        for (reason, more) in &other.verdicts {
            *self.verdicts.entry(*reason).or_default() += more;
        }
    }

    /// The number of responses that have a score.
    pub fn graded(&self) -> usize {
        self.ranges.get(SCORE).map_or(0, Summary::count)
    }

    /// None when no response has a score.
    pub fn mean(&self, name: &str) -> Option<f64> {
        self.ranges.get(name).or(self.means.get(name))?.mean()
    }

    /// Each component's mean, and the count of every reason, so that a curve does not break off
    /// where it is 0.
    pub fn verdict_metrics(&self) -> impl Iterator<Item = (String, f64)> {
        let components = self.components.iter().filter_map(|(name, summary)| {
            Some((format!("reward/component/{name}/mean"), summary.mean()?))
        });
        let counts = REASONS.into_iter().map(|reason| {
            let count = self.verdicts.get(&reason).copied().unwrap_or(0);
            (format!("reward/verdict/{}", reason.name()), count as f64)
        });
        counts.chain(components)
    }

    pub fn step_metrics(&self) -> Metrics {
        let mut metrics: Metrics = self.verdict_metrics().collect();
        metrics.extend(self.ranges.iter().flat_map(|(name, s)| ranges(name.to_string(), s)));
        metrics.extend(self.means.iter().flat_map(|(name, s)| Some((name.to_string(), s.mean()?))));
        metrics.extend(self.counts.iter().map(|(name, count)| (name.to_string(), *count as f64)));
        metrics
    }
}
