//! Who can steer a run, and what SIGTERM does to a worker's task.

use crate::monitoring::{free_address, http};
use crate::{harness::*, nats::Nats};
use reroll_coordinator::{Waiting, ask_coordinator};
use std::io::{Read, Write};
use std::os::unix::{fs::PermissionsExt, net::UnixStream};
use std::{fs, path::Path, path::PathBuf, process::Command};

/// Local addresses, as the kernel prints them, of the process's listening TCP and its UDP sockets.
fn network_listeners(process: &Process) -> Vec<String> {
    let root = PathBuf::from(format!("/proc/{}", process.id()));
    let open = Vec::from_iter(entries(root.join("fd")).iter().flat_map(fs::read_link));
    let mut found = Vec::new();
    for table in ["tcp", "tcp6", "udp", "udp6"] {
        for row in fs::read_to_string(root.join("net").join(table)).unwrap_or_default().lines() {
            let row = Vec::from_iter(row.split_whitespace());
            let listens = row[3] == "0A" || table.starts_with("udp");
            if listens && open.contains(&format!("socket:[{}]", row[9]).into()) {
                found.push(row[1].to_owned());
            }
        }
    }
    found
}

#[test]
fn neither_a_web_page_nor_another_host_can_steer_a_run() {
    let (run, nats, address) = (Run::new(&[]), Nats::start(), free_address());
    let port = address.rsplit(':').next().unwrap();
    let coordinator =
        run.launch(&["--nats", &nats.url, "--services", "coordinator", "--metrics", port]);
    let socket = run.folder().0.join("control.sock");
    wait_until("the coordinator listens", || socket.exists());

    // The one port is on loopback, and takes no orders.
    if cfg!(target_os = "linux") {
        let port: u16 = port.parse().unwrap();
        assert_eq!(network_listeners(&coordinator), [format!("0100007F:{port:04X}")]);
    }
    for (request, status) in [("POST /pause", 404), ("GET /stop", 404), ("POST /metrics", 405)] {
        assert_eq!(http(&address, request).unwrap().0, status);
    }
    // Connecting takes the right to write, which nobody has who lacks it for the run.
    let may_write = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o222;
    assert_eq!(may_write(&socket), may_write(&run.folder().0));
    let (mut stream, mut answer) = (UnixStream::connect(&socket).unwrap(), Vec::new());
    stream.write_all(b"POST / HTTP/1.1\r\nContent-Length: 7\r\n\r\n\"Pause\"").unwrap();
    stream.shutdown(std::net::Shutdown::Write).unwrap();
    stream.read_to_end(&mut answer).unwrap();
    assert!(String::from_utf8_lossy(&answer).contains("Refused"));

    assert_eq!(run.records().len(), 1);
    run.command("pause", &[]).ok();
    assert_eq!(run.records().len(), 2);
}

fn waiting(run: &Run) -> Vec<Waiting> {
    ask_coordinator(&run.folder()).ok().flatten().unwrap_or_default()
}

/// A coordinator that would wait 1,000 s for a silent worker, beside every service but one.
fn launch_without(service: &str, run: &Run, nats: &Nats, more: &[&str]) -> Process {
    let others = Vec::from_iter(WORKERS.into_iter().filter(|other| *other != service)).join(",");
    let hosting = ["worker_timeout_s=1000", "--nats", &nats.url, "--services", &others];
    let coordinator = run.launch(&[&["max_steps=1", "~validation"], more, &hosting].concat());
    wait_until("the run waits only for that service", || {
        let all = waiting(run);
        !all.is_empty() && all.iter().all(|wait| wait.service == service)
    });
    coordinator
}

fn terminate_in_task(service: &str, task: &str, run: &Run, nats: &Nats) {
    let worker = serve(service, nats);
    let name = format!(":{}:", worker.id());
    let holds = || {
        let mut lines = waiting(run).into_iter().map(|wait| wait.to_string());
        lines.any(|line| line.contains(&name) && line.contains(task))
    };
    wait_until("the worker holds the task", holds);
    worker.signal(libc::SIGTERM);
    worker.wait().ok();
    wait_until("the task is free", || {
        let all = waiting(run);
        !all.is_empty() && all.iter().all(|wait| wait.worker.is_none())
    });
}

#[test]
fn sigterm_hands_back_the_task_of_every_service() {
    let nats = Nats::start();
    for service in WORKERS {
        let run = Run::new(&[]);
        let data = run.dir.path().join("train.jsonl");
        fs::copy("tests/fixtures/tiny-train.jsonl", &data).unwrap();
        let setting = format!("actor_train.data_args.file_name={}", data.display());
        let coordinator = launch_without(service, &run, &nats, &[&setting]);

        // With pipes in place of its inputs, a task never ends.
        let blobs = entries(run.folder().blobs()).into_iter().flat_map(entries);
        let inputs = Vec::from_iter(blobs.chain([data]));
        inputs.iter().for_each(|path| fs::rename(path, path.with_extension("aside")).unwrap());
        assert!(Command::new("mkfifo").args(&inputs).status().unwrap().success());
        terminate_in_task(service, "", &run, &nats);
        inputs.iter().for_each(|path| fs::rename(path.with_extension("aside"), path).unwrap());

        let _successor = serve(service, &nats);
        coordinator.wait().ok();
        assert_eq!(run.events("TaskFailed").len(), 0, "{service}");
    }
}

#[test]
fn sigterm_does_not_wait_for_an_update_to_end_and_the_retry_is_counted() {
    let (run, nats, address) = (Run::new(&[]), Nats::start(), free_address());
    let endless = ["ppo_epochs=1000", "rollout_batch_size=16", "--metrics", &address];
    let _coordinator = launch_without("trainer", &run, &nats, &endless);
    (0..2).for_each(|_| terminate_in_task("trainer", "train step 0", &run, &nats));
    let (_, page) = http(&address, "GET /metrics").unwrap();
    assert!(page.contains("reroll_task_retries_total{service=\"trainer\"} 1\n"), "{page}");
    assert!(page.contains("reroll_task_failures_total{service=\"trainer\"} 0\n"), "{page}");
}
