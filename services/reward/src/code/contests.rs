//! Tests that are inputs and outputs, as APPS, TACO, LiveCodeBench and code_contests have them.

use super::columns::{Columns, each, is_blank, list, text};
use super::packed::unpack;
use super::suite::{Call, Convention, Test, run_or_call};
use crate::text::pattern;
use regex::{Captures, Regex};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;
use std::borrow::Cow;
use std::sync::LazyLock;

type Result<T> = std::result::Result<T, String>;
type Reader = fn(&Columns) -> Result<Vec<Test>>;

/// `None` if the row has no such tests.
pub fn read(columns: &Columns) -> Result<Option<(Vec<Test>, Convention)>> {
    let readers: [(Reader, Convention); 3] = [
        (live_code_bench, Convention::LiveCodeBench),
        (code_contests, Convention::CodeContests),
        (apps, Convention::Apps),
    ];
    for (read, convention) in readers {
        let mut tests = read(columns)?;
        if !tests.is_empty() {
            tests.extend(all_calls_together(&tests));
            return Ok(Some((tests, convention)));
        }
    }
    Ok(None)
}

/// What a call leaves behind can spoil the next call, or hide its fault. So each is made alone, and
/// then all are made in one process, as the data sets' own scripts make them.
fn all_calls_together(tests: &[Test]) -> Option<Test> {
    let [Test::Calls { function, .. }, _, ..] = tests else { return None };
    let calls = tests.iter().flat_map(|test| match test {
        Test::Calls { calls, .. } => calls.as_slice(),
        _ => &[],
    });
    Some(Test::Calls { function: function.clone(), calls: calls.cloned().collect() })
}

fn live_code_bench(columns: &Columns) -> Result<Vec<Test>> {
    let mut tests = Vec::new();
    for column in ["public_test_cases", "private_test_cases"] {
        let cases = match text(columns, column).filter(|it| !it.trim_start().starts_with('[')) {
            Some(packed) => {
                parse(column, &unpack(packed).map_err(|cause| format!("`{column}` {cause}"))?)?
            }
            None => list(columns, column)?.unwrap_or_default(),
        };
        if cases.is_empty() {
            continue;
        }
        let metadata: Option<Value> = decoded(columns, "metadata")?;
        let function = metadata.as_ref().and_then(|metadata| metadata["func_name"].as_str());
        tests.extend(each(column, &cases, |case| {
            if function.is_none() && case["testtype"] == "functional" {
                return Err("is functional, but `metadata` has no `func_name`".to_owned());
            }
            input_and_output(case, function)
        })?);
    }
    Ok(tests)
}

fn code_contests(columns: &Columns) -> Result<Vec<Test>> {
    let mut tests = Vec::new();
    for column in ["public_tests", "private_tests", "generated_tests"] {
        tests.extend(match decoded(columns, column)? {
            None => Vec::new(),
            Some(Value::Array(cases)) => each(column, &cases, |case| input_and_output(case, None))?,
            // The hub's copy has the inputs in one list and the outputs in another.
            Some(table) => {
                let lists = table["input"].as_array().zip(table["output"].as_array());
                let (inputs, outputs) = lists
                    .ok_or_else(|| format!("`{column}` needs the lists `input` and `output`"))?;
                let cases = paired(column, inputs, outputs)?;
                each(column, cases, |(input, output)| run_or_call(None, input, output))?
            }
        });
    }
    Ok(tests)
}

fn input_and_output(case: &Value, function: Option<&str>) -> Result<Test> {
    let field = |name| case.get(name).filter(|it| !it.is_null()).ok_or(format!("has no `{name}`"));
    run_or_call(function, field("input")?, field("output")?)
}

/// Values are kept as they are written, so that long integers stay exact.
#[derive(Deserialize)]
struct AppsTests<'a> {
    #[serde(borrow, default)]
    inputs: Vec<&'a RawValue>,
    #[serde(borrow, default)]
    outputs: Vec<&'a RawValue>,
    fn_name: Option<String>,
}

fn apps(columns: &Columns) -> Result<Vec<Test>> {
    const COLUMN: &str = "input_output";
    let Some(written) = json_text(columns, COLUMN) else { return Ok(Vec::new()) };
    let json = with_plain_numbers(&written);
    let as_written = |value: &RawValue| {
        let start = value.get().as_ptr().addr() - json.as_ptr().addr();
        written[start..][..value.get().len()].to_owned()
    };
    let AppsTests { inputs, outputs, fn_name } = serde_json::from_str(&json).map_err(|error| {
        format!(
            "`{COLUMN}` is not an object with `inputs` and `outputs`: {:.200}",
            error.to_string()
        )
    })?;
    let function = fn_name.as_deref().filter(|name| !is_blank(name));
    each(COLUMN, paired(COLUMN, &inputs, &outputs)?, |(input, output)| {
        match (function, serde_json::from_str::<Vec<&RawValue>>(input.get())) {
            (Some(function), Ok(arguments)) => {
                let arguments = arguments.into_iter().map(as_written).collect();
                let calls = vec![Call { arguments, expected: as_written(output) }];
                Ok(Test::Calls { function: function.to_owned(), calls })
            }
            _ => {
                let value = |raw: &RawValue| match raw.get().starts_with(['"', '[']) {
                    true => serde_json::from_str(raw.get())
                        .map_err(|error| format!("cannot be read: {error}")),
                    false => Ok(Value::String(as_written(raw))),
                };
                run_or_call(function, &value(input)?, &value(output)?)
            }
        }
    })
}

/// Python writes `NaN` and `Infinity`, which JSON lacks. Numbers of the same length stand in.
fn with_plain_numbers(json: &str) -> Cow<'_, str> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| pattern(r#""(?:[^"\\]|\\.)*"|NaN|Infinity"#));
    if !json.contains("NaN") && !json.contains("Infinity") {
        return json.into();
    }
    TOKEN.replace_all(json, |token: &Captures<'_>| match &token[0] {
        text if text.starts_with('"') => text.to_owned(),
        word => "1".repeat(word.len()),
    })
}

fn paired<'a, T>(
    column: &str,
    inputs: &'a [T],
    outputs: &'a [T],
) -> Result<impl Iterator<Item = (&'a T, &'a T)> + use<'a, T>> {
    if inputs.len() != outputs.len() {
        return Err(format!(
            "`{column}` has {} inputs and {} outputs",
            inputs.len(),
            outputs.len()
        ));
    }
    Ok(inputs.iter().zip(outputs))
}

/// A column may hold a value or JSON text of it. `None` if it is missing or blank.
fn json_text<'a>(columns: &'a Columns, name: &str) -> Option<Cow<'a, str>> {
    match columns.get(name)? {
        Value::Null => None,
        Value::String(_) => text(columns, name).map(Cow::from),
        value => Some(value.to_string().into()),
    }
}

fn decoded(columns: &Columns, name: &str) -> Result<Option<Value>> {
    json_text(columns, name).map(|json| parse(name, &json)).transpose()
}

fn parse<T: DeserializeOwned>(column: &str, json: &str) -> Result<T> {
    serde_json::from_str(json)
        .map_err(|error| format!("`{column}` cannot be read as JSON: {:.200}", error.to_string()))
}
