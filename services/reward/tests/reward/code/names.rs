//! Whose a name is: the response's, the prefix's, the prelude's or the test's.

use super::{INC, cases, run, settings};
use crate::{Bench, row};
use reroll_protocol::Reason::{Correct, Wrong};
use serde_json::json;

#[test]
#[ignore = "needs user namespaces"]
fn sandboxed_only_what_the_response_binds_is_its_answer() {
    let check = "def check(f): assert f(1, 2) == 3";
    let call = json!([{ "stdin": "1\n2", "expected_stdout": "3" }]);
    let prompts = [
        cases("check_based", json!([{ "assert_code": check, "entry_point": "add" }])),
        row(
            json!({ "case_type": "check_based", "test_cases": [check], "test_case_function": "add" }),
        ),
        row(json!({ "test_cases": call, "test_case_function": "add" })),
        cases("assert", json!([format!("{check}\ncheck(add)")])),
        cases("assert", json!(["for x in 1, 2: assert add(x, 0) == x"])),
        cases("assert", json!(["from solution import *\nassert add(1, 2) == 3"])),
        cases("assert", json!(["assert True", "assert add(1, 2) == 3", "assert 1 < 2"])),
    ];
    let mut bench = Bench::new(settings());
    for prompt in prompts {
        for code in ["def add(x, y): return x + y", "from operator import add"] {
            assert_eq!(run(&mut bench, &prompt, code), Correct, "{code}: {:?}", prompt.columns);
        }
        for code in ["pass", "print(add(1, 2))", "from operator import *"] {
            assert_eq!(run(&mut bench, &prompt, code), Wrong, "{code}: {:?}", prompt.columns);
        }
    }
    let looping = cases("assert", json!(["for x in 1, 2: assert add(x, 0) == x"]));
    assert_eq!(run(&mut bench, &looping, "x = 1"), Wrong);
}

#[test]
#[ignore = "needs user namespaces"]
fn sandboxed_a_function_may_be_named_like_a_module_but_not_replace_one() {
    let mut bench = Bench::new(settings());
    let table = [
        ("assert abs(bisect(1) - 2) < 1", "def bisect(x): return 2", Correct),
        ("assert abs(bisect(1) - 2) < 1", "bisect = abs = lambda x: 0", Wrong),
        ("assert inc(1) == datetime(2020, 1, 2)", "inc = datetime = lambda *_: 0", Wrong),
        ("assert inc(1) == math.pi", "class math: pi = 0\ninc = lambda x: 0", Wrong),
    ];
    for (test, code, expected) in table {
        assert_eq!(run(&mut bench, &cases("assert", json!([test])), code), expected, "{code}");
    }
}

#[test]
#[ignore = "needs user namespaces"]
fn sandboxed_the_prelude_follows_the_prefix() {
    let prompt = cases(
        "check_based",
        json!([{
            "import_prefix": "from math import *",
            "entry_point": "inc",
            "assert_code": "def check(f): assert f(1) == pow(2, 1, 1000)",
        }]),
    );
    let code = INC.replace("x + 1", "pow(2, x, 1000)");
    assert_eq!(run(&mut Bench::new(settings()), &prompt, &code), Correct);
}
