//! Runs over NATS.

use crate::harness::*;
use crate::nats::Nats;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

#[test]
fn five_worker_processes_end_on_the_digest_of_one_process() {
    for ratio in ["async_generation_ratio=0", "async_generation_ratio=2"] {
        let nats = Nats::start();
        let _workers = WORKERS.map(|service| serve(service, &nats));
        let run = Run::new(&[ratio]);
        run.launch(&["--nats", &nats.url, "--services", "coordinator"]).wait().says(0, "accuracy");
        assert_eq!(run.digest(), Run::finished(&[ratio]).digest());
        assert_eq!(entries(run.folder().weights()).len(), 0);
    }
}

#[test]
fn asynchronous_steps_sample_from_a_policy_that_is_k_steps_old() {
    let run = Run::finished(&["async_generation_ratio=2"]);
    for rollout in run.command("rollouts", &[]).ok().lines() {
        assert_eq!(rollout["policy"], rollout["step"].as_u64().unwrap().saturating_sub(2));
    }
    let last = &run.status()["metrics"][5];
    assert!(
        last["actor/approxkl"].as_f64().unwrap() > 0.0,
        "the ratio is taken against the sampler"
    );
    assert_ne!(run.digest(), Run::finished(&[]).digest());
}

#[test]
fn two_runs_share_one_nats_and_two_of_each_worker() {
    let nats = Nats::start();
    let _workers = [(); 2].map(|()| WORKERS.map(|service| serve(service, &nats)));
    let runs = [Run::new(&["seed=1"]), Run::new(&["seed=2"])];
    let coordinators =
        runs.each_ref().map(|run| run.launch(&["--nats", &nats.url, "--services", "coordinator"]));
    for coordinator in coordinators {
        coordinator.wait().ok();
    }
    assert_eq!(runs[0].digest(), Run::finished(&["seed=1"]).digest());
    assert_eq!(runs[1].digest(), Run::finished(&["seed=2"]).digest());
    assert_ne!(runs[0].digest(), runs[1].digest());
}

#[test]
fn validation_never_changes_training() {
    assert_eq!(Run::finished(&["eval_steps=1"]).digest(), Run::finished(&["~validation"]).digest());
}

#[test]
fn an_unserved_queue_is_named_and_a_second_coordinator_is_refused() {
    let nats = Nats::start();
    let run = Run::new(&[]);
    let coordinator = run.launch_without_reward(&nats);
    let complaint = "no worker serves the reward.arithmetic queue";
    wait_until("the terminal names the queue", || coordinator.stderr().contains(complaint));
    run.command("status", &[]).says(0, complaint);
    let waiting = run.status()["waiting_for"].clone();
    assert!(
        waiting
            .as_array()
            .unwrap()
            .iter()
            .any(|wait| wait["service"] == "reward" && wait["workers"] == 0)
    );

    run.launch(&[]).wait().says(1, "already has a coordinator");
    let copy = Run::new(&[]);
    copy_folder(&run.path, &copy.path);
    copy.launch_without_reward(&nats)
        .wait()
        .says(1, "a copy of this run already has a coordinator");

    let _reward = spawn(&["serve", "reward", "--nats", &nats.url, "--domain", "arithmetic"]);
    coordinator.wait().ok();
}

#[test]
fn metrics_can_be_scraped() {
    let nats = Nats::start();
    let _grader = TestGrader::allowing(1, &nats);
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let run = Run::new(&["--metrics", &port.to_string()]);
    let _coordinator = run.launch_without_reward(&nats);
    run.wait_for_steps(1);
    wait_until("the scrape shows the step", || {
        let (mut stream, mut page) =
            (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut page).unwrap();
        page.contains("reroll_steps_done 1")
            && page.contains("reroll_task_duration_seconds_count{service=\"trainer\"}")
    });
}

#[test]
fn a_run_outlives_the_server_of_a_nats_cluster_that_leads_its_queues() {
    let free = || std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let places = [(); 3].map(|()| (format!("nats://{}", free()), free().port().to_string()));
    let routes = Vec::from_iter(places.iter().map(|it| it.0.as_str())).join(",");
    let mut servers = Vec::from_iter(places.iter().map(|(route, port)| {
        Nats::with(&[
            "--name",
            port,
            "-m",
            port,
            "--cluster_name",
            "test",
            "--cluster",
            route,
            "--routes",
            &routes,
        ])
    }));
    let report = || {
        let url = format!("http://127.0.0.1:{}/jsz?streams=true", places[0].1);
        let output = std::process::Command::new("curl").args(["-s", &url]).output().unwrap();
        serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap_or_default()
    };
    wait_until("the servers have a leader", || report()["meta_cluster"]["leader"].is_string());

    let settings = ["worker_timeout_s=2", "max_task_attempts=100"];
    let (run, grader) = (Run::new(&settings), TestGrader::allowing(2, &servers[0]));
    let process = run.launch_without_reward(&servers[0]);
    run.wait_for_steps(2);
    let leader = report()["account_details"][0]["stream_detail"][0]["cluster"]["leader"].take();
    drop(servers.remove(places.iter().position(|(_, port)| leader == **port).unwrap()));
    grader.allow_all();
    process.wait().ok();
    assert_eq!(run.digest(), Run::finished(&settings).digest());
}
