//! The rules for an LLM judge's keys.

use serde_json::Value;

use super::TEMPLATES;
use crate::Config;
use crate::error::{Problem, closest, suggestion};
use crate::keys::{Fate, Use};
use crate::node::{Node, join, overlaps};
use crate::types::{JudgeKind, JudgeModel, JudgePrompt, Reward};

const PLACEHOLDERS: [&str; 3] = ["question", "reference", "response"];

/// A key, what is wrong with it, and what to do.
type Flaw = (String, String, String);

fn flaw(key: impl Into<String>, message: impl Into<String>, hint: impl Into<String>) -> Flaw {
    (key.into(), message.into(), hint.into())
}

impl Config {
    /// Why the judge of `domain` cannot work as it is set up. Loading refuses this only for a
    /// domain that is trained on, since another may never be asked.
    pub fn check_judge(&self, domain: &str) -> Result<(), String> {
        let first = judge_flaws(self, domain).into_iter().next();
        first.map_or(Ok(()), |(key, message, hint)| Err(format!("{key}: {message}; {hint}")))
    }
}

/// A key with a `known` problem is not blamed again.
pub(super) fn broken_judge_rules(config: &Config, tree: &Node, known: &[Problem]) -> Vec<Problem> {
    let mut flaws = Vec::new();
    for (domain, _) in config.domain_quotas() {
        let reward = join("rewards", &domain);
        if !known.iter().any(|known| overlaps(&known.key, &reward)) {
            flaws.extend(judge_flaws(config, &domain));
        }
    }
    flaws.dedup();
    let problem =
        |(key, message, hint): Flaw| Problem::new(tree.place_of(&key), &key, message).hint(hint);
    flaws.into_iter().map(problem).collect()
}

fn judge_flaws(config: &Config, domain: &str) -> Vec<Flaw> {
    let judge = config.rewards.get(domain).filter(|reward| reward.asks_judge());
    let own = judge.into_iter().flat_map(|it| prompt_flaw(it).into_iter().chain(api_flaws(it)));
    let own = own.map(|(name, message, hint)| (format!("rewards.{domain}.{name}"), message, hint));
    let local = config.local_judge(domain).map(|(parent, model)| model_flaws(&parent, model));
    own.chain(local.unwrap_or_default()).collect()
}

fn api_flaws(reward: &Reward) -> Vec<Flaw> {
    let Some(kind) = reward.judge_model_type else {
        let hint = "choose `api` for a server, or `inference` for a local model";
        return vec![flaw("judge_model_type", "is required", hint)];
    };
    let mut flaws = Vec::new();
    let url = reward.judge_api_url.as_deref().unwrap_or_default();
    let host = url.strip_prefix("http://").or(url.strip_prefix("https://")).unwrap_or_default();
    if kind == JudgeKind::Api && (host.is_empty() || host.contains(char::is_whitespace)) {
        let message = if url.is_empty() { "is required" } else { "is not an HTTP address" };
        let hint = "give the API's base address, such as `https://HOST/v1`";
        flaws.push(flaw("judge_api_url", message, hint));
    }
    if kind == JudgeKind::Api && reward.judge_model_name.as_deref().is_none_or(str::is_empty) {
        flaws.push(flaw("judge_model_name", "is required", "name the model that the API serves"));
    }
    flaws
}

fn model_flaws(parent: &str, model: &JudgeModel) -> Vec<Flaw> {
    let mut flaws = Vec::new();
    if model.name().is_empty() {
        let key = join(parent, "model_args.model_name_or_path");
        flaws.push(flaw(key, "is required", "name the judge's folder or Hugging Face model"));
    }
    let template = &model.data_args.template;
    if !TEMPLATES.contains(&template.as_str()) {
        let message = format!("`{template}` is not a template for a judge");
        let hint = format!("use one of {}", TEMPLATES.join(", "));
        flaws.push(flaw(join(parent, "data_args.template"), message, hint));
    }
    flaws
}

fn prompt_flaw(reward: &Reward) -> Option<Flaw> {
    let text = match reward.judge_prompt() {
        JudgePrompt::Own(text) => text,
        JudgePrompt::BuiltIn(parser) => {
            let message = "cannot read the replies to this `judge_prompt`";
            let disagrees = reward.judge_parser.is_some_and(|named| named != parser);
            return disagrees.then(|| flaw("judge_parser", message, "remove it"));
        }
    };
    let braced = text.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
    let misspelt = braced
        .filter(|name| !PLACEHOLDERS.contains(name))
        .find_map(|name| Some((name, closest(name, PLACEHOLDERS)?)));
    if let Some((name, meant)) = misspelt {
        let message = format!("`{{{name}}}` is not a placeholder");
        return Some(flaw("judge_prompt", message, format!("did you mean `{{{meant}}}`?")));
    }
    if !text.contains("{response}") {
        let names = JudgePrompt::NAMES.map(|(name, _)| name);
        let hint = suggestion(text, names).unwrap_or_else(|| {
            format!("use one of {}, or write a text with `{{response}}`", names.join(", "))
        });
        return Some(flaw("judge_prompt", format!("`{text:.60}` is not a known template"), hint));
    }
    let hint = "choose `yes_no` or `score`, as your template asks the judge to reply";
    reward.judge_parser.is_none().then(|| flaw("judge_parser", "is required", hint))
}

/// The judge's keys that are set where nothing reads them.
pub(crate) fn idle_judge_keys(config: &Config, tree: &Node) -> Vec<Use> {
    const ASKING: &[&str] = &["judge_model_type", "judge_prompt", "judge_parser"];
    const API: &[&str] = &["judge_api_url", "judge_api_key", "judge_model_name"];
    const LOCAL: &[&str] = &["model_args", "data_args"];
    const LENGTH: &[&str] = &["generating_args"];

    let (json, unset) = (config.to_json(), serde_json::json!(Reward::default()));
    let mut idle = Vec::new();
    let mut note = |parent: &str, values: &Value, in_force: &Value, names: &[&str], why: &str| {
        let differs =
            |name: &&&str| ![&unset, in_force].iter().any(|v| v[**name] == values[**name]);
        idle.extend(names.iter().filter(differs).map(|name| {
            let key = join(parent, name);
            Use { place: tree.place_of(&key).clone(), key, fate: Fate::Notice(why.to_owned()) }
        }));
    };
    let shared = &json["reward_model"];
    for (domain, reward) in &config.rewards {
        let (parent, values) = (join("rewards", domain), &json["rewards"][domain]);
        let mut note = |in_force, names: &[&[&str]], why| {
            note(&parent, values, in_force, &names.concat(), why)
        };
        match reward.judge_kind() {
            _ if config.has_reward_model(domain) => {
                note(&unset, &[ASKING, API, LENGTH], "only a judge reads them")
            }
            _ if !reward.asks_judge() => {
                note(&unset, &[ASKING, API, LOCAL, LENGTH], "only a judge reads them")
            }
            None => {}
            Some(JudgeKind::Api) => note(&unset, &[LOCAL], "only a local judge reads them"),
            Some(kind) => {
                note(&unset, &[API], "only an API judge reads them");
                if kind == JudgeKind::Cluster {
                    note(shared, &[LOCAL, LENGTH], "a `cluster` judge follows `reward_model`");
                }
            }
        }
    }
    if config.rewards.values().all(|reward| reward.judge_kind() != Some(JudgeKind::Cluster)) {
        let why = "only a `cluster` judge reads them";
        note("reward_model", shared, &unset, &[LOCAL, LENGTH].concat(), why);
    }
    idle
}
