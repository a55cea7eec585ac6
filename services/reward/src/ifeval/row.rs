//! Reads a row's constraints, as ROLL writes them or as Google does.

use super::Source;
use super::constraint::{Constraint, Counted};
use super::language::Language;
use reroll_protocol::Prompt;
use serde_json::Value;
use std::ops::Range;

type Result<T> = std::result::Result<T, String>;

const IDS: &str = "instruction_id_list";
const GOOGLE_OPTIONS: [&str; 3] = ["My answer is yes.", "My answer is no.", "My answer is maybe."];

pub struct Row {
    /// Never empty.
    pub constraints: Vec<Constraint>,
    pub source: Source,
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
        let fields: Value = serde_json::from_str(&prompt.ground_truth)
            .map_err(|cause| format!("ground_truth is not JSON: {cause}"))?;
        let row = match fields["func_name"].as_str() {
            Some(name) => roll_constraint(name, &Arguments(&fields))
                .map(|constraint| Self { constraints: vec![constraint], source: Source::Roll })
                .map_err(|cause| format!("{name:.60}: {cause}")),
            None if !fields[IDS].is_null() => google_row(&fields[IDS], &fields["kwargs"]),
            None => Err(format!("expected an object with func_name or {IDS}")),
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
    Ok(Row { constraints, source: Source::Google })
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
        "validate_choice" => given.choice()?,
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
        "keywords:letter_frequency" => {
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
            given.first_word("num_paragraphs", "nth_paragraph")?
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
        _ => return Err("no instruction has this id".to_owned()),
    })
}

/// Keys that a constraint does not take are ignored: tables give every row all of them.
struct Arguments<'a>(&'a Value);

impl Arguments<'_> {
    fn refusal(&self, key: &str, wanted: &str) -> String {
        match &self.0[key] {
            Value::Null => format!("`{key}` is missing"),
            value => format!("`{key}` must be {wanted}, not {:.60}", value.to_string()),
        }
    }

    /// A table with gaps in a column may have turned its 3 into 3.0.
    fn count(&self, key: &str) -> Result<usize> {
        let is_count = |n: &f64| n.fract() == 0.0 && (0.0..=f64::from(i32::MAX)).contains(n);
        let count = self.0[key].as_f64().filter(is_count).map(|count| count as usize);
        count.ok_or_else(|| self.refusal(key, "a whole number from 0"))
    }

    fn text(&self, key: &str) -> Result<String> {
        filled(&self.0[key]).ok_or_else(|| self.refusal(key, "text that is not blank"))
    }

    fn texts(&self, key: &str) -> Result<Vec<String>> {
        let items = self.0[key].as_array().filter(|items| !items.is_empty());
        let texts = items.and_then(|items| items.iter().map(filled).collect());
        texts.ok_or_else(|| self.refusal(key, "a list of texts that are not blank"))
    }

    fn exactly(&self, key: &str) -> Result<Range<usize>> {
        self.count(key).map(|count| count..count + 1)
    }

    fn at_least(&self, key: &str) -> Result<Range<usize>> {
        Ok(self.count(key)?..usize::MAX)
    }

    fn quantified(&self, leeway: impl Fn(usize) -> usize) -> Result<Range<usize>> {
        let count = self.count("N")?;
        match self.0["quantifier"].as_str() {
            Some("at least") => Ok(count..usize::MAX),
            Some("at most") => Ok(0..count + 1),
            Some("around") => Ok(count.saturating_sub(leeway(count))..count + leeway(count) + 1),
            _ => Err(self.refusal("quantifier", r#""at least", "at most" or "around""#)),
        }
    }

    fn related(&self, relation: &str, key: &str) -> Result<Range<usize>> {
        match self.0[relation].as_str() {
            Some("at least") => self.at_least(key),
            Some("less than") => Ok(0..self.count(key)?),
            _ => Err(self.refusal(relation, r#""at least" or "less than""#)),
        }
    }

    fn letter(&self) -> Result<Counted> {
        let letter = self.0["letter"].as_str().and_then(|letter| letter.parse().ok());
        letter.map(Counted::Letter).ok_or_else(|| self.refusal("letter", "one character"))
    }

    fn language(&self) -> Result<Constraint> {
        let language = Language::named(&self.text("language")?);
        language.map(Constraint::Language).map_err(|cause| format!("`language` {cause}"))
    }

    fn first_word(&self, count_key: &str, position_key: &str) -> Result<Constraint> {
        let (count, position) = (self.count(count_key)?, self.count(position_key)?);
        if !(1..=count).contains(&position) {
            return Err(self.refusal(position_key, &format!("from 1 to {count}")));
        }
        Ok(Constraint::FirstWord { count, index: position - 1, word: self.text("first_word")? })
    }

    /// A list, or as in Tülu's rows one text: "yes/no/maybe", "a), b)", "I know or I don't know".
    fn choice(&self) -> Result<Constraint> {
        let Some(joined) = self.0["options"].as_str() else {
            return Ok(Constraint::Choice { options: self.texts("options")?, ignores_case: false });
        };
        let separator = ["/", ",", " or "].into_iter().find(|mark| joined.contains(mark));
        let options: Vec<String> =
            joined.split(separator.unwrap_or("/")).map(|option| option.trim().into()).collect();
        if options.iter().any(String::is_empty) {
            return Err(self.refusal("options", "options that are not blank"));
        }
        Ok(Constraint::Choice { options, ignores_case: true })
    }
}

fn filled(value: &Value) -> Option<String> {
    value.as_str().map(str::trim).filter(|text| !text.is_empty()).map(String::from)
}
