//! Distillation, on fixed data and on-policy.

use super::*;

/// A finished run whose model differs from the tiny one.
pub fn stranger() -> Run {
    finish(offline(SFT, &["max_steps=6", "~validation"]))
}

#[test]
fn each_objective_brings_the_student_nearer_to_its_teacher() {
    let stranger = stranger();
    let teacher = format!("teacher.model_args.model_name_or_path={}", stranger.path);
    for (objective, kept) in [
        ("forward_kl", 0),
        ("reverse_kl", 64),
        ("skewed_forward_kl", 8),
        ("skewed_reverse_kl", 64),
        ("js_divergence", 64),
        ("adaptive_kl", 64),
    ] {
        let (objective, kept) =
            (format!("kd_objective={objective}"), format!("logits_topk={kept}"));
        let run = finish(offline(
            DISTILL,
            &[&teacher, &objective, &kept, "distill_loss_weight=1", "max_steps=8", "eval_steps=8"],
        ));
        let [before, after] = validated(&run, "student/val_distill_loss");
        assert!(after < before * 0.7, "{objective}: {before} {after}");
    }
    let own = finish(offline(DISTILL, &["max_steps=1", "distill_on_prompt=true"]));
    assert!(metric(&own, 0, "train/train_distill_loss").abs() < 1e-6);
}

#[test]
fn a_teacher_with_another_tokenizer_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let other = folder.path().join("other");
    copy_folder("tests/fixtures/tiny-chat", &other);
    let tokenizer = std::fs::read_to_string(other.join("tokenizer.json")).unwrap();
    std::fs::write(other.join("tokenizer.json"), tokenizer.replace("<|im_start|>", "<|begin|>"))
        .unwrap();
    let teacher = format!("teacher.model_args.model_name_or_path={}", other.display());
    offline(DISTILL, &[&teacher])
        .launch(&[])
        .wait()
        .says(2, "the teacher must have the policy's tokenizer");
}

#[test]
fn on_policy_teachers_score_only_the_rows_with_their_tags() {
    let stranger = stranger();
    let teacher = |name: &str, model: &str, tag: &str| {
        format!(
            "teacher.{name}={{model_args:{{model_name_or_path:'{model}',dtype:fp32}},tag_included:[{tag}]}}"
        )
    };
    let (other, same) = (
        teacher("other", &stranger.path, "sum"),
        teacher("same", "tests/fixtures/tiny-chat", "difference"),
    );
    let run =
        Run::finished(&["is_pure_opd=true", &other, &same, "max_steps=1", "rollout_batch_size=8"]);
    let mut moved = std::collections::BTreeSet::new();
    for row in run.command("rollouts", &[]).ok().lines() {
        moved.insert((
            row["tag"].as_str().unwrap().to_owned(),
            row["advantage"].as_f64().unwrap().abs() > 1e-4,
        ));
    }
    assert_eq!(Vec::from_iter(moved), [("difference".into(), false), ("sum".into(), true)]);
    Run::new(&["is_pure_opd=true", &other])
        .launch(&[])
        .wait()
        .says(2, "no teacher has the tag `difference`");
    run.command("set", &["use_kl_loss=true"]).says(2, "is always false in pure distillation");
}
