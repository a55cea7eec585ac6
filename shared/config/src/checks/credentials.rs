//! Refuses secrets in a config, which is logged and sent to workers. No message shows a value.

use crate::Config;
use crate::error::Problem;
use crate::node::Node;
use crate::secrets::{self, Text, has_login, is_secret_name};

const STORED: &str = "holds credentials, which would be stored in the run's log";
const NEVER_STORED: &str = "a run never stores a key, or a value that may be one";
const ADDRESSES: [(&str, &str); 5] = [
    ("judge_api_url", "use `judge_api_key`"),
    ("code_url", "leave them to a proxy beside the worker"),
    ("grader_url", "use `grader_token_env`"),
    ("base_url", "set WANDB_API_KEY"),
    ("server_urls", "set REROLL_SERVER_KEY"),
];
/// The keys of this map are the user's tags, so one that looks like a secret's name is harmless.
const BY_TAG: &str = "tag_to_template";

/// A problem for each secret in `config`. `tree` supplies the file and line of each key.
pub(crate) fn stored_credentials(config: &Config, tree: &Node) -> Vec<Problem> {
    let mut problems = Vec::new();
    secrets::for_each_text(&mut Node::from_json(&config.to_json()), &mut |text| {
        let key = text.key();
        let message = if text.is_for_workers { NEVER_STORED } else { STORED };
        problems.extend(
            advice(&text).map(|hint| Problem::new(tree.place_of(&key), &key, message).hint(hint)),
        );
    });
    problems
}

/// What to do about the text, if it cannot be stored.
fn advice(text: &Text<'_>) -> Option<String> {
    let is_under = |key: &str| text.path.iter().any(|name| name == key);
    if text.is_for_workers {
        let hint = "name an environment variable of the workers, as in '${oc.env:NAME}'";
        return text.is_kept_back().then(|| hint.to_owned());
    }
    let variable = secrets::references(text.value).find(|(_, name)| is_secret_name(name));
    let is_secret = variable.is_some() || (text.is_secret() && !is_under(BY_TAG));
    match ADDRESSES.iter().find(|(key, _)| is_under(key)) {
        Some((_, hint)) => (is_secret || has_login(text.value)).then(|| (*hint).to_owned()),
        None => is_secret.then(|| "pass it as a variable, in `system_envs`".to_owned()),
    }
}
