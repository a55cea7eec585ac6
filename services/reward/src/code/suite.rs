//! A row's tests, from ROLL's columns or from a data set's own.

use super::columns::{Columns, each, is_blank, lines, list, text};
use super::contests;
use crate::text::pattern;
use regex::Regex;
use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use std::sync::LazyLock;

const LEETCODE_COMPARISONS: [&str; 2] = ["is_same_list", "is_same_tree"];
/// A first line that is an import, and not a sentence that begins like one.
static IMPORT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"\A\s*(?:import [\w.]+(?:(?:, *| as )[\w.]+)*|from [\w.]+ import .+) *\r?\n")
});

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
    pub convention: Convention,
}

/// Whose rules compare a result with the expected one.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Convention {
    #[default]
    Roll,
    /// TACO's too.
    Apps,
    LiveCodeBench,
    CodeContests,
}

pub enum Test {
    /// Python that must run to its end. With an entry point, its `check` is then called on that.
    Script {
        source: String,
        entry_point: Option<String>,
    },
    /// Calls of one function, in turn and in one process.
    Calls {
        function: String,
        calls: Vec<Call>,
    },
    Program {
        stdin: String,
        expected: String,
    },
}

/// The arguments and the result are JSON texts, so that long integers stay exact.
#[derive(Clone, Serialize)]
pub struct Call {
    pub arguments: Vec<String>,
    pub expected: String,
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
            let (tests, convention) = contests::read(columns)?.ok_or(
                "it has no tests: `test_cases` is missing or empty, and so are `test`, \
                 `test_list`, `input_output`, `public_tests` and `public_test_cases`",
            )?;
            Ok(Self { tests, convention, ..Self::default() })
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
        Ok(Self { tests, prefix, reads_text: case_type == "text", ..Self::default() })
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
        let prompt = text(columns, "prompt");
        let stub = prompt.filter(is_stub);
        // LeetCodeDataset's is imports, and helpers for lists and trees.
        let is_preamble = |prompt: &&str| entry_point.contains("().") && IMPORT.is_match(prompt);
        let prefix = stub.or(prompt.filter(is_preamble)).unwrap_or_default().to_owned();
        let is_lacking = |helper: &&str| {
            let is_defined = |code| definitions(code).any(|name| name == *helper);
            source.contains(&format!("{helper}(")) && !is_defined(source) && !is_defined(&prefix)
        };
        // The solution could define it, and so grade itself.
        if let Some(helper) = LEETCODE_COMPARISONS.into_iter().find(is_lacking) {
            return Err(format!(
                "`test` calls `{helper}`, which the column `prompt` has to define"
            ));
        }
        Ok(Self { tests: vec![test], prefix, prefix_is_stub: stub.is_some(), ..Self::default() })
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
            Test::Calls { function, .. } => function == name,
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
    if function.is_none() && expected.is_null() {
        return Err("has no `expected_stdout`".to_owned());
    }
    run_or_call(function, stdin, expected)
}

/// Without a function the input goes to a program. With one, it has an argument on each line.
pub fn run_or_call(
    function: Option<&str>,
    stdin: &Value,
    expected: &Value,
) -> Result<Test, String> {
    let Some(function) = function else {
        return Ok(Test::Program { stdin: lines(stdin), expected: lines(expected) });
    };
    let arguments: Vec<_> = match stdin {
        Value::Array(values) => values.iter().map(Value::to_string).collect(),
        _ => lines(stdin).lines().filter(|line| !is_blank(line)).map(String::from).collect(),
    };
    let expected = expected.as_str().map_or_else(|| expected.to_string(), String::from);
    let is_not_json = |text: &&String| serde_json::from_str::<IgnoredAny>(text).is_err();
    if let Some(text) = arguments.iter().chain([&expected]).find(is_not_json) {
        return Err(format!(
            "holds `{text:.40}`, but a call of `{function:.40}` needs JSON values"
        ));
    }
    Ok(Test::Calls { function: function.to_owned(), calls: vec![Call { arguments, expected }] })
}
