//! Which keys of a reward each grader reads, and which it cannot do without.

use super::{Condition, idle_under};
use crate::Config;
use crate::error::Problem;
use crate::node::Node;
use crate::types::{Reward, RewardWorker, RewardWorker::*};

/// Some keys, the graders that read them, and the notice to give if another grader has them.
const READERS: [(&[&str], &[RewardWorker], &str); 11] = [
    (
        &[
            "require_box",
            "judge_undecided",
            "strict_think_tags",
            "format_pattern",
            "format_penalty_weight",
            "long_block_penalty_weight",
            "length_penalty_weight",
        ],
        &[Math],
        "only `math` reads it",
    ),
    (
        &["repetition_penalty_weight"],
        &[Math, Ifeval, Crossthinkqa],
        "only `math`, `ifeval` and `crossthinkqa` read it",
    ),
    (
        &["reward_type", "response_length_penalty_coef"],
        &[Crossthinkqa],
        "only `crossthinkqa` reads it",
    ),
    (
        &[
            "use_local",
            "code_url",
            "allow_unsandboxed_code",
            "code_timeout",
            "code_memory_mib",
            "code_processes",
            "code_output_kib",
        ],
        &[Code],
        "only `code` reads it",
    ),
    (&["grader_file", "grader_command"], &[Python, Command], "only `python` and `command` read it"),
    (&["grader_function"], &[Python], "only `python` reads it"),
    (&["grader_url", "grader_token_env"], &[Remote], "only `remote` reads it"),
    (
        &["whole_group"],
        &[Command, Remote],
        "only `command` and `remote` read it; a Python function asks by its parameter `responses`",
    ),
    (
        &["component_weights", "reward_manager_config"],
        &[Python, Command, Remote],
        "only your own graders read it",
    ),
    (&["request_timeout"], &[Judge, Python, Command, Remote], "this grader does not read it"),
    (&["max_open_requests"], &[Judge, Code, Remote], "this grader sends no requests"),
];

pub(super) fn idle_keys(config: &Config) -> Vec<(String, &'static str)> {
    let mut idle = Vec::new();
    for (domain, reward) in &config.rewards {
        let parent = format!("rewards.{domain}");
        let reads = |by: &[RewardWorker]| {
            by.contains(&reward.worker_cls) || reward.asks_judge() && by.contains(&Judge)
        };
        let unread = READERS.map(|(keys, by, why)| (keys, !reads(by), why));
        idle.extend(idle_under(&parent, &[&unread[..], &shadowed(reward)].concat()));
    }
    idle
}

fn shadowed(reward: &Reward) -> [Condition; 3] {
    let is = |worker| reward.worker_cls == worker;
    [
        (
            &["format_pattern"],
            is(Math) && reward.format_penalty_weight == 0.0,
            "`format_penalty_weight` is 0",
        ),
        (&["code_url", "max_open_requests"], is(Code) && reward.use_local, "`use_local` is on"),
        (
            &["code_processes", "allow_unsandboxed_code"],
            is(Code) && !reward.use_local,
            "the server at `code_url` runs the code",
        ),
    ]
}

/// The keys that a grader needs and lacks, except those that have a `known` problem already.
pub(super) fn missing_keys(config: &Config, tree: &Node, known: &[Problem]) -> Vec<Problem> {
    let missing = |(domain, reward): (&String, &Reward)| {
        let (name, hint) = match reward.worker_cls {
            Python if reward.grader_file.is_none() => {
                ("grader_file", "name the Python file that defines `grade`")
            }
            Command if reward.grader_file.is_none() && reward.grader_command.is_empty() => {
                ("grader_command", "list the program and its arguments")
            }
            Remote if reward.grader_url.is_none() => {
                ("grader_url", "give your server's address; there is no default")
            }
            Code if !reward.use_local && reward.code_url.is_none() => {
                ("code_url", "give the sandbox server's address, or set `use_local: true`")
            }
            _ => return None,
        };
        let key = format!("rewards.{domain}.{name}");
        let is_new = known.iter().all(|problem| problem.key != key);
        is_new.then(|| Problem::new(tree.place_of(&key), &key, "is required").hint(hint))
    };
    config.rewards.iter().filter_map(missing).collect()
}
