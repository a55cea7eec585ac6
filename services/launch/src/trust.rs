//! Keeps a run that someone else made from acting as this user.
//!
//! A log can name programs to run, and servers to send secrets to. Each such permission holds once
//! this user has given it to a run: by launching a config that has it, by `set` or `fork`, or with
//! `--trust`. As in direnv, the record is a digest of the content, kept outside the run.

use reroll_config::{AGENT_PROGRAM, Config, EnvKind, RewardWorker, Tracker};
use reroll_coordinator::State;
use reroll_protocol::{Digest, Failure, Inputs, RunFolder, Setup, encode};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::sync::{Mutex, PoisonError};
use std::time::UNIX_EPOCH;
use std::{env, fs, path::PathBuf};

/// What this process has allowed, in case the records in the user's home cannot be written.
static ALLOWED: Mutex<BTreeSet<Digest>> = Mutex::new(BTreeSet::new());

struct Permission {
    description: String,
    digest: Digest,
}

fn permissions(Setup { config, inputs }: &Setup) -> Vec<Permission> {
    let mut permissions = Vec::new();
    let mut add = |description: String, content: Value| {
        permissions.push(Permission { description, digest: Digest::of(&encode(&content)) });
    };
    let program = |name: &str, command: &[String]| {
        let stored = inputs.graders.get(name);
        let files = stored.iter().flat_map(|it| it.files()).map(|it| (it.name(), it.digest));
        let main = stored.map(|it| format!("{} (blob {})", it.path.display(), it.digest));
        let words = Vec::from_iter(command.iter().cloned().chain(main));
        (words.join(" "), json!([command, Vec::from_iter(files)]))
    };
    for (domain, it) in &config.rewards {
        if matches!(it.worker_cls, RewardWorker::Python | RewardWorker::Command) {
            let (words, code) = program(domain, &it.grader_command);
            let content =
                json!([code, it.worker_cls, it.grader_function, it.reward_manager_config]);
            add(format!("the grader of `{domain}` runs {words}"), content);
        }
        for url in [&it.grader_url, &it.judge_api_url, &it.code_url].into_iter().flatten() {
            let content =
                json!([url, it.grader_token_env, it.judge_api_key, it.reward_manager_config]);
            add(format!("the grader of `{domain}` sends requests to {url}"), content);
        }
        if it.allow_unsandboxed_code {
            let data = Vec::from_iter(inputs.files().map(|file| file.digest));
            add(format!("the grader of `{domain}` may run code without a sandbox"), json!(data));
        }
    }
    for (tag, env) in config.played_envs() {
        if env.kind().is_some_and(EnvKind::is_program) || !env.tool_wrapper.tool_configs.is_empty()
        {
            let (words, code) = program(tag, &env.env_command);
            let content =
                json!([code, env.env_type, env.env_class, env.env_config, env.tool_wrapper]);
            add(format!("the environment `{tag}` runs {} {words}", env.env_type), content);
        }
    }
    if let Some(agent) = config.plan().agent() {
        let (words, code) = program(AGENT_PROGRAM, &agent.command);
        add(format!("its agent runs {words}"), json!([AGENT_PROGRAM, code]));
    }
    // Where transformers stands in by itself, the run gives it nothing to execute.
    if !inputs.engines.is_empty()
        && (config.names_an_engine()
            || !config.node_commands.is_empty()
            || !config.actor_infer.server_urls.is_empty())
    {
        let settings =
            Vec::from_iter(config.model_roles().into_iter().map(|it| config.strategy(it)));
        let places = [&config.node_commands[..], &config.actor_infer.server_urls].concat();
        add(format!("it drives outside engines {}", places.join(", ")), json!([settings, places]));
    }
    if config.trust_remote_code {
        add(
            "it has trust_remote_code on".to_owned(),
            json!(["trust_remote_code", config.policy_model()]),
        );
    }
    for file in model_code(config, inputs) {
        let digest = Digest::of_file(&file).ok();
        add(format!("it may run the model's code in {}", file.display()), json!(digest));
    }
    if config.track_with == Tracker::Wandb {
        add("it reports to W&B with your key".to_owned(), json!(config.tracker_kwargs));
    }
    for (role, own) in config.all_system_envs() {
        for (name, value) in own {
            add(format!("it sets the variable {name} to `{value}`"), json!([role, name, value]));
        }
    }
    permissions
}

/// The Python files of the run's models, if transformers may run them. At a launch, the models are
/// known only by name.
fn model_code(config: &Config, inputs: &Inputs) -> Vec<PathBuf> {
    let judges = config.rewards.keys().filter_map(|it| Some(config.local_judge(it)?.1.name()));
    let frozen = config.teacher_models().map(|(_, name)| name).chain(config.reference_model());
    let names = [config.policy_model()].into_iter().chain(frozen).chain(judges);
    let named = names.filter_map(|name| reroll_text::peek_model(name, false).ok()?);
    let found = [&inputs.model].into_iter().chain(&inputs.reference);
    let found = found.chain(inputs.teachers.values()).chain(inputs.judges.values());
    let folders = config.trust_remote_code.then(|| named.chain(found.map(|it| it.folder.clone())));
    let files =
        folders.into_iter().flatten().filter_map(|it| it.read_dir().ok()).flatten().flatten();
    files.map(|it| it.path()).filter(|it| it.extension() == Some("py".as_ref())).collect()
}

fn record(digest: Digest) -> Option<PathBuf> {
    let stated = env::var_os("XDG_STATE_HOME").filter(|it| !it.is_empty()).map(PathBuf::from);
    let state = stated.or_else(|| Some(env::home_dir()?.join(".local/state")))?;
    Some(state.join("reroll/trusted").join(digest.to_string()))
}

/// Allows all that `setup` would do, now and in any copy of its run.
pub fn allow(setup: &Setup) {
    for Permission { digest, .. } in permissions(setup) {
        ALLOWED.lock().unwrap_or_else(PoisonError::into_inner).insert(digest);
        // Without the record, a copy of the run asks for `--trust`.
        if let Some(path) = record(digest).filter(|path| !path.exists()) {
            let _ = path.parent().map(fs::create_dir_all);
            let _ = fs::write(path, "");
        }
    }
}

fn is_allowed(digest: Digest) -> bool {
    ALLOWED.lock().unwrap_or_else(PoisonError::into_inner).contains(&digest)
        || record(digest).is_some_and(|path| path.exists())
}

/// Whether this user's own reroll made the folder: it is older than the first result in it. No
/// copy or archive can set a birth time.
fn is_made_here(folder: &RunFolder, state: &State) -> bool {
    let Ok(log) = fs::symlink_metadata(folder.0.join("log")) else { return false };
    let born = log.created().ok().and_then(|born| born.duration_since(UNIX_EPOCH).ok());
    let expected = state.creation_ms();
    log.uid() == rustix::process::geteuid().as_raw()
        && born.is_some_and(|born| expected.contains(&(born.as_millis() as u64)))
}

/// Refuses a run that would do what this user has not allowed, unless they say `--trust`.
pub fn require(folder: &RunFolder, state: &State, is_trusted: bool) -> Result<(), Failure> {
    if is_trusted || is_made_here(folder, state) {
        state.setups().for_each(allow);
        return Ok(());
    }
    let unknown =
        state.setups().flat_map(permissions).filter(|permission| !is_allowed(permission.digest));
    let lines = BTreeSet::from_iter(
        unknown.map(|permission| format!("  {}\n", permission.description.trim())),
    );
    if lines.is_empty() {
        return Ok(());
    }
    Err(Failure::invalid(format!(
        "the run in {} was not made here, and would act with your rights:\n{}\
         if you trust its author, repeat the command with --trust",
        folder.0.display(),
        String::from_iter(lines)
    )))
}
