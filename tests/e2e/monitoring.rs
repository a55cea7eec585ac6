//! The health route, and a real Prometheus on the files of `ops/monitoring`.

use crate::{harness::*, nats::Nats};
use reroll_protocol::Event;
use serde_json::{Value, json};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::{fs, path::Path};
use tempfile::TempDir;

pub fn free_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

/// The status and the body. None while nobody listens.
pub fn http(address: &str, request: &str) -> Option<(u16, String)> {
    let (mut stream, mut answer) = (TcpStream::connect(address).ok()?, String::new());
    stream.write_all(format!("{request} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
    stream.read_to_string(&mut answer).ok()?;
    let (head, body) = answer.split_once("\r\n\r\n")?;
    Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned()))
}

fn wait_until_healthy(address: &str) {
    wait_until("it is healthy", || matches!(http(address, "GET /health"), Some((200, _))));
}

fn promtool(args: &[&str], input: &str) -> String {
    let mut command = Command::new("promtool");
    command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().expect("promtool is on PATH; ops/test installs it");
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success(), "promtool {args:?}: {said}");
    said
}

fn shipped(name: &str) -> String {
    fs::read_to_string(Path::new("ops/monitoring").join(name)).unwrap()
}

struct Prometheus {
    child: Child,
    address: String,
    _dir: TempDir,
}

impl Prometheus {
    /// Runs the shipped files with shorter durations, and with the answers that DNS would give.
    fn start(targets: &[(&str, String)]) -> Self {
        let (dir, address) = (TempDir::new().unwrap(), free_address());
        let config = shipped("prometheus.yml").replace("interval: 5s", "interval: 1s");
        let (before, rest) = config.split_once("dns_sd_configs:").unwrap();
        let (discovery, after) = rest.split_once("relabel_configs:").unwrap();
        let group = |(name, address): &(&str, String)| {
            assert!(discovery.contains(name), "{name} would not be discovered");
            json!({"targets": [address], "labels": {"__meta_dns_name": name}})
        };
        let groups = Value::from_iter(targets.iter().map(group));
        let config = format!("{before}static_configs: {groups}\n    relabel_configs:{after}");
        fs::write(dir.path().join("prometheus.yml"), config).unwrap();
        let rules = shipped("rules.yml").replace("for: 30s", "for: 2s");
        fs::write(dir.path().join("rules.yml"), rules).unwrap();
        let mut command = Command::new("prometheus");
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        command.args(["--web.listen-address", &address, "--log.level=error"]);
        let child = command.current_dir(&dir).spawn();
        Self {
            child: child.expect("prometheus is on PATH; ops/test installs it"),
            address,
            _dir: dir,
        }
    }

    /// The series that have a number.
    fn query(&self, query: &str) -> Vec<Value> {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let body = match http(&self.address, &format!("GET /api/v1/query?query={encoded}")) {
            None | Some((503, _)) => return Vec::new(),
            Some((200, body)) => body,
            Some(refusal) => panic!("{query}: {refusal:?}"),
        };
        let answer: Value = serde_json::from_str(&body).unwrap();
        let series = answer["data"]["result"].as_array().unwrap().iter();
        series.filter(|series| series["value"][1] != "NaN").cloned().collect()
    }

    fn wait_for(&self, query: &str) {
        wait_until(query, || {
            std::thread::sleep(std::time::Duration::from_millis(20));
            !self.query(query).is_empty()
        });
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn dashboard_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(&shipped("grafana/dashboard.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels
        .filter(|panel| panel["type"] != "row")
        .flat_map(|panel| panel["targets"].as_array().expect("a panel has queries"));
    let filled = |query: &str| query.replace("$job", "reroll").replace("$__rate_interval", "1m");
    targets.map(|target| filled(target["expr"].as_str().unwrap())).collect()
}

#[test]
fn promtool_accepts_the_config_and_passes_the_rules_tests() {
    promtool(&["check", "config", "ops/monitoring/prometheus.yml"], "");
    promtool(&["test", "rules", "ops/monitoring/rules_test.yml"], "");
}

#[test]
fn prometheus_scrapes_every_replica_feeds_the_dashboard_and_misses_the_reward_service() {
    let nats = Nats::start();
    let names = ["coordinator", "reward"].into_iter().chain(WORKERS);
    let targets = Vec::from_iter(names.map(|name| (name, free_address())));
    let start = |(name, address): &(&str, String)| {
        spawn(&["serve", name, "--nats", &nats.url, "--metrics", address])
    };
    let (rewards, others): (Vec<_>, Vec<_>) = targets[1..].iter().partition(|t| t.0 == "reward");
    let _others = Vec::from_iter(others.into_iter().map(start));
    let reward_workers = Vec::from_iter(rewards.iter().copied().map(start));
    let prometheus = Prometheus::start(&targets);
    prometheus.wait_for("sum(reroll_healthy) == 6");

    let mut run = Run::new(&["max_steps=100000", "rewards.arithmetic.worker_cls=python"]);
    let grader = run.dir.path().join("grader.py");
    fs::write(&grader, "def grade(response): return {'score': 1, 'long': len(response) / 99}")
        .unwrap();
    run.settings.push(format!("rewards.arithmetic.grader_file={}", grader.display()));
    let hosting = ["--nats", &nats.url, "--services", "coordinator", "--metrics", &targets[0].1];
    let coordinator = run.launch(&hosting);
    prometheus.wait_for("sum(up) == 7 and sum(reroll_healthy) == 7");
    prometheus.wait_for(r#"count(reroll_task_duration_seconds_count{service="reward"} > 0) == 2"#);
    prometheus.wait_for(r#"reroll_queue_workers{service="reward", domain="arithmetic"} == 2"#);
    dashboard_queries().iter().for_each(|query| prometheus.wait_for(query));
    // The machine's disk may really be full.
    let alerts = r#"ALERTS{alertname!="RerollDiskNearlyFull"}"#;
    let have_fired = r#"last_over_time(ALERTS{alertname!~".*Disk.*", alertstate="firing"}[5m])"#;
    assert_eq!(prometheus.query(have_fired), [] as [Value; 0]);

    for worker in reward_workers {
        worker.signal(libc::SIGTERM);
        worker.wait().ok();
    }
    prometheus.wait_for(
        r#"ALERTS{alertname="RerollQueueWithoutWorker", alertstate="firing", service="reward", domain="arithmetic"}"#,
    );
    prometheus.wait_for(r#"reroll_queue_oldest_task_age_seconds{service="reward"} > 1"#);
    for (_, address) in targets.iter().filter(|(name, _)| *name != "reward") {
        let (_, page) = http(address, "GET /metrics").unwrap();
        assert_eq!(promtool(&["check", "metrics"], &page), "");
    }
    let status = run.status();
    let latest = status["metrics"].as_array().unwrap().last().unwrap();
    for (gauge, logged) in [
        ("reroll_steps_done", &status["step"]),
        ("reroll_gradient_norm", &latest["actor_train/grad_norm"]),
        ("reroll_entropy", &latest["critic/entropy/mean"]),
        ("reroll_reward_component", &latest["arithmetic/reward/component/long/mean"]),
        ("sum(reroll_verdicts_total)", &graded(&run).into()),
    ] {
        prometheus.wait_for(&format!("{gauge} == {logged}"));
    }

    run.command("set", &[&format!("max_steps={}", status["step"].as_u64().unwrap() + 2)]).ok();
    let _successor = start(rewards[0]);
    coordinator.wait().ok();
    prometheus.wait_for(r#"last_over_time(reroll_run_state{state="finished"}[5m]) == 1"#);
    prometheus.wait_for(&format!("absent(reroll_steps_done) and absent({alerts})"));
}

fn graded(run: &Run) -> usize {
    let count = |event: Event| match event {
        Event::GroupScored { verdicts, .. } => verdicts.len(),
        _ => 0,
    };
    run.records().into_iter().map(|record| count(record.event)).sum()
}

#[test]
fn a_relaunch_shows_the_curves_of_the_log() {
    let (run, nats, address) = (Run::finished(&["max_steps=2"]), Nats::start(), free_address());
    let entropy = run.status()["metrics"][1]["critic/entropy/mean"].as_f64().unwrap();
    let hosting = ["--nats", &nats.url, "--services", "coordinator", "--metrics", &address];
    let _coordinator = run.launch(&[&["max_steps=3"], &hosting[..]].concat());
    wait_until("the last step is shown", || {
        let page = http(&address, "GET /metrics").unwrap_or_default().1;
        page.contains(&format!("\nreroll_entropy {entropy}\n"))
    });
}

#[test]
fn a_worker_is_healthy_only_while_it_reaches_its_broker() {
    let (nats, address) = (Nats::start(), free_address());
    let worker = spawn(&["serve", "advantage", "--nats", &nats.url, "--metrics", &address]);
    wait_until_healthy(&address);
    reroll(&["health", &address]).ok();
    drop(nats);
    wait_until("it is unhealthy", || matches!(http(&address, "GET /health"), Some((503, _))));
    reroll(&["health", &address]).says(1, "not connected to NATS at 127.0.0.1");
    drop(worker);
    reroll(&["health", &address]).says(1, "no answer from");
}
