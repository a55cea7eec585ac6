//! `status` and resume on a log of a million events, made by repeating the events of a real step.

use crate::{reroll, scratch};
use reroll_coordinator::{ask_coordinator, read_log};
use reroll_journal::{Lease, Writer};
use reroll_protocol::*;
use std::time::{Duration, Instant};

const EVENTS: usize = 1_000_000;

/// Small steps are the hard case, since each has its metrics.
pub fn run() {
    for prompts in [48, 8] {
        let dir = scratch();
        let (first, step) = one_step(&RunFolder(dir.path().join("seed")), prompts);
        let folder = RunFolder(dir.path().join("run"));
        let steps = EVENTS.div_ceil(step.len());
        let mut writer = Writer::create(Lease::acquire(&folder).unwrap(), &[first]).unwrap();
        for batch in Vec::from_iter(0..steps as u64).chunks(50) {
            let records: Vec<_> = batch
                .iter()
                .flat_map(|&number| step.iter().map(move |record| renumbered(record, Step(number))))
                .collect();
            writer.append(&records).unwrap();
        }
        drop(writer);

        println!("{} events in {steps} steps:", steps * step.len());
        let path = folder.0.to_str().unwrap();
        for args in [&["status", path][..], &["status", path, "--json"]] {
            let started = Instant::now();
            assert!(reroll(args).status().unwrap().success());
            println!("  status {:<7} {:.1} s", args[2..].join(""), started.elapsed().as_secs_f64());
        }
        let (started, nats) = (Instant::now(), crate::nats::Nats::start());
        let mut coordinator =
            reroll(&["run", path, "--nats", &nats.url, "--services", "coordinator"])
                .spawn()
                .unwrap();
        while !ask_coordinator(&folder)
            .is_ok_and(|waiting| waiting.is_some_and(|tasks| !tasks.is_empty()))
        {
            assert!(coordinator.try_wait().unwrap().is_none(), "the coordinator ended early");
            std::thread::sleep(Duration::from_millis(10));
        }
        println!(
            "  resume         {:.1} s, until its first task is out",
            started.elapsed().as_secs_f64()
        );
        coordinator.kill().and_then(|()| coordinator.wait()).unwrap();
    }
}

/// RunStarted, and the results of step 0.
fn one_step(folder: &RunFolder, prompts: usize) -> (Record, Vec<Record>) {
    let (output_dir, batch) =
        (format!("output_dir={}", folder.0.display()), format!("rollout_batch_size={prompts}"));
    let settings = [
        "max_steps=1",
        "~validation",
        "num_return_sequences_in_group=8",
        "rollout_task_size=64",
        "use_kl_loss=false",
    ];
    assert!(
        reroll(&["run", "tests/fixtures/tiny.yaml", &output_dir, &batch])
            .args(settings)
            .status()
            .unwrap()
            .success()
    );
    let mut records = Vec::new();
    let keep = |_: Option<&_>, record: &Record| {
        records.push(record.clone());
        Ok(())
    };
    read_log(folder, keep).unwrap();
    let mut first = records.remove(0);
    if let Event::RunStarted { setup, .. } = &mut first.event {
        setup.config.max_steps = EVENTS as u64;
    }
    records.retain(|record| record.event.step() == Some(Step(0)));
    (first, records)
}

fn renumbered(record: &Record, number: Step) -> Record {
    let mut record = record.clone();
    match &mut record.event {
        Event::PromptsSampled { round, .. }
        | Event::GroupsGenerated { round, .. }
        | Event::GroupScored { round, .. } => round.step = number,
        Event::AdvantagesComputed { step, .. } | Event::StepTrained { step, .. } => *step = number,
        other => unreachable!("a step has no {other:?}"),
    }
    record
}
