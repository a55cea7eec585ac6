//! The keys of one entry of `custom_envs`.

use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{MAX_TOKENS, choice, settings};

/// Bounds the turns of an episode.
pub(crate) const MAX_TURNS: usize = 10_000;
const MAX_GRID_SIDE: usize = 32;

settings! {
    /// An environment, and how the model is shown it.
    pub struct CustomEnv {
        /// `frozen_lake`, `sokoban`, `roll_math`, a GEM id such as `game:Sudoku-v0-easy`, or your
        /// own: `python` or `command`. Required.
        pub env_type: String,
        /// The environment's own settings.
        pub env_config: IndexMap<String, Value>,
        /// The most turns of an episode.
        #[schemars(range(min = 1, max = MAX_TURNS))]
        pub max_steps: usize = 10,
        /// The longest turn, in tokens.
        #[schemars(range(min = 1, max = MAX_TOKENS))]
        pub max_tokens_per_step: usize = 128,
        /// `traj`, `step` or `step_concat`, or ROLL's class path.
        pub env_manager_cls: String = "traj".into(),
        /// One of ROLL's agent runners, none of which is built.
        pub agent_runner_cls: Option<String>,
        /// The system message, as it is. Unset: none.
        pub agent_system_template: Option<String>,
        /// Each turn's user message, with the manager's `{placeholders}`. Unset: the observation,
        /// with what else the manager knows.
        pub agent_template: Option<String>,
        /// For the step managers: how many earlier turns `{history}` holds.
        #[schemars(range(max = MAX_TURNS))]
        pub history_length: usize,
        /// Tools that the model may use in place of a move.
        pub tool_wrapper: ToolWrapper,
        /// One worker makes one call to this environment at a time.
        pub use_thread_lock: bool,
        /// Calls that one worker makes to this environment at a time. 0 sets no limit.
        pub max_env_step_concurrent: usize,
        /// For `python`: the file that defines the environment. For `command`: a script, whose
        /// path becomes the last argument. The run stores its content.
        pub env_file: Option<String>,
        /// For `python`: the class in `env_file`.
        pub env_class: String = "Env".into(),
        /// For `command`: the program and its arguments. For `python` and GEM: the interpreter;
        /// unset, it is `python3`.
        pub env_command: Vec<String>,
        /// Seconds that your own or a GEM environment has for one call.
        #[schemars(range(min = 0.01, max = 86400))]
        pub call_timeout: f64 = 60.0,
        /// How often an episode is tried before it is masked.
        #[schemars(range(min = 1, max = 100))]
        pub max_attempts: u32 = 3,
        /// A longer observation is cut to this many characters, and says so.
        #[schemars(range(min = 1, max = 1_000_000))]
        pub max_observation_chars: usize = 32_000,
    }
}

settings! {
    /// Tools around an environment.
    pub struct ToolWrapper {
        /// What their use earns, and how often it is allowed.
        pub wrapper_args: ToolBudget,
        /// The tools, in the order in which they are tried.
        pub tool_configs: Vec<ToolConfig>,
    }
}

settings! {
    /// What the use of tools earns, and how often it is allowed.
    pub struct ToolBudget {
        /// The reward of a turn that uses a tool.
        pub tool_reward: f64,
        /// Added if the tool ran without an error.
        pub tool_success_reward: f64,
        /// Uses in one episode.
        pub max_tool_uses: usize = 10,
    }
}

settings! {
    /// One tool.
    pub struct ToolConfig {
        /// `python_code`.
        pub tool_id: String,
        /// Its settings.
        pub tool_args: IndexMap<String, Value>,
    }
}

settings! {
    /// The `tool_args` of `python_code`.
    pub struct PythonToolArgs {
        /// Seconds of CPU time.
        #[schemars(range(min = 0.01, max = 3600))]
        pub timeout: f64 = 5.0,
        /// Code always runs in the sandbox.
        pub sandbox_type: Option<String>,
        /// Shows only the last line of an error.
        pub keep_error_last_line: bool,
        /// Where no sandbox works, run without one.
        pub allow_unsandboxed_code: bool,
    }
}

settings! {
    /// The `env_config` that the two games share.
    pub struct GameArgs {
        /// The game's own limit on turns.
        #[schemars(range(min = 1))]
        pub max_steps: usize = 20,
        /// Added to the reward of an invalid turn.
        pub format_penalty: f64,
        /// Finds the action, in its last group.
        pub action_pattern: String = "<answer>(.*?)</answer>".into(),
        /// Deleted from a response before it is read.
        pub special_token_list: Vec<String> = vec!["<|im_start|>".into(), "<|im_end|>".into()],
        /// How the grid is shown.
        pub render_mode: RenderMode,
        /// Replaces the description of the task.
        pub env_instruction: Option<String>,
        /// The symbol of each code.
        pub grid_lookup: IndexMap<String, String>,
        /// What each symbol means.
        pub grid_vocab: IndexMap<String, String>,
        /// The word for each action.
        pub action_lookup: IndexMap<String, String>,
        /// Replaced by the episode's seed.
        pub seed: Option<i64>,
    }
}

choice! {
    /// How a game is shown.
    #[derive(Default)]
    pub enum RenderMode {
        /// As a grid of symbols.
        #[default]
        Text,
    }
}

settings! {
    /// The `env_config` of `frozen_lake`.
    pub struct FrozenLakeArgs {
        /// What Sokoban has too.
        #[serde(flatten)]
        pub game: GameArgs,
        /// The lake's side.
        #[schemars(range(min = 2, max = MAX_GRID_SIDE))]
        pub size: usize = 4,
        /// The chance that a cell is ice.
        #[schemars(range(max = 1), extend("exclusiveMinimum" = 0))]
        pub p: f64 = 0.8,
        /// Whether a move may slip to either side.
        pub is_slippery: bool = true,
        /// The fewest moves that a win takes.
        #[schemars(range(min = 1))]
        pub min_moves: usize = 1,
        /// Replaced by the episode's seed.
        pub map_seed: Option<i64>,
    }
}

settings! {
    /// The `env_config` of `sokoban`.
    pub struct SokobanArgs {
        /// What FrozenLake has too.
        #[serde(flatten)]
        pub game: GameArgs,
        /// Rows and columns, walls included.
        #[schemars(inner(range(min = 5, max = MAX_GRID_SIDE)))]
        pub dim_room: Vec<usize> = vec![10, 10],
        /// Boxes, and so targets.
        #[schemars(range(min = 1, max = 16))]
        pub num_boxes: usize = 4,
        /// The most moves by which a map is made from its solution.
        #[schemars(range(min = 2, max = 1000))]
        pub search_depth: usize = 300,
    }
}

settings! {
    /// The `env_config` of `roll_math`.
    pub struct MathEnvArgs {
        /// A data file, a folder, or a data set on the hub.
        pub dataset_name: String,
        /// In a folder or a data set: the part to read, if it has one of this name.
        pub split: String = "train".into(),
        /// The column of the problem.
        pub question_key: String = "problem".into(),
        /// The column of the answer.
        pub answer_key: String = "answer".into(),
        /// `train` picks a row by the seed. Any other goes through the rows in order.
        pub mode: String = "train".into(),
        /// An answer ends the episode anyway.
        pub max_steps: Option<usize>,
        /// Replaced by the episode's seed.
        pub seed: Option<i64>,
    }
}

/// What an `env_type` names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EnvKind {
    /// Built in.
    FrozenLake,
    /// Built in.
    Sokoban,
    /// Built in, on the user's data.
    Math,
    /// An id in the registry of the `gem-llm` package.
    Gem,
    /// The user's Python class.
    Python,
    /// The user's program.
    Command,
}

impl EnvKind {
    pub(crate) const NAMES: [(&str, Self); 5] = [
        ("frozen_lake", Self::FrozenLake),
        ("sokoban", Self::Sokoban),
        ("roll_math", Self::Math),
        ("python", Self::Python),
        ("command", Self::Command),
    ];

    pub(crate) fn named(env_type: &str) -> Option<Self> {
        let named = Self::NAMES.into_iter().find(|(name, _)| *name == env_type);
        named.map(|(_, kind)| kind).or(env_type.contains(':').then_some(Self::Gem))
    }

    /// Whether it runs in a child process.
    pub fn is_program(self) -> bool {
        matches!(self, Self::Gem | Self::Python | Self::Command)
    }
}

/// How turns become prompts and rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manager {
    /// One growing conversation, and one row.
    Trajectory,
    /// A new prompt and a row for each turn, with a record of earlier turns.
    Step,
    /// As `Step`, with only the earlier observations.
    StepConcat,
}

impl Manager {
    /// The placeholders that `agent_template` may use with this manager.
    pub fn placeholders(self) -> &'static [&'static str] {
        match self {
            Self::Trajectory => {
                &["observation", "turn_idx", "actions_left", "max_response_length", "suffix"]
            }
            Self::Step => &[
                "env_instruction",
                "current_observation",
                "step_count",
                "current_step",
                "history_length",
                "max_response_length",
                "history",
            ],
            Self::StepConcat => &["history", "current_observation"],
        }
    }
}

impl CustomEnv {
    /// What `env_type` names, or `None` if reroll has no such environment.
    pub fn kind(&self) -> Option<EnvKind> {
        EnvKind::named(&self.env_type)
    }

    /// What `env_manager_cls` names, or `None` if reroll has no such manager.
    pub fn manager(&self) -> Option<Manager> {
        match self.env_manager_cls.rsplit('.').next()? {
            "traj" | "TrajEnvManager" => Some(Manager::Trajectory),
            "step" | "StepEnvManager" => Some(Manager::Step),
            "step_concat" | "StepConcatEnvManager" => Some(Manager::StepConcat),
            _ => None,
        }
    }

    /// `agent_template`, or the manager's default.
    pub fn template(&self) -> &str {
        self.agent_template.as_deref().unwrap_or(match self.manager() {
            Some(Manager::Step) => "{env_instruction}\n{history}\n{current_observation}",
            Some(Manager::StepConcat) => "{history}\n{current_observation}",
            _ => "{observation}",
        })
    }

    /// A built-in environment's `env_config`, which loading has checked.
    pub fn args<T: DeserializeOwned + Default>(&self) -> T {
        typed(&self.env_config)
    }

    /// The settings of `roll_math`, if that is the type.
    pub fn dataset(&self) -> Option<MathEnvArgs> {
        (self.kind() == Some(EnvKind::Math)).then(|| self.args())
    }
}

impl ToolConfig {
    /// `tool_args`, which loading has checked.
    pub fn python_args(&self) -> PythonToolArgs {
        typed(&self.tool_args)
    }
}

/// Null means the default, as it does everywhere.
fn typed<T: DeserializeOwned + Default>(map: &IndexMap<String, Value>) -> T {
    let set = map.clone().into_iter().filter(|(_, value)| !value.is_null());
    serde_json::from_value(Value::Object(set.collect())).unwrap_or_default()
}
