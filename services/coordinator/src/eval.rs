//! Validation alone, of a model or of any step of a run. Nothing is logged.

use crate::command::{changed_config, changed_setup, refuse_fixed};
use crate::instructions::InstructionScores;
use crate::launch::started;
use crate::{Preflight, Rollout, State, Validation, overlay::Overlay, store_graders};
use anyhow::{Result, bail};
use reroll_algorithms::{Estimate, pass_at_k};
use reroll_config::{Changes, Config, Scope};
use reroll_protocol::*;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

const SAMPLES_SHOWN: usize = 3;

pub struct Eval<'a> {
    pub sampler: Box<dyn Service>,
    pub rollout: Box<dyn Service>,
    pub reward: Box<dyn Service>,
    pub environment: Box<dyn Service>,
    pub advantage: Box<dyn Service>,
    /// Hands the step's weights to `rollout` in memory.
    pub trainer: Box<dyn Service>,
    pub preflight: &'a dyn Preflight,
    pub notify: &'a dyn Fn(String),
    /// Called with the number of shards that are done, and the number of all shards.
    pub progress: &'a dyn Fn(usize, usize),
    /// Gets every graded response, in the order of the rows.
    pub on_response: Option<&'a mut OnResponse<'a>>,
}

type OnResponse<'a> = dyn FnMut(Rollout<'_>) -> Result<()> + 'a;

#[derive(Serialize)]
#[serde(untagged)]
pub enum Evaluated {
    Scores(EvalReport),
    /// The validation loss of an SFT, DPO or distillation run.
    Loss(Validation),
}

#[derive(Serialize)]
pub struct EvalReport {
    pub step: Step,
    pub all: Scores,
    pub by_tag: BTreeMap<String, Scores>,
    pub samples: Vec<Sample>,
    /// Why grading first failed, if it did.
    #[serde(skip)]
    pub first_failure: Option<String>,
}

/// Responses to one prompt are alike, so standard errors are taken over prompts.
#[derive(Serialize)]
pub struct Scores {
    pub prompts: usize,
    pub responses: usize,
    pub grader_errors: usize,
    pub mean_score: Estimate,
    /// By k, for powers of two up to the responses per prompt, and for that number. Pass@1 is the
    /// accuracy.
    pub pass_at: BTreeMap<usize, Estimate>,
    pub cut_off_rate: Estimate,
    /// A grader's named parts, each over the prompts that have it.
    pub components: BTreeMap<String, Estimate>,
    /// IFEval's figures, over the prompts that its grader scored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ifeval: Option<InstructionScores>,
}

/// The step of a run that is being evaluated.
struct Subject<'a> {
    state: &'a State,
    folder: &'a RunFolder,
    step: Step,
    blobs: Overlay,
}

struct Answered {
    tag: String,
    /// The scores of the responses that were graded without an error.
    scores: Vec<f64>,
    components: BTreeMap<String, Vec<f64>>,
    followed: Vec<Followed>,
    correct: usize,
    responses: usize,
    cut_off: usize,
}

impl Eval<'_> {
    /// Evaluates the config's initial model.
    pub fn of_config(self, config: Config) -> Result<Evaluated> {
        let state = State::start(&started(config, self.preflight)?)?;
        self.evaluate(&state, &RunFolder(state.config().output_dir.clone().into()), Step(0))
    }

    /// Evaluates the weights after `step` steps, under that step's settings with `changes` applied.
    pub fn of_run(
        self,
        mut state: State,
        folder: &RunFolder,
        step: Step,
        changes: &Changes,
    ) -> Result<Evaluated> {
        let known = state.setup_at(step);
        refuse_fixed(&known.config, changes, Scope::Fork)?;
        let config = changed_config(&known.config, changes, Step(0))?;
        let inputs = changed_setup(config, &known.inputs, changes, self.preflight)?.inputs;
        state.override_from(step, changes, Some(&inputs))?;
        self.evaluate(&state, folder, step)
    }

    fn evaluate(mut self, state: &State, folder: &RunFolder, step: Step) -> Result<Evaluated> {
        if !state.setup_at(step).validates() {
            let key = state.pipeline.validation_key;
            bail!(Failure::invalid(format!("there is nothing to evaluate on: set {key}")));
        }
        if self.on_response.is_some() && state.pipeline.grading.is_none() {
            bail!(Failure::invalid("--responses needs a grader, and this validation is a loss"));
        }
        let blobs = Overlay::new(folder);
        store_graders(&state.setup_at(step).inputs, &blobs.stored, &blobs.fresh)?;
        let subject = Subject { state, folder, step, blobs };
        let round = Round::validation(step);
        let task = Task::sample(round);
        let (_, Event::PromptsSampled { shards, .. }) = self.compute(&subject, task)? else {
            bail!("the sampler gave no prompts");
        };
        match &state.pipeline.grading {
            Some(grading) => self.scores(&subject, &shards, grading.score).map(Evaluated::Scores),
            None => self.loss(&subject, &shards).map(Evaluated::Loss),
        }
    }

    /// Runs the task on its service. Returns any side events, such as TaskFailed, and the result.
    fn compute(&mut self, subject: &Subject<'_>, task: Task) -> Result<(Vec<Event>, Event)> {
        let service = match task.queue() {
            Queue::Sampler => &mut self.sampler,
            Queue::Rollout | Queue::Cohorts => &mut self.rollout,
            Queue::Reward(_) => &mut self.reward,
            Queue::Environment => &mut self.environment,
            Queue::Advantage => &mut self.advantage,
            Queue::Trainer => &mut self.trainer,
        };
        let Subject { state, folder, step, blobs } = subject;
        let config = state.config_version_at(*step);
        // A validation that the run itself has begun may have had other settings.
        let assignment =
            Assignment { answered: Vec::new(), ..state.assignment(task, config, folder) };
        blobs.compute(&mut **service, &assignment)
    }

    fn loss(&mut self, subject: &Subject<'_>, shards: &[Digest]) -> Result<Validation> {
        let Subject { state, step, .. } = *subject;
        let (round, policy) = (Round::validation(step), state.lineage(step).head());
        let mut groups = Vec::new();
        for (shard, &prompts) in (0..).zip(shards) {
            let task = (state.pipeline.respond)(Shard { round, shard, prompts, policy });
            groups.extend(self.compute(subject, task)?.1.blobs());
        }
        let notify = self.notify;
        let validate = |lineage| {
            let task = Task::Validate { step, groups: groups.clone(), lineage };
            self.compute(subject, task)
        };
        let (_, Event::Evaluated { evaluation, .. }) =
            state.with_lineage(step, notify, validate)?
        else {
            bail!("the trainer gave no loss");
        };
        Ok(Validation { step, evaluation: *evaluation })
    }

    /// Readies the step's weights for `rollout`. Rebuilt ones may differ from the logged ones.
    fn publish(&mut self, subject: &Subject<'_>) -> Result<Policy> {
        let Subject { state, step, .. } = *subject;
        let logged = state.lineage(step).head();
        if step == Step(0) {
            return Ok(logged);
        }
        let (side_events, _) = state.with_lineage(step, self.notify, |lineage| {
            self.compute(subject, Task::Publish { lineage, loss: 0 })
        })?;
        Ok(match side_events.first() {
            Some(Event::Rebased { policies }) => policies.last().copied().unwrap_or(logged),
            _ => logged,
        })
    }

    fn scores(
        &mut self,
        subject: &Subject<'_>,
        shards: &[Digest],
        score: fn(Round, GroupRef) -> Task,
    ) -> Result<EvalReport> {
        let Subject { state, step, ref blobs, .. } = *subject;
        let (round, policy) = (Round::validation(step), self.publish(subject)?);
        let (mut answers, mut samples, mut first_failure) = (Vec::new(), Vec::new(), None);
        let mut note = |side_events: Vec<Event>| {
            if let Some(Event::TaskFailed { reason, .. }) = side_events.into_iter().next() {
                first_failure.get_or_insert_with(|| state.setup_at(step).config.redact(&reason));
            }
        };
        for (shard, &prompts) in (0..).zip(shards) {
            (self.progress)(shard as usize, shards.len());
            let task = (state.pipeline.respond)(Shard { round, shard, prompts, policy });
            let (side_events, Event::GroupsGenerated { groups, .. }) =
                self.compute(subject, task)?
            else {
                bail!("the rollout service gave no responses");
            };
            note(side_events);
            for group in groups {
                let played = Group::load(blobs, group.blob)?;
                // A group is empty if its environment has run out of data.
                let Some(first) = played.responses.first() else { continue };
                let task = score(round, group.clone());
                let (side_events, Event::GroupScored { verdicts, .. }) =
                    self.compute(subject, task)?
                else {
                    bail!("the reward service gave no scores");
                };
                note(side_events);
                blobs.fresh.remove(group.blob);
                if samples.len() < SAMPLES_SHOWN {
                    samples.push(Sample {
                        question: played.prompt.question(&state.setup_at(step).config),
                        response: first.text.clone(),
                        score: verdicts[0].score,
                        is_won: played.episodes.first().map(|_| played.is_correct(&verdicts[0])),
                    });
                }
                if let Some(take) = &mut self.on_response {
                    for (sample, verdict) in verdicts.iter().enumerate() {
                        take(Rollout::new(step, (&played, sample), Some(verdict)))?;
                    }
                }
                answers.push(Answered::new(&played, &verdicts));
            }
        }
        let all = Scores::of(&Vec::from_iter(&answers));
        Ok(EvalReport { step, all, by_tag: Scores::by_tag(&answers), samples, first_failure })
    }
}

impl Answered {
    fn new(group: &Group, verdicts: &[Verdict]) -> Self {
        let is_cut_off = |response: &&Response| response.finish == Finish::Length;
        let mut components: BTreeMap<String, Vec<f64>> = BTreeMap::new();
        for (name, value) in verdicts.iter().flat_map(|verdict| &verdict.components) {
            components.entry(name.clone()).or_default().push(*value);
        }
        Self {
            components,
            followed: verdicts.iter().filter_map(Followed::of).collect(),
            tag: group.prompt.tag.clone(),
            scores: verdicts.iter().filter_map(|verdict| verdict.score).collect(),
            correct: verdicts.iter().filter(|verdict| group.is_correct(verdict)).count(),
            responses: group.responses.len(),
            cut_off: group.responses.iter().filter(is_cut_off).count(),
        }
    }
}

impl Scores {
    fn by_tag(answers: &[Answered]) -> BTreeMap<String, Self> {
        let mut tags: BTreeMap<&str, Vec<&Answered>> = BTreeMap::new();
        for answered in answers.iter().filter(|answered| !answered.tag.is_empty()) {
            tags.entry(&answered.tag).or_default().push(answered);
        }
        tags.into_iter().map(|(tag, answers)| (tag.to_owned(), Self::of(&answers))).collect()
    }

    fn of(answers: &[&Answered]) -> Self {
        let estimate = |value: &dyn Fn(&Answered) -> Option<f64>| {
            Estimate::of(answers.iter().filter_map(|answered| value(answered)))
        };
        let mean = |values: &Vec<f64>| {
            (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
        };
        let names = BTreeSet::from_iter(answers.iter().flat_map(|it| it.components.keys()));
        let component =
            |name: &String| (name.clone(), estimate(&|it| it.components.get(name).and_then(mean)));
        let most = answers.iter().map(|answered| answered.responses).max().unwrap_or(1);
        let pass_at =
            |k| (k, estimate(&|answered| pass_at_k(answered.scores.len(), answered.correct, k)));
        Self {
            prompts: answers.len(),
            responses: answers.iter().map(|answered| answered.responses).sum(),
            grader_errors: answers
                .iter()
                .map(|answered| answered.responses - answered.scores.len())
                .sum(),
            mean_score: estimate(&|answered| mean(&answered.scores)),
            components: names.into_iter().map(component).collect(),
            ifeval: InstructionScores::of(answers.iter().map(|it| it.followed.as_slice())),
            pass_at: (0..=most.ilog2())
                .map(|power| 1 << power)
                .chain([most])
                .map(pass_at)
                .collect(),
            cut_off_rate: estimate(&|answered| {
                Some(answered.cut_off as f64 / answered.responses as f64)
            }),
        }
    }
}
