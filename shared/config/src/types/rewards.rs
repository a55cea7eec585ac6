//! The keys of one entry of `rewards`.

use super::{JudgeKind, JudgeModel, JudgeParser, JudgePrompt, choice, settings};
use indexmap::IndexMap;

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
        /// Replaces groups that teach nothing with new prompts (dynamic sampling).
        pub query_filter_config: QueryFilter,

        /// For `math`: a response without a boxed answer is wrong, whatever its last number is.
        pub require_box: bool,
        /// For `math`: what the rules cannot decide, such as a ground truth in prose, goes to the
        /// judge that this reward's other keys describe.
        pub judge_undecided: bool,
        /// For `math`: a response with a stray or repeated think tag has no answer.
        pub strict_think_tags: bool,
        /// For `math`: a regular expression that a response should match from its start. Unset: a
        /// think block, then an answer block.
        pub format_pattern: Option<String>,
        /// For `math`: subtracted from the reward of a response that misses `format_pattern`.
        #[schemars(range(min = 0))]
        pub format_penalty_weight: f64,
        /// For `math`: subtracted if over 100 characters follow each other without a space.
        #[schemars(range(min = 0))]
        pub long_block_penalty_weight: f64,
        /// For `math`: subtracted for every 20,000 characters, in proportion.
        #[schemars(range(min = 0))]
        pub length_penalty_weight: f64,
        /// Subtracted in proportion to the share of repeated word trigrams. Unset: 0.5 for `ifeval`
        /// and `crossthinkqa`, 0 for `math`.
        #[schemars(range(min = 0))]
        pub repetition_penalty_weight: Option<f64>,
        /// For `crossthinkqa`: what an unboxed or a wrong letter earns.
        pub reward_type: LetterRewards,
        /// For `crossthinkqa`: the weight of the penalty on responses under 400 tokens.
        pub response_length_penalty_coef: f64,

        /// For `code`: run tests in this machine's sandbox, and not at `code_url`.
        pub use_local: bool = true,
        /// For `code`: a sandbox server's address.
        pub code_url: Option<String>,
        /// For `code`: where no sandbox works, run the model's code without one. It can then do
        /// whatever the user can.
        pub allow_unsandboxed_code: bool,
        /// For `code`: seconds of CPU time for one test.
        #[schemars(range(min = 1, max = 3600))]
        pub code_timeout: u64 = 20,
        /// For `code`: memory for one test, in MiB.
        #[schemars(range(min = 64, max = 1048576))]
        pub code_memory_mib: u64 = 1024,
        /// For `code`: processes and threads for one test.
        #[schemars(range(min = 1, max = 4096))]
        pub code_processes: u64 = 32,
        /// For `code`: output of one test, in KiB.
        #[schemars(range(min = 1, max = 1048576))]
        pub code_output_kib: u64 = 8192,

        /// For `judge`: where its model runs. Required.
        pub judge_model_type: Option<JudgeKind>,
        /// For `judge`: `yes_no` (ROLL's `Qwen2.5-7B-Instruct-RLVR-prompt`), `score`, or your own
        /// text with `{question}`, `{reference}` and `{response}`. Unset: `score`, but `yes_no` with
        /// `judge_undecided`.
        pub judge_prompt: Option<String>,
        /// For `judge`: how replies are read. Your own `judge_prompt` requires it.
        pub judge_parser: Option<JudgeParser>,
        /// For an `api` judge: the base address, such as `https://HOST/v1`.
        pub judge_api_url: Option<String>,
        /// For an `api` judge: `${oc.env:NAME}`, which the worker resolves, or the key itself,
        /// which the run never stores.
        pub judge_api_key: Option<String>,
        /// For an `api` judge: the model's name at the server.
        pub judge_model_name: Option<String>,
        /// For `judge`: the keys that `reward_model` has too.
        #[serde(flatten)]
        pub judge_model: JudgeModel,

        /// For `python`: the file that defines the grader. For `command`: a script, whose path
        /// becomes the last argument. The run stores its content.
        pub grader_file: Option<String>,
        /// For `python`: the function in `grader_file`, or a list of functions written for TRL. If the
        /// file has no `grade`, it is verl's `compute_score`.
        #[serde(deserialize_with = "one_or_more")]
        pub grader_function: Vec<String> = vec!["grade".into()],
        /// For `command`: the program and its arguments. For `python`: the interpreter; unset, it
        /// is `python3`.
        pub grader_command: Vec<String>,
        /// For `remote`: the address that requests are posted to.
        pub grader_url: Option<String>,
        /// For `remote`: the worker's environment variable that holds a bearer token.
        pub grader_token_env: Option<String>,
        /// For your own grader: sent with every request, as `config`.
        pub reward_manager_config: Vec<serde_json::Value>,
        /// For your own grader: one call grades all responses to a prompt.
        pub whole_group: bool,
        /// For your own grader: what each named component adds to the reward. Unlisted: 0 beside a
        /// `score`, and 1 in a result without one.
        pub component_weights: IndexMap<String, f64>,
        /// Seconds that a judge's API or your own grader has for one answer.
        #[schemars(range(min = 0.01, max = 86400))]
        pub request_timeout: f64 = 60.0,
        /// Requests that one worker has open at a time, to a judge's API, `code_url` or `grader_url`.
        #[schemars(range(min = 1, max = 256))]
        pub max_open_requests: usize = 8,
        /// Environment variables for this grader, on top of the global ones.
        pub system_envs: crate::SystemEnvs,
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
        /// Runs a reward model, a `…ForSequenceClassification` with one output, that `model_args` names.
        RewardModel,
        /// Checks that instructions were followed.
        Ifeval,
        /// Compares a chosen letter, with rewards for format and length.
        Crossthinkqa,
        /// Compares a boxed letter.
        MultipleChoice,
        /// Compares a chosen letter, for validation.
        GeneralVal,
        /// Your own: an HTTP endpoint.
        Remote,
        /// Your own: a Python function in a file.
        Python,
        /// Your own: a command that answers in JSON Lines.
        Command,
    }
}

impl RewardWorker {
    /// Whether the user wrote it.
    pub fn is_own(self) -> bool {
        matches!(self, Self::Remote | Self::Python | Self::Command)
    }

    /// Whether a row is useless without a ground truth.
    pub fn needs_ground_truth(self) -> bool {
        !self.is_own()
            && !matches!(self, Self::Code | Self::Ifeval | Self::Judge | Self::RewardModel)
    }
}

choice! {
    /// The rewards of a right boxed letter, a right unboxed one, a wrong boxed one, and the rest.
    #[derive(Default)]
    pub enum LetterRewards {
        /// 1, 1, -1 and -1.
        Loose,
        /// 1, 0.5, -0.5 and -1.
        #[default]
        Soft,
        /// 1, -1, -1 and -1.
        Strict,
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

impl Reward {
    /// What `judge_prompt` names or holds.
    pub fn judge_prompt(&self) -> JudgePrompt<'_> {
        let Some(text) = &self.judge_prompt else {
            let is_math = self.worker_cls == RewardWorker::Math;
            let usual = if is_math { JudgeParser::YesNo } else { JudgeParser::Score };
            return JudgePrompt::BuiltIn(self.judge_parser.unwrap_or(usual));
        };
        let named = JudgePrompt::NAMES.into_iter().find(|(name, _)| name == text);
        named.map_or(JudgePrompt::Own(text), |(_, parser)| JudgePrompt::BuiltIn(parser))
    }

    /// Whether it is a judge, or rules that turn to one.
    pub fn asks_judge(&self) -> bool {
        self.worker_cls == RewardWorker::Judge
            || self.worker_cls == RewardWorker::Math && self.judge_undecided
    }

    /// `None` unless this reward asks a model.
    pub(crate) fn judge_kind(&self) -> Option<JudgeKind> {
        match self.worker_cls {
            _ if self.asks_judge() => self.judge_model_type,
            // It runs where such a judge does, and is named by the same keys.
            RewardWorker::RewardModel => Some(JudgeKind::Inference),
            _ => None,
        }
    }

    /// Whether the rollout service grades this domain, in place of a reward worker.
    pub fn has_local_judge(&self) -> bool {
        self.judge_kind().is_some_and(|kind| kind != JudgeKind::Api)
    }
}

/// Logs of format 1 hold a single name.
fn one_or_more<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    use serde::{Deserialize, de::Error};
    match serde_json::Value::deserialize(input)? {
        serde_json::Value::String(one) => Ok(vec![one]),
        more => serde_json::from_value(more).map_err(D::Error::custom),
    }
}
