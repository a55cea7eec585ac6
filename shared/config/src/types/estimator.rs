//! The advantage estimators, and what each needs from a run. Their maths is in
//! `shared/algorithms/src/advantage/estimators`.

use super::choice;

choice! {
    /// How rewards become advantages.
    #[derive(Default)]
    pub enum AdvEstimator {
        /// Generalised advantage estimation, with a critic.
        #[default]
        Gae,
        /// Discounted returns.
        Reinforce,
        /// Discounted returns of rewards that are standardised within their group.
        Grpo,
        /// Discounted returns of each reward minus the mean of the others in its group.
        Rloo,
        /// For a step manager's rows: the episode's reward, plus the turn's return against others
        /// from the same state.
        Gigpo,
        /// For a step manager's rows: the turn's discounted return.
        StepReinforce,
        /// Returns that are discounted by the turn, and equal within one.
        AgenticReinforce,
    }
}

/// What the checks and the plan have to know about an estimator.
#[derive(Clone, Copy, Debug, Default)]
pub struct EstimatorNeeds {
    /// A value model, trained beside the policy.
    pub critic: bool,
    /// The turns of an agentic run.
    pub turns: bool,
    /// A training row for each turn, instead of one for each episode.
    pub row_per_turn: bool,
    /// Set if it compares the responses to one prompt. In an agentic run, this is then the default
    /// `reward_normalization.method`.
    pub group_method: Option<&'static str>,
}

impl AdvEstimator {
    /// What a run has to provide for it.
    pub fn needs(self) -> EstimatorNeeds {
        let nothing = EstimatorNeeds::default();
        let turns = EstimatorNeeds { turns: true, ..nothing };
        match self {
            Self::Reinforce => nothing,
            Self::Gae => EstimatorNeeds { critic: true, ..nothing },
            Self::Grpo => EstimatorNeeds { group_method: Some("mean_std"), ..nothing },
            Self::Rloo => EstimatorNeeds { group_method: Some("mean"), ..nothing },
            Self::AgenticReinforce => turns,
            Self::Gigpo | Self::StepReinforce => EstimatorNeeds { row_per_turn: true, ..turns },
        }
    }
}
