//! The events of a run. A result's event depends only on its task: who computed it, and when, is
//! in the [`Record`] around it.

use crate::{Digest, Inputs, OptimizerStep, Policy, PolicyVersion, Round, RunId, Setup, Step};
use crate::{Metrics, TaskId, Verdict, WorkerId};
use reroll_config::{Changes, Config};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Rows drawn so far from each domain, excluded ones included. An absent domain is at 0.
pub type Cursors = BTreeMap<String, u64>;

/// Names a training row by its file's content and its place there.
pub type RowKey = u64;

/// For each row whose latest group had equal rewards throughout: how many such groups it has had in
/// a row.
pub type Streaks = BTreeMap<RowKey, u8>;

/// One entry of the log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// Milliseconds since the Unix epoch.
    pub time_ms: u64,
    pub event: Event,
    /// Present on a task's result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub work: Option<Work>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Work {
    pub task: TaskId,
    pub worker: WorkerId,
    pub seconds: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// `threads` is the thread count to use when the config gives none.
    RunStarted {
        run: RunId,
        setup: Box<Setup>,
        threads: usize,
    },
    /// Every step from `first_step` on runs with these changes. `inputs` is present when they
    /// name other files.
    ConfigChanged {
        first_step: Step,
        source: ChangeSource,
        changes: Changes,
        inputs: Option<Box<Inputs>>,
    },
    /// The same files, found at other paths. `output_dir` is where the run itself lies now.
    InputsMoved {
        inputs: Box<Inputs>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        output_dir: Option<String>,
    },
    /// The events before this one are copies of the parent's. A restart is compared with `launch`.
    Forked {
        parent: RunId,
        step: Step,
        launch: Box<Config>,
    },

    /// `cursors` are those after this draw; a validation round leaves them empty. The shards of a
    /// step's further draws are numbered on from those before.
    PromptsSampled {
        round: Round,
        shards: Vec<Digest>,
        cursors: Cursors,
        /// The blobs that the prompts name as their `stored_columns`.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        columns: Vec<Digest>,
        /// With `draw_by_history`: each prompt's row, in sample order.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        rows: Vec<RowKey>,
    },
    /// Agents' calls were sampled, and are about to be answered. `calls` is an
    /// [`AnsweredCalls`](crate::AnsweredCalls).
    CallsAnswered {
        round: Round,
        shard: u32,
        calls: Digest,
    },
    /// `groups` are in sample order, and `tokens` counts response tokens. In an offline run the
    /// responses are the data's, and are never scored.
    GroupsGenerated {
        round: Round,
        shard: u32,
        policy: PolicyVersion,
        groups: Vec<GroupRef>,
        tokens: u64,
    },
    /// One verdict for each response.
    GroupScored {
        round: Round,
        group: u32,
        verdicts: Vec<Verdict>,
    },
    /// One [`LogProbs`](crate::LogProbs) blob for each group of the shard.
    LogProbsComputed {
        step: Step,
        shard: u32,
        role: Role,
        blobs: Vec<Digest>,
    },
    /// `batch` is a [`Batch`](crate::Batch); `carry` goes to the next step.
    AdvantagesComputed {
        step: Step,
        batch: Digest,
        carry: Carry,
        metrics: Metrics,
    },
    /// `weights` is the digest of policy `step + 1`, and `optimizer_step` the count after it.
    StepTrained {
        step: Step,
        weights: Digest,
        optimizer_step: OptimizerStep,
        metrics: Metrics,
    },
    Evaluated {
        step: Step,
        evaluation: Box<Evaluation>,
    },

    CheckpointSaved(Checkpoint),
    /// The trainer falls back on an earlier checkpoint, or on the initial model.
    CheckpointLost {
        policy: PolicyVersion,
        reason: String,
    },
    /// The user has had these checkpoints deleted.
    CheckpointsPruned {
        policies: Vec<Policy>,
    },
    /// A rollout worker could not find these weights, so the trainer must publish them again.
    WeightsLost {
        policy: PolicyVersion,
        reason: String,
    },
    WeightsPublished {
        policy: PolicyVersion,
    },
    /// A rebuild ended on other weights than the logged ones. The run goes on from these.
    Rebased {
        policies: Vec<Policy>,
    },
    /// `task` describes it, as [`Task`](crate::Task)'s `Display` does.
    TaskFailed {
        step: Step,
        task: String,
        reason: String,
    },

    Paused {
        reason: String,
    },
    /// Ends a pause or a stop. Responses that a failing grader left unscored are graded again.
    Resumed {},
    /// The run finishes the update in hand, saves a checkpoint and logs `Stopped`.
    StopRequested {},
    Stopped {},
    RunFinished {
        steps: Step,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeSource {
    /// A restart whose config differs from the previous launch.
    Launch,
    Set,
    Fork,
}

/// The model that made a forward pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Reference,
    /// Its outputs are values, one for each response token.
    Critic,
    /// All teachers together. Its blobs are [`Lessons`](crate::Lessons).
    Teacher,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupRef {
    /// [`Prompt::index`](crate::Prompt::index).
    pub index: u32,
    pub domain: String,
    /// A [`Group`](crate::Group).
    pub blob: Digest,
}

/// What one step's advantages leave for the next.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Carry {
    /// The adaptive controller's coefficient. None means the config's `init_kl_coef`.
    pub kl_coef: Option<f64>,
    /// Running reward statistics, by domain.
    pub moments: BTreeMap<String, Moments>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Moments {
    pub mean: f64,
    /// The population variance: divided by the count, not by one less.
    pub variance: f64,
    pub count: f64,
}

/// A validation round in brief. Responses whose grader failed are left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Evaluation {
    pub responses: u64,
    /// The share of responses that scored exactly 1, or of episodes that were won.
    pub accuracy: f64,
    /// The share that reached the response limit.
    pub cut_off_rate: f64,
    /// The validation loss of SFT, DPO or distillation. There `responses` counts records, and only
    /// DPO has an accuracy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub loss: Option<f64>,
    /// `val_correct/all/mean`, `val_correct/TAG/mean` and the like.
    pub metrics: Metrics,
    /// The first response to the first prompt.
    pub sample: Sample,
}

impl Evaluation {
    /// The mean score, or the loss in a pipeline that has no scores.
    pub fn score(&self) -> f64 {
        self.loss.or(self.metrics.get("val_score/all/mean").copied()).unwrap_or(self.accuracy)
    }

    /// The score as a number to rank by, of which more is better. None if nothing was measured.
    pub fn merit(&self) -> Option<f64> {
        let merit = if self.loss.is_some() { -self.score() } else { self.score() };
        Some(merit).filter(|merit| self.responses > 0 && merit.is_finite())
    }
}

/// One response from a validation, to show to the user. Each text is cut to 1,000 characters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// The last user message, or the raw prompt.
    pub question: String,
    pub response: String,
    pub score: Option<f64>,
    /// Whether an episode was won, which its score alone does not say. None for a plain response.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub is_won: Option<bool>,
}

/// All of the trainer's state after `policy.version` steps, in
/// [`RunFolder::checkpoint`](crate::RunFolder::checkpoint).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub policy: Policy,
    pub optimizer_step: OptimizerStep,
    /// The earlier policies that asynchronous rollouts still need, oldest first, without policy 0.
    pub earlier: Vec<Policy>,
    /// [`Digest::of_file`] for each file in the folder.
    pub files: BTreeMap<String, Digest>,
    /// Saved outside `save_steps`: the one before had grown old, or these weights are the best so
    /// far. The next checkpoint replaces it.
    #[serde(default)]
    pub is_timed: bool,
    /// Whether nothing replaces it while its weights have the best validation.
    #[serde(default)]
    pub stays_while_best: bool,
}

impl Event {
    /// The step that the event is about, if any.
    pub fn step(&self) -> Option<Step> {
        match self {
            Self::PromptsSampled { round, .. }
            | Self::CallsAnswered { round, .. }
            | Self::GroupsGenerated { round, .. }
            | Self::GroupScored { round, .. } => Some(round.step),
            Self::ConfigChanged { first_step: step, .. }
            | Self::Forked { step, .. }
            | Self::LogProbsComputed { step, .. }
            | Self::AdvantagesComputed { step, .. }
            | Self::StepTrained { step, .. }
            | Self::Evaluated { step, .. }
            | Self::TaskFailed { step, .. }
            | Self::RunFinished { steps: step } => Some(*step),
            Self::CheckpointSaved(checkpoint) => Some(checkpoint.policy.version.step()),
            Self::CheckpointLost { policy, .. }
            | Self::WeightsLost { policy, .. }
            | Self::WeightsPublished { policy } => Some(policy.step()),
            Self::Rebased { policies } => policies.last().map(|policy| policy.version.step()),
            Self::RunStarted { .. }
            | Self::InputsMoved { .. }
            | Self::CheckpointsPruned { .. }
            | Self::Paused { .. }
            | Self::Resumed {}
            | Self::StopRequested {}
            | Self::Stopped {} => None,
        }
    }

    /// The blobs that the event brings into the run.
    pub fn blobs(&self) -> Vec<Digest> {
        match self {
            Self::PromptsSampled { shards, columns, .. } => [&shards[..], columns].concat(),
            Self::LogProbsComputed { blobs, .. } => blobs.clone(),
            Self::GroupsGenerated { groups, .. } => groups.iter().map(|group| group.blob).collect(),
            Self::AdvantagesComputed { batch, .. } => vec![*batch],
            Self::CallsAnswered { calls, .. } => vec![*calls],
            _ => {
                let programs = self.inputs().into_iter().flat_map(|new| new.graders.values());
                programs.flat_map(|program| program.files()).map(|file| file.digest).collect()
            }
        }
    }

    /// The files that the event brings into the run.
    pub fn inputs(&self) -> Option<&Inputs> {
        match self {
            Self::RunStarted { setup, .. } => Some(&setup.inputs),
            Self::ConfigChanged { inputs, .. } => inputs.as_deref(),
            _ => None,
        }
    }
}
