//! A row's tests, from ROLL's columns or from those of HumanEval or MBPP.

use crate::text::pattern;
use regex::Regex;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};
use std::sync::LazyLock;

type Columns = Map<String, Value>;

#[derive(Default)]
pub struct Suite {
    /// Never empty.
    pub tests: Vec<Test>,
    /// Python that both the solution and the tests start from.
    pub prefix: String,
    /// The prefix ends in an unfinished function, which a response may continue.
    pub prefix_is_stub: bool,
    /// The tests look at the response as text, and no code of it runs.
    pub reads_text: bool,
}

pub enum Test {
    /// Python that must run to its end. With an entry point, its `check` is then called on that.
    Script {
        source: String,
        entry_point: Option<String>,
    },
    /// The arguments and the result are JSON texts, so that long integers stay exact.
    Call {
        function: String,
        arguments: Vec<String>,
        expected: String,
    },
    Program {
        stdin: String,
        expected: String,
    },
}

impl Suite {
    pub fn read(columns: &Columns) -> Result<Self, String> {
        if let Some(cases) = list(columns, "test_cases")? {
            Self::from_roll(columns, &cases)
        } else if let Some(asserts) = list(columns, "test_list")? {
            let setup = text(columns, "test_setup_code").unwrap_or_default();
            let imports = list(columns, "test_imports")?.map(Value::Array).as_ref().map(lines);
            let imports = imports.unwrap_or_default();
            let test = |case: &Value| Ok(script(format!("{imports}\n{setup}\n{}", source(case)?)));
            Ok(Self { tests: each("test_list", &asserts, test)?, ..Self::default() })
        } else if let Some(source) = text(columns, "test") {
            Self::from_test_column(columns, source)
        } else {
            Err("it has no tests: `test_cases` is missing or empty".to_owned())
        }
    }

    fn from_roll(columns: &Columns, cases: &[Value]) -> Result<Self, String> {
        let case_type = text(columns, "case_type").unwrap_or("input").trim();
        let function = text(columns, "test_case_function").map(str::trim);
        let function = function.filter(|name| *name != "None");
        let tests = each("test_cases", cases, |case| match case_type {
            "assert" | "pytest" => assertions(source(case)?),
            "text" => Ok(script(source(case)?.replace("{response}", "__response__"))),
            "check_based" => {
                let entry_point = case["entry_point"].as_str().filter(|name| !is_blank(name));
                check(source(case)?, entry_point.or(function).unwrap_or("candidate"))
            }
            _ => input_and_output(case, function)
                .map_err(|cause| format!("{cause} (`case_type` is `{case_type:.40}`)")),
        })?;
        let prefix = lines(&cases[0]["import_prefix"]);
        Ok(Self { tests, prefix, prefix_is_stub: false, reads_text: case_type == "text" })
    }

    fn from_test_column(columns: &Columns, source: &str) -> Result<Self, String> {
        let Some(entry_point) = text(columns, "entry_point") else {
            if source.contains("def check") && !source.contains("def test") {
                return Err("`test` defines `check`, but `entry_point` is missing".to_owned());
            }
            return Ok(Self { tests: vec![script(source.to_owned())], ..Self::default() });
        };
        let test = check(source, entry_point).map_err(|cause| format!("`test` {cause}"))?;
        // HumanEval's prompt is Python, with helpers that the tests use. Other prompts are prose.
        let is_stub = |prompt: &&str| {
            prompt.contains(&format!("def {entry_point}("))
                && ["\"\"\"", "'''"].iter().any(|quotes| prompt.trim_end().ends_with(quotes))
                && ["def ", "import ", "from ", "#", "@", "class "]
                    .iter()
                    .any(|start| prompt.trim_start().starts_with(start))
        };
        let stub = text(columns, "prompt").filter(is_stub);
        let prefix = stub.unwrap_or_default().to_owned();
        Ok(Self { tests: vec![test], prefix, prefix_is_stub: stub.is_some(), reads_text: false })
    }

    pub fn scripts(&self) -> impl Iterator<Item = &str> {
        self.tests.iter().filter_map(|test| match test {
            Test::Script { source, .. } => Some(source.as_str()),
            _ => None,
        })
    }

    /// Whether the tests use something of this name that they do not define.
    pub fn uses(&self, name: &str) -> bool {
        let is_in = |code: &str| {
            let code = code.lines().filter(|line| !line.trim_start().starts_with('#'));
            code.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && !"_.".contains(c)))
                .filter(|path| !path.starts_with("unittest.") && !path.starts_with("pytest."))
                .any(|path| path.split('.').any(|word| word == name))
        };
        self.tests.iter().any(|test| match test {
            Test::Script { entry_point: Some(entry_point), .. } => is_in(entry_point),
            Test::Script { source, .. } => {
                is_in(source) && !definitions(source).any(|defined| defined == name)
            }
            Test::Call { function, .. } => function == name,
            Test::Program { .. } => false,
        })
    }

    /// Whether the solution is a whole program, and not a set of functions.
    pub fn runs_program(&self) -> bool {
        matches!(self.tests[0], Test::Program { .. })
    }
}

fn script(source: String) -> Test {
    Test::Script { source, entry_point: None }
}

/// The names of the functions and classes in Python code, at any depth.
pub fn definitions(code: &str) -> impl Iterator<Item = &str> {
    static DEFINITION: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(?m)^[ \t]*(?:(?:async +)?def +(\w+)|class +(\w+)|(\w+) *= *lambda)")
    });
    DEFINITION.captures_iter(code).map(|found| found.extract::<1>().1[0])
}

fn assertions(source: &str) -> Result<Test, String> {
    let starts_a_line = |start| source.lines().any(|line| line.starts_with(start));
    let is_idle = starts_a_line("def check(") && source.matches("check(").count() == 1;
    if is_idle && !starts_a_line("assert") && !source.contains("def test") {
        return Err("defines `check` and never calls it: use `case_type` `check_based`".to_owned());
    }
    Ok(script(source.to_owned()))
}

fn check(source: &str, entry_point: &str) -> Result<Test, String> {
    if !source.contains("def check") {
        return Err("does not define `check`".to_owned());
    }
    Ok(Test::Script { source: source.to_owned(), entry_point: Some(entry_point.trim().to_owned()) })
}

fn source(case: &Value) -> Result<&str, String> {
    let source = case.as_str().or(case["assert_code"].as_str());
    source.filter(|source| !is_blank(source)).ok_or_else(|| "has no `assert_code`".to_owned())
}

fn input_and_output(case: &Value, function: Option<&str>) -> Result<Test, String> {
    let field = |name| case.get(name).ok_or_else(|| format!("has no `{name}`"));
    let (stdin, expected) = (field("stdin")?, field("expected_stdout")?);
    let Some(function) = function else {
        if expected.is_null() {
            return Err("has no `expected_stdout`".to_owned());
        }
        return Ok(Test::Program { stdin: lines(stdin), expected: lines(expected) });
    };
    let arguments: Vec<_> = match stdin {
        Value::Array(values) => values.iter().map(Value::to_string).collect(),
        _ => lines(stdin).lines().filter(|line| !is_blank(line)).map(String::from).collect(),
    };
    let expected = expected.as_str().map_or_else(|| expected.to_string(), String::from);
    let is_not_json = |text: &&String| serde_json::from_str::<IgnoredAny>(text).is_err();
    if let Some(text) = arguments.iter().chain([&expected]).find(is_not_json) {
        return Err(format!("holds `{text:.40}`, but `test_case_function` needs JSON values"));
    }
    Ok(Test::Call { function: function.to_owned(), arguments, expected })
}

fn each(
    column: &str,
    cases: &[Value],
    read: impl Fn(&Value) -> Result<Test, String>,
) -> Result<Vec<Test>, String> {
    let placed = |(index, case): (usize, &Value)| {
        read(case).map_err(|cause| format!("test {} of `{column}` {cause}", index + 1))
    };
    cases.iter().enumerate().map(placed).collect()
}

/// A list, or a JSON string of one. `None` if it is missing or empty.
fn list(columns: &Columns, name: &str) -> Result<Option<Vec<Value>>, String> {
    let items = match columns.get(name) {
        None | Some(Value::Null) => Vec::new(),
        Some(Value::String(json)) if is_blank(json) => Vec::new(),
        Some(Value::String(json)) => serde_json::from_str(json)
            .map_err(|error| format!("`{name}` is not a JSON list: {:.200}", error.to_string()))?,
        Some(Value::Array(items)) => items.clone(),
        Some(_) => return Err(format!("`{name}` is not a list")),
    };
    Ok((!items.is_empty()).then_some(items))
}

fn text<'a>(columns: &'a Columns, name: &str) -> Option<&'a str> {
    columns.get(name)?.as_str().filter(|text| !is_blank(text))
}

/// Some data sets give a text as the list of its lines.
fn lines(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => Vec::from_iter(items.iter().map(lines)).join("\n"),
        other => other.to_string(),
    }
}

fn is_blank(text: &str) -> bool {
    text.trim().is_empty()
}
