//! The crate boundaries of docs/architecture.md.

use serde_json::Value;
use std::process::Command;

#[test]
fn only_cli_and_launch_use_services_and_only_three_crates_use_tensors() {
    let mut cargo = Command::new(env!("CARGO"));
    let output = cargo.args(["metadata", "--no-deps", "--format-version=1", "--offline"]).output();
    let metadata: Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
    let root = metadata["workspace_root"].as_str().unwrap();
    let packages = metadata["packages"].as_array().unwrap();
    assert!(packages.len() > 10);
    let is_outer =
        |name: &Value| ["reroll", "reroll-cli", "reroll-launch"].iter().any(|it| name == it);
    for package in packages.iter().filter(|it| !is_outer(&it["name"])) {
        let name = package["name"].as_str().unwrap();
        let may_compute = ["reroll-model", "reroll-rollout", "reroll-trainer"].contains(&name);
        for used in
            package["dependencies"].as_array().unwrap().iter().filter(|it| it["kind"].is_null())
        {
            let (path, used) =
                (used["path"].as_str().unwrap_or_default(), used["name"].as_str().unwrap());
            assert!(!path.starts_with(&format!("{root}/services/")), "{name} uses {used}");
            assert!(
                may_compute || !["tch", "torch-sys", "reroll-model"].contains(&used),
                "{name} uses {used}"
            );
        }
    }
}
