//! `kill -9` of every role at moments drawn from a seed. `ops/chaos` runs the long version.

use crate::nats::Nats;
use crate::{agents, harness::*};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use reroll_protocol::Event;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant, UNIX_EPOCH};
use std::{fs, thread};

const SETTINGS: [&str; 5] = [
    "max_steps=16",
    "save_steps=3",
    "max_ckpt_to_keep=1",
    "worker_timeout_s=1",
    "max_task_attempts=1000",
];
/// Two trainers compete for every step.
const ROLES: [&str; 8] = [
    "coordinator",
    "nats-server",
    "sampler",
    "rollout",
    "reward",
    "advantage",
    "trainer",
    "trainer",
];

type Tally = BTreeMap<&'static str, u64>;

#[test]
fn chaos_ends_on_the_undisturbed_digest() {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (kills, first_seed) = (number("REROLL_CHAOS_KILLS", 24), number("REROLL_CHAOS_SEED", 0));
    let mut tally = Tally::new();
    for seed in first_seed.. {
        let (ratio, own_seed) =
            (format!("async_generation_ratio={}", seed % 3), format!("seed={seed}"));
        let settings = [&SETTINGS[..], &[&ratio, &own_seed]].concat();
        let (run, mut rng) = (Run::new(&settings), ChaCha8Rng::seed_from_u64(seed));
        eprintln!("seed {seed}, {ratio}; so far {tally:?}");
        if seed % 8 == 2 {
            one_process(&run, &mut rng, &mut tally)
        } else {
            cluster(&run, ROLES, &mut rng, &mut tally)
        }
        assert_eq!(run.digest(), Run::finished(&settings).digest(), "seed {seed}");
        assert_nothing_was_done_twice(&run);
        let trained = run.events("StepTrained");
        let moved: BTreeSet<_> = trained.iter().map(|event| event["weights"].to_string()).collect();
        assert_eq!((trained.len(), moved.len()), (16, 16));
        if seed >= first_seed + 2 && tally.values().sum::<u64>() >= kills {
            break;
        }
    }
    println!("{} kills: {tally:?}", tally.values().sum::<u64>());
}

#[test]
fn chaos_among_agents_ends_on_the_undisturbed_digest() {
    let (mut tally, mut deaths) = (Tally::new(), 0);
    let roles = ROLES.map(|role| if role == "reward" { "environment" } else { role });
    for (seed, program) in (0..).zip([agents::COMMAND, agents::FILE, agents::FILE]) {
        let own = [
            program,
            "max_steps=6",
            "rollout_task_size=4",
            "actor_infer.model_args.dtype=bf16",
            "agent.max_attempts=100",
        ];
        let settings = [&SETTINGS[1..], &agents::SELF_SCORED, &own].concat();
        let run = Run::new(&[&settings[..], &["+agent.system_envs.DEATHS='0.1'"]].concat());
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        match seed {
            2 => one_process(&run, &mut rng, &mut tally),
            _ => cluster(&run, roles, &mut rng, &mut tally),
        }
        let undisturbed = Run::finished(&settings);
        assert_eq!(run.digest(), undisturbed.digest(), "seed {seed}");
        let answers = |run: &Run| {
            BTreeSet::from_iter(
                run.events("CallsAnswered").iter().map(|it| it["calls"].to_string()),
            )
        };
        assert_eq!(answers(&run), answers(&undisturbed), "seed {seed}");
        agents::assert_no_call_was_sampled_twice(&run);
        deaths += run
            .events("TaskFailed")
            .iter()
            .filter(|it| it.to_string().contains("attempts at episodes"))
            .count();
    }
    assert!(
        deaths > 0 && tally.contains_key("environment") && tally.contains_key("one process"),
        "{tally:?}"
    );
    println!("agents died in {deaths} tasks, besides {tally:?}");
}

/// Waits until the log has grown by some events, or a checkpoint is being written; says if one is.
fn wait_for_a_moment(run: &Run, coordinator: &mut Process, rng: &mut ChaCha8Rng) -> bool {
    let events = || {
        fs::read_to_string(run.folder().0.join("log/head"))
            .ok()
            .and_then(|head| head.get(..20)?.parse().ok())
            .unwrap_or(0u64)
    };
    let drafts = || {
        entries(run.folder().checkpoints())
            .into_iter()
            .filter(|path| path.to_string_lossy().contains("/.tmp"))
            .count()
    };
    let (enough, drafts_before) = (events() + rng.random_range(0..25), drafts());
    let (started, watch_checkpoints) = (Instant::now(), rng.random_bool(0.5));
    while events() < enough && !coordinator.has_ended() {
        if watch_checkpoints && drafts() > drafts_before {
            return true;
        }
        assert!(
            started.elapsed() < Duration::from_secs(120),
            "{}",
            run.command("status", &[]).stdout
        );
        thread::sleep(Duration::from_micros(300));
    }
    thread::sleep(Duration::from_micros(rng.random_range(0..20_000)));
    false
}

fn one_process(run: &Run, rng: &mut ChaCha8Rng, tally: &mut Tally) {
    loop {
        let mut process = run.launch(&[]);
        let saving = wait_for_a_moment(run, &mut process, rng);
        if process.has_ended() {
            process.wait().ok();
            return;
        }
        *tally
            .entry(if saving { "one process, mid-checkpoint" } else { "one process" })
            .or_default() += 1;
    }
}

fn cluster(run: &Run, roles: [&'static str; 8], rng: &mut ChaCha8Rng, tally: &mut Tally) {
    let mut nats = Nats::start();
    let start = |role: &str, nats: &Nats| match role {
        "coordinator" => Some(run.launch(&["--nats", &nats.url, "--services", "coordinator"])),
        "nats-server" => None,
        _ => Some(serve(role, nats)),
    };
    let mut processes = roles.map(|role| start(role, &nats));
    loop {
        let coordinator = processes[0].as_mut().unwrap();
        let saving = wait_for_a_moment(run, coordinator, rng);
        if coordinator.has_ended() {
            processes[0].take().unwrap().wait().ok();
            return;
        }
        let victim = rng.random_range(0..roles.len());
        let victims = if saving { 6..8 } else { victim..victim + 1 };
        if roles[victims.start] == "nats-server" {
            // A process that is still starting would rightly give up on an unreachable server.
            wait_until("all have connected", || {
                processes.iter().flatten().all(|process| !process.stderr().is_empty())
            });
            nats.crash();
        }
        processes[victims.clone()].fill_with(|| None);
        *tally
            .entry(if saving { "trainer, mid-checkpoint" } else { roles[victim] })
            .or_default() += 1;
        victims.for_each(|victim| processes[victim] = start(roles[victim], &nats));
    }
}

/// Every generation writes its blob anew, so a blob that is younger than its event was generated
/// again after it was logged.
pub fn assert_nothing_was_done_twice(run: &Run) {
    let (mut generated, mut trained) = (BTreeSet::new(), BTreeSet::new());
    for record in run.records() {
        match record.event {
            Event::GroupsGenerated { round, groups, .. } => {
                for group in groups {
                    assert!(generated.insert((round, group.index)));
                    let written =
                        fs::metadata(run.folder().blob(group.blob)).unwrap().modified().unwrap();
                    let written_ms = written.duration_since(UNIX_EPOCH).unwrap().as_millis();
                    assert!(
                        written_ms <= record.time_ms.into(),
                        "group {} of {round} was generated again",
                        group.index
                    );
                }
            }
            Event::StepTrained { step, .. } => assert!(trained.insert(step)),
            _ => {}
        }
    }
}
