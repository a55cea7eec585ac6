//! The real coordinator and worker loop on a virtual clock, over a bus and a disk that misbehave as
//! a seed dictates. Only the services' arithmetic is replaced, by hashes.
//!
//! `REROLL_SIM_SEEDS=A..B` picks the seeds.

mod network;
mod scenario;
mod services;
mod world;

use scenario::simulate;
use world::Plant;

#[test]
fn simulation_ends_on_the_undisturbed_weights_for_every_seed() {
    let range = std::env::var("REROLL_SIM_SEEDS").unwrap_or("0..1000".to_owned());
    let (first, end) = range.split_once("..").expect("REROLL_SIM_SEEDS is A..B");
    let mut seen = std::collections::BTreeSet::new();
    for seed in first.parse().unwrap()..end.parse::<u64>().unwrap() {
        match simulate(seed, None) {
            Ok(log) => seen.extend(log.iter().map(|record| kind(&record.event))),
            Err(fault) => {
                panic!("seed {seed}: {fault}\nrepeat with REROLL_SIM_SEEDS={seed}..{}", seed + 1)
            }
        }
    }
    if std::env::var_os("REROLL_SIM_SEEDS").is_none() {
        for rare in
            ["TaskFailed", "WeightsLost", "CheckpointLost", "Paused", "Stopped", "ConfigChanged"]
        {
            assert!(seen.contains(rare), "no seed led to {rare}");
        }
    }
}

fn kind(event: &reroll_protocol::Event) -> String {
    format!("{event:?}").chars().take_while(char::is_ascii_alphabetic).collect()
}

#[test]
fn simulation_repeats_exactly() {
    for seed in 0..10 {
        assert!(simulate(seed, None) == simulate(seed, None), "seed {seed}");
    }
}

#[test]
fn simulation_catches_planted_faults() {
    for (plant, symptom) in [
        (Plant::AckBeforeFlush, "acknowledged before it was durable"),
        (Plant::TrainerIgnoresParent, "other weights"),
        (Plant::CheckpointOmitsMoments, "other weights"),
        (Plant::RolloutKeepsOldWeights, "other weights"),
        (Plant::WorkersNeverAnnounce, "hangs"),
    ] {
        let caught = |seed| simulate(seed, Some(plant)).is_err_and(|fault| fault.contains(symptom));
        assert!((0..100).any(caught), "{plant:?} went unnoticed");
    }
}
