//! One bad worker, or a broker that is gone, is named and does not end the run.

use super::*;
use crate::nats::Nats;
use reroll_bus::{Bus, NatsBus, message};
use reroll_protocol::{Action, Queue, Reply, Request, Ticket, WorkerId, decode};
use std::time::Duration;

fn serving(project: &Project, service: &str, nats: &Nats, variables: &[(&str, &str)]) -> Process {
    let worker = project.spawn(&format!("serve {service} --nats {}", nats.url), variables);
    wait_until("the worker serves", || worker.stderr().contains("is serving"));
    worker
}

#[test]
fn workers_that_cannot_serve_are_named_and_the_others_go_on() {
    let grader = format!("import os\nassert 'BROKEN' not in os.environ\n{BY_LENGTH}");
    let (project, nats) = (Project::graded_by(&grader, ""), Nats::start());
    project.reroll("run config.yaml max_steps=8 output_dir=undisturbed").ok();
    let bad = [
        serving(&project, "reward --domain sums", &nats, &[("BROKEN", "1")]),
        serving(&project, "trainer", &nats, &[("REROLL_DEVICE", "tpu")]),
    ];
    let ended = project.reroll(&format!("run config.yaml max_steps=8 --nats {}", nats.url)).ok();
    for worker in &bad {
        assert!(ended.stderr.contains(&format!(":{}:", worker.id())), "{ended:?}");
    }
    assert_eq!(ended.stderr.matches("can only be `cpu`").count(), 1, "it is asked only once");
    assert_eq!(
        project.status("run")["weights_digest"],
        project.status("undisturbed")["weights_digest"]
    );
}

#[test]
fn a_worker_of_another_version_gets_no_task() {
    let (project, nats) = (Project::new(MATH), Nats::start());
    let services = "--services coordinator,sampler,rollout,reward,trainer";
    let run = project.spawn(&format!("run config.yaml --nats {} {services}", nats.url), &[]);
    let reply = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let bus = NatsBus::connect(&nats.url).await.unwrap();
        let Ticket { run, task } = loop {
            if let Ok(Some(ticket)) = bus.dequeue(&Queue::Advantage).await {
                break decode(&ticket).unwrap();
            }
        };
        let (worker, version) = (WorkerId("old".into()), "0.0.1".to_owned());
        let claim = message(&Request { worker, task, action: Action::Claim, version });
        bus.request(run.result_subject(), claim, Duration::from_secs(60)).await.unwrap()
    });
    assert_eq!(decode::<Reply>(&reply).unwrap(), Reply::Dropped);
    let _worker = serving(&project, "advantage", &nats, &[]);
    run.wait().says(0, "worker old is left out: it is reroll 0.0.1");
}

#[test]
fn a_dead_broker_is_named_by_the_run_its_status_and_its_workers() {
    let (project, nats) = (Project::new(MATH), Nats::start());
    let worker = serving(&project, "advantage", &nats, &[]);
    let run = project.spawn(&format!("run config.yaml max_steps=100000 --nats {}", nats.url), &[]);
    project.wait_for_steps("run", 1);
    let words = format!("{} is unreachable", nats.url.rsplit(':').next().unwrap());
    drop(nats);
    wait_until("all name the server", || {
        [run.stderr(), worker.stderr(), project.reroll("status run").stdout]
            .iter()
            .all(|it| it.contains(&words))
    });
}
