//! Every group's verdicts, and where its texts lie.

use crate::sketch::{Sketch, fold_case};
use reroll_protocol::{Digest, Event, Group, Reason, Round, Verdict};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

#[derive(Default)]
pub struct Groups {
    pub rounds: BTreeMap<Round, RoundEntry>,
    pub domains: Names,
    components: Names,
    /// The groups that have not been read ahead of a search, the newest last.
    pub unsketched: Vec<(Round, u32)>,
}

#[derive(Default)]
pub struct RoundEntry {
    /// Shared, so that a search can read blobs without holding the index.
    pub groups: BTreeMap<u32, Arc<GroupEntry>>,
    pub batch: Option<Digest>,
}

#[derive(Clone)]
pub struct GroupEntry {
    pub round: Round,
    pub index: u32,
    pub domain: Arc<str>,
    pub blob: Digest,
    /// Empty until the group is scored.
    pub grades: Box<[Grade]>,
    /// Built when the group is first read, so that searches can skip it.
    pub sketch: OnceLock<Sketch>,
}

/// A [`Verdict`] in a fraction of its memory: a run has millions.
#[derive(Clone, Serialize)]
pub struct Grade {
    pub reason: Reason,
    /// NaN after a grader error, which is null in JSON.
    score: f32,
    reward: f32,
    components: Box<[(Arc<str>, f32)]>,
}

/// What a group's scores have in common. Only mixed groups teach GRPO.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    AllCorrect,
    NoneCorrect,
    Mixed,
}

/// Each name is stored once.
#[derive(Default, Serialize)]
pub struct Names(BTreeSet<Arc<str>>);

impl Names {
    fn intern(&mut self, name: &str) -> Arc<str> {
        self.0.get(name).cloned().unwrap_or_else(|| {
            let name = Arc::<str>::from(name);
            self.0.insert(name.clone());
            name
        })
    }
}

impl Groups {
    pub fn absorb(&mut self, event: &Event) {
        match event {
            Event::GroupsGenerated { round, groups, .. } => {
                self.unsketched.extend(groups.iter().map(|group| (*round, group.index)));
                let entries = &mut self.rounds.entry(*round).or_default().groups;
                for group in groups {
                    let entry = GroupEntry {
                        round: *round,
                        index: group.index,
                        domain: self.domains.intern(&group.domain),
                        blob: group.blob,
                        grades: Box::default(),
                        sketch: OnceLock::new(),
                    };
                    entries.insert(group.index, Arc::new(entry));
                }
            }
            Event::GroupScored { round, group, verdicts } => {
                let grades = verdicts.iter().map(|verdict| self.grade(verdict)).collect();
                let entry = self.rounds.get_mut(round).and_then(|it| it.groups.get_mut(group));
                if let Some(entry) = entry {
                    Arc::make_mut(entry).grades = grades;
                }
            }
            Event::AdvantagesComputed { step, batch, .. } => {
                self.rounds.entry(Round::train(*step)).or_default().batch = Some(*batch);
            }
            _ => {}
        }
    }

    pub fn get(&self, round: Round, index: u32) -> Option<&Arc<GroupEntry>> {
        self.rounds.get(&round)?.groups.get(&index)
    }

    fn grade(&mut self, verdict: &Verdict) -> Grade {
        let narrow = |number: Option<f64>| number.map_or(f32::NAN, |number| number as f32);
        let components = verdict.components.iter();
        Grade {
            reason: verdict.reason,
            score: narrow(verdict.score),
            reward: narrow(verdict.reward()),
            components: components
                .map(|(name, value)| (self.components.intern(name), *value as f32))
                .collect(),
        }
    }
}

impl GroupEntry {
    /// All the text of its `group` that a search looks at. It leaves the sketch of that.
    pub fn searched_text(&self, group: &Group) -> String {
        let responses = group.responses.iter().map(|response| response.text.as_str());
        let texts = [group.prompt.row_id.as_str(), &group.prompt.text].into_iter().chain(responses);
        let turns = group.episodes.iter().flat_map(|episode| &episode.turns);
        let texts = texts.chain(turns.flat_map(|turn| [&*turn.observation, &*turn.response]));
        let all = Vec::from_iter(texts.map(fold_case)).join("\0");
        self.sketch.get_or_init(|| Sketch::of(&all));
        all
    }

    pub fn scores(&self) -> impl Iterator<Item = f32> {
        self.grades.iter().map(|grade| grade.score).filter(|score| !score.is_nan())
    }

    pub fn mean_score(&self) -> Option<f32> {
        let count = self.scores().count();
        (count > 0).then(|| self.scores().sum::<f32>() / count as f32)
    }

    pub fn outcome(&self) -> Option<Outcome> {
        let correct = self.grades.iter().filter(|grade| grade.reason == Reason::Correct).count();
        match (correct, self.scores().count()) {
            (_, 0) => None,
            (0, _) => Some(Outcome::NoneCorrect),
            (correct, all) if correct == all => Some(Outcome::AllCorrect),
            _ => Some(Outcome::Mixed),
        }
    }
}
