//! Whole runs on the GPU backend, with libtorch's CPU device in the GPU's place.

use crate::harness::*;
use crate::nats::Nats;

const PPO: [&str; 4] =
    ["adv_estimator=gae", "critic.model_args.dtype=fp32", "max_steps=5", "~validation"];
const DEVICE: &str = "system_envs.REROLL_DEVICE=cpu";
/// Enough for one trained role, so that every turn moves all others to the host.
const CRAMPED: &str = "system_envs.REROLL_DEVICE_MEMORY_GIB='0.002'";

fn ppo<'a>(more: &[&'a str]) -> Vec<&'a str> {
    [&PPO[..], more].concat()
}

fn last_checkpoint(run: &Run) -> serde_json::Value {
    run.events("CheckpointSaved").pop().unwrap()["files"].take()
}

#[test]
fn offloading_and_kills_change_no_bit_of_a_run_with_a_critic_and_a_reference() {
    let settings = ppo(&[DEVICE, "async_generation_ratio=1"]);
    let roomy = Run::new(&settings);
    roomy.launch(&[]).wait().says(0, "the GPU backend runs on libtorch's CPU device");
    assert!(last_checkpoint(&roomy)["critic-optimizer.safetensors"].is_string());

    let (run, nats) = (Run::new(&[&settings[..], &[CRAMPED]].concat()), Nats::start());
    let _grader = TestGrader::allowing(4, &nats);
    let killed = run.launch_without_reward(&nats);
    run.wait_for_steps(4);
    drop(killed);
    run.launch(&[]).wait().says(0, "resuming after 4 of 5 steps");
    assert_eq!(run.digest(), roomy.digest());
    assert_eq!(last_checkpoint(&run), last_checkpoint(&roomy));
}

#[test]
fn a_run_follows_the_cpu_backend_and_moves_between_the_two() {
    let (kernels, moving) = (Run::finished(&PPO), Run::finished(&ppo(&[DEVICE, "max_steps=2"])));
    moving.launch(&["max_steps=4", "system_envs.REROLL_DEVICE=''"]).wait().ok();
    moving.launch(&["max_steps=5"]).wait().ok();
    assert!(moving.events("Rebased").is_empty());
    assert_ne!(moving.digest(), kernels.digest(), "they round differently");
    let (found, expected) = (moving.status(), kernels.status());
    for step in 0..5 {
        let metric = |status: &serde_json::Value, name| status["metrics"][step][name].as_f64();
        for name in ["actor_train/grad_norm", "critic/grad_norm", "critic/loss"] {
            let (found, expected) =
                (metric(&found, name).unwrap(), metric(&expected, name).unwrap());
            assert!((found / expected - 1.0).abs() < 1e-2, "{name} {step}: {found}, {expected}");
        }
        assert!(metric(&found, "actor/train_infer_gap_max").unwrap() < 1e-3);
    }
}

#[test]
fn a_device_that_cannot_serve_is_refused_before_the_run_exists() {
    for (settings, words) in [
        ([DEVICE, "system_envs.REROLL_DEVICE_MEMORY_GIB='0.0001'"], "actor_train needs at least"),
        ([DEVICE, "system_envs.REROLL_DEVICE_MEMORY_GIB=much"], "not a number above 0"),
        (["system_envs.REROLL_DEVICE=tpu", "max_steps=1"], "can only be `cpu`"),
    ] {
        let run = Run::new(&settings);
        run.launch(&[]).wait().says(2, words);
        assert!(run.records().is_empty());
    }
}

#[test]
fn the_cpu_stands_in_for_gpus_that_are_absent() {
    let hidden = "system_envs.CUDA_VISIBLE_DEVICES=''";
    let run = Run::new(&["max_steps=1", "actor_infer.device_mapping=[3]", hidden]);
    run.launch(&[]).wait().says(0, "the CPU stands in for the GPUs of device_mapping");
    assert_eq!(run.digest(), Run::finished(&["max_steps=1"]).digest());
}

#[test]
fn batch_sizes_come_from_the_device_unless_stated_and_a_restart_keeps_them() {
    let run = Run::new(&[]);
    let launch = |gib, steps| {
        let variables = [("REROLL_DEVICE", "cpu"), ("REROLL_DEVICE_MEMORY_GIB", gib)];
        let args = ["run", TINY, &run.output_dir(), "prompt_length=400", steps];
        spawn_with(&args, &variables).wait()
    };
    launch("80", "max_steps=1").says(0, "in_train=16384 rollout_token_budget=131072\n");
    let restart = launch("0.01", "max_steps=2").ok();
    assert!(!restart.stderr.contains("sized for"), "{restart:?}");
    launch("80", "rollout_token_budget=32768").says(2, "cannot change from 131072 to 32768");
    let config = run.command("config", &[]).ok().stdout;
    assert!(config.contains("budget: 131072") && config.contains("task_size: 8"), "{config}");
    let small = [("REROLL_DEVICE", "cpu"), ("REROLL_DEVICE_MEMORY_GIB", "0.01")];
    let other = Run::new(&[]);
    let ended = spawn_with(&["run", TINY, &other.output_dir()], &small).wait().ok();
    assert!(!ended.stderr.contains("sized for"), "{ended:?}");
}
