//! The IFEval reward: 1 if a response meets every constraint of its row, less repetition.

mod constraint;
mod language;
mod layout;
mod prose;
mod row;

use crate::text::{after_reasoning, penalised_for_repetition, without_end_tokens};
use crate::{Grader, Grading, Outcome, RowCheck};
use reroll_protocol::{Failure, Prompt, Reason, Verdict};
use row::Row;

const REPETITION_WEIGHT: f64 = 0.5;

struct IfevalGrader;

pub fn open(_: &Grading<'_>) -> Result<Box<dyn Grader>, Failure> {
    Ok(Box::new(IfevalGrader))
}

pub fn check_row(prompt: &Prompt) -> RowCheck {
    Row::read(prompt).map(|_| None)
}

impl Grader for IfevalGrader {
    fn grade(&mut self, group: &Grading<'_>) -> Result<Vec<Outcome>, Failure> {
        let row = Row::read(group.prompt);
        let weight = group.settings.repetition_penalty_weight.unwrap_or(REPETITION_WEIGHT);
        group.each(|response| {
            let text = without_end_tokens(&response.text);
            let verdict = verdict(row.as_ref()?, after_reasoning(&group.prompt.text, text));
            Ok(penalised_for_repetition(verdict, weight, text))
        })
    }
}

fn verdict(Row { constraints, source }: &Row, answer: Option<&str>) -> Verdict {
    let answer = answer.map(str::trim);
    // Google's checker fails an empty answer outright. ROLL's rows score what they forbid as absent.
    let checked = answer.filter(|text| !text.is_empty() || *source == Source::Roll);
    let met = checked.map_or(0, |text| {
        constraints.iter().filter(|constraint| constraint.is_met_by(text, *source)).count()
    });
    let is_followed = met == constraints.len();
    let verdict = match answer {
        // Silence must never pay, or a policy learns it from every prohibition.
        None | Some("") => Verdict::new(f64::from(is_followed), Reason::NoAnswer).with_reward(0.0),
        Some(_) => Verdict::binary(if is_followed { Reason::Correct } else { Reason::Wrong }),
    };
    verdict.with_component("constraints_met", met as f64 / constraints.len() as f64, 0.0)
}

/// Whether a row has ROLL's format or Google's. Their checkers read some instructions differently.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Roll,
    Google,
}
