//! The JSON that the user's grader reads and writes. `docs/guides/own-reward.md` describes it.

use crate::{Grading, Outcome};
use reroll_protocol::{Asked, Response, ResultReader};
use serde_json::{Value, json};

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

fn verdict(group: &Grading<'_>, result: Value, is_trls: bool) -> Outcome {
    let sums_components = group.job.assignment.inputs().sums_components;
    ResultReader { weights: &group.settings.component_weights, sums_components, is_trls }
        .read(result)
}
