//! Two logged validations, paired by row. Pairing takes the rows' own difficulty out of the noise.

use crate::{read_log, runs::differing_keys};
use anyhow::{Result, bail};
use reroll_algorithms::{Estimate, interval};
use reroll_config::Config;
use reroll_journal::FileBlobs;
use reroll_protocol::*;
use serde::Serialize;
use serde_json::Value;
use std::collections::BTreeMap;

/// An id alone names a line of a file, which may have been edited.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Row {
    pub row_id: String,
    pub question: String,
    pub ground_truth: String,
}

/// One validation of a run.
pub struct Validated {
    step: Step,
    config: Config,
    scores: BTreeMap<Row, Vec<f64>>,
}

#[derive(Serialize)]
pub struct Comparison {
    pub steps: [Step; 2],
    /// Both values of each key that differs.
    pub config: BTreeMap<String, [Value; 2]>,
    /// How many rows both have a score for. The figures are over these.
    pub rows: usize,
    /// How many only one has a score for.
    pub unpaired: usize,
    pub scores: [f64; 2],
    /// The second's mean score less the first's.
    pub difference: f64,
    /// At 95%, over rows.
    pub interval: Option<[f64; 2]>,
    /// The rows that the second scores higher on.
    pub won: Vec<Paired>,
    pub lost: Vec<Paired>,
}

#[derive(Serialize)]
pub struct Paired {
    #[serde(flatten)]
    pub row: Row,
    pub scores: [f64; 2],
}

impl Validated {
    /// The validation after `step` steps, or the latest.
    pub fn read(folder: &RunFolder, step: Option<Step>) -> Result<Self> {
        let (mut steps, mut found) = (Vec::new(), None);
        let folded = read_log(folder, |state, record| {
            if let (Some(state), Event::Evaluated { step: at, .. }) = (state, &record.event) {
                steps.push(at.to_string());
                if step.is_none_or(|step| step == *at) {
                    found = Some((*at, state.scored_groups(Round::validation(*at))));
                }
            }
            Ok(())
        })?;
        let (state, run) = (folded.whole()?, folder.0.display());
        let refuse = |why: String| Failure::invalid(format!("{run} {why}"));
        let Some((step, groups)) = found else {
            bail!(refuse(match step.filter(|_| !steps.is_empty()) {
                Some(step) => format!("was validated after {} steps, not {step}", steps.join(", ")),
                None => "has no validation".to_owned(),
            }));
        };
        let (blobs, config) = (FileBlobs(folder.clone()), state.setup_at(step).config.clone());
        let mut scores = BTreeMap::<_, Vec<_>>::new();
        for scored in groups {
            let mut prompt = Group::load(&blobs, scored.group.blob)?.prompt;
            prompt.load_columns(&blobs)?;
            let question = prompt.question(&config);
            let row = Row { row_id: prompt.row_id, question, ground_truth: prompt.ground_truth };
            let usable = scored.verdicts.iter().filter_map(Verdict::usable_score);
            scores.entry(row).or_default().extend(usable);
        }
        scores.retain(|_, scores| !scores.is_empty());
        if scores.is_empty() {
            bail!(refuse(match state.parent() {
                Some((_, forked)) if step < *forked => {
                    format!(
                        "inherited its validation after {step} steps: compare its parent at @{step}"
                    )
                }
                _ => format!("has no scores by row after {step} steps; a loss cannot be compared"),
            }));
        }
        Ok(Self { step, config: state.config_behind(step).clone(), scores })
    }
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    Estimate::of(values).mean.unwrap_or_default()
}

impl Comparison {
    pub fn of(first: Validated, second: Validated) -> Result<Self, Failure> {
        let pair = |(row, scores): (&Row, &Vec<f64>)| {
            let both = [scores, second.scores.get(row)?];
            Some(Paired { row: row.clone(), scores: both.map(|it| mean(it.iter().copied())) })
        };
        let mut pairs = Vec::from_iter(first.scores.iter().filter_map(pair));
        if pairs.is_empty() {
            return Err(Failure::invalid("the two validations have no row in common"));
        }
        let gain = |pair: &Paired| pair.scores[1] - pair.scores[0];
        pairs.sort_by(|a, b| gain(b).abs().total_cmp(&gain(a).abs()));
        let (gains, rows) = (Vec::from_iter(pairs.iter().map(gain)), pairs.len());
        let scores = [0, 1].map(|side| mean(pairs.iter().map(|pair| pair.scores[side])));
        let changed = pairs.into_iter().filter(|pair| gain(pair) != 0.0);
        let (won, lost) = changed.partition(|pair| gain(pair) > 0.0);
        let configs = [first.config, second.config];
        let values = |key: String| {
            let values = configs.each_ref().map(|config| config.get(&key));
            (key, values)
        };
        Ok(Self {
            steps: [first.step, second.step],
            config: differing_keys(&configs).into_iter().map(values).collect(),
            rows,
            unpaired: first.scores.len() + second.scores.len() - 2 * rows,
            scores,
            difference: mean(gains.iter().copied()),
            interval: interval(&gains),
            won,
            lost,
        })
    }
}
