//! The keys of `agent`: the user's program that runs in place of a response.

use super::{Config, settings};
use indexmap::IndexMap;

/// The one domain of a run whose agent scores itself.
pub const AGENT_DOMAIN: &str = "agent";
/// The name under which a run stores the agent's file. No domain can have it.
pub const AGENT_PROGRAM: &str = "agent.file";

/// A word of `command` with one of these endings is the agent's file.
const SCRIPTS: [&str; 8] = [".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".pl", ".rb"];

settings! {
    /// A program that calls the policy through OpenAI's API. Each sample of a row is one run of it.
    pub struct Agent {
        /// The program and its arguments. It reads the row from stdin, and its last line is its
        /// result. With `file`: the interpreter; unset, it is `python3`.
        pub command: Vec<String>,
        /// A Python file that defines `run(row, base_url, api_key)`. It is imported once.
        #[schemars(length(min = 1))]
        pub file: Option<String>,
        /// Seconds that one episode has, apart from those in which it waits for the model.
        #[schemars(range(min = 0.01, max = 86400))]
        pub timeout: f64 = 300.0,
        /// Replies that one episode may ask for.
        #[schemars(range(min = 1, max = 10000))]
        pub max_calls: usize = 64,
        /// How often an episode is started before its crash counts as a failure.
        #[schemars(range(min = 1, max = 100))]
        pub max_attempts: u32 = 5,
        /// The score of an episode that gives no result after it has met `max_calls` or `sequence_length`.
        pub over_budget_score: f64,
        /// What each named component of its result adds to the reward, as for your own grader.
        pub component_weights: IndexMap<String, f64>,
        /// Environment variables for the agent, on top of the global ones.
        pub system_envs: crate::SystemEnvs,
    }
}

impl Agent {
    /// The file that the run stores, after the key that names it.
    pub fn stored_file(&self) -> Option<(&'static str, &String)> {
        // What follows these flags is code or a module's name, however it ends.
        let words = self.command.iter().take_while(|it| !["-c", "-e", "-m"].contains(&it.as_str()));
        let mut scripts = words.filter(|word| SCRIPTS.iter().any(|ending| word.ends_with(ending)));
        let named = self.file.as_ref().map(|file| ("agent.file", file));
        named.or_else(|| Some(("agent.command", scripts.next()?)))
    }
}

impl Config {
    pub(crate) fn has_agent(&self) -> bool {
        self.agent.file.is_some() || !self.agent.command.is_empty()
    }
}
