//! An agentic run's scores, batch and metrics.

use crate::batch::{per_response, with_rows};
use crate::read_group;
use crate::report::Report;
use crate::tally::{Tally, ranges};
use reroll_algorithms::{Played, PlayedTurn, Summary, adjusted_row_count, episode_advantages};
use reroll_config::AdvantagePlan;
use reroll_protocol::{Batch, Carry, Digest, Episode, Event, Failure};
use reroll_protocol::{Group, GroupRef, Job, Metrics, Round, ScoredGroup, Turn};
use std::collections::BTreeMap;

pub fn score(job: &Job<'_>, round: Round, group: &GroupRef) -> Result<Vec<Event>, Failure> {
    let Group { prompt, episodes, .. } = job.get(group.blob)?;
    let failed = episodes.iter().find_map(Episode::failure).map(|cause| Event::TaskFailed {
        step: round.step,
        task: job.assignment.task.to_string(),
        reason: format!("an episode of {:.200} is masked: {cause:.1000}", prompt.row_id),
    });
    let verdicts = episodes.iter().map(Episode::verdict).collect();
    let scored = Event::GroupScored { round, group: group.index, verdicts };
    Ok(failed.into_iter().chain([scored]).collect())
}

/// An agentic step's batch. Unlike RLVR's domains, tags are normalised and whitened together.
pub fn build(
    job: &Job<'_>,
    plan: AdvantagePlan<'_>,
    groups: &[ScoredGroup],
    carry: &mut Carry,
) -> Result<(Batch, Metrics), Failure> {
    let (config, step) = (job.assignment.config(), job.assignment.task.round().step);
    let (mut played, mut tallies) = (Vec::new(), BTreeMap::<&str, Tally>::new());
    let (mut statistics, mut rows) = (EpisodeStatistics::default(), 0);
    for (position, scored) in groups.iter().enumerate() {
        let group = read_group(job, scored)?;
        tallies.entry(&scored.group.domain).or_default().add_group(step, &group, &scored.verdicts);
        statistics.add(&group);
        rows += group.episodes.iter().flat_map(Episode::rows).count();
        for (episode, lists) in group.episodes.iter().zip(per_response(job, scored, &group)?) {
            let turn = |turn: &Turn| PlayedTurn {
                tokens: turn.tokens,
                reward: turn.reward,
                state: Digest::of(turn.observation.as_bytes()),
            };
            played.push(Played {
                group: position,
                tag: group.prompt.tag.clone(),
                score: lists.grade.map(|grade| grade.reward),
                turns: episode.turns.iter().map(turn).collect(),
                log_ratios: lists.log_ratios,
                values: lists.values,
                teachers: lists.teachers,
            });
        }
    }
    if played.is_empty() {
        return Err(Failure::invalid(format!(
            "step {step} has no episode: every `reset` gave the observation None, which means that there is no more data"
        )));
    }
    let result = episode_advantages(plan, &played, carry)?;
    let (mut outcomes, mut returns) = (result.rows.into_iter(), result.returns.into_iter());
    let filled = groups.iter().map(|scored| with_rows(scored, &mut outcomes, &mut returns));
    let batch = Batch { groups: filled.collect() };

    let (mut report, mut whole_step) = (Report::default(), Tally::default());
    for (tag, tally) in &tallies {
        whole_step.merge(tally);
        let own =
            tally.step_metrics().into_iter().map(|(name, value)| (format!("{tag}/{name}"), value));
        report.add_if_room(own);
    }
    report.add_if_room(statistics.of_environments(""));
    whole_step.add_summaries(&result.summaries);
    let mut overall = whole_step.step_metrics();
    overall.extend(result.metrics.into_iter().chain(statistics.of_rows(config.trains_on_turns())));
    let adjusted = adjusted_row_count(config, rows);
    let counts = [
        ("system/samples", adjusted),
        ("system/batch_add_count", adjusted.saturating_sub(rows)),
        ("system/batch_remove_count", rows.saturating_sub(adjusted)),
    ];
    overall.extend(counts.map(|(name, count)| (name.to_owned(), count as f64)));
    Ok((batch, report.finish(overall)))
}

/// Statistics of the episodes that have a score, reported under ROLL's metric names.
#[derive(Default)]
pub struct EpisodeStatistics {
    environments: BTreeMap<String, Summary>,
    scores: Summary,
    /// For each tag, the summary of its groups' mean scores.
    scores_by_tag: BTreeMap<String, Summary>,
    lengths: BTreeMap<&'static str, Summary>,
    state_sizes: Summary,
}

impl EpisodeStatistics {
    pub fn add(&mut self, group: &Group) {
        let (tag, mut scores) = (&group.prompt.tag, Summary::default());
        let mut states = BTreeMap::<&str, f64>::new();
        for episode in &group.episodes {
            let Some(score) = episode.verdict().score else { continue };
            scores.add(score);
            let own = episode.metrics.iter().map(|(name, value)| (format!("{tag}/{name}"), *value));
            for (name, value) in own.chain([("response_length".into(), episode.response_length())])
            {
                self.environments.entry(name).or_default().add(value);
            }
            for turns in episode.rows() {
                let (sampled, prompt) = (turns.iter().map(|it| it.tokens), &turns[0].prompt_ids);
                let later = turns[1..].iter().map(|turn| turn.prompt_ids.len());
                for (name, tokens) in [
                    ("response_length", sampled.clone().sum()),
                    ("prompt_length", prompt.len()),
                    ("non_prompt_length", sampled.chain(later).sum()),
                ] {
                    self.lengths.entry(name).or_default().add(tokens as f64);
                }
                *states.entry(&turns[0].observation).or_default() += 1.0;
            }
        }
        states.into_values().for_each(|size| self.state_sizes.add(size));
        self.scores.merge(&scores);
        if let Some(mean) = scores.mean() {
            self.scores_by_tag.entry(tag.clone()).or_default().add(mean);
        }
    }

    fn of_environments(&self, prefix: &str) -> Metrics {
        let mean =
            |(name, values): (_, &Summary)| Some((format!("{prefix}env/{name}"), values.mean()?));
        self.environments.iter().filter_map(mean).collect()
    }

    fn of_rows(&self, has_states: bool) -> Metrics {
        let mut metrics = Metrics::from_iter(ranges("rollout/score".into(), &self.scores));
        for (name, lengths) in &self.lengths {
            let named = ["rollout", "tokens"].map(|family| format!("{family}/{name}"));
            metrics.extend(named.into_iter().flat_map(|name| ranges(name, lengths)));
        }
        let states = ranges("system/state_batch_size".into(), &self.state_sizes);
        metrics.extend(states.filter(|_| has_states));
        metrics
    }

    /// The metrics of a validation round. They are empty unless the run is agentic.
    pub fn of_validation(&self) -> Metrics {
        let mut metrics = self.of_environments("val/");
        metrics.extend(ranges("val/score".into(), &self.scores));
        for (tag, scores) in &self.scores_by_tag {
            metrics.extend(ranges(format!("val/{tag}/score"), scores));
        }
        metrics
    }
}
