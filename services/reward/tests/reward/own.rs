use crate::{Bench, Server, prompt, response, row};
use axum::{Json, Router, http::HeaderMap, http::StatusCode, routing::post};
use reroll_config::{Reward, RewardWorker};
use reroll_protocol::{FailureKind, Finish, Reason, Response, Verdict};
use reroll_reward::{Outcome, hosted_workers};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

fn example(name: &str) -> String {
    format!("{}/../../configs/graders/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn own(worker_cls: RewardWorker) -> Reward {
    Reward { worker_cls, ..Reward::default() }
}

/// The file is gone before the grader starts, so only its logged content can be what runs.
fn with_file(settings: Reward, source: &str) -> Bench {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("mine.py");
    std::fs::write(&path, source).unwrap();
    Bench::new(Reward { grader_file: Some(path.display().to_string()), ..settings })
}

fn python(source: &str) -> Bench {
    with_file(own(RewardWorker::Python), source)
}

fn evaluating(settings: Reward) -> Bench {
    with_file(settings, "import os, sys, time\ndef grade(response):\n    return eval(response)")
}

#[track_caller]
fn assert_fails(outcome: Outcome, cause: &str) {
    assert!(outcome.as_ref().is_err_and(|error| error.contains(cause)), "{outcome:?}");
}

#[test]
fn a_function_gets_the_fields_and_columns_that_it_names() {
    let mut bench = python(
        "def grade(response, level, row, finish_reason, token_count, absent=5):
    print('noise on stdout')
    assert (response, row['tag'], finish_reason) == ('é\\n', 't', 'length')
    return level['n'] + token_count + absent",
    );
    let prompt = row(json!({"level": {"n": 1}, "tag": "t", "response": "a column"}));
    let cut = Response { finish: Finish::Length, ..response("é\n") };
    assert_eq!(bench.grade(&prompt, &[cut]).unwrap(), [Ok(Verdict::new(7.0, Reason::Correct))]);
    assert_fails(bench.one(&row(json!({"tag": "t"})), ""), "`level` is none of: tag, row");

    let mut bench = python("async def grade(**all):\n    return all['level'] == {'n': 1}");
    assert_eq!(bench.one(&prompt, "").unwrap().score, Some(1.0));
}

#[test]
fn a_file_saved_on_windows_is_loaded_once_and_kept_warm() {
    let mut bench =
        python("\u{feff}seen = []\r\ndef grade():\r\n\tseen.append(1)\r\n\treturn len(seen)\r\n");
    let scores = [0; 3].map(|_| bench.one(&prompt(""), "").unwrap().score.unwrap());
    assert_eq!(scores, [1.0, 2.0, 3.0]);
}

#[test]
fn components_are_weighted_into_the_reward() {
    let component_weights = [("style".to_owned(), 0.5), ("watched".to_owned(), 0.0)].into();
    let mut bench = evaluating(Reward { component_weights, ..own(RewardWorker::Python) });
    let mut grade = |result: &str| bench.one(&prompt(""), result);

    let verdict = grade("dict(score=True, style=-1, watched=9, other=0.25)").unwrap();
    assert_eq!(
        (verdict.score, verdict.reward(), verdict.reason),
        (Some(1.0), Some(0.5), Reason::Correct)
    );
    assert_eq!(json!(verdict.components), json!({"other": 0.25, "style": -1.0, "watched": 9.0}));
    let verdict = grade("dict(style=0.5, watched=0, other=0.25, reason='no_answer')").unwrap();
    assert_eq!(
        (verdict.score, verdict.shaped, verdict.reason),
        (Some(0.5), None, Reason::NoAnswer)
    );
    assert_fails(grade("dict(styel=1, watched=0)"), "lacks `style`");
}

#[test]
fn a_fault_is_an_error_and_the_next_response_is_graded() {
    let mut bench = evaluating(Reward { request_timeout: 3.0, ..own(RewardWorker::Python) });
    for (fault, cause) in [
        ("1 / 0", "ZeroDivisionError: division by zero (mine.py, line 3)"),
        ("None", "`score` is null"),
        ("float('nan')", "`score` is null"),
        ("'1'", "not a number"),
        ("{}", "no score"),
        ("dict(a=1e308, b=1e308)", "inf"),
        ("{'a b': 1}", "cannot name a component"),
        ("{f'c{n}': 0 for n in range(17)}", "more than 16"),
        ("dict(score=1, reason='grader_error')", "its reason is"),
        ("'x' * 2**24", "limit of 16 MiB"),
        ("sys.exit(0)", "SystemExit"),
        ("os._exit(0)", "ended without an answer"),
        ("time.sleep(600)", "no answer in 3 s"),
    ] {
        assert_fails(bench.one(&prompt(""), fault), cause);
        assert_eq!(bench.one(&prompt(""), "0.5"), Ok(Verdict::new(0.5, Reason::Wrong)), "{fault}");
    }
}

#[test]
fn a_file_that_cannot_start_is_refused_with_its_line() {
    for (source, cause) in [
        ("x = 1\ndef grade(:", "(mine.py, line 2)"),
        ("import no_such_module", "No module named 'no_such_module' (mine.py, line 1)"),
        ("def other(): ...", "mine.py has no function `grade`"),
    ] {
        let failure = python(source).grade(&prompt(""), &[]).unwrap_err();
        assert!(
            failure.kind == FailureKind::Invalid && failure.message.contains(cause),
            "{failure}"
        );
    }
}

#[test]
fn a_function_may_ask_for_the_whole_group() {
    let mut bench = python(
        "def grade(responses, finish_reasons):
    return [float(text) / len(finish_reasons) for text in responses if text]",
    );
    let mut grade = |texts: [&str; 2]| bench.grade(&prompt(""), &texts.map(response)).unwrap();
    let outcomes = grade(["1", "nan"]);
    assert_eq!(outcomes[0], Ok(Verdict::new(0.5, Reason::Wrong)));
    assert!(outcomes[1].is_err());
    grade(["1", ""]).into_iter().for_each(|outcome| assert_fails(outcome, "not a list of 2"));
}

#[test]
fn a_stray_line_from_a_command_is_never_taken_for_the_next_answer() {
    let script = r#"while read -r line; do
        id=${line##*:}
        case $line in *twice*) echo "{\"result\":1,\"id\":$id";; *noise*) echo hello;; esac
        case $line in *twice*) n=1;; *) n=0;; esac
        echo "{\"result\":$n,\"id\":$id"
    done"#;
    let grader_command = vec!["sh".to_owned()];
    let mut bench = with_file(Reward { grader_command, ..own(RewardWorker::Command) }, script);
    let outcomes = bench.grade(&prompt(""), &["twice", "plain", "noise"].map(response)).unwrap();
    assert_eq!(outcomes[..2], [Reason::Correct, Reason::Wrong].map(|r| Ok(Verdict::binary(r))));
    assert_fails(outcomes[2].clone(), "it printed `hello`");
}

#[test]
fn an_endpoint_is_asked_again_until_its_answer_is_usable() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let answer = async |headers: HeaderMap, Json(request): Json<Value>| {
        let token = format!("Bearer {}", env!("CARGO_PKG_NAME"));
        assert_eq!(headers["authorization"], *token);
        match (request["response"].as_str().unwrap(), CALLS.fetch_add(1, Ordering::Relaxed)) {
            ("down", _) => (StatusCode::OK, Json(json!({"error": "the model is loading"}))),
            (_, 0) => (StatusCode::SERVICE_UNAVAILABLE, Json(Value::Null)),
            (_, 1) => (StatusCode::OK, Json(json!({"result": null}))),
            _ => (StatusCode::OK, Json(json!({"result": request["config"][0]}))),
        }
    };
    let server = Server::start(Router::new().route("/", post(answer)));
    let mut bench = Bench::new(Reward {
        grader_url: Some(server.url.clone()),
        // Cargo sets this for every test.
        grader_token_env: Some("CARGO_PKG_NAME".to_owned()),
        reward_manager_config: vec![json!(0.25)],
        ..own(RewardWorker::Remote)
    });
    assert_eq!(bench.one(&prompt(""), "fine").unwrap().score, Some(0.25));
    assert_fails(bench.one(&prompt(""), "down"), "the model is loading");
}

#[test]
fn the_examples_work() {
    let rewards = |settings| {
        let responses = ["It is 12", "12", "13"].map(response);
        let outcomes = Bench::new(settings).grade(&prompt("12"), &responses).unwrap();
        Vec::from_iter(outcomes.into_iter().map(|outcome| outcome.unwrap().reward().unwrap()))
    };
    let file = |name, worker| Reward { grader_file: Some(example(name)), ..own(worker) };
    let with = |name: &str, settings| Reward {
        component_weights: [(name.to_owned(), 1.0)].into(),
        ..settings
    };
    assert_eq!(
        rewards(with("brevity", file("concise.py", RewardWorker::Python))),
        [1.25, 1.5, 0.5]
    );
    assert_eq!(rewards(file("mentions.pl", RewardWorker::Command)), [1.0, 1.0, 0.0]);

    let mut server = Command::new("python3");
    let mut server =
        server.arg(example("shortest_server.py")).stdout(Stdio::piped()).spawn().unwrap();
    let grader_url =
        BufReader::new(server.stdout.take().unwrap()).lines().next().map(Result::unwrap);
    let found = rewards(with(
        "shortest",
        Reward { grader_url, whole_group: true, ..own(RewardWorker::Remote) },
    ));
    server.kill().and_then(|()| server.wait()).unwrap();
    assert_eq!(found, [1.0, 2.0, 0.0]);
}

#[test]
fn world_size_is_bounded_by_what_the_grader_keeps_busy() {
    let on_two_cores =
        |worker, world_size| hosted_workers(&Reward { world_size, ..own(worker) }, 2);
    assert_eq!(on_two_cores(RewardWorker::Math, Some(8)), 2);
    assert_eq!(on_two_cores(RewardWorker::Code, None), 2);
    assert_eq!(on_two_cores(RewardWorker::Python, None), 1);
    assert_eq!(on_two_cores(RewardWorker::Python, Some(8)), 8);
    assert_eq!(on_two_cores(RewardWorker::Remote, Some(4096)), 32);
}
