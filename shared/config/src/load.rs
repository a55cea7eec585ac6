//! From a file and overrides to a checked config.

use std::path::Path;

use indexmap::IndexMap;
use serde_json::Value;

use crate::compose::{self, Composed, Outside};
use crate::error::{ConfigError, Problem};
use crate::keys::{self, Fate, KEYS, Reading, Use};
use crate::node::{Data, Node};
use crate::types::{Pipeline, Tracker};
use crate::{Config, Secrets, WANDB_KEY_VARIABLE, checks, secrets};

/// Top-level keys that tell the pipeline. The first that a file has decides.
const PIPELINE_KEYS: [(Pipeline, &[&str]); 5] = [
    (Pipeline::Agentic, &["custom_envs", "train_env_manager", "val_env_manager"]),
    (Pipeline::Rlvr, &["student_train", "rewards", "agent"]),
    (Pipeline::Sft, &["sft_train", "response_key"]),
    (Pipeline::Dpo, &["chosen_key", "rejected_key", "ipo", "label_smoothing", "beta"]),
    (Pipeline::Distill, &["student", "student_pretrain", "kd_objective", "distill_loss_weight"]),
];

/// One of ROLL's examples sets this parameter of a fragment that it does not include.
const STRAY_HELPER: &str = "default_history_length";

const TRACKER_SECRET: &str = "tracker_kwargs.api_key";

/// The keys that say how much the built-in engine computes at once.
pub const BATCH_SIZE_KEYS: [&str; 3] =
    ["rollout_task_size", "rollout_token_budget", "actor_train.max_tokens_per_microbatch_in_train"];

/// A file that passed every check.
#[derive(Clone, Debug)]
pub struct Loaded {
    /// The honoured keys.
    pub config: Config,
    /// The file after includes, overrides and interpolation, before any default.
    pub composed: Value,
    /// The values that `config` refers to in place of holding them.
    pub secrets: Secrets,
    /// Settings that are accepted but have no effect, one line for each cause.
    pub notices: Vec<String>,
    /// Settings that need something which is not built yet. A run must refuse to start on any.
    pub unbuilt: Vec<String>,
    /// Those of the [`BATCH_SIZE_KEYS`] that the file leaves to the machine.
    pub open_sizes: Vec<&'static str>,
}

/// Reads the file at `path`, applies `key=value` overrides and checks the result.
pub fn load(path: impl AsRef<Path>, overrides: &[String]) -> Result<Loaded, ConfigError> {
    check(compose::compose(path.as_ref(), overrides, &Outside::of_this_process())?)
}

/// Returns only [`Loaded::composed`]. No key is checked, so this works on a fragment too.
pub fn compose(path: impl AsRef<Path>, overrides: &[String]) -> Result<Value, ConfigError> {
    Ok(compose::compose(path.as_ref(), overrides, &Outside::of_this_process())?.json)
}

/// Returns only [`Loaded::secrets`]. No key is checked, since the file may rely on overrides.
pub fn read_secrets(path: &Path) -> Result<Secrets, ConfigError> {
    let mut composed = compose::compose(path, &[], &Outside::of_this_process())?;
    keys::Spellings::unify(&mut composed.root);
    Ok(take_secrets(&mut without_helper_keys(composed).0))
}

fn take_secrets(tree: &mut Node) -> Secrets {
    let mut secrets = secrets::take_literals(tree);
    let is_tracked = tree.get("track_with").and_then(Node::text) == Some("wandb");
    let key =
        tree.get(TRACKER_SECRET).and_then(Node::text).filter(|key| is_tracked && !key.is_empty());
    secrets.0.extend(key.map(|key| (WANDB_KEY_VARIABLE.to_owned(), secrets::unmarked(key))));
    secrets
}

pub(crate) fn check(mut composed: Composed) -> Result<Loaded, ConfigError> {
    let json = composed.json.clone();
    let pipeline = pipeline(&composed.root);
    let spellings = keys::Spellings::unify(&mut composed.root);

    let (mut tree, mut notices) = without_helper_keys(composed);
    notices.extend(keys::hoist_megatron_training_args(&mut tree).iter().map(Problem::to_string));
    let secrets = take_secrets(&mut tree);
    let Reading { config, mut not_honoured, mut problems } = keys::read(&tree, pipeline);
    let stated = Config { pipeline, ..config };
    let config = stated.clone().with_implied(tree.get("max_steps").is_some());
    let overruled = stated.diff(&config).into_iter().filter(|(key, _)| tree.get(key).is_some());
    notices.extend(overruled.filter(|_| config.is_pure_opd).map(|(key, value)| {
        let message = format!("has no effect: pure distillation makes it {value}");
        Problem::new(tree.place_of(&key), &key, message).to_string()
    }));
    not_honoured.extend(checks::idle_judge_keys(&config, &tree));
    problems.extend(checks::rewards_without_grader(&config, &tree));
    problems.extend(checks::broken_rules(&config, &tree, &problems));
    problems.extend(checks::stored_credentials(&config, &tree));
    problems.extend(config.unfit_variables(&secrets, &tree));
    if secrets.0.get(WANDB_KEY_VARIABLE).is_some_and(|key| key.contains('\0')) {
        problems.push(Problem::new(
            tree.place_of(TRACKER_SECRET),
            TRACKER_SECRET,
            "can hold no NUL",
        ));
    }
    for problem in &mut problems {
        problem.key = spellings.restore(&problem.key);
    }
    ConfigError::unless_empty(problems)?;

    notices.extend(grouped_notices(&not_honoured));
    notices.extend(config.idle_variable_notices());
    notices.extend(follower_notices(&config, &tree, &not_honoured));
    notices.extend(idle_notices(&config, &tree));
    notices.extend(checks::agentic_notices(&config, &tree));
    notices.extend(idle_tracker_secret(&config, &tree));
    let [notices, unbuilt] = [notices, unbuilt(&config, &tree, &not_honoured)]
        .map(|lines| lines.iter().map(|line| spellings.restore(line)).collect());
    let is_open = |key: &&str| tree.get(key).is_none() || config.get(key) == 0;
    let open_sizes = BATCH_SIZE_KEYS.into_iter().filter(is_open).collect();
    Ok(Loaded { config, composed: json, secrets, notices, unbuilt, open_sizes })
}

/// A `pipeline` that is not valid counts as RLVR here, whose checks then refuse it.
fn pipeline(root: &Node) -> Pipeline {
    if let Some(named) = root.get("pipeline") {
        return serde_json::from_value(named.to_json()).unwrap_or_default();
    }
    let has_any = |keys: &[&str]| keys.iter().any(|key| root.get(key).is_some());
    let other = PIPELINE_KEYS.iter().find(|(_, keys)| has_any(keys));
    other.map_or(Pipeline::Rlvr, |&(pipeline, _)| pipeline)
}

/// Removes the unknown top-level keys that exist for other keys or other files to use.
fn without_helper_keys(composed: Composed) -> (Node, Vec<String>) {
    let Composed { mut root, sources, from_fragments, mut notices, .. } = composed;
    if let Data::Map(entries) = &mut root.data {
        entries.retain(|name, node| {
            if KEYS.named.contains_key(name) {
                return true;
            }
            if name == STRAY_HELPER && !sources.contains(name) && !from_fragments.contains(name) {
                notices.push(Problem::new(&node.place, name, "nothing reads this key").to_string());
                return false;
            }
            let unused_in_fragment = from_fragments.contains(name) && !sources.contains(name);
            if unused_in_fragment && let Some(meant) = keys::meant_key(name, "", &KEYS) {
                let notice = Problem::new(&node.place, name, "nothing reads this key");
                notices.push(notice.hint(format!("did you mean `{meant}`?")).to_string());
            }
            !unused_in_fragment && !sources.contains(name)
        });
    }
    (root, notices)
}

/// The notices about keys without effect, one line for each reason: a ROLL file may have dozens.
pub(crate) fn grouped_notices(not_honoured: &[Use]) -> Vec<String> {
    let mut by_reason = IndexMap::<&str, Vec<&str>>::new();
    for used in not_honoured {
        if let Fate::Notice(reason) = &used.fate {
            by_reason.entry(reason).or_default().push(&used.key);
        }
    }
    let line = |(reason, keys): (_, Vec<_>)| format!("no effect ({reason}): {}", keys.join(", "));
    by_reason.into_iter().map(line).collect()
}

/// Files often repeat a value that is taken from elsewhere, so only a disagreement gets a notice.
fn follower_notices(config: &Config, tree: &Node, not_honoured: &[Use]) -> Vec<String> {
    let notice = |used: &Use| {
        let Fate::Follows(leader) = &used.fate else { return None };
        let in_force = match used.key.as_str() {
            "actor_infer.generating_args.max_new_tokens" => config.max_new_tokens().into(),
            "validation.generating_args.max_new_tokens" => config.val_max_new_tokens().into(),
            "actor_infer.model_args.model_name_or_path" => config.policy_model().into(),
            _ => config.get(leader),
        };
        let message = format!("has no effect: it follows `{leader}`, which makes it {in_force}");
        let disagrees = tree.get(&used.key)?.to_json() != in_force;
        disagrees.then(|| Problem::new(&used.place, &used.key, message).to_string())
    };
    not_honoured.iter().filter_map(notice).collect()
}

fn idle_notices(config: &Config, tree: &Node) -> Vec<String> {
    let defaults = config.defaults();
    let is_domain =
        |key: &str| key.strip_prefix("rewards.").is_some_and(|rest| !rest.contains('.'));
    let room = config.sequence_length().saturating_sub(config.prompt_length);
    let lengths_agree = config.response_length == Some(room);
    checks::idle_keys(config)
        .into_iter()
        .filter(|(key, _)| is_domain(key) || config.get(key) != defaults.get(key))
        .filter(|(key, _)| !config.is_pure_opd || tree.get(key).is_some())
        .filter(|(key, _)| !(key == "response_length" && lengths_agree))
        .map(|(key, why)| Problem::new(tree.place_of(&key), &key, format!("has no effect: {why}")))
        .map(|notice| notice.to_string())
        .collect()
}

fn idle_tracker_secret(config: &Config, tree: &Node) -> Option<String> {
    let node = tree.get(TRACKER_SECRET).filter(|_| config.track_with != Tracker::Wandb)?;
    let message = "has no effect: the tracker is not `wandb`";
    node.text().map(|_| Problem::new(&node.place, TRACKER_SECRET, message).to_string())
}

fn unbuilt(config: &Config, tree: &Node, not_honoured: &[Use]) -> Vec<String> {
    let values = checks::unbuilt_templates(config).into_iter();
    let values = values.map(|(key, what)| Problem::unbuilt(tree.place_of(&key), &key, &what));
    let keys = not_honoured.iter().filter_map(|used| match &used.fate {
        Fate::Unbuilt(what) => Some(Problem::unbuilt(&used.place, &used.key, what)),
        _ => None,
    });
    values.chain(keys).map(|problem| problem.to_string()).collect()
}
