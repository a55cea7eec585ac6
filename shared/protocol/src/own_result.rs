//! What a user's grader or agent returns, as a verdict. `docs/guides/own-reward.md` describes it.

use crate::{Reason, Verdict};
use indexmap::IndexMap;
use serde_json::{Map, Value};

/// Components are metrics, and each is stored with every verdict.
const COMPONENTS_MAX: usize = 16;
const COMPONENT_NAME_BYTES_MAX: usize = 64;
const SCORE: &str = "score";

pub struct ResultReader<'a> {
    /// The config's `component_weights`.
    pub weights: &'a IndexMap<String, f64>,
    /// As in [`Inputs`](crate::Inputs).
    pub sums_components: bool,
    /// The result of TRL's functions has a component for each, whatever it is named. One that is null
    /// does not apply to this response.
    pub is_trls: bool,
}

impl ResultReader<'_> {
    pub fn read(&self, result: Value) -> Result<Verdict, String> {
        let Self { weights, sums_components, is_trls } = *self;
        let mut fields = match result {
            Value::Object(fields) => fields,
            score => Map::from_iter([(SCORE.to_owned(), score)]),
        };
        let stated = if is_trls { None } else { fields.remove("reason") };
        let reason = stated.filter(|reason| !reason.is_null()).map(reason).transpose()?;
        if let Some(name) = weights.keys().find(|name| !fields.contains_key(*name)) {
            return Err(format!("its result lacks `{name}`, which component_weights names"));
        }
        fields.retain(|_, value| !(is_trls && value.is_null()));
        if fields.is_empty() {
            return Err(if is_trls { "every function returned None" } else { "it gave no score" }
                .to_owned());
        }

        // Graders written for verl return what they want watched beside their `score`.
        let has_score = fields.contains_key(SCORE) && !is_trls;
        let is_watched = has_score && !sums_components;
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
        verdict.reason =
            reason.unwrap_or(if score >= 1.0 { Reason::Correct } else { Reason::Wrong });
        Ok(verdict.with_reward(reward))
    }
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
