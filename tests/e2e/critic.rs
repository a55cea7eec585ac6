//! PPO, with the critic as part of the trainer's state.

use crate::harness::*;
use crate::nats::Nats;
use reroll_protocol::{Digest, Event};
use std::{collections::BTreeMap, fs};

const PPO: [&str; 3] = [
    "adv_estimator=gae",
    "critic.model_args.dtype=fp32",
    "critic.training_args.learning_rate=1e-3",
];

fn ppo<'a>(more: &[&'a str]) -> Vec<&'a str> {
    [&PPO[..], more].concat()
}

/// The digests of the last checkpoint's files: policy, critic, and the moments of both.
fn final_state(run: &Run) -> BTreeMap<String, Digest> {
    let saved = run.records().into_iter().rev().find_map(|record| match record.event {
        Event::CheckpointSaved(checkpoint) => Some(checkpoint.files),
        _ => None,
    });
    saved.filter(|files| files.contains_key("critic-optimizer.safetensors")).unwrap()
}

fn curve(run: &Run, name: &str) -> Vec<f64> {
    let status = run.status();
    let steps = status["metrics"].as_array().unwrap().iter();
    steps.map(|metrics| metrics[name].as_f64().unwrap_or_else(|| panic!("no {name}"))).collect()
}

#[test]
fn the_value_loss_falls_and_the_policy_waits_for_the_warm_up() {
    let run = Run::finished(&ppo(&[
        "max_steps=22",
        "critic_warmup=20",
        "rollout_batch_size=16",
        "critic.training_args.per_device_train_batch_size=16",
        "lambd=1",
        "save_steps=100",
        "~validation",
    ]));
    let loss = curve(&run, "critic/loss");
    let late = loss[15..20].iter().sum::<f64>() / 5.0;
    assert!(late < 0.75 * loss[0], "{loss:?}");
    assert!(curve(&run, "critic/values/max")[0] > curve(&run, "critic/values/min")[0]);
    for name in ["value", "vpred", "error", "lr", "grad_norm", "values/mean", "returns/mean"] {
        assert!(curve(&run, &format!("critic/{name}"))[10] > 0.0, "{name}");
    }
    assert_eq!(curve(&run, "critic/clipfrac"), [0.0; 22]);

    let initial = Run::finished(&["max_steps=1", &format!("{LEARNING_RATE}=0")]).digest();
    let unchanged = run.records().into_iter().filter_map(|record| match record.event {
        Event::StepTrained { weights, .. } => Some(weights.to_string() == initial),
        _ => None,
    });
    assert_eq!(Vec::from_iter(unchanged), Vec::from_iter((0..22).map(|step| step < 20)));
}

#[test]
fn kills_forks_and_replays_end_on_the_undisturbed_policy_and_critic() {
    for ratio in ["async_generation_ratio=0", "async_generation_ratio=2"] {
        let settings = ppo(&[ratio, "critic_warmup=1", "value_clip=0.001"]);
        let parent = Run::finished(&settings);
        assert!(curve(&parent, "critic/clipfrac").iter().any(|share| *share > 0.0));
        parent.command("replay", &["--weights"]).says(0, &parent.digest());
        for step in [2, 4] {
            let (fork, ended) = parent.fork(step, &[]);
            ended.ok();
            assert_eq!(final_state(&fork), final_state(&parent), "{ratio}, step {step}");
        }

        let (run, nats) = (Run::new(&settings), Nats::start());
        let grader = TestGrader::allowing(0, &nats);
        for steps in [2, 4] {
            grader.allow(steps);
            let _killed = run.launch_without_reward(&nats);
            run.wait_for_steps(steps);
        }
        run.launch(&[]).wait().says(0, "resuming after 4 of 6 steps");
        assert_eq!(run.digest(), parent.digest(), "{ratio}");
        assert_eq!(final_state(&run), final_state(&parent), "{ratio}");
    }
}

#[test]
fn another_model_serves_as_the_critic_only_with_the_policys_tokenizer() {
    let run = Run::new(&ppo(&["max_steps=1"]));
    let folder = run.dir.path().join("critic");
    copy_folder("tests/fixtures/tiny-chat", &folder);
    let (named, path) =
        (format!("reward_pretrain={}", folder.display()), folder.join("tokenizer.json"));
    let tokenizer = fs::read_to_string(&path).unwrap();
    fs::write(&path, tokenizer.replace("<|im_end|>", "<|eot|>")).unwrap();
    run.launch(&[&named]).wait().says(2, "the critic must have the policy's tokenizer");
    fs::write(&path, tokenizer + "\n").unwrap();
    run.launch(&[&named]).wait().ok();

    run.fork(1, &["reward_pretrain=other"]).1.says(2, "reward_pretrain cannot change");
    run.launch(&[]).wait().says(2, "holds a run that differs");
    let uneven = ppo(&["critic.training_args.per_device_train_batch_size=5"]);
    Run::new(&uneven).launch(&[]).wait().says(2, "for `critic`");
}

#[test]
fn replay_rebuilds_the_critic_too() {
    let run = Run::finished(&ppo(&["async_generation_ratio=1"]));
    run.command("replay", &["--weights"]).says(0, &run.digest());
    run.tamper(|event| {
        if let Event::RunStarted { setup, .. } = event {
            setup.config.critic.training_args.learning_rate *= 2.0;
        }
    });
    run.command("replay", &["--weights"]).says(1, "step 1, shard 0: the logged values");
}
