//! Reads a row's constraints, as ROLL, Google or open-instruct writes them.

use super::arguments::{Arguments, Result};
use super::constraint::{Constraint, Counted};
use super::{Source, ifbench, ifrlvr, literal};
use reroll_protocol::Prompt;
use serde_json::Value;

const IDS: &str = "instruction_id_list";
/// What open-instruct calls that list.
const RLVR_IDS: &str = "instruction_id";
const GOOGLE_OPTIONS: [&str; 3] = ["My answer is yes.", "My answer is no.", "My answer is maybe."];

pub struct Row {
    /// Never empty.
    pub constraints: Vec<Constraint>,
    pub source: Source,
    /// What the constraints were given, such as keywords and a closing phrase.
    pub arguments: Value,
}

impl Row {
    pub fn read(prompt: &Prompt) -> Result<Self> {
        // A table with rows of both kinds has both columns, and leaves one empty.
        let is_filled = |ids: &&Value| {
            !ids.is_null() && **ids != "" && ids.as_array().is_none_or(|ids| !ids.is_empty())
        };
        if let Some(ids) = prompt.columns.get(IDS).filter(is_filled) {
            return google_row(ids, prompt.columns.get("kwargs").unwrap_or(&Value::Null));
        }
        if prompt.ground_truth.trim().is_empty() {
            return Err(format!("there is neither a ground_truth nor an {IDS}"));
        }
        let fields = literal::unwrapped(&prompt.ground_truth)
            .map_err(|cause| format!("ground_truth is not JSON: {cause}"))?;
        let row = match fields["func_name"].as_str() {
            Some(name) => roll_constraint(name, &Arguments(&fields))
                .map(|constraint| Self {
                    constraints: vec![constraint],
                    source: Source::Roll,
                    arguments: fields.clone(),
                })
                .map_err(|cause| format!("{name:.60}: {cause}")),
            None if !fields[IDS].is_null() => google_row(&fields[IDS], &fields["kwargs"]),
            None if !fields[RLVR_IDS].is_null() => google_row(&fields[RLVR_IDS], &fields["kwargs"]),
            None => Err(format!("expected an object with func_name, {IDS} or {RLVR_IDS}")),
        };
        row.map_err(|cause| format!("ground_truth: {cause}"))
    }
}

fn google_row(ids: &Value, kwargs: &Value) -> Result<Row> {
    let list = |name: &str, value: &Value| match value {
        Value::Array(items) => Ok(items.clone()),
        Value::String(json) => serde_json::from_str(json)
            .map_err(|cause| format!("{name} is not a JSON list: {cause}")),
        _ => Err(format!("{name} must be a list")),
    };
    let (ids, kwargs) = (list(IDS, ids)?, list("kwargs", kwargs)?);
    if ids.is_empty() || ids.len() != kwargs.len() {
        return Err(format!(
            "{IDS} and kwargs need one entry for each instruction, and have {} and {}",
            ids.len(),
            kwargs.len()
        ));
    }
    let read = |(index, (id, arguments)): (usize, (&Value, &Value))| {
        let id = id.as_str().ok_or_else(|| format!("{IDS}[{index}] must be a string"))?;
        google_constraint(id, &Arguments(arguments))
            .map_err(|cause| format!("{IDS}[{index}] and its kwargs: {id:.60}: {cause}"))
    };
    let constraints = ids.iter().zip(&kwargs).enumerate().map(read).collect::<Result<_>>()?;
    Ok(Row { constraints, source: Source::Google, arguments: kwargs.into() })
}

fn roll_constraint(name: &str, given: &Arguments<'_>) -> Result<Constraint> {
    use Constraint::*;
    let a_tenth = |count: usize| ((count as f64 / 10.0).round_ties_even() as usize).max(1);
    Ok(match name {
        "verify_keywords" => Keywords(given.texts("keyword_list")?),
        "verify_keyword_frequency" => {
            Count(Counted::Keyword(given.text("word")?), given.exactly("N")?)
        }
        "validate_forbidden_words" => ForbiddenWords(given.texts("forbidden_words")?),
        "verify_letter_frequency" => Count(given.letter()?, given.exactly("N")?),
        "validate_response_language" => given.language()?,
        "verify_paragraph_count" => Count(Counted::Paragraphs, given.exactly("N")?),
        "validate_word_constraint" => Count(Counted::Words, given.quantified(a_tenth)?),
        "verify_sentence_constraint" => Count(Counted::Sentences, given.quantified(|_| 1)?),
        "validate_paragraphs" => given.first_word("N", "i")?,
        "verify_postscript" => Postscript(given.text("postscript_marker")?),
        "validate_placeholders" => Count(Counted::Placeholders, given.at_least("N")?),
        "verify_bullet_points" => Count(Counted::Bullets, given.exactly("N")?),
        "validate_title" => Title,
        "validate_choice" => {
            Choice { options: given.options()?, ignores_case: given.0["options"].is_string() }
        }
        "validate_highlighted_sections" => Count(Counted::Highlights, given.at_least("N")?),
        "validate_sections" => {
            Count(Counted::Sections(given.text("section_splitter")?), given.exactly("N")?)
        }
        "validate_json_format" => Json,
        "validate_repeat_prompt" => RepeatedPrompt(given.text("original_prompt")?),
        "validate_two_responses" => TwoResponses,
        "validate_uppercase" => Uppercase,
        "validate_lowercase" => Lowercase,
        "validate_frequency_capital_words" => {
            Count(Counted::CapitalWords, given.quantified(a_tenth)?)
        }
        "validate_end" => Ending(given.text("end_phrase")?),
        "validate_quotation" => Quotation,
        "validate_no_commas" => NoCommas,
        _ => return Err("no constraint has this func_name".to_owned()),
    })
}

fn google_constraint(id: &str, given: &Arguments<'_>) -> Result<Constraint> {
    use Constraint::*;
    Ok(match id {
        "keywords:existence" => Keywords(given.texts("keywords")?),
        "keywords:frequency" => {
            Count(Counted::Keyword(given.text("keyword")?), given.related("relation", "frequency")?)
        }
        "keywords:forbidden_words" => ForbiddenWords(given.texts("forbidden_words")?),
        "keywords:letter_frequency" | "letters:letter_counting2" => {
            Count(given.letter()?, given.related("let_relation", "let_frequency")?)
        }
        "language:response_language" => given.language()?,
        "length_constraints:number_sentences" => {
            Count(Counted::Sentences, given.related("relation", "num_sentences")?)
        }
        "length_constraints:number_paragraphs" => {
            Count(Counted::Paragraphs, given.exactly("num_paragraphs")?)
        }
        "length_constraints:number_words" => {
            Count(Counted::Words, given.related("relation", "num_words")?)
        }
        "length_constraints:nth_paragraph_first_word" => {
            // Google's generator can ask for one past the last, and training sets have such rows.
            match given.count("nth_paragraph")? == given.count("num_paragraphs")? + 1 {
                true => Impossible,
                false => given.first_word("num_paragraphs", "nth_paragraph")?,
            }
        }
        "detectable_content:number_placeholders" => {
            Count(Counted::Placeholders, given.at_least("num_placeholders")?)
        }
        "detectable_content:postscript" => Postscript(given.text("postscript_marker")?),
        "detectable_format:number_bullet_lists" => {
            Count(Counted::Bullets, given.exactly("num_bullets")?)
        }
        "detectable_format:constrained_response" => {
            Choice { options: GOOGLE_OPTIONS.map(String::from).into(), ignores_case: false }
        }
        "detectable_format:number_highlighted_sections" => {
            Count(Counted::Highlights, given.at_least("num_highlights")?)
        }
        // The key is spelled so in Google's rows.
        "detectable_format:multiple_sections" => Count(
            Counted::Sections(given.text("section_spliter")?),
            given.at_least("num_sections")?,
        ),
        "detectable_format:json_format" => Json,
        "detectable_format:title" => Title,
        "combination:two_responses" => TwoResponses,
        "combination:repeat_prompt" => RepeatedPrompt(given.text("prompt_to_repeat")?),
        "startend:end_checker" => Ending(given.text("end_phrase")?),
        "startend:quotation" => Quotation,
        "change_case:capital_word_frequency" => {
            Count(Counted::CapitalWords, given.related("capital_relation", "capital_frequency")?)
        }
        "change_case:english_capital" => Uppercase,
        "change_case:english_lowercase" => Lowercase,
        "punctuation:no_comma" => NoCommas,
        _ => match ifbench::constraint(id, given)? {
            Some(constraint) => constraint,
            None => ifrlvr::constraint(id, given)?.ok_or("no instruction has this id")?,
        },
    })
}
