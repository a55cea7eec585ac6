//! Services whose results are hashes of all that the real ones depend on.

use crate::world::{Plant, World};
use async_trait::async_trait;
use reroll_bus::{Executor, Outcome};
use reroll_config::Config;
use reroll_protocol::*;
use std::sync::{Arc, atomic::AtomicBool};

const SHARDS: u32 = 2;
const GROUPS_PER_SHARD: u32 = 2;
pub const DOMAINS: [&str; 2] = ["a", "b"];

fn hash(value: impl serde::Serialize) -> Digest {
    Digest::of(&encode(&value))
}

fn sample(round: Round, cursors: &Cursors) -> (Vec<Digest>, Cursors) {
    let drawn = cursors.get("a").copied().unwrap_or(0);
    (
        (0..SHARDS).map(|shard| hash((round, drawn, shard))).collect(),
        Cursors::from([("a".to_owned(), drawn + 1)]),
    )
}

fn generate(config: &Config, shard: u32, prompts: Digest, policy: Policy) -> Vec<GroupRef> {
    let group = |index| GroupRef {
        index,
        domain: DOMAINS[index as usize % 2].to_owned(),
        blob: hash((prompts, index, policy, config.sampling().temperature)),
    };
    (shard * GROUPS_PER_SHARD..(shard + 1) * GROUPS_PER_SHARD).map(group).collect()
}

fn score(group: &GroupRef) -> Vec<Verdict> {
    vec![Verdict::new(group.blob.0[0].into(), Reason::Wrong)]
}

fn advantages(groups: &[ScoredGroup], carry: &Carry) -> (Digest, Carry) {
    let batch = hash((groups, carry));
    (batch, Carry { kl_coef: Some(batch.0[0].into()), ..Carry::default() })
}

/// A trainer's whole state.
#[derive(Clone, Debug)]
pub struct Trained {
    /// Every policy so far, by version.
    policies: Vec<Policy>,
    moments: Digest,
}

impl Trained {
    fn new(initial: Policy) -> Self {
        Self { policies: vec![initial], moments: Digest::default() }
    }

    fn policy(&self) -> Policy {
        *self.policies.last().unwrap()
    }

    fn train(&mut self, config: &Config, batch: Digest) {
        self.moments = hash((self.moments, batch));
        let digest =
            hash((self.policy(), self.moments, config.actor_train.training_args.learning_rate));
        self.policies.push(Policy { version: self.policy().version.next(), digest });
    }
}

/// The run in a straight line, with no coordinator: one config for each step.
pub fn undisturbed(initial: Policy, configs: &[Config]) -> Policy {
    let (mut trained, mut cursors, mut carry) =
        (Trained::new(initial), Cursors::new(), Carry::default());
    for (step, config) in (0..).zip(configs) {
        let policy = trained.policies[u64::saturating_sub(step, config.staleness()) as usize];
        let (shards, batch);
        (shards, cursors) = sample(Round::train(Step(step)), &cursors);
        let groups =
            (0..).zip(shards).flat_map(|(shard, prompts)| generate(config, shard, prompts, policy));
        let scored = |group: GroupRef| ScoredGroup {
            lessons: None,
            verdicts: score(&group),
            values: config.has_critic().then(|| hash((group.blob, trained.moments))),
            rejected: false,
            reference: config.reference_model().map(|_| hash(group.blob)),
            group,
        };
        (batch, carry) = advantages(&groups.map(scored).collect::<Vec<_>>(), &carry);
        trained.train(config, batch);
    }
    trained.policy()
}

pub struct FakeService {
    world: World,
    loaded: Option<Policy>,
    trained: Option<Trained>,
}

impl FakeService {
    pub fn new(world: &World) -> Self {
        Self { world: world.clone(), loaded: None, trained: None }
    }

    fn load(&mut self, policy: Policy) -> Result<Policy, Failure> {
        if policy.version.0 > 0
            && self.loaded != Some(policy)
            && !self.world.facts().published.contains(&policy)
        {
            return Err(Failure::new(FailureKind::WeightsMissing, "not published"));
        }
        if self.loaded.is_none() || !self.world.has(Plant::RolloutKeepsOldWeights) {
            self.loaded = Some(policy);
        }
        Ok(self.loaded.unwrap())
    }

    fn reach(
        &mut self,
        assignment: &Assignment,
        lineage: &Lineage,
    ) -> Result<&mut Trained, Failure> {
        let on_lineage = |held: &Trained| {
            let mut policies =
                lineage.steps.iter().map(LoggedStep::policy).chain([lineage.start()]);
            policies.any(|policy| policy == held.policy())
                || self.world.has(Plant::TrainerIgnoresParent)
        };
        let mut trained = match (self.trained.take().filter(on_lineage), &lineage.checkpoint) {
            (Some(held), _) => held,
            (None, None) => Trained::new(lineage.initial),
            (None, Some(checkpoint)) => {
                let saved = self.world.facts().checkpoints.get(&checkpoint.policy).cloned();
                saved.ok_or(Failure::new(FailureKind::CheckpointDamaged, "gone"))?
            }
        };
        let held = trained.policy().version;
        for logged in lineage.steps.iter().filter(|logged| logged.step.policy() >= held) {
            trained.train(&assignment.setups[&logged.config].config, logged.batch);
        }
        Ok(self.trained.insert(trained))
    }

    fn trainer(&mut self, assignment: &Assignment, lineage: &Lineage) -> Outcome {
        let world = self.world.clone();
        let trained = self.reach(assignment, lineage)?;
        let mut events = Vec::new();
        if trained.policy() != lineage.head() {
            let digest = trained.policy().digest;
            events.push(Event::Rebased { policies: vec![Policy { digest, ..lineage.head() }] });
            trained.policies.truncate(lineage.head().version.0 as usize);
            trained.policies.push(Policy { digest, ..lineage.head() });
        }
        events.push(match assignment.task {
            Task::Train { step, batch, .. } => {
                trained.train(assignment.config(), batch);
                let (weights, optimizer_step) =
                    (trained.policy().digest, OptimizerStep(step.0 + 1));
                Event::StepTrained { step, weights, optimizer_step, metrics: Metrics::new() }
            }
            Task::Publish { .. } => Event::WeightsPublished { policy: trained.policy().version },
            _ => {
                let moments = if world.has(Plant::CheckpointOmitsMoments) {
                    Digest::default()
                } else {
                    trained.moments
                };
                world
                    .facts()
                    .checkpoints
                    .insert(trained.policy(), Trained { moments, ..trained.clone() });
                let (optimizer_step, earlier, files) = Default::default();
                Event::CheckpointSaved(Checkpoint {
                    policy: trained.policy(),
                    optimizer_step,
                    is_timed: false,
                    stays_while_best: false,
                    earlier,
                    files,
                })
            }
        });
        let recent =
            trained.policies.iter().rev().take(assignment.config().staleness() as usize + 1);
        world.facts().published.extend(recent);
        Ok(events)
    }
}

#[async_trait]
impl Executor for FakeService {
    async fn execute(&mut self, assignment: Assignment, _cancelled: Arc<AtomicBool>) -> Outcome {
        let overrun = self.world.mishap() && self.world.mishap();
        self.world.dawdle(if overrun { 20_000 } else { 600 }).await;
        if self.world.mishap() {
            return Err(Failure::transient("out of luck"));
        }
        Ok(vec![match assignment.task.clone() {
            Task::Sample { round, cursors, .. } => {
                let (shards, cursors) = sample(round, &cursors);
                Event::PromptsSampled {
                    round,
                    shards,
                    cursors,
                    columns: Vec::new(),
                    rows: Vec::new(),
                }
            }
            Task::Generate(reroll_protocol::Shard { round, shard, prompts, policy }) => {
                let groups = generate(assignment.config(), shard, prompts, self.load(policy)?);
                Event::GroupsGenerated { round, shard, policy: policy.version, groups, tokens: 1 }
            }
            Task::Score { round, group } => {
                // One failure in four responses is enough to pause the run.
                let fails = self.world.mishap() && self.world.below(4) == 0;
                let verdicts = if fails {
                    vec![Verdict::new(f64::NAN, Reason::Correct)]
                } else {
                    score(&group)
                };
                Event::GroupScored { round, group: group.index, verdicts }
            }
            Task::LogProbs { step, shard, groups } => Event::LogProbsComputed {
                step,
                shard,
                role: Role::Reference,
                blobs: groups.iter().map(hash).collect(),
            },
            Task::Teach { .. }
            | Task::Validate { .. }
            | Task::Read(_)
            | Task::Play(_)
            | Task::ScoreEpisodes { .. } => unreachable!("every scenario is RLVR"),
            Task::Advantages { step, groups, carry, .. } => {
                let (batch, carry) = advantages(&groups, &carry);
                Event::AdvantagesComputed { step, batch, carry, metrics: Metrics::new() }
            }
            Task::Evaluate { step, .. } => Event::Evaluated { step, evaluation: Box::default() },
            Task::Values { step, shard, groups, lineage } => {
                let critic = self.reach(&assignment, &lineage)?.moments;
                let blobs = groups.iter().map(|group| hash((group, critic))).collect();
                Event::LogProbsComputed { step, shard, role: Role::Critic, blobs }
            }
            Task::Train { lineage, .. }
            | Task::Publish { lineage, .. }
            | Task::Checkpoint { lineage } => {
                return self.trainer(&assignment, &lineage);
            }
        }])
    }
}
