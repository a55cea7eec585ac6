//! Steps of 1,024 prompts x 8 responses x 4,096 tokens over a real NATS server. The coordinator is
//! the real binary; the workers compute nothing, and only move blobs of the real size.

use crate::{nats::Nats, reroll, scratch};
use reroll_bus::{Bus, ComputeThread, NatsBus, Worker};
use reroll_coordinator::{History, load_state};
use reroll_journal::{Lease, Writer, sync};
use reroll_protocol::*;
use std::time::{Duration, Instant};
use std::{fs, path::Path, sync::Arc};

const STEPS: u64 = 20;
const PROMPTS: u32 = 1024;
const RESPONSES: usize = 8;
const TOKENS: usize = 4096;
/// Encoded, a token takes 3 bytes of id, 5 of log-prob and about 4 of text.
const GROUP_BYTES: usize = RESPONSES * TOKENS * 12;
/// The larger case: an advantage for every token.
const BATCH_BYTES: usize = PROMPTS as usize * RESPONSES * TOKENS * 5;
const GROUPS_PER_SHARD: u32 = 8;

fn distinct_bytes(length: usize) -> Vec<u8> {
    let mut bytes = vec![0xa5; length];
    bytes[..16].copy_from_slice(&rand::random::<u128>().to_le_bytes());
    bytes
}

struct Mover;

impl Service for Mover {
    fn handle(&mut self, job: &Job<'_>) -> Result<Vec<Event>, Failure> {
        let put = |length| job.blobs.put(&distinct_bytes(length));
        Ok(vec![match job.assignment.task.clone() {
            Task::Sample { round, cursors, .. } => {
                let shards = (0..PROMPTS / GROUPS_PER_SHARD)
                    .map(|_| put(16_000))
                    .collect::<Result<_, _>>()?;
                Event::PromptsSampled {
                    round,
                    shards,
                    cursors,
                    columns: Vec::new(),
                    rows: Vec::new(),
                }
            }
            Task::Generate(reroll_protocol::Shard { round, shard, policy, .. }) => {
                let group = |index| {
                    Ok(GroupRef { index, domain: "arithmetic".into(), blob: put(GROUP_BYTES)? })
                };
                let groups = (shard * GROUPS_PER_SHARD..(shard + 1) * GROUPS_PER_SHARD).map(group);
                Event::GroupsGenerated {
                    round,
                    shard,
                    policy: policy.version,
                    groups: groups.collect::<Result<_, _>>()?,
                    tokens: 0,
                }
            }
            Task::Score { round, group } => {
                job.blobs.get(group.blob)?;
                let verdicts = vec![Verdict::new(1.0, Reason::Correct); RESPONSES];
                Event::GroupScored { round, group: group.index, verdicts }
            }
            Task::Advantages { step, groups, carry, .. } => {
                groups.iter().try_for_each(|scored| job.blobs.get(scored.group.blob).map(drop))?;
                Event::AdvantagesComputed {
                    step,
                    batch: put(BATCH_BYTES)?,
                    carry,
                    metrics: Metrics::new(),
                }
            }
            Task::Train { step, batch, .. } => Event::StepTrained {
                step,
                weights: batch,
                optimizer_step: OptimizerStep(step.0),
                metrics: Metrics::new(),
            },
            Task::Checkpoint { lineage } => {
                let (optimizer_step, earlier, files) = Default::default();
                Event::CheckpointSaved(Checkpoint {
                    is_timed: false,
                    stays_while_best: false,
                    policy: lineage.head(),
                    optimizer_step,
                    earlier,
                    files,
                })
            }
            _ => return Err(job.misrouted()),
        }])
    }
}

/// Seconds to write one step's bytes as one file, with one fsync: the least that storing them costs.
fn plain_write_s(path: &Path) -> f64 {
    let started = Instant::now();
    fs::write(path, distinct_bytes(PROMPTS as usize * GROUP_BYTES + BATCH_BYTES)).unwrap();
    sync(path).unwrap();
    started.elapsed().as_secs_f64()
}

fn memory_mib(process: u32, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    let kib = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB")?.parse().ok());
    kib.unwrap_or(f64::NAN) / 1024.0
}

pub fn run() {
    let (dir, nats, runtime) = (scratch(), Nats::start(), tokio::runtime::Runtime::new().unwrap());
    let folder = RunFolder(dir.path().join("run"));
    let settings = [
        format!("max_steps={}", STEPS + 1),
        "use_kl_loss=false".to_owned(),
        "save_steps=10".to_owned(),
    ];
    let config = reroll_config::load("tests/fixtures/tiny.yaml", &settings).unwrap().config;
    let event = Event::RunStarted {
        run: RunId("wide".into()),
        setup: Box::new(Setup { config, ..Setup::default() }),
        threads: 1,
    };
    drop(
        Writer::create(
            Lease::acquire(&folder).unwrap(),
            &[Record { time_ms: 0, event, work: None }],
        )
        .unwrap(),
    );
    let (plain, mut best_s) = (dir.path().join("plain"), f64::INFINITY);
    for _ in 0..3 {
        best_s = best_s.min(plain_write_s(&plain));
        fs::remove_file(&plain).unwrap();
    }

    let rewards = vec![Queue::Reward("arithmetic".into()); 4];
    for (index, queue) in
        [Queue::Sampler, Queue::Rollout, Queue::Rollout, Queue::Advantage, Queue::Trainer]
            .into_iter()
            .chain(rewards)
            .enumerate()
    {
        let bus: Arc<dyn Bus> = Arc::new(runtime.block_on(NatsBus::connect(&nats.url)).unwrap());
        let compute = ComputeThread::spawn("mover", bus.clone(), || Box::new(Mover)).unwrap();
        runtime.spawn(
            Worker::new(WorkerId(index.to_string()), queue, bus).run(compute, Default::default()),
        );
    }
    let args =
        ["run", folder.0.to_str().unwrap(), "--nats", &nats.url, "--services", "coordinator"];
    let mut coordinator = reroll(&args).spawn().unwrap();
    println!("steps done  coordinator MiB  nats-server MiB");
    for steps in 1..=STEPS {
        let logged = || {
            fs::read_to_string(folder.0.join("reroll.log"))
                .unwrap_or_default()
                .matches("tokens/s")
                .count() as u64
        };
        while logged() < steps {
            assert!(coordinator.try_wait().unwrap().is_none(), "the coordinator ended early");
            std::thread::sleep(Duration::from_millis(100));
        }
        println!(
            "{steps:>10}  {:>15.0}  {:>15.0}",
            memory_mib(coordinator.id(), "VmRSS:"),
            memory_mib(nats.id(), "VmRSS:")
        );
    }
    println!(
        "      peak  {:>15.0}  {:>15.0}",
        memory_mib(coordinator.id(), "VmHWM:"),
        memory_mib(nats.id(), "VmHWM:")
    );
    assert!(
        coordinator.wait().unwrap().success() && load_state(&folder).unwrap().state.is_finished()
    );

    let seconds: Vec<_> = History::read(&folder)
        .unwrap()
        .1
        .steps
        .iter()
        .map(|step| step["time/step_total"])
        .collect();
    let (mean, most) = (
        seconds.iter().sum::<f64>() / seconds.len() as f64,
        seconds.iter().copied().fold(0.0, f64::max),
    );
    println!("each step: {seconds:.1?} s");
    println!("a step takes {mean:.1} s (at most {most:.1})");
    // A run keeps its blobs, so each step takes new pages, which a virtual machine pays more for.
    let kept_s = (0..5).map(|at| plain_write_s(&plain.with_extension(at.to_string())));
    for (how, plain_s) in [("at best", best_s), ("if all are kept", kept_s.sum::<f64>() / 5.0)] {
        let ratio = mean / plain_s;
        println!("its bytes as one file take {plain_s:.2} s {how}: {ratio:.1} times (target: 3)");
    }
}
