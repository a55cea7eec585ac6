//! Fills in what a config takes from the shell: variables, and the home folder.

use super::interpolate::{Outside, fill_marks, unset};
use crate::error::{ConfigError, Problem};
use crate::keys::KEYS;
use crate::node::Node;
use crate::secrets::{self, is_secret_name};

/// Settings that are passed on to a user's own program. Paths in them are left as written.
const FORWARDED: [&str; 2] = ["reward_manager_config", "env_config"];
/// The suffixes of keys whose values are paths.
const PATH_KEYS: [&str; 10] = [
    "_dir",
    "_file",
    "file_name",
    "dataset_name",
    "pretrain",
    "_path",
    "_checkpoint",
    "template",
    "_command",
    "_envs",
];

/// Gives the variables that [`resolve`](super::interpolate::resolve) has marked their values. A secret, and
/// whatever a worker resolves, stays a reference. With `is_shown`, the result is for printing, and
/// a worker's variable stays a reference in every key that uses it.
pub(crate) fn fill_in_variables(
    (marked, earlier): &(Node, Vec<Problem>),
    outside: &Outside,
    is_shown: bool,
) -> Result<Node, ConfigError> {
    let mut referring = marked.clone();
    secrets::for_each_text(&mut referring, &mut |text| {
        *text.value = fill_marks(text.value, secrets::reference);
    });
    let of_workers = secrets::workers_variables(&mut referring);

    let (mut root, mut problems) = (marked.clone(), earlier.clone());
    secrets::for_each_text(&mut root, &mut |text| {
        let is_helper = !KEYS.named.contains_key(&text.path[0]);
        *text.value = fill_marks(text.value, |name| {
            let is_left = text.is_for_workers || (is_helper && of_workers.contains(name));
            let is_hidden = is_secret_name(name)
                || (text.has_secret_label() || is_shown) && of_workers.contains(name);
            match (outside.variable)(name).filter(|_| !is_left) {
                Some(value) if !is_hidden || secrets::is_placeholder(&value) && is_shown => value,
                None if !is_left => {
                    problems.push(unset(|message| text.problem(message), name));
                    String::new()
                }
                _ => secrets::reference(name),
            }
        });
    });
    ConfigError::unless_empty(problems).map(|()| root)
}

/// Reads `~` and `$HOME` at the start of a path as a shell would.
pub(crate) fn expand_home(root: &mut Node, outside: &Outside) {
    let Some(home) = (outside.variable)("HOME") else { return };
    secrets::for_each_text(root, &mut |text| {
        let is_path = |key: &String| PATH_KEYS.iter().any(|ending| key.ends_with(ending));
        let is_forwarded =
            text.is_for_workers && text.path.iter().any(|key| FORWARDED.contains(&key.as_str()));
        let rest = ["~", "$HOME"].iter().find_map(|start| text.value.strip_prefix(start));
        if let Some(rest) = rest.filter(|rest| rest.is_empty() || rest.starts_with('/'))
            && text.path.iter().any(is_path)
            && !is_forwarded
        {
            *text.value = format!("{home}{rest}");
        }
    });
}
