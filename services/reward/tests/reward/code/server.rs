//! `code_url`, against a server that runs the code as SandboxFusion does.

use super::cheats::check_forgeries;
use super::{INC, check_case_types, program, reason, run, script, settings};
use crate::{Bench, Server};
use axum::{Json, Router, http::StatusCode, routing::post};
use reroll_config::Reward;
use reroll_protocol::Reason::{Correct, OverBudget, Wrong};
use reroll_sandbox::{Ending, Limits, PYTHON, Sandbox};
use serde_json::{Value, json};
use std::sync::{Arc, Mutex};
use std::time::Duration;

fn execute(request: &Value) -> Value {
    assert_eq!(request["language"], "python");
    let limits = Limits {
        cpu_time: Duration::from_secs(request["run_timeout"].as_u64().unwrap()),
        wall_time: Duration::from_secs(60),
        memory_bytes: request["memory_limit_MB"].as_u64().unwrap() << 20,
        processes: 16,
        output_bytes: 1 << 20,
    };
    let [code, stdin] = ["code", "stdin"].map(|name| request[name].as_str().unwrap());
    // With /proc in sight, as on a real server.
    let running = Sandbox::unconfined().start(&[PYTHON, "-Sc", code], stdin.into(), limits);
    let output = running.unwrap().finish(|| false);
    let is_late = matches!(output.ending, Ending::Exceeded(_));
    json!({
        "status": if output.ending == Ending::Exited(0) { "Success" } else { "Failed" },
        "run_result": {
            "status": if is_late { "TimeLimitExceeded" } else { "Finished" },
            "stdout": String::from_utf8_lossy(&output.stdout),
            "stderr": String::from_utf8_lossy(&output.stderr),
        },
    })
}

/// It gives the `scripted` replies first.
fn serve(scripted: Vec<(u16, Value)>) -> (Server, Bench) {
    let scripted = Arc::new(Mutex::new(scripted.into_iter()));
    let handle = move |Json(request): Json<Value>| {
        let reply = scripted.lock().unwrap().next();
        async move {
            let run = move || reply.unwrap_or_else(|| (200, execute(&request)));
            let (status, body) = tokio::task::spawn_blocking(run).await.unwrap();
            (StatusCode::from_u16(status).unwrap(), Json(body))
        }
    };
    let server = Server::start(Router::new().route("/run_code", post(handle)));
    let code_url = Some(format!("{}/run_code", server.url));
    (server, Bench::new(Reward { use_local: false, code_url, code_timeout: 1, ..settings() }))
}

#[test]
fn a_server_gives_the_same_verdicts() {
    let (_server, mut bench) = serve(Vec::new());
    check_case_types(&mut bench);
    check_forgeries(&mut bench);
    let endless = "import time\nwhile time.process_time() < 30: pass";
    assert_eq!(run(&mut bench, &script("inc()"), endless), OverBudget);
}

#[test]
fn a_servers_faults_are_retried_and_never_scored() {
    let prompt = script("assert inc(1) == 2");
    let broken = (200, json!({ "status": "SandboxError", "message": "disk full" }));
    let (_server, mut bench) = serve(vec![(503, json!("busy")), (200, json!([])), broken.clone()]);
    assert_eq!(run(&mut bench, &prompt, INC), Correct);

    let (_server, mut bench) = serve(vec![broken; 10]);
    assert!(bench.one(&prompt, INC).unwrap_err().contains("disk full"));

    let ran =
        |status, stdout| (200, json!({ "status": status, "run_result": { "stdout": stdout } }));
    let replies = vec![ran("Success", ""), ran("Failed", "ready\npassed\n"), ran("Success", "2")];
    let (_server, mut bench) = serve(replies);
    assert!(bench.one(&prompt, INC).unwrap_err().contains("could not start the tests"));
    assert_eq!(run(&mut bench, &prompt, INC), Wrong);
    assert_eq!(reason(&mut bench, &program("", "2"), "```cpp\nint main() {}\n```"), Correct);
}
