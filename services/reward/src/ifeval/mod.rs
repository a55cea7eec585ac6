//! The IFEval reward: 1 if a response meets every constraint of its row and says something, less
//! repetition.

mod arguments;
mod constraint;
mod content;
mod english;
mod ifbench;
mod ifrlvr;
mod language;
mod layout;
mod literal;
mod prose;
mod row;
mod tasks;

use crate::text::{after_reasoning, penalised_for_repetition, without_end_tokens};
use crate::{Grader, Grading, Outcome, RowCheck};
use constraint::Constraint;
use content::Content;
use reroll_protocol::{Failure, Followed, Prompt, Reason, Split, Verdict};
use row::Row;

const REPETITION_WEIGHT: f64 = 0.5;

struct IfevalGrader;

pub fn open(_: &Grading<'_>) -> Result<Box<dyn Grader>, Failure> {
    Ok(Box::new(IfevalGrader))
}

pub fn check_row(prompt: &Prompt) -> RowCheck {
    let row = Row::read(prompt)?;
    let is_impossible = row.constraints.iter().any(|it| matches!(it, Constraint::Impossible));
    Ok(is_impossible.then_some("ask for a paragraph after the last, so no response can score"))
}

impl Grader for IfevalGrader {
    fn grade(&mut self, group: &Grading<'_>) -> Result<Vec<Outcome>, Failure> {
        let row = match Row::read(group.prompt) {
            Ok(row) => row,
            Err(cause) => return Ok(group.fail_all(cause)),
        };
        let assignment = group.job.assignment;
        let question = group.prompt.question(assignment.config());
        let content = Content::expected_by(&row, &group.prompt.text, &question);
        let weight = group.settings.repetition_penalty_weight.unwrap_or(REPETITION_WEIGHT);
        group.each(|response| {
            let text = without_end_tokens(&response.text);
            let answer = after_reasoning(&group.prompt.text, text).map(str::trim);
            let strict = share_met(&row, answer.as_slice());
            let verdict = match answer {
                Some(answer) if strict < 1.0 && !answer.is_empty() => {
                    Verdict::binary(Reason::Wrong)
                }
                Some(answer) if content.is_in(answer) => Verdict::binary(Reason::Correct),
                // Saying nothing must never pay: it is the cheapest way to meet most constraints.
                _ => Verdict::new(f64::from(strict == 1.0), Reason::NoAnswer).with_reward(0.0),
            };
            // The loose reading checks eight texts, and only an evaluation reports it.
            let verdict = if assignment.task.round().split == Split::Train {
                Followed::add_strict(strict, verdict)
            } else {
                let readings = answer.map(loose_readings).unwrap_or_default();
                let loose = share_met(&row, &readings).max(strict);
                Followed { asked: row.constraints.len() as f64, strict, loose }.add_to(verdict)
            };
            Ok(penalised_for_repetition(verdict, weight, text))
        })
    }
}

/// The share of the row's constraints that at least one of the texts meets.
fn share_met(Row { constraints, source, .. }: &Row, texts: &[impl AsRef<str>]) -> f64 {
    let is_met = |constraint: &&Constraint| {
        // Google's checker fails an empty answer outright. ROLL's rows score what they forbid as
        // absent.
        (texts.iter().map(AsRef::as_ref))
            .filter(|text| !text.is_empty() || *source == Source::Roll)
            .any(|text| constraint.is_met_by(text, *source))
    };
    constraints.iter().filter(is_met).count() as f64 / constraints.len() as f64
}

/// The answer with and without each of its first line, its last line and its asterisks.
fn loose_readings(answer: &str) -> Vec<String> {
    fn without_last(text: &str) -> &str {
        text.rsplit_once('\n').map_or("", |(rest, _)| rest)
    }
    let without_first = answer.split_once('\n').map_or("", |(_, rest)| rest);
    [answer, without_first, without_last(answer), without_last(without_first)]
        .into_iter()
        .flat_map(|text| [text.trim().to_owned(), text.replace('*', "").trim().to_owned()])
        .filter(|text| !text.is_empty())
        .collect()
}

/// Whether a row has ROLL's format or Google's. Their checkers read some instructions differently.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Roll,
    Google,
}
