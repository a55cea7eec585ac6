//! The keys of one entry of `rewards`.

use super::{choice, settings};

settings! {
    /// How one domain is graded.
    pub struct Reward {
        /// The grader, by its short name or ROLL's class path. Required.
        pub worker_cls: RewardWorker,
        /// Rows with one of these tags belong to this domain. A tag that is listed twice goes to
        /// the later domain.
        pub tag_included: Vec<String>,
        /// Graders that a run starts for this domain. Unset: chosen for the machine.
        #[schemars(range(min = 1, max = 4096))]
        pub world_size: Option<usize>,
        /// For `math`: a response without a boxed answer is wrong, whatever its last number is.
        pub require_box: bool,
        /// Replaces groups that teach nothing with new prompts (dynamic sampling).
        pub query_filter_config: QueryFilter,
    }
}

choice! {
    /// A grader.
    #[derive(Default)]
    pub enum RewardWorker {
        /// Compares the final answer with the ground truth.
        #[default]
        Math,
        /// Runs code against tests.
        Code,
        /// Asks a language model.
        Judge,
        /// Checks that instructions were followed.
        Ifeval,
        /// Compares a chosen letter, with rewards for format and length.
        Crossthinkqa,
        /// Compares a boxed letter.
        MultipleChoice,
        /// Compares a chosen letter, for validation.
        GeneralVal,
        /// Asks a reward server.
        Remote,
    }
}

settings! {
    /// A test that a group's rewards must pass to be trained on.
    pub struct QueryFilter {
        /// The test.
        #[serde(rename = "type")]
        pub kind: QueryFilterKind,
        /// Its thresholds.
        pub filter_args: FilterArgs,
    }
}

choice! {
    /// What a query filter looks at.
    #[derive(Default)]
    pub enum QueryFilterKind {
        /// Nothing: every group passes.
        #[default]
        NoFilter,
        /// The group's mean reward.
        MeanFilter,
        /// The unbiased standard deviation of the group's rewards.
        StdFilter,
    }
}

settings! {
    /// The thresholds of a query filter.
    pub struct FilterArgs {
        /// `mean_filter` drops a group whose mean is this or more. Unset: no upper threshold.
        pub threshold_up: Option<f64>,
        /// `mean_filter` drops a group whose mean is this or less.
        pub threshold_down: f64 = -1.0,
        /// `std_filter` drops a group whose standard deviation is this or less.
        pub std_threshold: f64 = -1.0,
    }
}
