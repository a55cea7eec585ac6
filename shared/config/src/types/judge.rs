//! The keys of an LLM judge, and what follows from them.

use super::{Dtype, MAX_TOKENS, choice, settings};

/// Stands for a domain where the judge is the one that environments ask. It is also its key.
pub const ENVIRONMENTS_JUDGE: &str = "reward";

choice! {
    /// Where a judge's model runs.
    pub enum JudgeKind {
        /// Behind an OpenAI-compatible API at `judge_api_url`.
        Api,
        /// In the rollout service: the model of this reward's `model_args`.
        Inference,
        /// In the rollout service: the model of the top-level `reward_model`.
        Cluster,
    }
}

choice! {
    /// How a judge's reply becomes a score.
    pub enum JudgeParser {
        /// The word YES scores 1, and NO scores 0.
        YesNo,
        /// A mark from 0 to 10, divided by 10.
        Score,
    }
}

settings! {
    /// The model that a judge asks.
    pub struct JudgeModel {
        /// For a local judge: its model.
        pub model_args: JudgeModelArgs,
        /// For a judge: its replies, which are always greedy.
        pub generating_args: JudgeGeneratingArgs,
        /// For a local judge: how a request becomes its prompt.
        pub data_args: JudgeDataArgs,
    }
}

settings! {
    /// A local judge's model.
    pub struct JudgeModelArgs {
        /// For a local judge: a folder or a Hugging Face name.
        pub model_name_or_path: Option<String>,
        /// The type that a local judge computes in.
        pub dtype: Dtype,
    }
}

settings! {
    /// A judge's replies.
    pub struct JudgeGeneratingArgs {
        /// A judge's longest reply, in tokens. Unset: 512 for a local judge, and the server's own
        /// limit for an API.
        #[schemars(range(min = 1, max = MAX_TOKENS))]
        pub max_new_tokens: Option<usize>,
    }
}

settings! {
    /// A local judge's prompts.
    pub struct JudgeDataArgs {
        /// A local judge's chat template, by name.
        #[schemars(length(min = 1))]
        pub template: String = "native".into(),
    }
}

/// What a judge is asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JudgePrompt<'a> {
    /// The built-in template for this parser.
    BuiltIn(JudgeParser),
    /// The user's template.
    Own(&'a str),
}

impl JudgePrompt<'_> {
    /// The built-in templates. The first name is ROLL's.
    pub(crate) const NAMES: [(&'static str, JudgeParser); 3] = [
        ("Qwen2.5-7B-Instruct-RLVR-prompt", JudgeParser::YesNo),
        ("yes_no", JudgeParser::YesNo),
        ("score", JudgeParser::Score),
    ];
}

impl JudgeModel {
    /// A local judge's longest reply, in tokens.
    pub fn reply_tokens(&self) -> usize {
        self.generating_args.max_new_tokens.unwrap_or(512)
    }

    /// A local judge's folder or Hugging Face name; empty if it has none.
    pub fn name(&self) -> &str {
        self.model_args.model_name_or_path.as_deref().unwrap_or_default()
    }
}
