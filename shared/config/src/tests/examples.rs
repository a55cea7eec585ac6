//! ROLL's example files against what Hydra and ROLL make of them. They are kept outside the
//! repository.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::compose::{Composed, Outside, compose};
use crate::load::check;
use crate::{ConfigError, Loaded, Pipeline};

/// Each example's path and its entry in the index.
fn examples() -> Vec<(PathBuf, Value)> {
    let beside_repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/reference");
    let reference = std::env::var_os("REROLL_REFERENCE").map_or(beside_repository, PathBuf::from);
    let folder = reference.join("configs");
    let index = read_json(&folder.join("index.json"));
    let entries = index["files"].as_array().unwrap();
    assert!(!entries.is_empty());
    entries
        .iter()
        .map(|entry| (folder.join(entry["path"].as_str().unwrap()), entry.clone()))
        .collect()
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// Composes with the clock and the variable that the reference files were made with.
fn composed(path: &Path) -> Result<Composed, ConfigError> {
    let outside = Outside {
        variable: |name| (name == "WANDB_API_KEY").then(|| "PLACEHOLDER".into()),
        now: "2026-01-02T03:04:05+00:00[UTC]".parse().unwrap(),
    };
    compose(path, &[], &outside)
}

fn loaded(path: &Path) -> Loaded {
    composed(path).and_then(check).unwrap_or_else(|error| panic!("{error}"))
}

#[test]
#[ignore = "needs ROLL's examples in ../shared"]
fn composition_parity_with_hydra() {
    for (path, entry) in examples() {
        if entry["resolved"].is_null() {
            assert!(composed(&path).is_err(), "{} composes", path.display());
            continue;
        }
        let ours = composed(&path).unwrap_or_else(|error| panic!("{error}")).json;
        let theirs = read_json(&path.with_extension("resolved.json"));
        // As text, so that the order of keys counts.
        let (ours, theirs) = (format!("{ours:#}"), format!("{theirs:#}"));
        let difference = ours.lines().zip(theirs.lines()).find(|(ours, theirs)| ours != theirs);
        assert!(ours == theirs, "{}: {difference:?}", path.display());
    }
}

#[test]
#[ignore = "needs ROLL's examples in ../shared"]
fn derived_values_parity_with_roll() {
    for (path, entry) in examples().iter().filter(|(_, entry)| entry["kind"] == "rlvr") {
        let config = loaded(path).config;
        config.validate().unwrap();
        let Some(derived) = entry.get("derived") else { continue };
        let ranks = config.data_parallel_size();
        let updates_before_ranks = config.max_steps as usize * config.updates_per_step() * ranks;
        let ours = [
            ("/sequence_length", config.sequence_length()),
            ("/max_new_tokens", config.max_new_tokens()),
            ("/num_return_sequences", config.sampling().num_return_sequences),
            ("/world_size/actor_train", config.actor_train.device_mapping.len()),
            ("/actor_max_steps_before_dp", updates_before_ranks),
        ];
        for (name, value) in ours {
            assert_eq!(derived.pointer(name), Some(&value.into()), "{name} of {}", path.display());
        }
        for (tag, domain) in derived["tag_2_domain"].as_object().unwrap() {
            assert!(config.rewards[domain.as_str().unwrap()].tag_included.contains(tag));
        }
    }
}

#[test]
#[ignore = "needs ROLL's examples in ../shared"]
fn offline_and_distillation_examples_are_accepted() {
    for (path, entry) in examples() {
        let pipeline = match entry["kind"].as_str().unwrap() {
            "distill" => Pipeline::Distill,
            "onpolicy_distill" => Pipeline::Rlvr,
            "dpo" => Pipeline::Dpo,
            "sft" => Pipeline::Sft,
            _ => continue,
        };
        if entry["loads"] == true {
            let loaded = loaded(&path);
            assert_eq!(loaded.config.pipeline, pipeline, "{}", path.display());
            assert_eq!(loaded.unbuilt, [""; 0]);
            assert_eq!(loaded.config.is_pure_opd, pipeline == Pipeline::Rlvr);
            loaded.config.validate().unwrap();
        }
    }
}

#[test]
#[ignore = "needs ROLL's examples in ../shared"]
fn agentic_examples_are_accepted_or_refused_with_what_is_missing() {
    const BUILT: [&str; 6] = [
        "frozen_lake",
        "sokoban",
        "roll_math",
        "TrajEnvManager",
        "StepEnvManager",
        "StepConcatEnvManager",
    ];
    let is_agentic = |entry: &Value| entry["kind"].as_str().unwrap().starts_with("agentic");
    for (path, _) in examples().iter().filter(|(_, it)| is_agentic(it) && !it["resolved"].is_null())
    {
        let file = read_json(&path.with_extension("resolved.json"));
        let tags = ["train_env_manager", "val_env_manager"].map(|key| file[key]["tags"].as_array());
        let envs = tags.into_iter().flatten().flatten();
        let envs = envs.map(|tag| &file["custom_envs"][tag.as_str().unwrap()]);
        let parts = envs.flat_map(|env| [&env["env_type"], &env["env_manager_cls"]]);
        let parts = parts.map(|part| part.as_str().unwrap().rsplit('.').next().unwrap());
        let missing = Vec::from_iter(parts.filter(|it| !BUILT.contains(it) && !it.contains(':')));
        match composed(path).and_then(check) {
            Ok(loaded) => {
                assert!(
                    missing.is_empty() && loaded.config.pipeline == Pipeline::Agentic,
                    "{}",
                    path.display()
                );
                loaded.config.validate().unwrap();
            }
            // One example is an empty file.
            Err(error) if file["custom_envs"].is_null() => println!("{error}"),
            Err(error) => {
                let is_named = |part| error.to_string().contains(&format!("`{part}` is not built"));
                assert!(!missing.is_empty() && missing.iter().all(is_named), "{error}");
            }
        }
    }
}

#[test]
#[ignore = "needs ROLL's examples in ../shared"]
fn the_grpo_example_needs_nothing_unbuilt() {
    for (path, _) in examples().iter().filter(|(path, _)| path.ends_with("example_grpo.yaml")) {
        assert_eq!(loaded(path).unbuilt, [""; 0]);
        let shares = "actor_train.data_args.domain_interleave_probs";
        let overrides = [format!("~{shares}"), format!("{shares}={{math_rule:1}}")];
        let math = crate::load(path, &overrides).unwrap();
        println!("{}", math.notices.join("\n"));
        assert_eq!(math.unbuilt, [""; 0]);
        assert_eq!(math.config.domain_quotas(), [("math_rule".into(), 64)]);
        assert_eq!(math.config.rows_per_update(), 512);
    }
}
