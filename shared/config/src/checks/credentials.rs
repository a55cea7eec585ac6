//! Refuses credentials in a config, which is logged and sent to workers. No message shows a value.

use crate::Config;
use crate::error::Problem;
use crate::node::Node;

const STORED: &str = "holds credentials, which would be stored in the run's log";
/// How the names of query parameters end that carry a credential.
const SECRET_PARAMETERS: [&str; 6] = ["key", "token", "secret", "password", "sig", "signature"];

pub(crate) fn stored_credentials(config: &Config, tree: &Node) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (domain, reward) in &config.rewards {
        let mut refuse = |name: &str, message: &str, hint: &str| {
            let key = format!("rewards.{domain}.{name}");
            problems.push(Problem::new(tree.place_of(&key), &key, message).hint(hint));
        };
        if reward.judge_api_key.is_some() && reward.judge_key_variable().is_none() {
            let hint = "name the workers' environment variable, as in '${oc.env:JUDGE_API_KEY}'";
            refuse("judge_api_key", "a run never stores a key", hint);
        }
        let addresses = [
            ("judge_api_url", &reward.judge_api_url, "use `judge_api_key`"),
            ("code_url", &reward.code_url, "leave them to a proxy beside the worker"),
            ("grader_url", &reward.grader_url, "use `grader_token_env`"),
        ];
        for (name, url, hint) in addresses {
            if url.as_deref().is_some_and(holds_credentials) {
                refuse(name, STORED, hint);
            }
        }
    }
    if config.tracker_kwargs.settings.base_url.as_deref().is_some_and(holds_credentials) {
        let key = "tracker_kwargs.settings.base_url";
        problems.push(Problem::new(tree.place_of(key), key, STORED).hint("set WANDB_API_KEY"));
    }
    problems
}

fn holds_credentials(url: &str) -> bool {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    let mut names =
        query.split('&').filter_map(|pair| Some(pair.split_once('=')?.0.to_lowercase()));
    place.split('/').next().is_some_and(|authority| authority.contains('@'))
        || names.any(|name| SECRET_PARAMETERS.iter().any(|ending| name.ends_with(ending)))
}
