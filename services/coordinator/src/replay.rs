//! Computes a run again from its logged rollouts, through the services that computed it the first
//! time, and compares. Nothing is generated, and nothing is written.

use crate::command::{changed_config, changed_setup, refuse_fixed};
use crate::{Preflight, State, overlay::Overlay, read_log, store_graders};
use anyhow::{Context, Result, bail};
use reroll_config::{Changes, RewardWorker, Scope, graded_domain};
use reroll_protocol::*;
use std::{collections::BTreeMap, ops::Range};

/// Keys that decide what is generated, which a replay cannot do again.
const GENERATION_KEYS: [&str; 18] = [
    "chat_template_kwargs",
    "logits_topk",
    "custom_envs",
    "_env_manager",
    "val_batch_size",
    "keep_episode_cache",
    "query_filter_config",
    "max_query_draws",
    "actor_infer.",
    "actor_train.data_args.",
    "validation.",
    "rollout_batch_size",
    "num_return_sequences_in_group",
    "response_length",
    "sequence_length",
    "exclude_rows",
    "draw_by_history",
    "temperature_scaled_log_probs",
];

pub struct Replay {
    pub folder: RunFolder,
    pub steps: Range<Step>,
    pub changes: Changes,
    /// Whether to ask judges, sandboxes and servers again, whose answers cost money or may vary.
    pub regrade: bool,
    pub on_changed_verdict: fn(&str) -> std::io::Result<()>,
    pub reward: Box<dyn Service>,
    pub advantage: Box<dyn Service>,
    /// Present to rebuild the weights too.
    pub trainer: Option<Box<dyn Service>>,
}

#[derive(Debug, Default)]
pub struct ReplayReport {
    pub steps: u64,
    pub responses: u64,
    pub changed_verdicts: u64,
    pub changed_advantages: u64,
    pub first_difference: Option<String>,
    /// The digest of the rebuilt weights after the last replayed step.
    pub weights: Option<Digest>,
}

/// A replay under way. It follows its own results, so that a change carries into later steps.
struct Session {
    replay: Replay,
    /// The state at the end of the log, with the overrides in its schedule.
    last: State,
    blobs: Overlay,
    verdicts: BTreeMap<(Step, u32), Vec<Verdict>>,
    /// For the current step: maps each logged blob of critic's values to the recomputed one.
    values: BTreeMap<Digest, Digest>,
    carry: Option<Carry>,
    batches: BTreeMap<Step, Digest>,
    lineage: Lineage,
    report: ReplayReport,
}

impl Replay {
    /// `last` is the state at the end of the log. Without overrides, the replay ends at the first
    /// difference, unless that is a verdict: it then goes on to list the others.
    pub fn run(self, mut last: State, preflight: &dyn Preflight) -> Result<ReplayReport> {
        let first = self.steps.start;
        if first > Step(0) && first >= last.steps_done() {
            bail!(Failure::invalid(format!(
                "there is no step {first}: the run has {} steps",
                last.steps_done()
            )));
        }
        self.check_changes(&last)?;
        let blobs = Overlay::new(&self.folder);
        last.override_from(first, &self.changes, None)?;
        // Each span keeps its own files, but for the graders and judges that the overrides name.
        let spans =
            Vec::from_iter(last.setups_from(first).map(|(step, setup)| (step, setup.clone())));
        for (step, Setup { config, inputs }) in
            spans.into_iter().filter(|_| !self.changes.is_empty())
        {
            let inputs = changed_setup(config, &inputs, &self.changes, preflight)?.inputs;
            store_graders(&inputs, &blobs.stored, &blobs.fresh)?;
            last.override_from(step, &Changes::new(), Some(&inputs))?;
        }
        let mut session = Session {
            blobs,
            verdicts: BTreeMap::new(),
            values: BTreeMap::new(),
            carry: None,
            batches: BTreeMap::new(),
            lineage: last.lineage(first),
            report: ReplayReport::default(),
            replay: self,
            last,
        };
        let folder = session.replay.folder.clone();
        read_log(&folder, |state, record| {
            state.map_or(Ok(()), |state| session.visit(state, &record.event))
        })?
        .whole()?;
        Ok(session.report)
    }

    fn check_changes(&self, state: &State) -> Result<(), Failure> {
        if let Some(key) = self.changes.keys().find(|key| {
            key.starts_with("reward.")
                || key.starts_with("agent.")
                || GENERATION_KEYS.iter().any(|part| key.contains(part))
        }) {
            return Err(Failure::invalid(format!(
                "{key} decides what is generated, which a replay takes from the log; use `reroll fork`"
            )));
        }
        for (step, Setup { config, .. }) in
            state.setups_from(self.steps.start).take_while(|(step, _)| *step < self.steps.end)
        {
            refuse_fixed(config, &self.changes, Scope::Live)?;
            let changed = changed_config(config, &self.changes, Step(0))?;
            if changed.reference_model().is_some() && config.reference_model().is_none() {
                return Err(Failure::invalid(format!(
                    "these settings need the reference model's log-probs, which step {step} did not log; use `reroll fork`"
                )));
            }
        }
        Ok(())
    }
}

impl Session {
    fn visit(&mut self, state: &State, event: &Event) -> Result<()> {
        let differs = self.replay.changes.is_empty() && self.report.first_difference.is_some();
        if differs {
            // No later weights could match.
            self.replay.trainer = None;
        }
        let settled = differs && self.report.changed_verdicts == 0;
        let Some(step) = event.step().filter(|step| !settled && self.replay.steps.contains(step))
        else {
            return Ok(());
        };
        let mut check = || {
            event.blobs().into_iter().try_for_each(|blob| self.blobs.stored.get(blob).map(drop))?;
            match event {
                Event::LogProbsComputed { shard, role: Role::Critic, blobs, .. }
                    if self.replay.trainer.is_some() =>
                {
                    self.values(state, step, *shard, blobs)
                }
                Event::AdvantagesComputed { batch, .. } => self.advantages(state, step, *batch),
                Event::StepTrained { weights, .. } => self.train(step, *weights),
                _ => Ok(()),
            }
        };
        check().with_context(|| format!("cannot replay step {step}"))
    }

    /// A group may be graded twice, so its verdicts are taken when they enter a batch.
    fn score(&mut self, round: Round, scored: ScoredGroup) -> Result<()> {
        let ScoredGroup { group, verdicts: logged, .. } = scored;
        let mut verdicts = logged.clone();
        if let Some(grading) = &self.last.pipeline.grading
            && self.grades_again(round.step, &group.domain)
        {
            let task = (grading.score)(round, group.clone());
            let Event::GroupScored { verdicts: again, .. } = self.compute(task)? else {
                bail!("the reward service gave no scores")
            };
            verdicts = again;
        }
        let index = group.index;
        if verdicts.len() != logged.len() {
            let (responses, logged) = (verdicts.len(), logged.len());
            bail!("group {index} has {responses} responses, but {logged} logged verdicts");
        }
        for (sample, (verdict, logged)) in verdicts.iter_mut().zip(&logged).enumerate() {
            if logged.score.is_none() {
                // A grader's outage is a fact of the run, not something to compute.
                verdict.clone_from(logged);
            } else if verdict != logged {
                let row = get_blob::<Group>(&self.blobs, group.blob)?.prompt.row_id;
                let (logged, replayed) = (describe(logged), describe(verdict));
                let change = format!(
                    "{round}, group {index}, response {sample}: the logged verdict is {logged}, the replayed one {replayed} (row {row})"
                );
                self.report.changed_verdicts += 1;
                (self.replay.on_changed_verdict)(&change)?;
                self.differ(change);
            }
        }
        self.report.responses += verdicts.len() as u64;
        self.verdicts.insert((round.step, index), verdicts);
        Ok(())
    }

    /// Judges, sandboxes and servers are asked only on request, or under other settings.
    fn grades_again(&self, step: Step, domain: &str) -> bool {
        use RewardWorker::*;
        let settings = self.last.setup_at(step).config.rewards.get(domain);
        self.replay.regrade
            || self.replay.changes.keys().any(|key| graded_domain(key) == Some(domain))
            || !settings.is_some_and(|reward| {
                reward.asks_judge() || matches!(reward.worker_cls, RewardModel | Code | Remote)
            })
    }

    fn values(&mut self, state: &State, step: Step, shard: u32, logged: &[Digest]) -> Result<()> {
        let groups =
            state.groups_awaiting_values(step, shard).context("its values have no groups")?;
        let Event::LogProbsComputed { blobs, .. } =
            self.compute(Task::Values { step, shard, groups, lineage: self.lineage.clone() })?
        else {
            bail!("the critic gave no values")
        };
        if blobs != logged {
            self.differ(format!(
                "step {step}, shard {shard}: the logged values are not the rebuilt critic's"
            ));
        }
        self.values.extend(logged.iter().copied().zip(blobs));
        Ok(())
    }

    fn advantages(&mut self, state: &State, step: Step, logged: Digest) -> Result<()> {
        let Some(Task::Advantages { mut groups, rejected, carry, .. }) = state.batch_task(step)
        else {
            bail!("its batch is out of turn")
        };
        let is_graded = state.pipeline.grading.is_some();
        for scored in state.scored_groups(Round::train(step)).into_iter().filter(|_| is_graded) {
            self.score(Round::train(step), scored)?;
        }
        let values = std::mem::take(&mut self.values);
        for scored in groups.iter_mut().filter(|_| is_graded) {
            scored.values = scored.values.map(|logged| *values.get(&logged).unwrap_or(&logged));
            scored.verdicts = self
                .verdicts
                .remove(&(step, scored.group.index))
                .context("a group has no score")?;
        }
        let task = Task::Advantages {
            step,
            groups,
            rejected,
            carry: self.last.carry_into(step, self.carry.take().unwrap_or(carry)),
        };
        let Event::AdvantagesComputed { batch, carry, .. } = self.compute(task)? else {
            bail!("the advantage service gave no batch")
        };
        self.carry = Some(carry);
        self.batches.insert(step, batch);
        if batch != logged {
            self.compare_batches(
                step,
                &get_blob(&self.blobs, logged)?,
                &get_blob(&self.blobs, batch)?,
            );
        }
        if batch == logged || self.replay.trainer.is_none() {
            self.blobs.fresh.remove(batch);
        }
        Ok(())
    }

    fn compare_batches(&mut self, step: Step, logged: &Batch, replayed: &Batch) {
        for (group, (logged, replayed)) in logged.groups.iter().zip(&replayed.groups).enumerate() {
            for (sample, (logged, replayed)) in logged.rows.iter().zip(&replayed.rows).enumerate() {
                if (logged.kept, &logged.advantages) != (replayed.kept, &replayed.advantages) {
                    self.report.changed_advantages += 1;
                    let (logged, replayed) = (logged.advantages.mean(), replayed.advantages.mean());
                    self.differ(format!("step {step}, group {group}, response {sample}: the logged advantage is {logged}, the replayed one {replayed}"));
                }
            }
        }
        self.differ(format!("step {step}: the logged batch is not the replayed one"));
    }

    fn train(&mut self, step: Step, logged: Digest) -> Result<()> {
        let batch = self.batches.remove(&step).context("it has no batch")?;
        self.report.steps += 1;
        if self.replay.trainer.is_none() {
            return Ok(());
        }
        let config = self.last.config_version_at(step);
        let task = Task::Train { step, lineage: self.lineage.clone(), batch };
        let Event::StepTrained { weights, .. } = self.compute(task)? else {
            bail!("the trainer gave no weights")
        };
        self.lineage.steps.push(LoggedStep { step, config, batch, weights });
        self.report.weights = Some(weights);
        if weights != logged {
            self.differ(format!(
                "step {step}: the logged weights are {logged}, the rebuilt ones {weights}"
            ));
        }
        Ok(())
    }

    /// The task's result under the overrides.
    fn compute(&mut self, task: Task) -> Result<Event> {
        let service = match task.queue() {
            Queue::Reward(_) => &mut self.replay.reward,
            Queue::Trainer => self.replay.trainer.as_mut().context("there is no trainer")?,
            _ => &mut self.replay.advantage,
        };
        let config = self.last.config_version_at(task.round().step);
        let assignment = self.last.assignment(task, config, &self.replay.folder);
        Ok(self.blobs.compute(&mut **service, &assignment)?.1)
    }

    fn differ(&mut self, difference: String) {
        self.report.first_difference.get_or_insert(difference);
    }
}

fn describe(verdict: &Verdict) -> String {
    let score = verdict.score.map(|score| score.to_string());
    let reward = verdict.shaped.map(|reward| format!("reward {reward}"));
    let components = verdict.components.iter().map(|(name, value)| format!("{name} {value}"));
    let numbers = Vec::from_iter(score.into_iter().chain(reward).chain(components));
    match &numbers[..] {
        [] => verdict.reason.name().to_owned(),
        _ => format!("{} ({})", verdict.reason.name(), numbers.join(", ")),
    }
}
