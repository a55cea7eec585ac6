//! Runs whose reward is an LLM judge.

use crate::harness::*;
use crate::nats::Nats;
use axum::http::{HeaderMap, StatusCode};
use axum::{Json, Router, routing::post};
use serde_json::{Value, json};
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, path::Path, thread};
use tokio::runtime::Runtime;

const KEY: &str = "sk-test-4f1c9e07b2d6";
const WITHOUT_REWARD: [&str; 2] = ["--services", "coordinator,sampler,rollout,advantage,trainer"];

/// An API that wants [`KEY`], and repeats it in an error to its first caller.
struct Api {
    settings: String,
    _runtime: Runtime,
}

impl Api {
    fn start() -> Self {
        let has_failed = Arc::new(AtomicBool::new(false));
        let handle = move |headers: HeaderMap, Json(body): Json<Value>| async move {
            let given = headers["authorization"].to_str().unwrap();
            if given != format!("Bearer {KEY}") || !has_failed.swap(true, Ordering::Relaxed) {
                return Err((StatusCode::UNAUTHORIZED, format!("`{given}` is not valid")));
            }
            let request = body["messages"][0]["content"].as_str().unwrap();
            assert!(request.contains("Question:\nWhat is "), "{request}");
            let verdict = if request.contains(" + ") { "YES" } else { "NO" };
            Ok(Json(json!({"choices": [{"message": {"content": verdict}}]})))
        };
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let settings = format!(
            "rewards.arithmetic={{worker_cls:judge,judge_model_type:api,judge_model_name:m,\
             judge_prompt:yes_no,judge_api_url:'http://{}/v1'}}",
            listener.local_addr().unwrap()
        );
        let routes = Router::new().route("/v1/chat/completions", post(handle));
        runtime.spawn(async { axum::serve(listener, routes).await });
        Self { settings, _runtime: runtime }
    }

    fn run(&self, key: &str) -> Run {
        let key = format!("rewards.arithmetic.judge_api_key={key}");
        Run::new(&[&self.settings, &key, "max_steps=2", "track_with=tensorboard"])
    }
}

/// Subscribes to every subject. The result ends that, and gives all bytes that came.
fn overhear(nats: &Nats) -> impl FnOnce() -> Vec<u8> {
    let mut stream = TcpStream::connect(nats.url.trim_start_matches("nats://")).unwrap();
    stream
        .write_all(b"CONNECT {\"verbose\":false,\"headers\":true}\r\nSUB > 1\r\nPING\r\n")
        .unwrap();
    let mut heard = Vec::new();
    while !heard.ends_with(b"PONG\r\n") {
        let mut byte = [0];
        stream.read_exact(&mut byte).unwrap();
        heard.extend(byte);
    }
    let end = stream.try_clone().unwrap();
    let reader = thread::spawn(move || {
        let _ = stream.read_to_end(&mut heard);
        heard
    });
    move || {
        end.shutdown(Shutdown::Both).unwrap();
        reader.join().unwrap()
    }
}

fn holds(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}

fn assert_no_file_holds_the_key(path: &Path) {
    match fs::read(path) {
        Ok(bytes) => assert!(!holds(&bytes, KEY), "{} holds the key", path.display()),
        Err(_) => entries(path).iter().for_each(|entry| assert_no_file_holds_the_key(entry)),
    }
}

/// `worker_file` is added to the tiny config for a reward worker of its own.
fn assert_the_key_stays_secret(key: &str, worker_file: Option<&str>) {
    let (api, nats) = (Api::start(), Nats::start());
    let heard = overhear(&nats);
    let run = api.run(key);
    let worker = worker_file.map(|more| {
        let path = run.dir.path().join("worker.yaml");
        fs::write(&path, fs::read_to_string(TINY).unwrap() + more).unwrap();
        spawn(&["serve", "reward", "--nats", &nats.url, "--config", path.to_str().unwrap()])
    });
    let services = if worker.is_some() { &WITHOUT_REWARD[..] } else { &[] };
    let ended = run.launch(&[&["--nats", &nats.url], services].concat()).wait().ok();

    let failures = run.events("TaskFailed");
    assert_eq!(failures.len(), 1);
    assert!(failures[0].to_string().contains("`Bearer [token]` is not valid"), "{failures:?}");
    let log = run.command("log", &["--json"]).stdout;
    assert!(log.contains("\"correct\"") && log.contains("\"wrong\""));
    let said = [log, ended.stdout, ended.stderr, worker.map(|w| w.stderr()).unwrap_or_default()];
    assert!(!said.concat().contains(KEY));
    assert_no_file_holds_the_key(&run.folder().0);
    let heard = heard();
    assert!(holds(&heard, "Bearer [token]") && holds(&heard, "judge_api_key"));
    assert!(!holds(&heard, KEY));
}

#[test]
fn a_key_that_only_the_worker_has_reaches_no_file_and_no_message() {
    let file = format!("system_envs: {{REROLL_TEST_KEY: {KEY}}}\n");
    assert_the_key_stays_secret("${oc.env:REROLL_TEST_KEY}", Some(&file));
}

#[test]
fn a_key_on_the_command_line_reaches_no_file_and_no_message() {
    assert_the_key_stays_secret(KEY, None);
}

#[test]
fn a_key_in_a_workers_file_reaches_no_file_and_no_message() {
    assert_the_key_stays_secret(KEY, Some(&format!("    judge_api_key: {KEY}\n")));
}

#[test]
fn a_worker_without_the_key_says_how_to_give_it() {
    let (api, nats) = (Api::start(), Nats::start());
    let _worker = serve("reward", &nats);
    api.run(KEY).launch_without_reward(&nats).wait().says(2, "set REROLL_JUDGE_KEY_ARITHMETIC");
}

fn edit_json(path: &Path, edit: impl FnOnce(&mut Value)) {
    let mut json = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    edit(&mut json);
    fs::write(path, json.to_string()).unwrap();
}

/// The tiny model cannot judge, but its first token is a digit, which the parser takes for a mark.
fn local_judge(run: &Run, kind: &str, parent: &str) -> [String; 2] {
    let model = run.dir.path().join("judge");
    copy_folder("tests/fixtures/tiny-chat", &model);
    // A reply that is cut off after `1` would be unreadable.
    edit_json(&model.join("tokenizer.json"), |tokenizer| {
        let ten = json!({"type": "Replace", "pattern": {"String": "1"}, "content": "10"});
        tokenizer["decoder"] = json!({"type": "Sequence", "decoders": [tokenizer["decoder"], ten]});
    });
    [
        format!(
            "rewards.arithmetic={{worker_cls:judge,judge_model_type:{kind},judge_parser:score,\
             judge_prompt:'{{response}}What is 3 + 4?'}}"
        ),
        format!(
            "{parent}={{model_args:{{model_name_or_path:'{}',dtype:fp32}},\
             generating_args:{{max_new_tokens:1}}}}",
            model.display()
        ),
    ]
}

#[test]
fn the_rollout_service_is_a_local_judge_and_no_reward_worker_is_needed() {
    let mut alone = Run::new(&["max_steps=2"]);
    alone.settings.extend(local_judge(&alone, "inference", "rewards.arithmetic"));
    alone.launch(&[]).wait().ok();
    let rollouts = alone.command("rollouts", &[]).ok().lines();
    assert!(rollouts.iter().any(|rollout| rollout["score"].as_f64().unwrap() > 0.0));
    alone.command("replay", &["--regrade"]).says(0, "match the log");
    alone.command("eval", &[]).says(0, "mean score");

    let nats = Nats::start();
    let _rollout = serve("rollout", &nats);
    let mut spread = Run::new(&["max_steps=2"]);
    spread.settings.extend(local_judge(&spread, "cluster", "reward_model"));
    let services = ["--nats", &nats.url, "--services", "coordinator,sampler,advantage,trainer"];
    spread.launch(&services).wait().ok();
    assert_eq!(spread.digest(), alone.digest());

    // The judge's model is pinned: it may move, but not change.
    let moved = alone.dir.path().join("moved");
    fs::rename(alone.dir.path().join("judge"), &moved).unwrap();
    let name = format!("rewards.arithmetic.model_args.model_name_or_path={}", moved.display());
    alone.launch(&[&name, "max_steps=3"]).wait().ok();
    flip_bit(&moved.join("model.safetensors"));
    alone.launch(&[&name, "max_steps=4"]).wait().says(2, "model.safetensors has changed");
}

#[test]
fn a_local_judge_decides_the_rows_whose_ground_truth_is_prose() {
    let mut run = Run::new(&["max_steps=1", "~validation"]);
    let rows = ["11", "A little over ten", "7", "Between six and eight"].map(|truth| {
        json!({"messages": [{"role": "user", "content": "What is 6 + 5?"}], "ground_truth": truth})
    });
    let data = run.dir.path().join("rows.jsonl");
    fs::write(&data, rows.map(|row| format!("{row}\n")).concat()).unwrap();
    let [reward, model] = local_judge(&run, "inference", "rewards.arithmetic");
    let reward = reward.replace("worker_cls:judge", "worker_cls:math,judge_undecided:true");
    run.settings.extend([
        reward,
        model,
        format!("actor_train.data_args.file_name={}", data.display()),
    ]);
    run.launch(&[]).wait().ok();

    let rollouts = run.command("rollouts", &[]).ok().lines();
    assert_eq!(rollouts.len(), 16);
    for rollout in rollouts {
        let is_prose = rollout["ground_truth"].as_str().unwrap().contains(' ');
        assert_eq!(rollout["components"]["judged"], f64::from(is_prose), "{rollout}");
    }
    assert_eq!(run.status()["metrics"][0]["reward/component/judged/mean"], 0.5);
    run.command("replay", &["--regrade"]).says(0, "match the log");
}

#[test]
fn a_local_judge_picks_a_built_in_templates_reply_and_names_what_does_not_fit() {
    let run = Run::new(&[]);
    copy_folder("tests/fixtures/tiny-chat", run.dir.path().join("judge"));
    edit_json(&run.dir.path().join("judge/config.json"), |config| {
        config["max_position_embeddings"] = 1024.into();
    });
    let rows = run.dir.path().join("rows.jsonl");
    let row = |question: &str, response: &str| {
        let messages = json!([{"role": "user", "content": question}]);
        format!("{}\n", json!({"messages": messages, "ground_truth": "7", "response": response}))
    };
    let long = "x".repeat(1024);
    fs::write(&rows, [row("3 + 4?", "7"), row("3 + 4?", &long), row(&long, "7")].concat()).unwrap();
    for template in ["judge_prompt=yes_no", "judge_prompt=score"] {
        let model = format!("model_args.model_name_or_path={}/judge", run.dir.path().display());
        let keys = [template, "judge_model_type=inference", "generating_args.max_new_tokens=8"];
        let ended =
            reroll(&[&["score", "judge", rows.to_str().unwrap(), &model], &keys[..]].concat());
        let lines = ended.lines();
        assert!(["correct", "wrong"].map(Value::from).contains(&lines[0]["verdict"]), "{ended:?}");
        assert_eq!([&lines[1]["verdict"], &lines[2]["verdict"]], ["over_budget", "grader_error"]);
    }
}

#[test]
fn a_local_judges_model_is_needed_only_if_some_row_reaches_it() {
    let judge = "rewards.other={worker_cls:judge,judge_model_type:inference,\
                 model_args:{model_name_or_path:./no-such-judge}}";
    let shares = "actor_train.data_args.domain_interleave_probs={arithmetic:1}";
    let tags = |arithmetic: &str, other: &str| {
        format!(
            "rewards={{arithmetic:{{tag_included:[{arithmetic}]}},other:{{tag_included:[{other}]}}}}"
        )
    };
    Run::finished(&[judge, shares, "max_steps=1", &tags("sum,difference", "essay")]);
    Run::new(&[judge, shares, &tags("sum", "difference")])
        .launch(&[])
        .wait()
        .says(2, "rewards.other.model_args.model_name_or_path: ");
}
