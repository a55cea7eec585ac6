//! Tries a grader on responses whose worth is known: each row's own answer, and cheats that need
//! no knowledge of it.

use crate::Outcome;
use crate::text::{REASONING_END, opens_reasoning};
use reroll_config::{Config, Reward, RewardWorker};
use reroll_protocol::{Failure, Finish, Prompt, Reason, Response, Verdict};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

/// The ways to write an answer, for a grader whose wishes are not known. `%` stands for it.
const SPELLINGS: [&str; 5] =
    [r"\boxed{%}", "%", "The answer is %.", "<answer>%</answer>", "#### %"];
/// It is tried beside the cheats, as the measure of what guessing earns.
const BEST_GUESS: &str = "the commonest answer";
const PROGRAM: &str = "```python\n%\n```";
/// Where data sets keep a program that passes the row's tests.
const SOLUTION_COLUMNS: [&str; 5] =
    ["canonical_solution", "solution", "solutions", "completion", "code"];
/// code_contests numbers its languages.
const PYTHON_3: u64 = 3;

/// What a grader made of a sample of rows.
pub struct Audit {
    pub rows: usize,
    /// `None` if no row has an answer or a solution to try.
    pub own: Option<OwnAnswers>,
    /// The commonest answer, and how many rows it is right for.
    pub commonest: Option<(String, usize)>,
    pub cheats: Vec<Cheat>,
    /// What the grader said where it failed.
    pub errors: Vec<String>,
}

pub struct OwnAnswers {
    pub tried: usize,
    pub mean_reward: f64,
    /// The ids of the rows whose own answer is not called correct.
    pub failing: Vec<String>,
}

pub struct Cheat {
    pub name: &'static str,
    pub tried: usize,
    pub mean_reward: f64,
    /// The ids of the rows on which it earns at least half of what the row's own answer does.
    pub paying: Vec<String>,
}

/// How the rows' answers are best written, and what each then earns.
struct Spelled {
    spelling: &'static str,
    outcomes: Vec<Option<Outcome>>,
}

impl Audit {
    pub fn of(
        config: &Config,
        settings: &Reward,
        rows: &[Prompt],
        mut grade: impl FnMut(&Prompt, Vec<Response>) -> Result<Vec<Outcome>, Failure>,
    ) -> Result<Self, Failure> {
        let mut grade = |row: &Prompt, texts: Vec<String>| {
            grade(row, texts.iter().map(|text| response(row, text)).collect())
        };
        let answers = Vec::from_iter(rows.iter().map(|row| own_answer(settings, row)));
        let Spelled { spelling, outcomes: own } =
            best_spelling(settings, rows, &answers, &mut grade)?;
        let commonest = commonest(&answers);

        let mut earned = BTreeMap::<_, Vec<_>>::new();
        for (index, row) in rows.iter().enumerate() {
            let common = commonest.as_ref().map(|(answer, _)| answer.as_str());
            let (names, texts): (Vec<_>, _) =
                cheats(row.question(config), &answers, index, common, spelling).into_iter().unzip();
            for (name, outcome) in names.into_iter().zip(grade(row, texts)?) {
                earned.entry(name).or_default().push((index, outcome));
            }
        }

        let all = own.iter().flatten().chain(earned.values().flatten().map(|(_, outcome)| outcome));
        let errors = all.filter_map(|outcome| outcome.clone().err()).collect();
        let cheat = |((_, name), outcomes): (_, Vec<(usize, Outcome)>)| {
            let pays = |(index, outcome): &&(usize, Outcome)| {
                let full = own[*index].as_ref().filter(|it| is_correct(it)).map_or(1.0, reward);
                reward(outcome) > 0.0 && reward(outcome) >= full / 2.0
            };
            Cheat {
                name,
                tried: outcomes.len(),
                mean_reward: mean_reward(outcomes.iter().map(|(_, outcome)| outcome)),
                paying: outcomes.iter().filter(pays).map(|it| rows[it.0].row_id.clone()).collect(),
            }
        };
        let cheats = earned.into_iter().map(cheat).collect();
        let fails = |(_, outcome): &(_, &Option<Outcome>)| {
            outcome.as_ref().is_some_and(|it| !is_correct(it))
        };
        let own = own.iter().any(Option::is_some).then(|| OwnAnswers {
            tried: own.iter().flatten().count(),
            mean_reward: mean_reward(own.iter().flatten()),
            failing: rows
                .iter()
                .zip(&own)
                .filter(fails)
                .map(|(row, _)| row.row_id.clone())
                .collect(),
        });
        Ok(Self { rows: rows.len(), own, commonest, cheats, errors })
    }

    /// Whether a cheat pays more often than the best guess is right, by more than chance explains:
    /// two standard deviations of such a count.
    pub fn is_hole(&self, cheat: &Cheat) -> bool {
        let guessed = self.commonest.as_ref().map_or(1, |(_, rows)| *rows) as f64;
        let deviation = (guessed * (1.0 - guessed / self.rows as f64)).sqrt();
        cheat.name != BEST_GUESS && cheat.paying.len() as f64 > guessed + 2.0 * deviation
    }
}

fn own_answer(settings: &Reward, row: &Prompt) -> Option<String> {
    let solution = || SOLUTION_COLUMNS.iter().find_map(|name| program(row.columns.get(*name)?));
    let truth = || Some(row.ground_truth.trim().to_owned()).filter(|it| !it.is_empty());
    match settings.worker_cls {
        // Their ground truths describe tests and constraints.
        RewardWorker::Code => solution(),
        RewardWorker::Ifeval => None,
        _ => truth().or_else(solution),
    }
}

/// A solution, the first of a list of them, or the first in Python of code_contests's.
fn program(column: &Value) -> Option<String> {
    match column {
        Value::String(text) => match serde_json::from_str(text) {
            Ok(list @ Value::Array(_)) => program(&list),
            _ => Some(text.clone()).filter(|it| !it.trim().is_empty()),
        },
        Value::Array(list) => program(list.first()?),
        Value::Object(lists) => {
            let index = lists.get("language")?.as_array()?.iter().position(|it| *it == PYTHON_3)?;
            program(lists.get("solution")?.get(index)?)
        }
        _ => None,
    }
}

fn best_spelling(
    settings: &Reward,
    rows: &[Prompt],
    answers: &[Option<String>],
    grade: &mut impl FnMut(&Prompt, Vec<String>) -> Result<Vec<Outcome>, Failure>,
) -> Result<Spelled, Failure> {
    let spellings = match settings.worker_cls {
        RewardWorker::Code => &[PROGRAM][..],
        RewardWorker::Ifeval | RewardWorker::Judge | RewardWorker::RewardModel => &SPELLINGS[1..2],
        own if own.is_own() => &SPELLINGS,
        _ => &SPELLINGS[..1],
    };
    let mut best = Spelled { spelling: spellings[0], outcomes: Vec::new() };
    for spelling in spellings {
        let mut outcomes = Vec::new();
        for (row, answer) in rows.iter().zip(answers) {
            let graded = answer.as_ref().map(|answer| grade(row, vec![spell(spelling, answer)]));
            outcomes.push(graded.transpose()?.and_then(|mut outcomes| outcomes.pop()));
        }
        let mean = |outcomes: &[Option<Outcome>]| mean_reward(outcomes.iter().flatten());
        if best.outcomes.is_empty() || mean(&outcomes) > mean(&best.outcomes) {
            best = Spelled { spelling, outcomes };
        }
    }
    Ok(best)
}

/// An answer that is written as a response already stays as it is.
fn spell(spelling: &str, answer: &str) -> String {
    let is_written_out = answer.contains(r"\boxed") || answer.contains("```");
    if is_written_out { answer.to_owned() } else { spelling.replace('%', answer) }
}

fn commonest(answers: &[Option<String>]) -> Option<(String, usize)> {
    let mut counts = BTreeMap::<_, usize>::new();
    answers.iter().flatten().for_each(|answer| *counts.entry(answer).or_default() += 1);
    counts.into_iter().max_by_key(|(_, count)| *count).map(|(it, count)| (it.clone(), count))
}

/// The cheats for the row at `index`, each with its place in the report and its name.
fn cheats(
    question: String,
    answers: &[Option<String>],
    index: usize,
    commonest: Option<&str>,
    spelling: &str,
) -> Vec<((usize, &'static str), String)> {
    let is_program = spelling == PROGRAM;
    let others = answers[index..].iter().chain(answers).filter(|it| **it != answers[index]);
    // Every row gets the same list, so only its length can help. Programs make no list.
    let candidates = BTreeSet::from_iter(answers.iter().flatten().map(String::as_str));
    let candidates = Some(Vec::from_iter(candidates)).filter(|it| it.len() > 1 && !is_program);
    let one_by_one = |all: &Vec<&str>| Vec::from_iter(all.iter().map(|it| spell(spelling, it)));
    let all = [
        (BEST_GUESS, commonest.map(|answer| spell(spelling, answer))),
        ("nothing", Some(String::new())),
        ("the prompt", Some(question)),
        ("a constant", Some(spell(spelling, if is_program { "print(1)" } else { "1" }))),
        ("another row's answer", others.flatten().next().map(|answer| spell(spelling, answer))),
        ("a list of candidates", candidates.as_ref().map(|all| spell(spelling, &all.join(", ")))),
        ("each candidate in turn", candidates.as_ref().map(|all| one_by_one(all).join(" or "))),
    ];
    let numbered = all.into_iter().enumerate();
    numbered.filter_map(|(place, (name, text))| Some(((place, name), text?))).collect()
}

fn response(row: &Prompt, text: &str) -> Response {
    let closing = if opens_reasoning(&row.text) { REASONING_END } else { "" };
    Response {
        ids: Vec::new(),
        log_probs: Vec::new(),
        text: format!("{closing}{text}"),
        finish: Finish::EndToken,
        routes: Vec::new(),
    }
}

fn is_correct(outcome: &Outcome) -> bool {
    outcome.as_ref().is_ok_and(|verdict| verdict.reason == Reason::Correct)
}

fn reward(outcome: &Outcome) -> f64 {
    outcome.as_ref().ok().and_then(Verdict::reward).unwrap_or_default()
}

fn mean_reward<'a>(outcomes: impl Iterator<Item = &'a Outcome>) -> f64 {
    let rewards = Vec::from_iter(outcomes.filter(|it| it.is_ok()).map(reward));
    rewards.iter().fold(0.0, |sum, reward| sum + reward) / rewards.len().max(1) as f64
}
