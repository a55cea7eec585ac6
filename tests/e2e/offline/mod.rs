//! SFT, DPO, distillation and LoRA on the tiny model.

mod adapters;
mod records;
mod teachers;

use crate::harness::*;
use crate::nats::Nats;
use serde_json::Value;

const OFFLINE: &str = "tests/fixtures/tiny-offline.yaml";
const SFT: &[&str] = &["pipeline=sft", "response_key=chosen"];
const DPO: &[&str] = &["pipeline=dpo", "reference.model_args.dtype=fp32"];
const DISTILL: &[&str] = &[
    "pipeline=distill",
    "question_key=instruction",
    "answer_key=chosen",
    "teacher_pretrain=tests/fixtures/tiny-chat",
    "teacher.model_args.dtype=fp32",
];
const LORA: &str = "actor_train.model_args.lora_target=all-linear";

fn offline(pipeline: &[&str], settings: &[&str]) -> Run {
    Run { config: OFFLINE.to_owned(), ..Run::new(&[pipeline, settings].concat()) }
}

fn finish(run: Run) -> Run {
    run.launch(&[]).wait().ok();
    run
}

fn metric(run: &Run, step: usize, name: &str) -> f64 {
    run.status()["metrics"][step][name].as_f64().unwrap_or_else(|| panic!("there is no {name}"))
}

/// In the first validation, and in the last.
fn validated(run: &Run, name: &str) -> [f64; 2] {
    let all = run.status()["validations"].as_array().unwrap().clone();
    [&all[0], &all[all.len() - 1]].map(|it: &Value| it["metrics"][name].as_f64().unwrap())
}

#[test]
fn every_pipeline_survives_kills_and_replays_with_and_without_an_adapter() {
    let on_policy =
        ["is_pure_opd=true", "teacher_pretrain=tests/fixtures/tiny-chat", "teacher.opd_kl_coef=1"];
    let mixed = [&["use_opd=true"], &on_policy[1..]].concat();
    let pipelines = [
        (OFFLINE, SFT),
        (OFFLINE, DPO),
        (OFFLINE, DISTILL),
        (TINY, &[][..]),
        (TINY, &mixed[..]),
        (crate::agentic::AGENTIC, &mixed[..]),
        (TINY, &on_policy[..]),
    ];
    let stranger = teachers::stranger();
    let teacher = format!("teacher_pretrain={}", stranger.path);
    for (config, pipeline) in pipelines {
        for adapter in [&[][..], &[LORA]] {
            let mut settings = [pipeline, adapter, &["max_steps=8", "worker_timeout_s=1"]].concat();
            settings
                .iter_mut()
                .filter(|it| it.starts_with("teacher_pretrain"))
                .for_each(|it| *it = &teacher);
            let make = || Run { config: config.to_owned(), ..Run::new(&settings) };
            let (undisturbed, run, nats) = (finish(make()), make(), Nats::start());
            assert_ne!(
                undisturbed.events("StepTrained")[6]["weights"],
                undisturbed.digest().as_str()
            );
            // Without its trainer the run cannot finish before the kill.
            let others = "sampler,rollout,reward,advantage,environment";
            let leader = run.launch(&["--nats", &nats.url, "--services", others]);
            let trainer = serve("trainer", &nats);
            run.wait_for_steps(2);
            drop((trainer, leader));
            assert_eq!(finish(run).digest(), undisturbed.digest(), "{settings:?}");
            undisturbed.command("replay", &["--weights"]).says(0, &undisturbed.digest());
            let (fork, ended) = undisturbed.fork(4, &[]);
            ended.ok();
            assert_eq!(fork.digest(), undisturbed.digest(), "{settings:?}");
        }
    }
}

#[test]
fn sft_learns_for_its_epochs_and_is_the_next_runs_model() {
    let run = finish(offline(SFT, &["actor_train.training_args.num_train_epochs=0.5"]));
    assert_eq!(run.status()["step"], 8);
    let [before, after] = validated(&run, "sft_train/val_loss");
    assert!(after < before - 0.5, "{before} {after}");
    assert_eq!(run.command("eval", &["--json"]).ok().lines()[0]["loss"], after);

    run.command("set", &["sft_train.training_args.num_train_epochs=1"]).ok();
    let next = offline(SFT, &[&format!("pretrain={}", run.path), "max_steps=1"]);
    next.launch(&[]).wait().says(2, "has not finished");
    run.command("run", &[]).ok();
    let rows = run.command("rollouts", &[]).ok().lines();
    let ids =
        std::collections::BTreeSet::from_iter(rows.iter().map(|row| row["row_id"].to_string()));
    assert_eq!((rows.len(), ids.len()), (128, 128));
    assert_eq!(
        validated(&finish(next), "sft_train/val_loss")[0],
        validated(&run, "sft_train/val_loss")[1]
    );
}

#[test]
fn dpo_starts_at_ln_2_and_learns_the_preference() {
    let run = finish(offline(DPO, &["max_steps=8"]));
    assert_eq!(metric(&run, 0, "actor/loss"), std::f64::consts::LN_2);
    assert!(matches!(validated(&run, "val/actor/acc"), [0.0, after] if after > 0.9));
    let ipo = finish(offline(DPO, &["max_steps=1", "ipo=true", "beta=0.25"]));
    assert_eq!(metric(&ipo, 0, "actor/loss"), 4.0);
}

#[test]
fn neither_the_micro_batches_nor_the_backend_change_a_loss_or_a_gradient() {
    let stranger = teachers::stranger();
    let teacher = format!("teacher.model_args.model_name_or_path={}", stranger.path);
    let distill = [DISTILL, &[&teacher, "kd_objective=adaptive_kl"]].concat();
    for (pipeline, loss, norm) in [
        (SFT, "sft_train/loss", "sft_train/grad_norm"),
        (DPO, "actor/loss", "actor_train/grad_norm"),
        (&distill[..], "train/loss", "student/grad_norm"),
    ] {
        for adapter in [&[][..], &[LORA]] {
            let settings = [adapter, &["max_steps=3", "~validation"]].concat();
            let whole = finish(offline(pipeline, &settings));
            let small = "actor_train.max_tokens_per_microbatch_in_train=10";
            let split = finish(offline(pipeline, &[&settings[..], &[small]].concat()));
            let device = offline(pipeline, &settings);
            let mut args = vec!["run".to_owned(), OFFLINE.into(), device.output_dir()];
            args.extend(device.settings.clone());
            spawn_with(&args, &[("REROLL_DEVICE", "cpu")]).wait().ok();
            for (other, name) in
                [&split, &device].into_iter().flat_map(|it| [(it, loss), (it, norm)])
            {
                let (found, expected) = (metric(other, 2, name), metric(&whole, 2, name));
                assert!(
                    (found / expected - 1.0).abs() < 2e-3,
                    "{name} {adapter:?}: {found} {expected}"
                );
            }
        }
    }
}

#[test]
fn the_recipes_are_valid_and_bad_settings_name_the_files_own_keys() {
    for recipe in ["sft", "dpo", "distill", "distill_on_policy", "lora"] {
        let ended = reroll(&["check", &format!("configs/{recipe}.yaml")]).ok();
        assert!(
            !ended.stderr.contains("no effect") && !ended.stderr.contains("refuse"),
            "{}",
            ended.stderr
        );
    }
    for (settings, words) in [
        (
            &["sft_train.training_args.learning_rat=1"][..],
            "sft_train.training_args.learning_rat: unknown",
        ),
        (&["pipeline=distill"], "`teacher_pretrain` is required"),
        (&["pipeline=dpo", "beta=0"], "beta: must be a number, above 0"),
        (
            &["pipeline=sft", "actor_train.model_args.lora_target=lm_head"],
            "`lm_head` in lora_target matches no projection",
        ),
    ] {
        reroll(&[&["check", OFFLINE], settings].concat()).says(2, words);
    }
    reroll(&["check", OFFLINE, "pipeline=sft", "response_key=chosen", "ipo=true"])
        .says(0, "only DPO reads them");
    reroll(&["check", TINY, "use_opd=true"]).says(2, "distillation needs 1 to");
}
