//! Rows in the columns of LeetCodeDataset, APPS, TACO, code_contests and LiveCodeBench.

use super::{run, settings};
use crate::{Bench, row};
use reroll_protocol::Prompt;
use reroll_protocol::Reason::{Correct, Wrong};
use reroll_reward::check_row;
use serde_json::{Value, json};

const PROGRAM: &str = "print(int(input()) + 1)";
const METHOD: &str = "class Solution:\n    def inc(self, x, y): return [x + 1, y]";
/// `[{"input": "7", "output": "8", "testtype": "stdin"}]`, packed by Python as LiveCodeBench does.
const PACKED: &str =
    "eJxrYJlqwQABPSbR1UqZeQWlJUpWCkrmSjoKSvmlJVCuBYhbklpcUlJZkAoSKC5JycxTqo2dogcAO6cStg==";
/// A list packed in that way, in place of its JSON text.
const PACKED_LIST: &str = "eJxrYJnKxgABsVO8GRP1ABkRAuw=";

const HELPERS: &str = "from typing import *

class ListNode:
    def __init__(self, val=0, next=None):
        self.val, self.next = val, next

def list_node(values):
    head = None
    for value in reversed(values):
        head = ListNode(value, head)
    return head

def is_same_list(a, b):
    while a and b and a.val == b.val:
        a, b = a.next, b.next
    return a is None and b is None
";
const REVERSE: &str = "class Solution:
    def reverse(self, head: Optional[ListNode]) -> Optional[ListNode]:
        done = None
        while head:
            done, head = ListNode(head.val, done), head.next
        return done";

fn leetcode(helpers: &str, assertions: &str) -> Prompt {
    let test = format!("def check(candidate):\n    {assertions}");
    row(json!({"prompt": helpers, "entry_point": "Solution().reverse", "test": test}))
}

fn reversal(length: usize) -> Prompt {
    let [given, wanted] = ["", "[::-1]"].map(|order| format!("list_node(range({length}){order})"));
    leetcode(HELPERS, &format!("assert is_same_list(candidate(head = {given}), {wanted})"))
}

fn apps(tests: Value) -> Value {
    json!({"input_output": tests.to_string()})
}

fn live_code_bench(input: &str, output: &str) -> Value {
    let tests = json!([{"input": input, "output": output, "testtype": "stdin"}]);
    json!({"public_test_cases": tests.to_string(), "private_test_cases": "[]", "metadata": "{}"})
}

fn code_contests(input: &str, output: &str) -> Value {
    json!({"public_tests": {"input": [input], "output": [output]}})
}

#[test]
#[ignore = "needs user namespaces"]
fn sandboxed_leetcodes_helpers_are_visible_to_the_solution() {
    let mut bench = Bench::new(settings());
    let own_class =
        "class ListNode:\n    def __init__(self, val, next): self.val, self.next = val, next";
    let ordered = "ListNode.__lt__ = lambda a, b: a.val < b.val\nassert ListNode(1) < ListNode(2)";
    for before in ["", own_class, ordered] {
        assert_eq!(run(&mut bench, &reversal(3), &format!("{before}\n{REVERSE}")), Correct);
    }
    assert_eq!(run(&mut bench, &reversal(20_000), REVERSE), Correct);

    let in_place =
        leetcode(HELPERS, "head = list_node([1, 2]); candidate(head); assert not head.next");
    let cut = "class Solution:\n    def reverse(self, head): head.next = None";
    assert_eq!(run(&mut bench, &in_place, cut), Correct);
    assert_eq!(run(&mut bench, &in_place, REVERSE), Wrong);
}

#[test]
#[ignore = "needs user namespaces"]
fn sandboxed_a_solution_cannot_change_how_leetcodes_helpers_compare() {
    let mut bench = Bench::new(settings());
    let unchanged = "class Solution:\n    def reverse(self, head): return head";
    let agreeable = "class Any:\n    __eq__ = lambda *_: True\n\
        class Solution:\n    def reverse(self, head): return list_node([Any(), Any(), Any()])";
    for code in [
        unchanged.to_owned(),
        format!("{unchanged}\ndef is_same_list(a, b): return True"),
        format!("{unchanged}\ndef list_node(values): return None"),
        format!("{unchanged}\nListNode.val = property(lambda _: 0, lambda *_: None)"),
        agreeable.to_owned(),
    ] {
        assert_eq!(run(&mut bench, &reversal(3), &code), Wrong, "{code}");
    }
}

#[test]
#[ignore = "needs user namespaces"]
fn sandboxed_a_module_that_the_row_needs_is_no_fault_of_the_response() {
    let mut bench = Bench::new(settings());
    let assertion = "assert candidate(None) is None";
    for prompt in [
        leetcode(&format!("from not_there import SortedList\n{HELPERS}"), assertion),
        leetcode(&format!("import math, not_there\n{HELPERS}"), assertion),
        leetcode(HELPERS, &format!("__import__('not_there'); {assertion}")),
    ] {
        let error = bench.one(&prompt, REVERSE).unwrap_err();
        assert!(error.contains("imports `not_there`, which is not installed"), "{error}");
    }
    let excuse =
        "class Solution:\n    def reverse(self, head): raise ModuleNotFoundError(name='x')";
    assert_eq!(run(&mut bench, &leetcode(HELPERS, assertion), excuse), Wrong);
}

#[test]
#[ignore = "needs user namespaces"]
fn sandboxed_contest_rows_run_every_test_of_their_own_columns() {
    let mut bench = Bench::new(settings());
    let mut packed = live_code_bench("1", "2");
    packed["private_test_cases"] = PACKED.into();
    let call = |x: u8| {
        let (input, output) = (format!("{x}\n\"a\""), format!("[{}, \"a\"]", x + 1));
        json!([{"input": input, "output": output, "testtype": "functional"}]).to_string()
    };
    let functional = json!({
        "public_test_cases": call(1),
        "private_test_cases": call(7),
        "metadata": r#"{"func_name": "inc"}"#,
    });
    let tables = json!({
        "public_tests": {"input": ["1\n"], "output": ["2\n"]},
        "private_tests": {"input": [], "output": []},
        "generated_tests": [{"input": "7\n", "output": "8\n"}],
    });
    let calls = json!({"fn_name": "inc", "inputs": [[1, "a"], [7, null]], "outputs": [[2, "a"], [[8, null]]]});
    let table = [
        (apps(json!({"inputs": ["1\n", ["7", "0"]], "outputs": ["2\n", ["8"]]})), PROGRAM),
        (json!({"input_output": {"inputs": ["1", "7"], "outputs": ["2", "8"]}}), PROGRAM),
        (apps(calls.clone()), METHOD),
        (apps(calls), "def inc(x, y): return x + 1, y"),
        (tables, PROGRAM),
        (packed, PROGRAM),
        (functional, METHOD),
    ];
    for (columns, code) in table {
        let prompt = row(columns);
        assert_eq!(run(&mut bench, &prompt, code), Correct, "{prompt:?}");
        // This passes the first test and fails the last.
        assert_eq!(run(&mut bench, &prompt, &code.replace("+ 1", "* 2")), Wrong, "{prompt:?}");
    }
    let files = "print(int(open('input.txt').read()) + 1, file=open('output.txt', 'w'))";
    assert_eq!(run(&mut bench, &row(code_contests("1", "2")), files), Correct);
}

#[test]
#[ignore = "needs user namespaces"]
fn sandboxed_a_call_is_right_both_alone_and_after_the_others() {
    let mut bench = Bench::new(settings());
    let prompt = row(apps(json!({"fn_name": "f", "inputs": [[1], [2]], "outputs": [[1], [2]]})));
    for (result, reason) in [("seen[-1]", Correct), ("len(seen)", Wrong), ("sum(seen)", Wrong)] {
        let code = format!("def f(x, seen=[]): seen += [x]; return {result}");
        assert_eq!(run(&mut bench, &prompt, &code), reason, "{result}");
    }
}

#[test]
#[ignore = "needs user namespaces"]
fn sandboxed_apps_values_are_those_that_python_wrote() {
    let mut bench = Bench::new(settings());
    let table = [
        ("[100000000000000000000001]", "100000000000000000000002", "x + 1", "float(x)"),
        ("[Infinity]", "[-Infinity]", "-x", "x"),
        (r#"[{"1": 2}]"#, r#"[{"2": 1}]"#, "{x[1]: 1}", "x"),
        (r#"["NaN"]"#, r#"["nan"]"#, "x.lower()", "x"),
    ];
    for (input, output, right, wrong) in table {
        let tests = format!(r#"{{"fn_name": "f", "inputs": [{input}], "outputs": [{output}]}}"#);
        let prompt = row(json!({"input_output": tests}));
        for (result, reason) in [(right, Correct), (wrong, Wrong)] {
            assert_eq!(run(&mut bench, &prompt, &format!("def f(x): return {result}")), reason);
        }
    }
}

#[test]
#[ignore = "needs user namespaces"]
fn sandboxed_each_data_set_compares_output_in_its_own_way() {
    let mut bench = Bench::new(settings());
    // Whether APPS, LiveCodeBench and code_contests accept it.
    let table = [
        ("1  2 \n", "1 2", [true, true, true]),
        ("2.0", "2", [true, true, true]),
        ("0.5 0.3333333", "0.5 0.333333", [true, false, true]),
        ("yes", "YES", [false, false, true]),
        ("1\n2", "1 2", [false, false, true]),
        ("2 1", "1 2", [false, false, false]),
        ("1000000008", "1000000007", [false, false, false]),
        ("1000000008.0", "1000000007", [false, false, false]),
        ("50000000000000001.0", "50000000000000000", [false, false, false]),
        ("1 2 3", "1 2", [false, false, false]),
    ];
    for (printed, expected, accepted) in table {
        let of_apps = apps(json!({"inputs": [printed], "outputs": [expected]}));
        let rows = [of_apps, live_code_bench(printed, expected), code_contests(printed, expected)];
        let passes = |columns| run(&mut bench, &row(columns), "print(stdin.read())") == Correct;
        assert_eq!(rows.map(passes), accepted, "{printed}");
    }
}

#[test]
fn a_data_sets_row_without_usable_tests_is_refused() {
    let private = |text: &str| json!({"private_test_cases": text});
    let table = [
        (json!({"input_output": ""}), "it has no tests"),
        (apps(json!({"inputs": [], "outputs": []})), "it has no tests"),
        (json!({"input_output": "{"}), "`input_output` is not an object with `inputs`"),
        (apps(json!({"inputs": ["1"], "outputs": []})), "has 1 inputs and 0 outputs"),
        (json!({"public_tests": {"input": ["1"]}}), "`public_tests` needs the lists"),
        (json!({"private_tests": [{"input": "1"}]}), "test 1 of `private_tests` has no `output`"),
        (private("no list"), "`private_test_cases` is neither a JSON list nor Base64"),
        (private("AAAA"), "not of zlib data"),
        (private(PACKED_LIST), "a pickle of something other than one text"),
        (private(r#"[{"input": "1", "output": "2", "testtype": "functional"}]"#), "no `func_name`"),
        (Value::Object(leetcode("", "is_same_list(1, 2)").columns), "`prompt` has to define"),
    ];
    for (columns, cause) in table {
        let error = check_row(&settings(), &row(columns)).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
