//! The work that the coordinator hands out, and what each kind must answer.

use crate::{Carry, Checkpoint, ConfigVersion, Cursors, Digest, GroupRef, Inputs, Policy};
use crate::{Queue, Round, RunFolder, RunId, Setup, Step, Streaks, TaskId, Verdict, encode};
use reroll_config::Config;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, fmt, sync::Arc};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Task {
    /// Sampler. Draws the step's prompts (by domain, in quota order) or takes every validation
    /// row, cuts them into [`Prompts`](crate::Prompts) blobs of [`shard_size`], and answers
    /// `PromptsSampled`. With `refill` it draws only what that asks for. It passes over some of
    /// the rows that have `streaks`.
    Sample { round: Round, cursors: Cursors, refill: Option<Refill>, streaks: Streaks },
    /// Rollout. Samples a [`Group`](crate::Group) of responses for each prompt, and answers
    /// `GroupsGenerated`. The round's split selects the sampling settings and the group's size.
    Generate(Shard),
    /// Environment. Plays a group of episodes for each prompt, and answers `GroupsGenerated`, after
    /// one `TaskFailed` if any attempt failed. With an agent it logs `CallsAnswered` as it goes.
    Play(Shard),
    /// Sampler. Makes a group of each row's own responses, and answers `GroupsGenerated`.
    Read(Shard),
    /// Reward. Answers `GroupScored`, after one `TaskFailed` if any verdict is a grader error.
    Score { round: Round, group: GroupRef },
    /// Advantage. As `Score`, by adding up the rewards that each episode's turns were given.
    ScoreEpisodes { round: Round, group: GroupRef },
    /// Trainer. A forward pass of the reference model over these groups; answers
    /// `LogProbsComputed`.
    LogProbs { step: Step, shard: u32, groups: Vec<Digest> },
    /// Trainer. As `LogProbs`, for the teachers.
    Teach { step: Step, shard: u32, groups: Vec<Digest> },
    /// Trainer. Reaches the lineage's head, takes an offline run's loss on these groups, and
    /// answers `Evaluated`.
    Validate { step: Step, groups: Vec<Digest>, lineage: Lineage },
    /// Trainer. Reaches the lineage's head, runs the critic over these groups, and answers
    /// `LogProbsComputed` with its values. It publishes nothing.
    Values { step: Step, shard: u32, groups: Vec<Digest>, lineage: Lineage },
    /// Advantage. Answers `AdvantagesComputed`. `rejected` counts the step's groups that failed the
    /// query filter, whether or not they are among `groups`.
    Advantages { step: Step, groups: Vec<ScoredGroup>, rejected: u32, carry: Carry },
    /// Advantage. Answers `Evaluated`.
    Evaluate { step: Step, groups: Vec<ScoredGroup> },
    /// Trainer. Reaches the lineage's head, trains on `batch`, publishes, and answers
    /// `StepTrained`. A trainer that has just trained this batch from this parent answers again
    /// without training.
    Train { step: Step, lineage: Lineage, batch: Digest },
    /// Trainer. Reaches the lineage's head, publishes, and answers `WeightsPublished`. `loss`
    /// counts the `WeightsLost` events so far, which makes each such task a new one.
    Publish { lineage: Lineage, loss: u64 },
    /// Trainer. Reaches the lineage's head, publishes, saves durably and answers `CheckpointSaved`.
    /// The folder appears by rename, and replaces a damaged one of the same name.
    Checkpoint { lineage: Lineage },
}

/// Some of a round's prompts, which one task finds responses to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shard {
    pub round: Round,
    /// Its position in the round.
    pub shard: u32,
    /// A [`Prompts`](crate::Prompts) blob.
    pub prompts: Digest,
    pub policy: Policy,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScoredGroup {
    pub group: GroupRef,
    pub verdicts: Vec<Verdict>,
    pub reference: Option<Digest>,
    pub values: Option<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lessons: Option<Digest>,
    /// It failed the query filter, and only fills the batch: its rows are masked.
    pub rejected: bool,
}

/// More prompts for a step whose query filter has left quotas open.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refill {
    /// The first new prompt's index in the round.
    pub first_index: u32,
    pub quotas: Vec<(String, usize)>,
}

/// How to build the trainer's state from nothing: a start, and the logged batches since.
///
/// To *reach the head*, a trainer goes on from the state it holds if that state's version and
/// digest lie on this lineage, and otherwise from the start. It checks for cancellation between
/// steps, never within one. If it ends on other digests than the logged ones, it puts `Rebased`,
/// with its own last k + 1 policies, before its answer and goes on.
///
/// To *publish*, it makes its current policy and the k before it available to rollout workers
/// (k is the config's staleness), except policy 0 and those that are there already.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lineage {
    /// Policy 0.
    pub initial: Policy,
    /// The checkpoint to start from. None means the initial model.
    pub checkpoint: Option<Checkpoint>,
    pub steps: Vec<LoggedStep>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoggedStep {
    pub step: Step,
    /// A key of [`Assignment::setups`].
    pub config: ConfigVersion,
    pub batch: Digest,
    /// The digest of the weights after this step.
    pub weights: Digest,
}

impl LoggedStep {
    /// The policy after this step.
    pub fn policy(&self) -> Policy {
        Policy { version: self.step.next().policy(), digest: self.weights }
    }
}

impl Lineage {
    pub fn start(&self) -> Policy {
        self.checkpoint.as_ref().map_or(self.initial, |checkpoint| checkpoint.policy)
    }

    pub fn head(&self) -> Policy {
        self.steps.last().map_or_else(|| self.start(), LoggedStep::policy)
    }
}

/// Bounds the shards of a draw, and the prompts in one.
pub const SHARDS_MAX: usize = 1024;

/// Prompts in each rollout task of a round. Bounding both the shards and their size keeps every
/// event small.
pub fn shard_size(config: &Config, prompts: usize, responses_per_prompt: usize) -> usize {
    // Records go in one shard. DPO's reference then sees the trainer's own micro-batches, and at the
    // first step gives exactly the policy's log-probs.
    let responses = config.plan().records().map_or(config.rollout_task_size, |_| usize::MAX);
    let asked = responses / responses_per_prompt.max(1);
    asked.clamp(1, SHARDS_MAX).max(prompts.div_ceil(SHARDS_MAX))
}

/// A task with all that a freshly started worker needs to serve it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub run: RunId,
    pub task: Task,
    /// The key in `setups` of the task's own setup.
    pub config_version: ConfigVersion,
    /// The task's own setup, and those that its lineage names.
    pub setups: BTreeMap<ConfigVersion, Arc<Setup>>,
    pub folder: RunFolder,
    /// When the run, or its first ancestor, started: the only date that may enter a prompt.
    pub started_ms: u64,
    /// Compute threads. Part of what makes a run exact.
    pub threads: usize,
    /// The blobs of the `CallsAnswered` that earlier attempts at this task have logged.
    pub answered: Vec<Digest>,
}

impl Assignment {
    /// An assignment with one setup, for work outside a run's log.
    pub fn standalone(task: Task, setup: Setup, folder: RunFolder) -> Self {
        let config_version = ConfigVersion(0);
        let setups = BTreeMap::from([(config_version, Arc::new(setup))]);
        Self {
            run: RunId::default(),
            task,
            config_version,
            setups,
            folder,
            started_ms: 0,
            threads: 1,
            answered: Vec::new(),
        }
    }

    pub fn config(&self) -> &Config {
        &self.setup().config
    }

    pub fn setup(&self) -> &Setup {
        &self.setups[&self.config_version]
    }

    pub fn inputs(&self) -> &Inputs {
        &self.setup().inputs
    }
}

impl Task {
    /// A round's first draw, from the start of the data.
    pub fn sample(round: Round) -> Self {
        Self::Sample { round, cursors: Cursors::new(), refill: None, streaks: Streaks::new() }
    }

    pub fn id(&self, run: &RunId, config: ConfigVersion) -> TaskId {
        TaskId(Digest::of(&encode(&(run, config, self))).short())
    }

    /// The service that the kind of task belongs to. To route one, use [`Task::queue_under`].
    pub fn queue(&self) -> Queue {
        match self {
            Self::Sample { .. } | Self::Read(_) => Queue::Sampler,
            Self::Generate(_) => Queue::Rollout,
            Self::Play(_) => Queue::Environment,
            Self::Score { group, .. } => Queue::Reward(group.domain.clone()),
            Self::ScoreEpisodes { .. } | Self::Advantages { .. } | Self::Evaluate { .. } => {
                Queue::Advantage
            }
            Self::LogProbs { .. }
            | Self::Teach { .. }
            | Self::Validate { .. }
            | Self::Values { .. }
            | Self::Train { .. }
            | Self::Publish { .. }
            | Self::Checkpoint { .. } => Queue::Trainer,
        }
    }

    /// Where the task waits. A local judge is a model, so rollout workers grade its domain.
    pub fn queue_under(&self, config: &Config) -> Queue {
        match self {
            Self::Score { group, .. } if config.local_judge(&group.domain).is_some() => {
                Queue::Rollout
            }
            _ => self.queue(),
        }
    }

    pub fn round(&self) -> Round {
        match self {
            Self::Sample { round, .. }
            | Self::Score { round, .. }
            | Self::ScoreEpisodes { round, .. } => *round,
            Self::Generate(it) | Self::Play(it) | Self::Read(it) => it.round,
            Self::LogProbs { step, .. }
            | Self::Teach { step, .. }
            | Self::Values { step, .. }
            | Self::Advantages { step, .. }
            | Self::Train { step, .. } => Round::train(*step),
            Self::Evaluate { step, .. } | Self::Validate { step, .. } => Round::validation(*step),
            Self::Publish { lineage, .. } | Self::Checkpoint { lineage } => {
                Round::train(lineage.head().version.step())
            }
        }
    }

    pub fn lineage(&self) -> Option<&Lineage> {
        match self {
            Self::Train { lineage, .. }
            | Self::Values { lineage, .. }
            | Self::Validate { lineage, .. }
            | Self::Publish { lineage, .. }
            | Self::Checkpoint { lineage } => Some(lineage),
            _ => None,
        }
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let round = self.round();
        match self {
            Self::Sample { .. } => write!(f, "sample prompts for {round}"),
            Self::Generate(it) => write!(f, "generate shard {} of {round}", it.shard),
            Self::Play(it) => write!(f, "play shard {} of {round}", it.shard),
            Self::Read(it) => write!(f, "read shard {} of {round}", it.shard),
            Self::Score { group, .. } | Self::ScoreEpisodes { group, .. } => {
                write!(f, "score group {} of {round}", group.index)
            }
            Self::LogProbs { shard, .. } => {
                write!(f, "run the reference model on shard {shard} of {round}")
            }
            Self::Values { shard, .. } => write!(f, "run the critic on shard {shard} of {round}"),
            Self::Teach { shard, .. } => write!(f, "run the teachers on shard {shard} of {round}"),
            Self::Validate { .. } => write!(f, "take the loss in {round}"),
            Self::Advantages { .. } => write!(f, "compute advantages for {round}"),
            Self::Evaluate { .. } => write!(f, "sum up {round}"),
            Self::Train { .. } => write!(f, "train {round}"),
            Self::Publish { .. } => write!(f, "rebuild the weights for {round}"),
            Self::Checkpoint { .. } => write!(f, "save the checkpoint at {round}"),
        }
    }
}
