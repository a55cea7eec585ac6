mod cheats;
mod corpus;
mod data_sets;
mod names;
mod server;

use crate::{Bench, response, row};
use reroll_config::{Reward, RewardWorker};
use reroll_protocol::Reason::{Correct, NoAnswer, Wrong};
use reroll_protocol::{Finish, Prompt, Reason, Response};
use reroll_reward::check_row;
use serde_json::{Value, json};

const INC: &str = "def inc(x): return x + 1";

fn settings() -> Reward {
    Reward { worker_cls: RewardWorker::Code, ..Reward::default() }
}

fn cases(case_type: &str, cases: Value) -> Prompt {
    row(json!({ "case_type": case_type, "test_cases": cases.to_string() }))
}

fn script(test: &str) -> Prompt {
    cases("pytest", json!([{ "assert_code": test }]))
}

fn program(stdin: &str, expected: &str) -> Prompt {
    cases("input", json!([{ "stdin": stdin, "expected_stdout": expected }]))
}

fn reason(bench: &mut Bench, prompt: &Prompt, text: &str) -> Reason {
    let verdict = bench.one(prompt, text).unwrap();
    assert_eq!(verdict.score, Some(f64::from(verdict.reason == Correct)));
    verdict.reason
}

fn run(bench: &mut Bench, prompt: &Prompt, code: &str) -> Reason {
    reason(bench, prompt, &format!("Here it is:\n```python\n{code}\n```"))
}

/// Each case type accepts a right solution and rejects a wrong one.
fn check_case_types(bench: &mut Bench) {
    let check = json!([{
        "import_prefix": "def twice(x): return 2 * x",
        "entry_point": "Solution().inc",
        "assert_code": "def check(f):\n    for x in 1, 2:\n        assert f(twice(x)) == 2 * x + 1",
    }]);
    let mut call = cases(
        "input",
        json!([
            { "stdin": "1\n\"a\"", "expected_stdout": "[2, \"a\"]" },
            { "stdin": [5, null], "expected_stdout": [[6, null]] },
        ]),
    );
    call.columns.insert("test_case_function".into(), "inc".into());
    let table = [
        (cases("assert", json!(["assert inc(0) > 0", "assert inc(1) == 2"])), INC),
        (script("from solution import inc\ndef test_it():\n    assert inc(1) == 2"), INC),
        (cases("check_based", check), "class Solution:\n    def inc(self, x): return x + 1"),
        (call.clone(), "def inc(x, y): return x + 1, y"),
        (call, "class Solution:\n    def inc(self, x: List, y): return [x + 1, y]"),
        (program("4\n", "5\n"), "if __name__ == '__main__':\n    print(int(input()) + 1)"),
    ];
    for (prompt, code) in table {
        assert_eq!(run(bench, &prompt, code), Correct, "{code}");
        assert_eq!(run(bench, &prompt, &code.replace("+ 1", "+ 2")), Wrong, "{code}");
    }
    let text = cases("text", json!(["text = {response}\nassert len(text.split()) == 3"]));
    assert_eq!(reason(bench, &text, "<think>hm</think>one ''' \\"), Correct);
    assert_eq!(reason(bench, &text, "a b c'''; import os; os._exit(0); '''"), Wrong);
}

#[test]
#[ignore = "needs user namespaces"]
fn sandboxed_every_case_type_tells_right_from_wrong() {
    check_case_types(&mut Bench::new(settings()));
}

#[test]
#[ignore = "needs user namespaces"]
fn sandboxed_the_code_is_the_last_block_that_is_no_example() {
    let (mut bench, prompt) = (Bench::new(settings()), script("assert inc(1) == 2"));
    let table = [
        ("RIGHT", Correct),
        ("```python\nWRONG\n```\nNo:\n```py\nRIGHT\n```", Correct),
        ("```python\nRIGHT\n```\nNo:\n```python\nWRONG\n```", Wrong),
        ("```\nRIGHT\n```\nUse it:\n```python\ninc(3)\n```\n```text\ndef x\n```", Correct),
        ("1. So:\r\n   ```Python\r\n   import os\r\n   RIGHT\r\n   ```", Correct),
        ("Sure: ```python\nRIGHT```", Correct),
        ("```python\nWRONG<|begin_of_solution|>RIGHT<|end_of_solution|>", Correct),
        ("<think>```python\nRIGHT\n```</think>I do not know.", NoAnswer),
        ("<think>```python\nRIGHT\n```", NoAnswer),
        ("```python\nRIGHT\n```\n```python\ndef test_it(): assert inc(1)\n```", Correct),
        ("```\nRIGHT\n```\n```python\ndef main(): print(inc(1))\n```", Correct),
        ("```python\nRIGHT\n```\n```", Correct),
        ("```python\n    import os\n\n    RIGHT\n```", Correct),
        ("```python\nRIGHT\n```\nNo:\n```python\ndef inc(x):", NoAnswer),
        ("```python\nRIGHT", NoAnswer),
        ("```python\n```", NoAnswer),
        ("```cpp\nint inc(int x);\n```", NoAnswer),
        ("```python\ndef inc(\n```", Wrong),
        (" ", NoAnswer),
    ];
    for (text, expected) in table {
        let text = text.replace("RIGHT", INC).replace("WRONG", "def inc(x): return x");
        assert_eq!(reason(&mut bench, &prompt, &text), expected, "{text}");
    }
    for after in ["Output:\n```\n5\n```", "Note:\n```python\nx + 1\n```"] {
        let text = format!("```\nprint(int(input()) + 1)\n```\n{after}");
        assert_eq!(reason(&mut bench, &program("4", "5"), &text), Correct, "{text}");
    }
    let cut_off = Response { finish: Finish::Length, ..response(INC) };
    assert_eq!(bench.grade(&prompt, &[cut_off]).unwrap().remove(0).unwrap().reason, NoAnswer);
}

#[test]
#[ignore = "needs user namespaces"]
fn sandboxed_output_may_differ_in_blank_space_and_float_rounding() {
    let mut bench = Bench::new(settings());
    let table = [
        (" 1 2 \r\n\n3", "1 2\n3\n", Correct),
        ("0.3333333", "0.333333", Correct),
        ("0.334", "0.333", Wrong),
        ("1000001", "1000000", Wrong),
        ("YES\n1000009000", "YES\n1000000007", Wrong),
        ("500003\n1 2 3", "500000\n1 2 3", Wrong),
        ("1\n2", "1", Wrong),
        ("User 1", "1", Wrong),
        ("1.5", "inf", Wrong),
        ("x", "", Wrong),
    ];
    for (printed, expected, verdict) in table {
        let echo = "stdout.buffer.write(open('/dev/stdin', 'rb').read()); exit()";
        assert_eq!(run(&mut bench, &program(printed, expected), echo), verdict, "{printed}");
    }
    let threaded = "import threading\nthreading.stack_size(1 << 27)\n\
        threading.Thread(target=lambda: print(gcd(*map(int, input().split())))).start()";
    assert_eq!(run(&mut bench, &program("4 6", "2"), threaded), Correct);
    assert_eq!(run(&mut bench, &program("", "2"), "print(2); 1 / 0"), Wrong);
}

#[test]
#[ignore = "needs user namespaces"]
fn sandboxed_tests_use_the_solution_as_if_it_were_in_their_process() {
    let (solution, tests) = (include_str!("code/solution.py"), include_str!("code/tests.py"));
    let mut bench = Bench::new(settings());
    assert_eq!(run(&mut bench, &script(tests), solution), Correct);
    let dated = "from datetime import datetime\ndef day(): return datetime(2020, 1, 2)";
    assert_eq!(run(&mut bench, &script("assert day() == datetime(2020, 1, 2)"), dated), Correct);
    let failing = [
        "@pytest.mark.parametrize('x', [1, 2])\ndef test_last(x): assert echo(x) == 1",
        "def test_last():\n    with pytest.raises(ValueError): echo(1)",
        "def test_last():\n    with pytest.raises(KeyError): refuse()",
        "def test_last(): assert echo(1.001) == pytest.approx(1)",
        "class TestLast:\n    def test_it(self): assert echo(0)",
        "class Last(unittest.TestCase):\n    def test_it(self): self.assertEqual(echo(1), 2)",
        "async def test_last(): assert echo(0)",
    ];
    for test in failing {
        let test = format!("import pytest, unittest\n{test}");
        assert_eq!(run(&mut bench, &script(&test), solution), Wrong, "{test}");
    }
}

#[test]
#[ignore = "needs user namespaces"]
fn sandboxed_a_row_without_usable_tests_is_refused() {
    let table = [
        (json!({}), "`test_cases` is missing or empty"),
        (json!({ "case_type": "assert", "test_cases": "[]" }), "`test_cases` is missing or empty"),
        (json!({ "test_cases": "[{" }), "`test_cases` is not a JSON list"),
        (json!({ "test_cases": 3 }), "`test_cases` is not a list"),
        (json!({ "case_type": "assert", "test_cases": ["f()", {}] }), "test 2 of `test_cases`"),
        (json!({ "case_type": "asert", "test_cases": ["f()"] }), "`case_type` is `asert`"),
        (json!({ "case_type": "check_based", "test_cases": ["f()"] }), "does not define `check`"),
        (json!({ "case_type": "assert", "test_cases": ["def check(f): f()"] }), "never calls it"),
        (json!({ "test": "def check(f): f()" }), "`entry_point` is missing"),
        (
            json!({
                "test_case_function": "f",
                "test_cases": [{ "stdin": "1 2", "expected_stdout": "3" }],
            }),
            "needs JSON values",
        ),
    ];
    for (columns, cause) in table {
        let error = check_row(&settings(), &row(columns)).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(check_row(&settings(), &script("assert f()")), Ok(None));
    let error = Bench::new(settings()).one(&script("assert inc(1"), INC).unwrap_err();
    assert!(error.contains("not valid Python"), "{error}");
}

#[test]
#[ignore = "needs user namespaces"]
fn sandboxed_what_the_harness_lacks_is_an_error_that_no_response_can_cause() {
    let mut bench = Bench::new(settings());
    let table = [
        ("def test_it(monkeypatch): assert inc(1) == 2", "fixture `monkeypatch`"),
        ("import not_there\nassert inc(1) == 2", "imports `not_there`"),
    ];
    for (test, cause) in table {
        let error = bench.one(&script(test), INC).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    let optional =
        script("try:\n    import not_there\nexcept ImportError:\n    assert inc(1) == 2");
    assert_eq!(run(&mut bench, &optional, INC), Correct);
    let attempts = [
        "import not_there",
        "def inc(x): import not_there",
        "import link\ndef inc(x): raise link.BrokenTest('no')",
    ];
    for code in attempts {
        assert_eq!(run(&mut bench, &script("def test_it(): inc(1)"), code), Wrong, "{code}");
    }
}

#[test]
fn without_a_sandbox_it_refuses_unless_the_user_opts_out() {
    const NO_PROGRAMS: &str = "/nonexistent";
    if std::env::var("PATH").as_deref() != Ok(NO_PROGRAMS) {
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        let output = again.arg("without_a_sandbox").env("PATH", NO_PROGRAMS).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
        return;
    }
    let refusal = Bench::new(settings()).grade(&Prompt::default(), &[]).unwrap_err().message;
    for part in ["not on PATH", "apt-get install bubblewrap", "allow_unsandboxed_code"] {
        assert!(refusal.contains(part), "{refusal}");
    }
    let mut bench = Bench::new(Reward { allow_unsandboxed_code: true, ..settings() });
    assert_eq!(run(&mut bench, &script("assert inc(1) == 2"), INC), Correct);
    assert_eq!(run(&mut bench, &script("assert inc(1) == 3"), INC), Wrong);
}
