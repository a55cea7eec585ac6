//! Comparisons with values that ROLL computed.

use super::*;
use serde_json::Value;
use std::path::PathBuf;

/// ROLL's quotas, except that shares which do not sum to 1 are divided by their sum first.
fn right_quotas(case: &Value, shares: &[f64], prompts: i64) -> Vec<i64> {
    let sum: f64 = shares.iter().sum();
    if case.get("quirk").is_none() || (sum - 1.0).abs() < 1e-9 {
        return serde_json::from_value(case["outputs"]["prompts"].clone()).unwrap();
    }
    let rounded_down = |share: &f64| (share / sum * prompts as f64) as i64;
    let mut quotas: Vec<_> = shares[..shares.len() - 1].iter().map(rounded_down).collect();
    quotas.push(prompts - quotas.iter().sum::<i64>());
    quotas
}

#[test]
fn parity_domain_split() {
    let shipped = || PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../tests/reference");
    let folder = std::env::var_os("REROLL_REFERENCE").map_or_else(shipped, PathBuf::from);
    let bytes = std::fs::read(folder.join("algorithms/domain_split.json")).unwrap();
    let file: Value = serde_json::from_slice(&bytes).unwrap();
    let cases = file["cases"].as_array().unwrap();
    assert!(!cases.is_empty());
    for case in cases {
        let shares: Vec<f64> = serde_json::from_value(case["inputs"]["probs"].clone()).unwrap();
        let prompts = case["params"]["rollout_batch_size"].as_i64().unwrap();
        let mut overrides = vec![
            format!("rollout_batch_size={prompts}"),
            "actor_train.training_args.per_device_train_batch_size=1".into(),
            "actor_train.training_args.gradient_accumulation_steps=1".into(),
            format!("~{SHARES}"),
        ];
        for (index, share) in shares.iter().enumerate() {
            // The names sort backwards, so that only the order in which they are given can match.
            let domain = format!("domain{}", 99 - index);
            overrides.push(format!("rewards.{domain}={{worker_cls:math,tag_included:[{domain}]}}"));
            overrides.push(format!("{SHARES}.{domain}={share}"));
        }
        let loaded = load("", &overrides.iter().map(String::as_str).collect::<Vec<_>>());
        let want = right_quotas(case, &shares, prompts);
        if want.iter().any(|&quota| quota < 1) {
            let Err(error) = loaded else { panic!("{} is accepted", case["name"]) };
            assert_says(error, "rounds down to none");
            continue;
        }
        let config = loaded.unwrap_or_else(|error| panic!("{}: {error}", case["name"])).config;
        let got: Vec<_> = config.domain_quotas().iter().map(|(_, quota)| *quota as i64).collect();
        assert_eq!(got, want, "{}", case["name"]);
    }
}
