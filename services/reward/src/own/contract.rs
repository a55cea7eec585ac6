//! The JSON that the user's grader reads and writes. `docs/guides/own-reward.md` describes it.

use crate::{Grading, Outcome};
use reroll_protocol::{Asked, Reason, Response, Verdict};
use serde_json::{Map, Value, json};

/// Components are metrics, and each is stored with every verdict.
const COMPONENTS_MAX: usize = 16;
const COMPONENT_NAME_BYTES_MAX: usize = 64;
const SCORE: &str = "score";

pub fn request(group: &Grading<'_>, response: &Response) -> Value {
    let mut request = about_row(group);
    request["response"] = json!(response.text);
    request["finish_reason"] = json!(response.finish);
    request["token_count"] = json!(response.ids.len());
    request
}

pub fn group_request(group: &Grading<'_>) -> Value {
    let each = |part: fn(&Response) -> Value| group.responses.iter().map(part).collect();
    let mut request = about_row(group);
    request["responses"] = each(|response| json!(response.text));
    request["finish_reasons"] = each(|response| json!(response.finish));
    request["token_counts"] = each(|response| json!(response.ids.len()));
    request
}

/// A group's request, with what else TRL gives its reward functions.
pub fn trl_request(group: &Grading<'_>) -> Value {
    let assignment = group.job.assignment;
    let mut request = group_request(group);
    if let Asked::Chat(chat) = group.prompt.asked(assignment.config()) {
        request["prompt"] = json!(chat.messages);
    }
    request["completion_ids"] = group.responses.iter().map(|it| json!(it.ids)).collect();
    request["global_step"] = json!(assignment.task.round().step);
    request["max_steps"] = json!(assignment.config().max_steps);
    request
}

/// `reward_manager_config`, with this worker's values of the variables that it names.
pub fn config(grading: &Grading<'_>) -> Result<Value, String> {
    grading.variables().expand(grading.settings.reward_manager_config.clone())
}

fn about_row(grading: &Grading<'_>) -> Value {
    let Grading { domain, prompt, .. } = grading;
    json!({
        "row": prompt.columns,
        "row_id": prompt.row_id,
        "domain": domain,
        "prompt": prompt.text,
        "ground_truth": prompt.ground_truth,
        // Opening the grader has shown that it resolves.
        "config": config(grading).ok(),
    })
}

pub fn result(mut reply: Value) -> Result<Value, String> {
    if !reply["error"].is_null() {
        return Err(reply["error"]
            .as_str()
            .map_or_else(|| reply["error"].to_string(), String::from));
    }
    let result = reply.get_mut("result").map(Value::take);
    result.ok_or_else(|| format!("its reply has no `result`: {:.200}", reply.to_string()))
}

pub fn outcome(group: &Grading<'_>, reply: Value) -> Outcome {
    verdict(group, result(reply)?, false)
}

pub fn group_outcomes(
    group: &Grading<'_>,
    reply: Value,
    is_trls: bool,
) -> Result<Vec<Outcome>, String> {
    let wanted = group.responses.len();
    match result(reply)? {
        Value::Array(results) if results.len() == wanted => {
            Ok(results.into_iter().map(|result| verdict(group, result, is_trls)).collect())
        }
        other => Err(format!("it gave {:.200}, not a list of {wanted} results", other.to_string())),
    }
}

/// The result of TRL's functions has a component for each, whatever it is named. One that is null
/// does not apply to this response.
fn verdict(group: &Grading<'_>, result: Value, is_trls: bool) -> Outcome {
    let mut fields = match result {
        Value::Object(fields) => fields,
        score => Map::from_iter([(SCORE.to_owned(), score)]),
    };
    let stated = if is_trls { None } else { fields.remove("reason") };
    let reason = stated.filter(|reason| !reason.is_null()).map(reason).transpose()?;
    let weights = &group.settings.component_weights;
    if let Some(name) = weights.keys().find(|name| !fields.contains_key(*name)) {
        return Err(format!("its result lacks `{name}`, which component_weights names"));
    }
    fields.retain(|_, value| !(is_trls && value.is_null()));
    if fields.is_empty() {
        return Err(
            if is_trls { "every function returned None" } else { "it gave no score" }.to_owned()
        );
    }

    // Graders written for verl return what they want watched beside their `score`.
    let has_score = fields.contains_key(SCORE) && !is_trls;
    let is_watched = has_score && !group.job.assignment.inputs().sums_components;
    let (mut verdict, mut reward) = (Verdict::GRADER_ERROR, 0.0);
    for (name, value) in fields {
        let value = number(&name, &value)?;
        let usual = if is_watched && name != SCORE { 0.0 } else { 1.0 };
        reward += weights.get(&name).unwrap_or(&usual) * value;
        if has_score && name == SCORE {
            verdict.score = Some(value);
        } else {
            verdict.components.insert(component_name(name)?, value);
        }
    }
    if verdict.components.len() > COMPONENTS_MAX {
        return Err(format!("it gave more than {COMPONENTS_MAX} components"));
    }
    let score = *verdict.score.get_or_insert(reward);
    verdict.reason = reason.unwrap_or(if score >= 1.0 { Reason::Correct } else { Reason::Wrong });
    Ok(verdict.with_reward(reward))
}

fn reason(name: Value) -> Result<Reason, String> {
    let known = serde_json::from_value(name.clone()).ok();
    known.filter(|reason| *reason != Reason::GraderError).ok_or_else(|| {
        format!(
            "its reason is {:.80}, not correct, wrong, no_answer or over_budget",
            name.to_string()
        )
    })
}

fn number(name: &str, value: &Value) -> Result<f64, String> {
    let number = value.as_f64().or(value.as_bool().map(f64::from));
    number.ok_or_else(|| format!("its `{name:.80}` is {:.80}, not a number", value.to_string()))
}

fn component_name(name: String) -> Result<String, String> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    if is_plain && (1..=COMPONENT_NAME_BYTES_MAX).contains(&name.len()) {
        return Ok(name);
    }
    Err(format!(
        "`{name:.80}` cannot name a component: use up to {COMPONENT_NAME_BYTES_MAX} letters, digits, `_` and `-`"
    ))
}
