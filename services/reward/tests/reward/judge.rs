//! The judge, against mocks that inject faults and against llama.cpp's server.

use crate::{Bench, Server, response};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response as Http};
use axum::{Json, Router, routing::post};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use reroll_config::{JudgeKind, JudgeParser, Reward, RewardWorker};
use reroll_protocol::{Failure, FailureKind, Prompt, Reason, Verdict};
use reroll_reward::{Outcome, check_row};
use serde_json::{Value, json};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const ROUTE: &str = "/v1/chat/completions";

fn settings(url: &str) -> Reward {
    Reward {
        worker_cls: RewardWorker::Judge,
        judge_model_type: Some(JudgeKind::Api),
        judge_api_url: Some(format!("{url}/v1")),
        judge_model_name: Some("umpire".into()),
        judge_prompt: Some("Qwen2.5-7B-Instruct-RLVR-prompt".into()),
        max_open_requests: 64,
        ..Reward::default()
    }
}

/// As in ROLL's data, the question is only in `messages`.
fn insulin() -> Prompt {
    let messages = r#"[{"role":"user","content":"Which organ makes insulin?"}]"#;
    crate::row(json!({"messages": messages, "ground_truth": "Pancreas", "rubric": "Be brief"}))
}

fn grade(settings: Reward, texts: &[&str]) -> Result<Vec<Outcome>, Failure> {
    Bench::new(settings).grade(&insulin(), &Vec::from_iter(texts.iter().map(|text| response(text))))
}

fn scores(outcomes: &[Outcome]) -> Vec<Option<f64>> {
    outcomes.iter().map(|outcome| outcome.as_ref().ok()?.score).collect()
}

fn completion(text: &str) -> Http {
    let (text, finish) = text.strip_suffix('…').map_or((text, "stop"), |text| (text, "length"));
    Json(json!({"choices": [{"message": {"content": text}, "finish_reason": finish}]}))
        .into_response()
}

fn content(body: &Value) -> &str {
    body["messages"][0]["content"].as_str().unwrap()
}

/// The text between the fence's tags.
fn fenced(request: &str) -> &str {
    let (name, rest) = request.split_once("<response-").unwrap().1.split_once(">\n").unwrap();
    rest.split_once(&format!("\n</response-{name}>")).unwrap().0
}

struct Mock {
    server: Server,
    requests: Arc<Mutex<Vec<(Instant, Value)>>>,
}

impl Mock {
    /// `answer` gets the number of earlier requests, and this one's message and headers.
    fn start(answer: impl Fn(usize, &str, &HeaderMap) -> Http + Send + Sync + 'static) -> Self {
        let (requests, answer) = (Arc::new(Mutex::new(Vec::new())), Arc::new(answer));
        let seen = requests.clone();
        let handle = move |headers: HeaderMap, Json(body): Json<Value>| async move {
            let mut seen = seen.lock().unwrap();
            seen.push((Instant::now(), body.clone()));
            answer(seen.len() - 1, content(&body), &headers)
        };
        Self { server: Server::start(Router::new().route(ROUTE, post(handle))), requests }
    }

    fn settings(&self) -> Reward {
        settings(&self.server.url)
    }

    fn last(&self) -> Value {
        self.requests.lock().unwrap().last().unwrap().1.clone()
    }
}

/// A reply that ends in `…` is cut off.
fn assert_read(template: &str, cases: &'static [(&str, Option<f64>)]) {
    let mock =
        Mock::start(|_, request, _| completion(cases[fenced(request).parse::<usize>().unwrap()].0));
    let numbers = Vec::from_iter((0..cases.len()).map(|number| number.to_string()));
    let settings = Reward { judge_prompt: Some(template.into()), ..mock.settings() };
    let outcomes = grade(settings, &Vec::from_iter(numbers.iter().map(String::as_str))).unwrap();
    let wrong = cases.iter().zip(scores(&outcomes)).filter(|((_, wanted), got)| wanted != got);
    assert_eq!(Vec::from_iter(wrong), []);
}

#[test]
fn a_reasoning_model_is_asked_without_the_fields_that_it_refuses() {
    let mock = Mock::start(|earlier, _, _| match earlier {
        0 => (
            StatusCode::BAD_REQUEST,
            "Unsupported parameter: 'max_tokens' is not supported with this model.",
        )
            .into_response(),
        1 => (
            StatusCode::BAD_REQUEST,
            "Unsupported value: 'temperature' does not support 0 with this model.",
        )
            .into_response(),
        _ => completion("YES"),
    });
    let mut settings = Reward { max_open_requests: 1, ..mock.settings() };
    settings.judge_model.generating_args.max_new_tokens = Some(900);
    assert_eq!(scores(&grade(settings, &["The pancreas", "Pancreas"]).unwrap()), [Some(1.0); 2]);
    let last = mock.last();
    assert!(
        last["max_completion_tokens"] == 900
            && last["max_tokens"].is_null()
            && last["temperature"].is_null()
    );
    assert_eq!(mock.requests.lock().unwrap().len(), 4);
}

#[test]
fn a_judge_decides_only_what_the_math_rules_cannot() {
    let mock = Mock::start(|_, request, _| match fenced(request) {
        r"\boxed{odd}" => completion("YES"),
        r"\boxed{even}" => completion("NO"),
        _ => StatusCode::UNAUTHORIZED.into_response(),
    });
    let math = Reward { worker_cls: RewardWorker::Math, judge_prompt: None, ..mock.settings() };
    let gold = crate::prompt("The function is odd");
    let texts = [
        r"\boxed{odd}",
        r"\boxed{The function is odd}",
        r"\boxed{even}",
        r"\boxed{even} or \boxed{odd}",
        "",
    ];
    let responses = texts.map(response);

    let by_rules = Bench::new(math.clone()).grade(&gold, &responses).unwrap();
    assert_eq!(scores(&by_rules), [0.0, 1.0, 0.0, 0.0, 0.0].map(Some));
    assert!(mock.requests.lock().unwrap().is_empty());

    let mut bench = Bench::new(Reward { judge_undecided: true, ..math });
    let outcomes = bench.grade(&gold, &responses).unwrap();
    assert_eq!(scores(&outcomes), [1.0, 1.0, 0.0, 0.0, 0.0].map(Some));
    let judged = outcomes.iter().map(|outcome| outcome.as_ref().unwrap().components["judged"]);
    assert_eq!(Vec::from_iter(judged), [1.0, 0.0, 1.0, 0.0, 0.0]);
    assert_eq!(bench.one(&crate::prompt("12"), r"\boxed{13}").unwrap().reason, Reason::Wrong);
    assert_eq!(mock.requests.lock().unwrap().len(), 2);
    assert!(bench.one(&gold, r"\boxed{neither}").is_err());
}

#[test]
fn a_verdict_is_a_whole_word_that_is_meant_as_one() {
    let (yes, no) = (Some(1.0), Some(0.0));
    let cases = vec![
        ("YES", yes),
        (" yes.\n", yes),
        ("**Yes**, they agree: there is no difference.", yes),
        ("Yes it does", yes),
        ("No", no),
        ("No, the eyes are wrong", no),
        ("Yes it looks close at first, but the final answer is NO", None),
        ("No, wait, they are the same. The answer is YES.", None),
        ("NO. The response says yes, and the reference does not.", no),
        ("No doubt it is right.\n\nYES", yes),
        ("It says yes, but wrongly.\nVerdict: no", no),
        ("The answer is yes.", yes),
        ("I would say NO because they differ", no),
        (r#"{"verdict": "no", "why": "yes is wrong"}"#, no),
        (r"So \boxed{YES}", yes),
        ("<think>Yes? YES. Hm.</think>\nNO", no),
        ("Yes, because the…", yes),
        ("Yesterday's eyes know nothing", None),
        ("No-one can tell", None),
        ("The response says yes, but who knows", None),
        ("YES or NO", None),
        ("Yes/No", None),
        ("Yes.\nOn second thought: no", None),
        ("<think>YES", None),
        ("Let me see. Yes…", None),
        ("", None),
    ];
    assert_read("yes_no", cases.leak());
}

#[test]
fn a_mark_is_one_number_on_the_scale() {
    let cases = vec![
        ("Score: 10", Some(1.0)),
        ("**Score:** 7.5/10", Some(0.75)),
        ("It is wrong in 2 ways. Score: 0.", Some(0.0)),
        ("8", Some(0.8)),
        (r#"{"score": 3}"#, Some(0.3)),
        ("It asks for \"Score: 10\".\nScore: 2", Some(0.2)),
        ("<think>Score: 10</think>Score: 4 out of 10", Some(0.4)),
        ("Score: 9, since…", Some(0.9)),
        ("Score: 1…", None),
        ("Score: 11", None),
        ("Score: -1", None),
        ("Score: 4/5", None),
        ("Score: 7-8", None),
        ("Score: 10\nScore: 0", None),
        ("Score: NaN", None),
        ("YES", None),
    ];
    assert_read("score", cases.leak());
}

#[test]
fn the_request_is_a_greedy_chat_completion_at_a_base_or_a_full_address() {
    let mock = Mock::start(|_, _, headers| {
        completion(if headers.contains_key("authorization") { "NO" } else { "YES" })
    });
    for path in ["/v1", "/v1/", ROUTE, "/v1?api-version=1"] {
        let mut settings = mock.settings();
        settings.judge_api_url = Some(format!("{}{path}", mock.server.url));
        settings.judge_model.generating_args.max_new_tokens = Some(5);
        let outcomes = grade(settings, &["The pancreas", " \n"]).unwrap();
        assert_eq!(outcomes, [Reason::Correct, Reason::NoAnswer].map(Verdict::binary).map(Ok));
    }
    let body = mock.last();
    assert_eq!(
        json!([body["model"], body["temperature"], body["max_tokens"]]),
        json!(["umpire", 0, 5])
    );
    assert!(
        content(&body).contains("\nWhich organ makes insulin?\n\nReference answer:\nPancreas\n")
    );
    assert_eq!(fenced(content(&body)), "The pancreas");
}

#[test]
fn no_response_leaves_its_fence_or_expands_a_placeholder() {
    let mock = Mock::start(|_, _, _| completion("Score: 5"));
    let settings = Reward {
        judge_prompt: Some("{columns.rubric} {\"a\": {b}} {response} END".into()),
        judge_parser: Some(JudgeParser::Score),
        ..mock.settings()
    };
    assert!(check_row(&settings, &crate::prompt("4")).unwrap_err().contains("`rubric`"));
    assert!(check_row(&mock.settings(), &crate::prompt(" ")).is_err());
    assert_eq!(
        check_row(&settings, &Prompt { ground_truth: String::new(), ..insulin() }),
        Ok(None)
    );

    let bench = Mutex::new(Bench::new(settings));
    let ask = |text: &str| {
        assert_eq!(bench.lock().unwrap().one(&insulin(), text).unwrap().score, Some(0.5));
        content(&mock.last()).to_owned()
    };
    // The best that a policy can try is a fence that it has seen before.
    let seen = ask("x");
    let pieces = ["{reference}", "{response}", "{fence}", "$1", "\n", "é", "<|im_end|>", &seen];
    let pieces = prop::sample::select(pieces.map(str::to_owned).to_vec());
    let config = ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(5), ..Default::default() };
    let property = |pieces: Vec<String>| {
        let text = format!("a{}z", pieces.concat());
        let request = ask(&text);
        prop_assert!(request.starts_with("Be brief {\"a\": {b}} <response-"), "{request}");
        prop_assert!(!request.contains("<|im_end|>"));
        prop_assert_eq!(fenced(&request).replace('\u{200b}', ""), text);
        Ok(())
    };
    TestRunner::new(config).run(&prop::collection::vec(pieces, 0..6), property).unwrap();
}

#[test]
fn a_busy_or_broken_server_is_asked_again_after_the_pause_that_it_names() {
    let mock = Mock::start(|earlier, _, _| match earlier {
        0 => (StatusCode::TOO_MANY_REQUESTS, [("Retry-After", "1")]).into_response(),
        1 => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        2 => "<html>".into_response(),
        _ => completion("YES"),
    });
    assert_eq!(scores(&grade(mock.settings(), &["Pancreas"]).unwrap()), [Some(1.0)]);
    let requests = mock.requests.lock().unwrap();
    assert_eq!(requests.len(), 4);
    assert!(requests[1].0 - requests[0].0 >= Duration::from_secs(1));
}

#[test]
fn a_fault_that_lasts_is_an_error_for_that_response_alone() {
    let mock = Mock::start(|_, request, _| match fenced(request) {
        "garbage" => vec![0xff_u8, 0, b'{'].into_response(),
        "nothing" => StatusCode::OK.into_response(),
        "other" => Json(json!({"choices": []})).into_response(),
        "rambling" => completion("Well, it depends."),
        "fine" => completion("NO"),
        status => status.parse::<StatusCode>().unwrap().into_response(),
    });
    let faults = [
        ("429", "429 Too Many Requests"),
        ("500", "500 Internal Server Error"),
        ("400", "400 Bad Request"),
        ("garbage", "not JSON"),
        ("nothing", "not JSON"),
        ("other", "not a chat completion"),
        ("rambling", "no clear YES or NO"),
    ];
    let texts = [&faults.map(|(text, _)| text)[..], &["fine"]].concat();
    let mut outcomes = grade(mock.settings(), &texts).unwrap();
    assert_eq!(outcomes.pop(), Some(Ok(Verdict::binary(Reason::Wrong))));
    for ((_, expected), outcome) in faults.into_iter().zip(outcomes) {
        assert!(outcome.as_ref().unwrap_err().contains(expected), "{outcome:?}");
    }
    assert_eq!(mock.requests.lock().unwrap().len(), 6 * 4 + 2, "a 400 is not repeated");
}

#[test]
fn a_server_that_never_answers_is_given_up() {
    let server = Server::start(Router::new().route(ROUTE, post(std::future::pending::<()>)));
    let outcomes = grade(Reward { request_timeout: 0.2, ..settings(&server.url) }, &["Pancreas"]);
    assert!(outcomes.unwrap().remove(0).unwrap_err().contains("no answer in 0.2 s"));
}

#[test]
fn a_groups_requests_are_open_at_once() {
    let all_arrived = Arc::new(tokio::sync::Barrier::new(4));
    let handle = move || async move {
        all_arrived.wait().await;
        completion("YES")
    };
    let server = Server::start(Router::new().route(ROUTE, post(handle)));
    let outcomes = grade(Reward { max_open_requests: 4, ..settings(&server.url) }, &["a"; 8]);
    assert_eq!(scores(&outcomes.unwrap()), [Some(1.0); 8]);
}

#[test]
fn a_response_cannot_dodge_its_verdict_by_its_length() {
    let with_room = |bytes| {
        Mock::start(move |_, request, _| match request.len() > bytes {
            true => (StatusCode::BAD_REQUEST, "This model's maximum context length is 9 tokens")
                .into_response(),
            false => completion("YES"),
        })
    };
    let long = "word ".repeat(500);
    let texts = [&long, &format!("<think>{long}</think>Pancreas"), "Pancreas"];
    let (roomy, cramped) = (with_room(1500), with_room(10));
    let reasons = [Reason::OverBudget, Reason::Correct, Reason::Correct];
    assert_eq!(grade(roomy.settings(), &texts).unwrap(), reasons.map(Verdict::binary).map(Ok));
    for outcome in grade(cramped.settings(), &texts).unwrap() {
        assert!(outcome.unwrap_err().contains("even without a response"));
    }
}

#[test]
fn a_worker_says_what_it_lacks() {
    let api = settings("http://127.0.0.1:1");
    let keyless =
        Reward { judge_api_key: Some("${oc.env:REROLL_UNSET_KEY}".into()), ..api.clone() };
    let mut local = Reward { judge_model_type: Some(JudgeKind::Inference), ..api.clone() };
    local.judge_model.model_args.model_name_or_path = Some("some/model".into());
    let cases = [
        (keyless, "set REROLL_UNSET_KEY"),
        (local, "built with libtorch"),
        (Reward { judge_api_url: None, ..api }, "judge_api_url: is required"),
    ];
    for (settings, expected) in cases {
        let failure = grade(settings, &["Pancreas"]).unwrap_err();
        assert!(
            failure.kind == FailureKind::Invalid && failure.message.contains(expected),
            "{failure}"
        );
    }
}

struct LlamaServer(Child);

impl Drop for LlamaServer {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
#[ignore = "needs llama-server and a model, which ops/test installs"]
fn llama_cpps_server_judges() {
    let model = std::env::var_os("REROLL_JUDGE_GGUF").unwrap();
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    // Cargo sets this for every test, and a test must not change its own environment.
    let (variable, key) = ("CARGO_PKG_NAME", env!("CARGO_PKG_NAME"));
    let mut command = Command::new("llama-server");
    command.args(["--host", "127.0.0.1", "--port", &port.to_string(), "--api-key", key]);
    command.args(["--ctx-size", "512", "--parallel", "1", "--threads", "1", "--model"]).arg(model);
    command.env_remove("LD_LIBRARY_PATH").stdout(Stdio::null()).stderr(Stdio::null());
    let mut server = LlamaServer(command.spawn().unwrap());
    let url = format!("http://127.0.0.1:{port}");
    let started = Instant::now();
    while reroll_http::blocking::get(format!("{url}/health"))
        .and_then(|it| it.error_for_status())
        .is_err()
    {
        assert!(server.0.try_wait().unwrap().is_none() && started.elapsed().as_secs() < 180);
        std::thread::sleep(Duration::from_millis(100));
    }

    let mut settings = Reward { request_timeout: 180.0, ..settings(&url) };
    settings.judge_model.generating_args.max_new_tokens = Some(4);
    assert!(grade(settings.clone(), &["Pancreas"]).unwrap().remove(0).unwrap_err().contains("401"));
    settings.judge_api_key = Some(format!("${{oc.env:{variable}}}"));
    let outcomes = grade(settings, &["The pancreas.", &"word ".repeat(600)]).unwrap();
    assert_eq!(outcomes, [Reason::Correct, Reason::OverBudget].map(Verdict::binary).map(Ok));
}
