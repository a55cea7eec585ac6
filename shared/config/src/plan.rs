//! A config's keys resolved into what one pipeline does.
//!
//! ROLL's files are flat: any of them may hold DPO's `beta` beside PPO's `pg_clip`. A plan has only
//! what its pipeline uses, so a DPO run with a critic, or an RLVR run with a rejected column, cannot
//! be written down. Each service takes its own part.

use crate::types::*;

/// What a run trains on, and how.
#[derive(Clone, Debug)]
pub enum Plan<'a> {
    /// The policy answers prompts, and graders score the answers.
    Rlvr(Reinforcement<'a>),
    /// As RLVR, but each answer is a run of the user's program, which calls the policy.
    Agent(Reinforcement<'a>, &'a Agent),
    /// The policy plays episodes, and environments reward its turns.
    Agentic(Reinforcement<'a>, Environments),
    /// The policy imitates the data's responses.
    Sft(RecordColumns),
    /// The policy learns to prefer one of two responses. The string names the worse one's column.
    Dpo(RecordColumns, &'a str, &'a DpoKeys),
    /// The policy imitates a teacher's distribution on the data's responses.
    Distill(RecordColumns, &'a DistillKeys),
}

/// Learning from rewards.
#[derive(Clone, Copy, Debug)]
pub struct Reinforcement<'a> {
    /// The advantage service's part.
    pub advantages: AdvantagePlan<'a>,
    /// The trainer's part.
    pub loss: LossPlan<'a>,
}

/// From rewards to advantages.
#[derive(Clone, Copy, Debug)]
pub struct AdvantagePlan<'a> {
    /// The estimator and its settings.
    pub keys: &'a AdvantageKeys,
    /// Advantages are minus the KL from the teachers, and rewards only decide the masks.
    pub is_pure_distillation: bool,
    /// How episodes' rewards are centred and scaled.
    pub normalization: Normalization,
    /// The longest response, in tokens.
    pub max_new_tokens: usize,
    /// The longest prompt plus the longest response.
    pub sequence_length: usize,
}

/// From advantages to the gradient of each token's log-prob.
#[derive(Clone, Copy, Debug)]
pub struct LossPlan<'a> {
    /// Clipping, the KL and entropy terms, and how tokens are averaged.
    pub keys: &'a LossKeys,
    /// It names the policy loss, and holds the settings of each variant.
    pub actor: &'a ActorTrain,
    /// The data-parallel ranks that ROLL would train this file with.
    pub ranks: usize,
    /// The longest prompt plus the longest response.
    pub sequence_length: usize,
}

/// How an agentic run plays its episodes.
#[derive(Clone, Copy, Debug)]
pub struct Environments {
    /// What is done when a step's rows do not fill whole updates.
    pub batch_adjust_mode: BatchAdjustMode,
}

/// The columns of a row that make up one chat.
#[derive(Clone, Debug, serde::Serialize)]
pub struct RecordColumns {
    /// The whole chat. It wins over the others.
    pub chat: Option<String>,
    /// The system's text.
    pub system: Option<String>,
    /// The user's text.
    pub prompt: String,
    /// More of the user's text, after a newline.
    pub query: Option<String>,
    /// The assistant's text.
    pub response: String,
}

/// The trainer's part of a pipeline whose responses are in the data.
#[derive(Clone, Copy, Debug)]
pub enum RecordObjective<'a> {
    /// Cross-entropy.
    Sft,
    /// The preference loss, against the reference model.
    Dpo(&'a DpoKeys),
    /// Cross-entropy, mixed with a divergence from the teacher.
    Distill(&'a DistillKeys),
}

impl<'a> Plan<'a> {
    /// Present if the policy is sampled.
    pub fn reinforcement(&self) -> Option<Reinforcement<'a>> {
        match *self {
            Self::Rlvr(learning) | Self::Agent(learning, _) | Self::Agentic(learning, _) => {
                Some(learning)
            }
            Self::Sft(..) | Self::Dpo(..) | Self::Distill(..) => None,
        }
    }

    /// Present if the responses are episodes.
    pub fn environments(&self) -> Option<Environments> {
        if let Self::Agentic(_, environments) = *self { Some(environments) } else { None }
    }

    /// Present if the responses are runs of the user's program.
    pub fn agent(&self) -> Option<&'a Agent> {
        if let Self::Agent(_, agent) = *self { Some(agent) } else { None }
    }

    /// Whether environment workers play the responses.
    pub fn has_episodes(&self) -> bool {
        matches!(self, Self::Agent(..) | Self::Agentic(..))
    }

    /// Present if the responses are in the data.
    pub fn records(&self) -> Option<(&RecordColumns, RecordObjective<'a>)> {
        match self {
            Self::Sft(columns) => Some((columns, RecordObjective::Sft)),
            Self::Dpo(columns, _, keys) => Some((columns, RecordObjective::Dpo(keys))),
            Self::Distill(columns, keys) => Some((columns, RecordObjective::Distill(keys))),
            Self::Rlvr(..) | Self::Agent(..) | Self::Agentic(..) => None,
        }
    }

    /// How many rows in a row the loss compares, which have to go through the model together.
    pub fn rows_together(&self) -> usize {
        if let Self::Dpo(..) = self { 2 } else { 1 }
    }

    /// How many of a teacher's logits are logged for each token, if both models have `shared` ids.
    /// None if teachers give only the sampled token's log-prob.
    pub fn teacher_logits(&self, shared: usize) -> Option<usize> {
        if let Self::Distill(_, keys) = self { Some(keys.likeliest_count(shared)) } else { None }
    }
}

impl Config {
    /// What this config's pipeline does.
    pub fn plan(&self) -> Plan<'_> {
        let learning =
            || Reinforcement { advantages: self.advantage_plan(), loss: self.loss_plan() };
        let keys = &self.records;
        let columns = |prompt: &String, response: &String| RecordColumns {
            chat: self.actor_train.data_args.messages.clone(),
            system: keys.system_key.clone(),
            prompt: prompt.clone(),
            query: keys.query_key.clone(),
            response: response.clone(),
        };
        match self.pipeline {
            Pipeline::Rlvr if self.has_agent() => Plan::Agent(learning(), &self.agent),
            Pipeline::Rlvr => Plan::Rlvr(learning()),
            Pipeline::Agentic => Plan::Agentic(
                learning(),
                Environments { batch_adjust_mode: self.batch_adjust_mode },
            ),
            Pipeline::Sft => Plan::Sft(columns(&keys.prompt_key, &keys.response_key)),
            Pipeline::Dpo => Plan::Dpo(
                columns(&keys.prompt_key, &keys.chosen_key),
                &keys.rejected_key,
                &self.dpo,
            ),
            Pipeline::Distill => {
                Plan::Distill(columns(&keys.question_key, &keys.answer_key), &self.distill)
            }
        }
    }

    /// As in [`Reinforcement`], whatever the pipeline.
    pub fn advantage_plan(&self) -> AdvantagePlan<'_> {
        AdvantagePlan {
            keys: &self.advantages,
            is_pure_distillation: self.is_pure_opd,
            normalization: self.normalization(),
            max_new_tokens: self.max_new_tokens(),
            sequence_length: self.sequence_length(),
        }
    }

    /// As in [`Reinforcement`], whatever the pipeline.
    pub fn loss_plan(&self) -> LossPlan<'_> {
        LossPlan {
            keys: &self.loss,
            actor: &self.actor_train,
            ranks: self.data_parallel_size(),
            sequence_length: self.sequence_length(),
        }
    }
}
