//! Plays one episode, in as many attempts as it takes.

use crate::environment::{Aggregation, Call, Fault, Outcome};
use crate::factory::EnvFactory;
use crate::manager;
use reroll_config::{EnvKind, Manager};
use reroll_protocol::{Cue, Episode, EpisodeEnd, EpisodeId, Metrics, Move, Prompt};
use reroll_protocol::{Response, SEED_COLUMN, SUCCESS_METRIC, Turn, Words};
use std::collections::BTreeMap;

/// Limits an episode's metrics, since each becomes a curve for each tag.
const METRICS_MAX: usize = 32;
const METRIC_NAME_BYTES_MAX: usize = 64;
const CUT_NOTICE: &str = "\n[the rest is cut off]";

pub struct EpisodeRunner<'a> {
    pub id: EpisodeId,
    /// Unique among all runs.
    pub name: &'a str,
    pub prompt: &'a Prompt,
    pub factory: &'a dyn EnvFactory,
    pub call: &'a Call<'a>,
    /// Waits for the model's move. None if the context is full.
    pub policy: &'a dyn Fn(Cue) -> Result<Option<Move>, Fault>,
}

pub struct Finished {
    pub response: Response,
    pub episode: Episode,
    /// Why attempts failed.
    pub failures: Vec<String>,
}

#[derive(Default)]
struct Transcript {
    /// The current attempt's outcomes: that of `reset`, then one for each turn.
    outcomes: Vec<Outcome>,
    /// Each turn's input and the model's move, kept across attempts. A retry reuses a move as long
    /// as its input is the same, so a crash changes neither the episode nor the cohort's batches.
    moves: Vec<(Words, Option<Move>)>,
}

impl EpisodeRunner<'_> {
    /// None if the environment has no more data, or the episode was cancelled.
    pub fn play(&self) -> Option<Finished> {
        let (mut transcript, mut failures) = (Transcript::default(), Vec::new());
        let end = loop {
            transcript.outcomes.clear();
            match self.attempt(failures.len() as u32, &mut transcript) {
                Ok(end) => break end?,
                Err(Fault::Cancelled) => return None,
                Err(Fault::Broken(cause)) => {
                    failures.push(format!("{}: {cause}", self.prompt.row_id));
                    if failures.len() as u32 >= self.factory.settings().max_attempts {
                        break EpisodeEnd::Failed(cause);
                    }
                }
            }
        };
        let (response, episode) = self.record(transcript, end);
        Some(Finished { response, episode, failures })
    }

    fn attempt(
        &self,
        attempt: u32,
        transcript: &mut Transcript,
    ) -> Result<Option<EpisodeEnd>, Fault> {
        let (settings, semaphore, Transcript { outcomes, moves }) =
            (self.factory.settings(), self.factory.semaphore(), transcript);
        let mut env = self.factory.make(self.prompt, self.name, attempt);
        let seed = self.prompt.columns.get(SEED_COLUMN).and_then(|seed| seed.as_u64()).unwrap_or(0);
        let Some(first) = semaphore.run(|| env.reset(self.call, seed))? else {
            return Ok(None);
        };
        outcomes.push(self.bounded(first)?);
        for turn in 0..settings.max_steps {
            let made = moves[..turn].iter().flat_map(|(_, made)| made);
            let responses = Vec::from_iter(made.map(|made| made.response.text.as_str()));
            let words = manager::words(settings, outcomes, &responses).map_err(Fault::Broken)?;
            if moves.get(turn).is_none_or(|(asked, _)| *asked != words) {
                let made = (self.policy)(Cue {
                    episode: self.id,
                    tag: self.prompt.tag.clone(),
                    turn,
                    words: words.clone(),
                    max_new_tokens: settings.max_tokens_per_step,
                })?;
                moves.truncate(turn);
                moves.push((words, made));
            }
            let Some(made) = &moves[turn].1 else { return Ok(Some(EpisodeEnd::ContextFull)) };
            let outcome = self.bounded(semaphore.run(|| env.step(self.call, &made.spoken))?)?;
            if outcomes.push_mut(outcome).terminated {
                return Ok(Some(EpisodeEnd::Terminated));
            }
        }
        Ok(Some(EpisodeEnd::TurnLimit))
    }

    fn bounded(&self, mut outcome: Outcome) -> Result<Outcome, Fault> {
        if !outcome.reward.is_finite() {
            return Err(Fault::Broken(format!("its reward is {}", outcome.reward)));
        }
        let info = &mut outcome.info;
        let others = [&mut info.suffix, &mut info.action_content].into_iter().flatten();
        for text in others.chain([&mut outcome.observation]) {
            if let Some((end, _)) =
                text.char_indices().nth(self.factory.settings().max_observation_chars)
            {
                text.replace_range(end.., CUT_NOTICE);
            }
        }
        Ok(outcome)
    }

    fn record(&self, transcript: Transcript, end: EpisodeEnd) -> (Response, Episode) {
        let (settings, Transcript { outcomes, moves }) = (self.factory.settings(), transcript);
        let (mut whole, mut turns) = (Response::default(), Vec::new());
        let moves = moves.into_iter().flat_map(|(_, made)| made);
        for ([before, after], Move { prompt_ids, response, .. }) in
            outcomes.array_windows().zip(moves)
        {
            whole.append(&response);
            turns.push(Turn {
                observation: manager::state(settings, before),
                prompt_ids,
                tokens: response.ids.len(),
                response: response.text,
                finish: response.finish,
                action: after.info.action_content.clone(),
                reward: after.reward,
                call: None,
            });
        }
        let mut metrics = aggregate(outcomes.get(1..).unwrap_or_default());
        // An episode that was spent on tools never made a move, whatever they earned.
        if matches!(settings.kind(), Some(EnvKind::FrozenLake | EnvKind::Sokoban | EnvKind::Math)) {
            metrics.entry(SUCCESS_METRIC.into()).or_default();
        }
        let episode = Episode {
            member: self.id.member,
            is_stepwise: settings.manager() != Some(Manager::Trajectory),
            turns,
            final_observation: outcomes.last().map(|it| it.observation.clone()).unwrap_or_default(),
            end,
            metrics,
            verdict: None,
        };
        (whole, episode)
    }
}

/// Reduces each metric to one value, over the turns that report it.
fn aggregate(turns: &[Outcome]) -> Metrics {
    let mut modes = BTreeMap::from([(SUCCESS_METRIC, Aggregation::Last)]);
    let mut values = BTreeMap::<&str, Vec<f64>>::new();
    for Outcome { info, .. } in turns {
        modes.extend(info.metrics_agg_mode.iter().map(|(name, mode)| (name.as_str(), *mode)));
        for name in info.metrics.keys().filter(|name| name.len() <= METRIC_NAME_BYTES_MAX) {
            if let Some(value) = info.metric(name) {
                values.entry(name).or_default().push(value);
            }
        }
    }
    let mut names = Vec::from_iter(values.keys().copied());
    names.sort_by_key(|name| *name != SUCCESS_METRIC);
    let one = |name: &str| {
        let (values, all) = (&values[name], values[name].iter().copied());
        let value = match modes.get(name).unwrap_or(&Aggregation::Mean) {
            Aggregation::Mean => all.sum::<f64>() / values.len() as f64,
            Aggregation::Sum => all.sum(),
            Aggregation::Min => all.fold(f64::INFINITY, f64::min),
            Aggregation::Max => all.fold(f64::NEG_INFINITY, f64::max),
            Aggregation::First => values[0],
            Aggregation::Last => values[values.len() - 1],
        };
        (name.to_owned(), value)
    };
    let actions = ("num_actions".to_owned(), turns.len() as f64);
    names.into_iter().take(METRICS_MAX).map(one).chain([actions]).collect()
}
