use crate::harness::*;
use reroll_journal::FileBlobs;
use reroll_protocol::{Event, Group, Round, Step, get_blob};
use std::{fs, process::Command};

/// Between the log-probs logged at the step `sampled`, and those of an export of step `exported`.
pub fn largest_gap(run: &Run, exported: u64, sampled: u64, flags: &[&str]) -> f64 {
    let folder = run.dir.path().join(format!("export-{exported}{}", flags.concat()));
    run.command(
        "export",
        &[&["--step", &exported.to_string(), folder.to_str().unwrap()], flags].concat(),
    )
    .ok();
    let records = run.records().into_iter().map(|record| record.event);
    let generated = records.filter(|event| matches!(event, Event::GroupsGenerated { round, .. } if *round == Round::train(Step(sampled))));
    let groups: Vec<Group> = generated
        .flat_map(|event| event.blobs())
        .map(|blob| get_blob(&FileBlobs(run.folder()), blob).unwrap())
        .collect();
    let groups_file = run.dir.path().join("groups.json");
    fs::write(&groups_file, serde_json::to_vec(&groups).unwrap()).unwrap();
    let output = Command::new("python3")
        .arg("tests/e2e/log_prob_gap.py")
        .args([folder, groups_file])
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "ops/test installs transformers: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap().trim().parse::<f64>().unwrap()
}

/// The sampler's logged log-probs at a step come from that step's weights, so transformers must
/// give the same from the export.
#[test]
fn an_export_gives_the_logged_log_probs_in_transformers() {
    let run = Run::finished(&[&format!("{LEARNING_RATE}=1e-3")]);
    assert!(largest_gap(&run, 5, 5, &[]) < 1e-4);
    assert!(
        largest_gap(&run, 6, 5, &[]) > 1e-2,
        "the check tells one step's weights from the next's"
    );
    run.command("export", &["--step", "9", "unused"]).says(2, "the run has 6 steps");
}
