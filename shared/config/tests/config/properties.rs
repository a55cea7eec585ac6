//! What holds for any config, and for any text.

use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use reroll_config::{Changes, Config};
use serde::{Deserialize, Serialize};

use crate::{SHARES, config, load};

static BASE: LazyLock<Config> = LazyLock::new(|| config(&[]));

const EDITS: &[&str] = &[
    "seed=#",
    "threads=#",
    "pg_clip=0.#",
    "reward_clip=#",
    "reward_clip=null",
    "norm_mean_type=running",
    "exclude_rows=[#,a]",
    "tag_to_template={'a.#':chatml}",
    "validation.generating_args={top_k:-1,temperature:#e-7,num_return_sequences:2}",
    "train_infer_correction={is_weight:{upper_bound:null},filters:[{ratio_high:#}]}",
    "rewards.d#.worker_cls=math",
    "rewards.other.require_box=true",
    "rewards=null",
    "SHARES=null",
    "SHARES.other=#",
    "SHARES.math_rule=0.#",
];

const PIECES: &[&str] = &[
    "a", "seed", "rewards", "defaults", "é", "1", "0x", "1e", ".", ": ", ":", "=", "\n", "\r", " ",
    "  ", "\t", "- ", "[", "]", "{", "}", ",", "${", "now:%", "\\", "'", "\"", "&x ", "*x", "<<",
    "|", ">", "? ", "~", "+", "#", "---", "!!", "\u{feff}",
];

/// A few edits away from a valid config. The rules between keys need not hold.
fn configs() -> impl Strategy<Value = Config> {
    prop::collection::vec((select(EDITS), 1..100u32), 0..6).prop_map(|edits| {
        edits.into_iter().fold(BASE.clone(), |config, (edit, number)| {
            let argument = edit.replace('#', &number.to_string()).replace("SHARES", SHARES);
            match config.parse_overrides(&[argument]) {
                Ok((changes, _)) => config.with_changes(&changes).unwrap(),
                Err(_) if config.rewards.get("other").is_none() => config,
                Err(error) => panic!("{error}"),
            }
        })
    })
}

fn junk() -> impl Strategy<Value = String> {
    prop::collection::vec(select(PIECES), 0..12).prop_map(|pieces| pieces.concat())
}

/// How a log holds them.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type")]
enum Event {
    Logged { config: Config, changes: Changes },
}

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Default::default()
    }
}

// Configs are compared as debug text because `==` ignores the order of maps.
proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn a_diff_leads_from_one_config_to_the_other(old in configs(), new in configs()) {
        let reached = old.with_changes(&old.diff(&new)).unwrap();
        prop_assert_eq!(format!("{reached:?}"), format!("{new:?}"));
        prop_assert!(reached.diff(&new).is_empty());
    }

    #[test]
    fn configs_and_changes_survive_the_log(config in configs()) {
        let event = Event::Logged { changes: BASE.diff(&config), config };
        let packed: Event = rmp_serde::from_slice(&rmp_serde::to_vec_named(&event).unwrap()).unwrap();
        let json: Event = serde_json::from_str(&serde_json::to_string(&event).unwrap()).unwrap();
        prop_assert_eq!(format!("{packed:?}"), format!("{event:?}"));
        prop_assert_eq!(format!("{json:?}"), format!("{event:?}"));
    }

    #[test]
    fn quotas_fill_the_batch(shares in prop::collection::vec(1e-3..10.0, 1..8), prompts in 1..500usize) {
        let mut config = Config { rollout_batch_size: prompts, ..Config::default() };
        let named = shares.iter().enumerate().map(|(index, &share)| (index.to_string(), share));
        config.actor_train.data_args.domain_interleave_probs = named.collect();
        prop_assert_eq!(config.domain_quotas().iter().map(|(_, quota)| quota).sum::<usize>(), prompts);
    }
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn any_text_gives_a_valid_config_or_a_placed_error(text in junk(), form in 0..4) {
        let result = match form {
            0 => load(&text, &[]),
            1 => load(&format!("exp_name: {text}"), &[]),
            2 => load("", &[&text]),
            _ => load("", &[&format!("exp_name={text}")]),
        };
        match result.map_err(|error| error.to_string()) {
            Ok(loaded) => prop_assert_eq!(loaded.config.validate(), Ok(())),
            Err(error) => prop_assert!(error.contains("main.yaml") || error.contains("command line"), "{}", error),
        }
    }
}
