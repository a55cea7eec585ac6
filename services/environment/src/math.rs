//! `roll_math`: one problem, and one boxed answer.

use crate::environment::{Call, Environment, Fault, Outcome, VALID_METRIC};
use reroll_protocol::{Prompt, QUESTION_COLUMN, SUCCESS_METRIC};
use serde_json::Value;

pub struct Math {
    question: String,
    answer: String,
}

impl Math {
    /// The sampler has picked the problem.
    pub fn new(prompt: &Prompt) -> Self {
        let question = prompt.columns.get(QUESTION_COLUMN).and_then(Value::as_str);
        Self { question: question.unwrap_or_default().into(), answer: prompt.ground_truth.clone() }
    }
}

impl Environment for Math {
    fn reset(&mut self, _: &Call<'_>, _: u64) -> Result<Option<Outcome>, Fault> {
        Ok(Some(Outcome::showing(self.question.clone())))
    }

    fn step(&mut self, _: &Call<'_>, response: &str) -> Result<Outcome, Fault> {
        let compared = reroll_math::grade(&self.question, response, &self.answer, true);
        let is_right = compared == Some(reroll_math::Outcome::Equal);
        let mut outcome =
            Outcome { reward: is_right.into(), terminated: true, ..Outcome::default() };
        outcome.info.report(VALID_METRIC, compared.is_some());
        outcome.info.report(SUCCESS_METRIC, is_right);
        Ok(outcome)
    }
}
